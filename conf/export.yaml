defaults:
  - common
  - _self_
  - override hydra/job_logging: none

model: null  # a model.ckpt of method=midlevel, with a timm backbone and proposals=votes
confidence: auto  # the lowest to keep, from 0 to 1, or '{cat:0.3,dog:0.6}'; auto is each class's own
threshold: auto  # the lowest raw score to keep
weights: null  # a local file with the model's backbone weights
imports: []  # the modules that define any parts of your own in the model

hydra:
  help:
    header: |
      Write a model as one ONNX graph, from pixels to final boxes, in model.onnx.

      Examples:
        detect-export model=RUN/model.ckpt run_dir=deploy
        detect-export model=RUN/model.ckpt confidence=0.1 run_dir=deploy
