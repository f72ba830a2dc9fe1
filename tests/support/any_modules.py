"""LightningModules that know nothing of Ogive, and a comparison of `ogive.Trainer` with `lightning.Trainer`."""

import copy
import warnings
from typing import NamedTuple
from unittest.mock import Mock

import lightning
import torch
from lightning.pytorch.loggers import Logger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ogive

QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_model_summary": False}


class Classifier(lightning.LightningModule):
    def __init__(self, optimizers=lambda module: torch.optim.Adam(module.parameters(), lr=0.01)):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
        self.make_optimizers = optimizers

    def loss(self, batch):
        x, y = batch.values() if isinstance(batch, dict) else batch
        return nn.functional.cross_entropy(self.net(x), y)

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return self.make_optimizers(self)


def dataset(rows=96, seed=0):
    x = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, x[:, :3].argmax(1))


def loaders():
    return DataLoader(dataset(), batch_size=8), DataLoader(dataset(40, 1), batch_size=8)


class Rows(Logger):
    """Keeps all that is logged."""

    name, version = "rows", 0

    def __init__(self):
        super().__init__()
        self.rows = []

    def log_metrics(self, metrics, step=None):
        self.rows.append({"step": float(step)} | {name: float(value) for name, value in metrics.items()})

    def log_hyperparams(self, params):
        pass


class Outcome(NamedTuple):
    module: lightning.LightningModule
    trainer: lightning.Trainer
    warnings: list[str]
    ordinary_steps: int  # of training


def fitted(trainer_class, make_module, make_loaders=loaders, checkpoint=None, **arguments):
    torch.manual_seed(0)
    module = make_module()
    arguments = QUIET | {"max_epochs": 3, "logger": Rows(), "enable_checkpointing": False} | copy.deepcopy(arguments)
    trainer = trainer_class(**{"log_every_n_steps": 7} | arguments)
    ordinary = trainer.strategy.training_step = Mock(wraps=trainer.strategy.training_step)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.fit(module, *make_loaders(), ckpt_path=checkpoint)
    said = [str(each.message) for each in caught if each.category is ogive.OgiveWarning]
    return Outcome(module, trainer, said, ordinary.call_count)


def assert_alike(ours, theirs, tolerance=2e-4):
    """Trees of tensors, numbers and text."""
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        for key in theirs:
            try:
                assert_alike(ours[key], theirs[key], tolerance)
            except AssertionError as error:
                raise AssertionError(f"{key}: {error}") from None
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        assert_alike(dict(enumerate(ours)), dict(enumerate(theirs)), tolerance)
    elif isinstance(theirs, torch.Tensor | float):
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        assert ours == theirs, f"{ours} is not {theirs}"


def all_of(outcome):
    trainer = outcome.trainer
    return {
        "loops": trainer.fit_loop.state_dict(),
        "weights": dict(outcome.module.state_dict()),
        "gradients": [weight.grad for weight in outcome.module.parameters()],
        "optimizer": trainer.optimizers[0].state_dict(),
        "schedulers": [config.scheduler.state_dict() for config in trainer.lr_scheduler_configs],
        "metrics": dict(sorted(trainer.callback_metrics.items())),
        "logged": trainer.logger.rows if trainer.logger else None,
    }


def compared(make_module, make_loaders=loaders, engine="fused", tolerance=2e-4, **arguments):
    """Fit with both trainers, require the same of everything, and return Ogive's outcome."""
    theirs = fitted(lightning.Trainer, make_module, make_loaders, **arguments)
    ours = fitted(ogive.Trainer, make_module, make_loaders, engine=engine, **arguments)
    assert_alike(all_of(ours), all_of(theirs), tolerance)
    return ours
