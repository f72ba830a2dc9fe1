"""`ogive.Trainer`: anyone's LightningModule on the fused engine. Start reading at `trainer.py`."""

from ogive.training.trainer.trainer import Trainer
