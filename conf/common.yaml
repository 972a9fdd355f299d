# What the three commands share.
run_dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}  # in a sweep, each job has a folder under it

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
  help:
    template: |
      ${hydra.help.header}
      Choices:
      $APP_CONFIG_GROUPS
      Settings, changed as key=value:
      $CONFIG
