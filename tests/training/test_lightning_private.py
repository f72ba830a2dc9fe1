"""These fail when Lightning moves a private name that Ogive uses. test_trainer.py covers those of its loops."""

import lightning
import pytest
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from ogive.training.lightning_private import count_epochs, count_steps, steps_between_saves


@pytest.mark.parametrize("automatic", [True, False])
def test_the_trainer_reports_the_counts_that_were_set(automatic):
    trainer, module = lightning.Trainer(accelerator="cpu", logger=False), lightning.LightningModule()
    module.automatic_optimization, module.trainer = automatic, trainer
    trainer.strategy.connect(module)
    assert trainer.fit_loop.epoch_loop._batches_that_stepped == 0
    count_steps(module, 17)
    count_epochs(trainer, 3)
    assert (trainer.global_step, trainer.current_epoch) == (17, 3)
    assert trainer.fit_loop.epoch_loop._batches_that_stepped == 17


def test_the_pace_of_a_checkpoint_callback():
    callbacks = ModelCheckpoint(every_n_train_steps=40), ModelCheckpoint(), EarlyStopping("val/loss")
    assert list(map(steps_between_saves, callbacks)) == [40, 0, 0]
