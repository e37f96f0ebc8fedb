# @package _global_
experiment: descent
n: 5000
seeds: 2
