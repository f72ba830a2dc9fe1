# @package _global_
defaults:
  - _reference
  - override /model: linear

model:
  bias: false
  start: 7.71
data:
  example: line_fit
  batch_size: 100
  scale: false
optim:
  lr: 0.1
  steps: 5000
