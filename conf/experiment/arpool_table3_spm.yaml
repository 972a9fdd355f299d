# @package _global_
# Table 3, spatial pyramid. Paper: 20.8.
defaults:
  - paper/arpool@_global_
  - override /method: arpool
  - override /features: sift
  - override /data: voc2007
  - _self_

features:
  root: false
  words: 8192
  neighbours: 5
method:
  pooling: spm
