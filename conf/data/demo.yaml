defaults:
  - base
  - _self_

_target_: detect.data.module.DetectionData
format: demo
images: null  # training scenes; there are half as many test scenes
