# The same rows at the recipe's rate and decay, for a third of the runs. AdamW's rate is from coarse_cnn.
defaults: [fast_cnn, _self_]

shared: model=fast_cnn pruned=[0.5,0.8,0.9,0.95,0.98] optimizer.lr=0.6
adamw: optimizer.lr=0.04
