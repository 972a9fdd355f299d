_target_: detect.features.Sift
step_px: 6
bin_sizes_px: [4, 8]
words: auto  # up to 4,096
neighbours: 5
