# @package _global_
# Table 3, region pooling. Paper: 21.7.
defaults:
  - paper/arpool@_global_
  - override /method: arpool
  - override /features: sift
  - override /data: voc2007
  - _self_

features:
  words: 8192
