# What the commands share.
run_dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}  # where results go; a sweep's jobs have folders in it

hydra:
  run:
    dir: ${run_dir}
  sweep:
    dir: ${run_dir}
    subdir: ${hydra.job.num}
  output_subdir: null
  hydra_logging:  # Libraries would otherwise log each download request.
    root: {level: WARNING}
    loggers:
      hydra: {level: INFO}
      hydra_plugins: {level: INFO}
  job:
    chdir: false
  callbacks:
    sweep:
      _target_: detect.cli.sweeping.Sweep
  help:
    template: ${show_help:}
