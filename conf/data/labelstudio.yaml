defaults:
  - base
  - _self_

_target_: detect.data.module.DetectionData
format: labelstudio
root: null  # the dataset's folder, or several, as in [first,second]; required
