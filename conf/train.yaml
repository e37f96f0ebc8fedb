defaults:
  - common
  - data: cifar10
  - potential: l2
  - _self_

epochs: 16
batch_size: 512
seed: 0
device: auto  # the GPU if there is one
precision: auto  # bfloat16 on a GPU that has it, else float32
warmup: 0.2  # the share of the steps over which the rate rises; it then falls to 0

optimizer:  # arguments of smd.SMD
  lr: 0.2
  momentum: 0.9
  weight_decay: 5e-4
  nesterov: false
  scale: auto
  fused: null

hydra:
  job:
    name: smd-train
