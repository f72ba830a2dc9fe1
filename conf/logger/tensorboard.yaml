_target_: lightning.pytorch.loggers.TensorBoardLogger
name: logs
default_hp_metric: false
