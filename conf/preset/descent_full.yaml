# @package _global_
# For smd-kernel
experiment: descent
n: 5000
seeds: 2
