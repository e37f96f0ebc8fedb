_target_: smd.MirrorAdamW
lr: 3e-3
weight_decay: ${recipe.adamw_decay}
scale: ${recipe.scale}
fused: null
