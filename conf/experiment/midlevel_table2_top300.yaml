# @package _global_
# Table 2, top 300. Paper: 36.6.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2007
  - _self_

method:
  elements: 300
  localisers: 0
