_target_: torch.optim.SGD
lr: ${recipe.lr}
momentum: ${recipe.momentum}
weight_decay: ${recipe.weight_decay}
nesterov: false
fused: null
