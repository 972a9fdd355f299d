# @package _global_
# Table 3, VOC2010. Paper: 34.6. Writes result files for the VOC server.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2010
  - _self_

data:
  train: trainval
  test: test
method:
  localisers: 0
  box_regression: false
