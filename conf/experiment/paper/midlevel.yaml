# @package _global_
# Mid-level Elements as its paper has it, without the departures in docs/midlevel.md.
defaults:
  - override /proposals: selective_search

features:
  levels_per_octave: 4
  test_levels_per_octave: 8
  upsample: 2
method:
  miner: modes
  elements: 500
  localisers: 50
  ranked: 500
  window_cells: 6
  dilation: 1.25
  overhang: 0.0
  regions: 5
  reach: 1.0
  all_levels: true
  response_threshold: null
  positive_iou: 1.0
  negative_iou: 0.2
  positive_weight: 1.0
  C: 2.0
  box_penalty: 0.5
  box_regression: false
  edges: false
  box_iou: 0.6
  rescore: false
  nms_iou: 0.3
  blend: 0.0
  support: 0.0
  nesting: 0.0
  dense_transfer: false
  view_objects: 0
