# @package _global_
defaults:
  - _reference
  - override /model: lstm
  - override /head: point

model:
  hidden: 10
  layers: 1
data:
  example: lstm_small
  batch_size: 32
optim:
  steps: 3130 # ten passes
