# @package _global_
defaults:
  - /pooler/fc7_boxes
