_target_: detect.features.Sift
step_px: 6  # between descriptors
bin_sizes_px: [4, 8]  # a descriptor has 4×4 bins of each of these sizes
root: true  # RootSIFT; false is plain SIFT
words: auto  # up to 4,096
neighbours: 5  # the words that code each descriptor
