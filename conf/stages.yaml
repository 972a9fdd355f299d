# What training and evaluation share.
defaults:
  - common
  - data: demo
  - trainer: default
  - logger: csv
  - _self_

seed: 0  # of every random choice
cache_dir: ${default_cache:}  # where each stage's results are kept for later runs
cache_gb: 20  # past this, the oldest entries that no running job needs go; null is no limit
