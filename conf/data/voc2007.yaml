defaults:
  - base
  - _self_

_target_: detect.data.module.DetectionData
format: voc2007
root: null  # where the archives or their folder are, or go; by default ~/.cache/detect/datasets
mirror: null  # the URL of a folder with the archives, in place of the official server
