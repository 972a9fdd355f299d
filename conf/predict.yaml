defaults:
  - common
  - _self_
  - override hydra/job_logging: none

model: null  # a model.ckpt
source: null  # an image, a folder or a glob
confidence: auto  # the lowest to keep, from 0 to 1, or '{cat:0.3,dog:0.6}'; auto is each class's own
threshold: auto  # the lowest raw score to keep
pictures: true  # draw the boxes on each image
explain: false  # also draw why each detection was made
exif: true  # turn images as their EXIF orientation says
device: auto  # or cpu, cuda, cuda:1
weights: null  # a local file with the model's backbone weights
imports: []  # the modules that define any parts of your own in the model
proposals:
  path: null  # the boxes of these images, for a model trained with proposals=file

hydra:
  help:
    header: |
      Find objects in photos. Writes detections.json and pictures with boxes.

      Examples:
        detect-predict model=RUN/model.ckpt source=photos/
        detect-predict model=RUN/model.ckpt 'source=photos/*.jpg' explain=true run_dir=found
