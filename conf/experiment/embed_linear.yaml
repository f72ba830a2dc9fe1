# @package _global_
defaults:
  - _reference
  - override /model: linear

model:
  embedding: 3
data:
  example: embed_linear
  batch_size: 100
optim:
  steps: 10000
