# Arguments of Lightning's Trainer. See docs/clusters.md.
accelerator: auto  # CUDA if there is one, or else the CPU
devices: 1  # per node, or which ones, as in [1]; on the CPU, processes
num_nodes: 1  # machines that share the job
