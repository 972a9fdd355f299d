_target_: detect.features.Hog
levels_per_octave: 4  # of the pyramid, in training
test_levels_per_octave: 4  # and in the trained model
upsample: auto  # 1 to 2, by the size of the objects
