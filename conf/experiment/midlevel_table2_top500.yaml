# @package _global_
# Table 2, top 500. Paper: 38.2.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2007
  - _self_

method:
  elements: 500
  localisers: 0
