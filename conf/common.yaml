hydra:
  run:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S.%f}
  sweep:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S.%f}
  help:
    app_name: ${hydra.job.name}
    template: |
      ${hydra.help.header} For example:

        ${hydra.help.footer}

      ${smd.groups:}== Options: set with NAME=VALUE ==
      $CONFIG
      Results go to outputs/, or to hydra.run.dir. --hydra-help lists the flags.
