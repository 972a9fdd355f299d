# @package _global_
defaults:
  - /pooler/maxima

method:
  dense_transfer: false
  view_objects: 0
  ranked: 500
  miner: modes
  window_cells: 6
  positive_iou: 0.75
  negative_iou: 0.3
  C: 0.3
  rescore: false
  blend: 0.5
  support: 0.3
  nesting: 0.0
