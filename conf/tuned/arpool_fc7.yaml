# @package _global_
defaults:
  - /pooler/fc7_boxes

method:
  dense_transfer: false
