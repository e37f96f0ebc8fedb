hydra:
  run:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S.%f}
  output_subdir: null  # the commands write .hydra/ once they know that the folder is theirs
  callbacks:
    sweep:
      _target_: smd.experiments.sweeps.SweepCallback
  help:
    app_name: ${hydra.job.name}
    template: |
      ${hydra.help.header} For example:

        ${hydra.help.footer}

      ${smd.groups:}== Options: set with NAME=VALUE ==
      $CONFIG
      Results go to outputs/, or to hydra.run.dir. --hydra-help lists the flags.
