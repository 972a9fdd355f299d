# @package _global_
defaults:
  - /features: hog

method:
  _target_: detect.midlevel.model.MidLevel
  elements: auto  # per class; auto is up to 500, by the number of objects
  localisers: auto  # further elements that match the whole box; auto is up to 50
  miner: means  # or modes, the published objective, or singh, the paper's comparison
  regions: 7  # pooling regions: 5 or 7
  window_cells: auto  # an element's side; auto is 6 for HOG and 1 for a backbone
  dimensions: 256  # whitened directions
  reach: 1.5  # HOG: a proposal is pooled enlarged so many times
  positive_iou: auto  # from which a proposal is a positive; 1 means only true boxes
  negative_iou: auto  # below which it is a negative
  C: auto  # of the SVMs
  box_regression: true
  box_penalty: 2.0  # the ridge penalty of box regression
  rescore: auto  # score each box again where regression put it
  nms_iou: 0.3
  blend: auto  # average the boxes that score about this close to a detection; 0 is off
  support: auto  # raise a score by the boxes that agree with it; 0 is off
  nesting: auto  # lower the score of a box inside or around a better one; 0 is off
