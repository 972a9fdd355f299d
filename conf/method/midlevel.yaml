# @package _global_
# These suit a backbone. conf/tuned/ has what differs for other features.
defaults:
  - /features: hog
  - /proposals: auto
  - /pooler/mean_responses

method:
  _target_: detect.midlevel.training.MidLevel
  elements: auto  # per class; auto is up to `ranked`, by the number of objects
  localisers: auto  # further elements that match the whole box; auto is up to 50
  ranked: 100  # elements that mining ranks for each class, or `elements` if that is more
  miner: means  # or modes, the published objective, or singh, the paper's comparison
  regions: 7  # pooling regions: 5 or 7
  window_cells: 1  # an element's side
  dimensions: 256  # whitened directions
  dilation: 1.25  # elements are mined in true boxes enlarged so many times
  overhang: 0.15  # the share of a mined patch that may lie outside that
  reach: 1.5  # HOG: a proposal is pooled enlarged so many times
  all_levels: false  # HOG: pool every level, not just those where that is 7 to 24 cells across
  response_threshold: 0.5  # HOG: SVMs see the excess of a standardised response over this; or null
  positive_iou: 0.7  # from which a proposal is a positive; 1 means only true boxes
  negative_iou: 0.4  # below which it is a negative
  positive_weight: 2.0  # multiplies C for positives
  C: 0.4  # of the SVMs
  box_regression: true  # move each box by a ridge regression
  box_iou: 0.45  # it learns from the proposals with this IoU or more
  box_penalty: 2.0  # the ridge penalty of box regression
  rescore: true  # score each box again where regression put it
  edges: auto  # move each side of a detection by its own regression; auto is with a backbone
  heat_weight: 1.25  # with edges: raise a score by its class's mean heat in the box; 0 is off
  nms_iou: 0.3  # a box is suppressed above this IoU with a better one of its class
  blend: 0.25  # average the boxes that score about this close to a detection; 0 is off
  support: 0.25  # raise a score by the boxes that agree with it; 0 is off
  nesting: 0.75  # lower the score of a box inside or around a better one; 0 is off
  dense_transfer: true  # cut masks and match keypoints on the feature map
  view_objects: 12  # a class with up to so many objects also learns from small copies of its photos
