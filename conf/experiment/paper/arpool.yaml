# @package _global_
# Adaptive Region Pooling as its paper has it, without the departures in docs/arpool.md.
method:
  crowds: false
  part_overlap: 0.5
  whole_box: false
  context: false
  true_boxes: false
  near_misses: 0
  mirror: false
  likeness: 0.0
  vote: false
  rescore: false
  transfer: score
  box_regression: false
  blend: 0.0
  support: 0.0
  nesting: 0.0
  C: 1.0
  epsilon: 0.1
