# @package _global_
# A study's first stage: the same grid for every potential, on one seed.
hydra:
  mode: MULTIRUN
  sweep:
    dir: ${study.folder}
  sweeper:
    params:
      optimizer: sgd,smd
      potential: ${study.potentials}
      optimizer.lr: ${study.rates}
      optimizer.weight_decay: ${study.decays}
