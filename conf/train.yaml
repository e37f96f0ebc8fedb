defaults:
  - common
  - _self_
  - recipe: fast
  - data: cifar10
  - model: resnet18
  - optimizer: smd
  - potential: l2
  - baseline: null

seed: 0
validation: 0.1  # the share of the training set that is held out
samples: null  # train on only this many of the rest
potential_on: weights  # which leaves biases and norm gains on l2, or all
baseline: null  # another way to train a compressed model, on torch's optimizers
exclude: [first, last]  # the layers that a potential with a target, or a baseline, leaves dense
label_noise: 0.0  # the share of the training images that get a wrong label
label_smoothing: 0.0
flip: true  # left to right, where the recipe augments; alternating mirrors each image in every other epoch
shift: 4  # pixels, likewise
cutout: 0  # the side of a square that is blanked in each image, likewise
pruned: [0.5, 0.8, 0.9, 0.95]  # after training, measure the accuracy with these shares of the weights pruned
bits: [4, 2, 1]  # and with these bits a weight
tuned: null  # a folder of earlier runs: take the optimizer settings that did best on validation there

device: auto  # a CUDA GPU or Apple's MPS if there is one
precision: auto  # bfloat16 on a CUDA GPU that has it, else float32
compile: auto  # on a GPU, once there is enough work to repay it; false also turns CUDA graphs off
minutes: null  # stop after about this long; the same command goes on from there

hydra:
  job:
    name: smd-train
  help:
    header: Trains a classifier with one potential, or a sweep of them with -m.
    footer: smd-train model=small_cnn data=npz data.path=images.npz potential=l3
  run:
    dir: outputs/${hydra.job.name}/${smd.started:}
  sweep:
    dir: outputs/${hydra.job.name}/${smd.sweep_name:}
    subdir: ${smd.run_name:}
  callbacks:
    sweep:
      _target_: smd.experiments.train.sweep.Sweep
