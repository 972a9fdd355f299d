# @package _global_
# Table 2: matching recall on val. Run with -m method.N=10,20,30,40,50. Paper: 86.8 at N = 20.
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
data:
  train: train
  test: val
