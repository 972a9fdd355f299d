# @package _global_
defaults:
  - /pooler/codes

method:
  dense_transfer: false
  reviewed: 0
  near_misses: 0
  finalists: 20
  blend: 0.1
