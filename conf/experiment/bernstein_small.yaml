# @package _global_
defaults:
  - _reference
  - override /model: mlp
  - override /head: bernstein

model:
  hidden: [32, 16]
head:
  degree: 8
  tails: false
  levels: [0.09090909, 0.18181818, 0.27272727, 0.36363636, 0.45454545, 0.54545455, 0.63636364, 0.72727273, 0.81818182, 0.90909091]
data:
  example: bernstein_small
  batch_size: 100
optim:
  steps: 10000
