# The keys that every dataset shares. See docs/data.md.
train: null  # a split's name, a label file or image list relative to the root, or all
test: null  # the same; holdout for a seeded part of the training split; none to train on all
holdout: 0.2  # each photo's chance to be held out, on request or for want of a test split
folds: auto  # of cross-validation; 1 holds out 15% once; quick solves only the last models again
complete: false  # with several roots: whether one that never names a class shows none of it
classes: null  # keep only these, as in [cat,dog]
images_per_class: null  # train on only the first so many images with each class
exif: true  # whether labels mean each image as its EXIF orientation shows it
seed: ${seed}
