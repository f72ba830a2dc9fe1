# With -m: minimise val/crps over the swept keys. See docs/guides/experiments.md.
name: optuna
trials: 20 # in all, counting those already run
parallel: 1 # handed to the launcher at a time
sampler: tpe
random_trials: 8
seed: 0
metric: null # another name in metrics.json, such as one that a plain LightningModule logs
direction: minimize
