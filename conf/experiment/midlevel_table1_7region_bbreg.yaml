# @package _global_
# Table 1, 7 regions with box regression. Paper: 41.9.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2007
  - _self_

method:
  regions: 7
  box_regression: true
