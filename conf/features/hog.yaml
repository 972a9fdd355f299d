_target_: detect.features.Hog
levels_per_octave: 4
test_levels_per_octave: 4
upsample: auto  # 1 to 2, by the size of the objects
