defaults:
  - stages
  - method: arpool
  - optional tuned: ${method}_${features}
  - pooler: null
  - _self_
  - experiment: null
  - override hydra/job_logging: none

hydra:
  help:
    header: |
      Train a detector, test it, and write model.ckpt, metrics.json and report.html.

      Examples:
        detect-train method=arpool
        detect-train method=midlevel features=dinov2 data=coco data.root=my-data
        detect-train data=voc data.root=my-data 'data.classes=[cat,dog]' run_dir=runs/pets
        detect-train -m method.N=10,20,50 data.test=holdout
