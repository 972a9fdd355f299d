# @package _global_
# Adaptive Region Pooling as its paper has it, without the departures in docs/arpool.md.
proposals:
  limit: 2000
method:
  N: 20
  N_train: 50
  L: 10
  exemplars: auto
  pooling: region
  nms_iou: 0.3
  crowds: false
  prefer_labelled: false
  labelled_masks: false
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
  edges: false
  heat_weight: 0.0
  blend: 0.0
  support: 0.0
  nesting: 0.0
  dense_transfer: false
  view_objects: 0
  C: 1.0
  epsilon: 0.1
