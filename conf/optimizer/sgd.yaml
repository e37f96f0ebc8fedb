_target_: torch.optim.SGD
lr: ${recipe.lr}
momentum: ${recipe.momentum}
weight_decay: ${recipe.weight_decay}
nesterov: ${oc.select:recipe.nesterov,false}
fused: null
