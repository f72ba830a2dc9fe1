_target_: lightning.pytorch.loggers.WandbLogger
project: ${oc.env:WANDB_PROJECT,ogive}
name: ${out}
offline: false
