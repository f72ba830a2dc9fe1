# @package _global_
# What the reference workloads share: one member, plain Adam, nothing held out.
model:
  members: 1
data:
  outcome: real
  copies: false
  test: 0
  val: 0
  unknown: 0
optim:
  name: adam
  lr: 0.001
  betas: [0.9, 0.999]
  weight_decay: 0.0
  clip: 0
  schedule: constant
