# One SLURM job for each job of a sweep. See docs/clusters.md.
defaults:
  - submitit_slurm

nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 16
mem_gb: 64
timeout_min: 120
max_num_timeout: 10  # requeue when time runs out; the job continues from the cache
