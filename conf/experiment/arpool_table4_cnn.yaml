# @package _global_
# Table 4, fc7 of each warped part. Paper: 44.7. features.warp=false is far faster.
defaults:
  - paper/arpool@_global_
  - override /method: arpool
  - override /features: fc7
  - override /data: voc2007
  - _self_

features:
  warp: true
method:
  matching: sift
  matching_words: 8192
  matching_root: false
