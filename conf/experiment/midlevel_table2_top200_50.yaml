# @package _global_
# Table 2, top 200 + 50. Paper: 36.5.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2007
  - _self_

method:
  elements: 200
  localisers: 50
