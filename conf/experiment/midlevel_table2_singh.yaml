# @package _global_
# Table 2, top 200 from the miner of Singh et al. Paper: 29.5.
defaults:
  - paper/midlevel@_global_
  - override /method: midlevel
  - override /features: hog
  - override /data: voc2007
  - _self_

method:
  miner: singh
  elements: 200
  localisers: 0
