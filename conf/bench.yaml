defaults:
  - common
  - _self_

suite: step  # or adamw, targets, epoch, theory, interpolate, regress, estimator, margin or kernel
device: auto  # a CUDA GPU if there is one; for step and epoch, also Apple's MPS
rounds: 5  # each contender takes a turn in each round

# For suite=step and suite=adamw
models: [resnet18, resnet50, transformer, tiny_tensors]  # also mlp and transformer_large
potentials: [1.1, 3, 10, optimal, elastic_net, hypentropy, entropy]  # a number is the p of Lp; also quartic
dtypes: [float32, bfloat16]  # of the weights and gradients; also float16
momentums: [0.0, 0.9]  # for suite=step
anchored: false
first_step: true  # also time the first step, in new processes

problem:  # for the optimal potential
  _target_: smd.theory.Problem
  delta: 0.3
  sigma: 0.3
  prior:
    _target_: smd.theory.SparseGaussian
    density: 0.3

# For suite=targets
networks: [resnet18]  # torchvision's classifiers, or gpt2 for the blocks of GPT-2
targets: [sparse, "2:4", channels, 1 bit, 4 bits by channel]
torchao: true  # also time its optimizers

# For suite=epoch
network: resnet18  # a model of smd-train
images: null  # in an epoch; null is 50,000 on a CUDA GPU, and else 1,024
precision: auto  # of smd-train; the usual script is float32
compiled: auto  # also time smd-train compiled; auto does on a GPU

# For the theory and the solvers
norms: [1, 1.1, 1.5, 3, 10, .inf]
shapes: null  # samples and features, such as [[600, 2000]]; null takes the suite's own

# For suite=estimator, which also takes shapes, and draws a new split in each round
datasets: null  # .npz files with X, and y or Y; null simulates every combination of the three below
densities: [0.01, 0.1, 1.0]  # the share of the true weights that are not zero
correlations: [0.0, 0.7, 0.95]  # of neighbouring features
noises: [0.05, 0.5]  # the noise's share of the labels' variance

hydra:
  job:
    name: smd-bench
  help:
    header: Times the step, an epoch, the theory or a solver beside the usual way to do its job.
    footer: smd-bench models=resnet18 potentials=[3,10] dtypes=float32
