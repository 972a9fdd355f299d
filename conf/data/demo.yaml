defaults:
  - base
  - _self_

_target_: detect.data.module.DetectionData
format: demo
folds: 1  # of cross-validation; 1 holds out 15% once
images: null  # training scenes; there are half as many test scenes
