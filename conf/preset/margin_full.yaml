# @package _global_
experiment: margin
samples: 400
rounds: 1000000
steps: 20000
