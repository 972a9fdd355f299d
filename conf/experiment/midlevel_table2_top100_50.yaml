# @package _global_
# Table 2, top 100 + 50. Paper: 35.0.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2007
  - _self_

method:
  elements: 100
  localisers: 50
