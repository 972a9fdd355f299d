# What training and evaluation share.
defaults:
  - common
  - data: demo
  - trainer: default
  - logger: csv
  - _self_

seed: 0
cache_dir: ${default_cache:}

hydra:
  callbacks:
    sweep_summary:
      _target_: detect.cli.SweepSummary
