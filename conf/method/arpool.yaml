# @package _global_
# These suit a backbone. conf/tuned/ has what differs for other features.
defaults:
  - /features: sift
  - /proposals: selective_search
  - /pooler/averages

method:
  _target_: detect.arpool.training.RegionPooling
  N: 20  # candidates per exemplar at test time
  N_train: 50  # and in training
  crowds: true  # raise N in an image with more objects than it can cover
  L: 10  # most parts per exemplar
  exemplars: auto  # per class; auto is about twice the root of its objects, at most 50
  prefer_labelled: true  # choose exemplars that have keypoints or a mask
  labelled_masks: true  # transfer an exemplar's labelled mask, not the union of its parts
  pooling: region  # or spm, the paper's spatial pyramid, or both
  matching: features  # or sift, to cluster and match on SIFT whatever is pooled
  matching_words: auto  # the codebook of that SIFT
  matching_root: true  # and whether it is RootSIFT
  part_overlap: 0.2  # a part is dropped above this mask IoU with a larger one
  whole_box: true  # the whole box is the first of the L parts
  context: true  # also pool four strips around the box
  true_boxes: true  # also train on the true boxes
  near_misses: 16  # and on so many random proposals on objects, per image
  most_matches: 12000  # per exemplar; past it, positive images are sampled; null is no limit
  most_negative_images: 1500  # searched for each class's hard negatives; null is no limit
  most_hard_negatives: 4000  # per exemplar; null is no limit
  mirror: true  # also train on mirrored matches
  likeness: 0.7  # from 0 to 1: weight objects by how much they look like the exemplar
  vote: true  # score a box by the mean of the exemplars that chose it, not the best
  rescore: true  # then all exemplars of the class vote on the best boxes
  finalists: 40  # the fewest such boxes per class
  transfer: pose  # a detection's exemplar is the most alike; or score, the highest-scoring
  box_regression: true  # move each box by a ridge regression
  box_penalty: 2.0  # the ridge penalty of box regression
  C: 0.5  # of the SVRs
  epsilon: 0.05  # the error in IoU that costs an SVR nothing
  edges: auto  # move each side of a detection by its own regression; auto is with a backbone
  heat_weight: 0.3  # with edges: raise a score by its class's mean heat in the box; 0 is off
  nms_iou: 0.3  # a box is suppressed above this IoU with a better one of its class
  blend: 0.05  # average the boxes that score about this close to a detection; 0 is off
  support: 0.05  # raise a score by the boxes that agree with it; 0 is off
  nesting: 0.15  # lower the score of a box inside or around a better one; 0 is off
  dense_transfer: true  # cut masks and match keypoints on the feature map
  view_objects: 0  # a class with up to so many objects also learns from small copies of its photos
