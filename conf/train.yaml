# The root config. docs/reference/config.md explains every key. Options of `model` and `head` come from the plugin registry.
defaults:
  - _self_
  - data: table
  - head: point
  - model: embed_mlp
  - optim: adamw
  - trainer: auto
  - strategy: single
  - logger: csv
  - callbacks: none
  - search: null
  - experiment: null

seed: 0
out: null
resume: null
init: null
engine: auto
guard: warn
calibrate: true
adapt_head: true
prior: false
floor: false
boosted_trees: false
kernel_ridge: false

optim:
  lr: 0.003
  weight_decay: 0.01
  betas: null # these three: the optimiser's usual ones
  eps: null
  momentum: null
  clip: 1.0
  schedule: cosine
  warmup: 0.05
  steps: null
  patience: 15
  race: true
  average: 0.1

hydra:
  output_subdir: null
