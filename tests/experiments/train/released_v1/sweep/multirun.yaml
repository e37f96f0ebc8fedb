hydra:
  run:
    dir: outputs/${hydra.job.name}/${smd.started:}
  sweep:
    dir: outputs/${hydra.job.name}/${smd.sweep_name:}
    subdir: ${smd.run_name:}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: Trains an image classifier with one potential, or a sweep of them with
      -m.
    footer: smd-train model=small_cnn data=npz data.path=images.npz potential=l3
    template: "${hydra.help.header} For example:\n\n  ${hydra.help.footer}\n\n${smd.groups:}==\
      \ Options: set with NAME=VALUE ==\n$CONFIG\nResults go to outputs/, or to hydra.run.dir.\
      \ --hydra-help lists the flags.\n"
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][%(name)s][%(levelname)s] - %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
      file:
        class: logging.FileHandler
        formatter: simple
        filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    root:
      level: INFO
      handlers:
      - console
      - file
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks:
    sweep:
      _target_: smd.experiments.train.sweep.Sweep
  output_subdir: .hydra
  overrides:
    hydra:
    - hydra.mode=MULTIRUN
    task:
    - data=npz
    - data.path=data.npz
    - model=small_cnn
    - model.width=4
    - epochs=2
    - batch_size=16
    - pruned=[]
    - bits=[]
    - model.width=2
    - potential=l1.1
    - seed=0,1,2
  job:
    name: smd-train
    chdir: null
    override_dirname: batch_size=16,bits=[],data.path=data.npz,data=npz,epochs=2,model.width=2,model.width=4,model=small_cnn,potential=l1.1,pruned=[],seed=0,1,2
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /project
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: smd.conf
      schema: pkg
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      study: null
      stage: null
      potential: l1.1
      optimizer: smd
      model: small_cnn
      data: npz
      recipe: fast
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: default
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
seed: 0
validation: 0.1
samples: null
potential_on: all
flip: true
shift: 4
pruned: []
bits: []
tuned: null
device: auto
precision: auto
compile: auto
minutes: null
epochs: 2
batch_size: 16
schedule: linear
warmup: 0.2
augment: true
fit: null
recipe:
  lr: 0.2
  momentum: 0.9
  weight_decay: 0.0005
  adamw_decay: 0.05
  scale: auto
data:
  _target_: smd.experiments.train.data.npz
  path: data.npz
model:
  _target_: smd.experiments.train.model.small_cnn
  width: 2
optimizer:
  _target_: smd.SMD
  lr: ${recipe.lr}
  momentum: ${recipe.momentum}
  weight_decay: ${recipe.weight_decay}
  nesterov: false
  scale: ${recipe.scale}
  fused: null
potential:
  _target_: smd.potentials.Lp
  p: 1.1
