defaults:
  - stages
  - _self_
  - override hydra/job_logging: none

model: null  # a model.ckpt to score
detections: null  # or else a file of COCO results
scale: auto  # of very large images; or fit, to frame them as in training, or a factor, in tiles
weights: null  # a local file with the model's backbone weights
imports: []  # the modules that define any parts of your own in the model
proposals:
  path: null  # the boxes of these images, for a model trained with proposals=file

hydra:
  help:
    header: |
      Score a model, or a file of detections, on a dataset's test split.

      Examples:
        detect-evaluate model=RUN/model.ckpt data=voc2007
        detect-evaluate detections=FILE.json data=voc data.root=my-data data.test=all
