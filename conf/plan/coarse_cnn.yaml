# The rows of fast_cnn on the cheaper network, at its recipe's rate and decay. AdamW's rate is from shorter runs.
defaults: [fast_cnn, _self_]

shared: model=coarse_cnn pruned=[0.5,0.8,0.9,0.95,0.98] optimizer.lr=0.2
adamw: optimizer.lr=0.04
