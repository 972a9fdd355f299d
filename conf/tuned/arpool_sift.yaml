# @package _global_
defaults:
  - /pooler/codes

method:
  dense_transfer: false
  near_misses: 0
  finalists: 20
  blend: 0.1
