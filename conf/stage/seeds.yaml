# @package _global_
# A study's second stage: more seeds, with the settings that validation picked in the first.
tuned: ${study.folder}

hydra:
  mode: MULTIRUN
  sweep:
    dir: ${study.folder}
  sweeper:
    params:
      optimizer: sgd,smd
      potential: ${study.potentials}
      seed: ${study.seeds}
