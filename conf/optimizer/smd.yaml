_target_: smd.SMD
lr: ${recipe.lr}
momentum: ${recipe.momentum}
weight_decay: ${recipe.weight_decay}
nesterov: ${oc.select:recipe.nesterov,false}
scale: ${recipe.scale}
fused: null
