# @package _global_
# For smd-margin
experiment: margin
samples: 400
rounds: 1000000
steps: 20000
