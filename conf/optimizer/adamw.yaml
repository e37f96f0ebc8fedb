_target_: torch.optim.AdamW
lr: 3e-3
weight_decay: ${recipe.adamw_decay}
fused: null
