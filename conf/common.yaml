# What the three commands share.
run_dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}  # in a sweep, each job has a folder under it

hydra:
  run:
    dir: ${run_dir}
  sweep:
    dir: ${run_dir}
    subdir: ${hydra.job.num}
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      ${hydra.help.header}
      Choices:
      $APP_CONFIG_GROUPS
      Settings, changed as key=value:
      $CONFIG
