defaults:
  - common
  - _self_
  - override hydra/job_logging: none

model: null  # a model.ckpt
source: null  # an image, a video, a folder or a glob
stride: 1  # take every so many frames of a video
confidence: auto  # the lowest to keep, from 0 to 1, or '{cat:0.3,dog:0.6}'; auto is each class's own
threshold: auto  # the lowest raw score to keep
scale: auto  # of very large images; or fit, to frame them as in training, or a factor, in tiles
pictures: true  # draw the boxes on each image and video
crops: false  # save each object in a folder of its class
export: []  # write the detections as labels to correct: any of yolo, coco, voc and labelstudio
explain: false  # also draw why each detection was made
exif: true  # turn images and videos as their orientation flag says
device: auto  # or cpu, cuda, cuda:1
weights: null  # a local file with the model's backbone weights
imports: []  # the modules that define any parts of your own in the model
proposals:
  path: null  # the boxes of these images, for a model trained with proposals=file

hydra:
  help:
    header: |
      Find objects in photos and videos. Writes detections.json, counts.csv and pictures with boxes.

      Examples:
        detect-predict model=RUN/model.ckpt source=photos/
        detect-predict model=RUN/model.ckpt 'source=photos/*.jpg' explain=true run_dir=found
        detect-predict model=RUN/model.ckpt source=clip.mp4 stride=5 confidence=0.5 crops=true
