defaults:
  - common
  - _self_
  - plan: fast_cnn

seeds: [1, 2, 3]  # for each row's best settings; tuning uses seed 0
workers: 1  # processes that train at once
minutes: null  # stop after about this long; the same command goes on from there
train: ""  # options of smd-train for every run, such as 'data=npz data.path=images.npz'

hydra:
  job:
    name: smd-study
  help:
    header: Tunes each row of a plan on validation, runs fresh seeds of the winners, and compares them.
    footer: smd-study plan=resnet18 minutes=10
  run:
    dir: outputs/${hydra.job.name}/${hydra.runtime.choices.plan}
