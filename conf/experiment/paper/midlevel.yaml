# @package _global_
# Mid-level Elements as its paper has it, without the departures in docs/midlevel.md.
features:
  test_levels_per_octave: 8
  upsample: 2
method:
  miner: modes
  elements: 500
  localisers: 50
  regions: 5
  positive_iou: 1.0
  negative_iou: 0.2
  box_regression: false
  blend: 0.0
  support: 0.0
  nesting: 0.0
