# @package _global_
# Table 1, 5 regions with box regression. Paper: 41.5.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2007
  - _self_

method:
  regions: 5
  box_regression: true
