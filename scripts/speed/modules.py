"""Five unlike LightningModules that import nothing from Ogive, with their data, and three ways to time an epoch."""

import math
import statistics
import time
from itertools import pairwise
from typing import Any

import lightning
import torch
import torchmetrics
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from speed.loops import QUIET

_UNTIMED_EPOCHS = 3  # in which a trainer may compile


def _mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    return nn.Sequential(*[layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())][:-1])


class Example(lightning.LightningModule):
    """`loss` is kept apart from the logging, so that a bare loop can call it."""

    batch_size: int

    def data(self, rows: int) -> list[Tensor]:
        raise NotImplementedError

    def loss(self, *batch: Any) -> Tensor:
        raise NotImplementedError

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3, fused=True)

    def configure_optimizers(self) -> Any:
        return self.optimizer()

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = self.loss(*batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.log("val_loss", self.loss(*batch))


class Autoencoder(Example):
    """A variational autoencoder, with no target."""

    batch_size = 64

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = _mlp(20, 64, 2 * 4), _mlp(4, 64, 20)

    def data(self, rows: int) -> list[Tensor]:
        return [torch.randn(rows, 4).tanh() @ torch.randn(4, 20) + 0.1 * torch.randn(rows, 20)]

    def loss(self, x: Tensor) -> Tensor:
        mean, log_variance = self.encoder(x).chunk(2, 1)
        code = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return ((self.decoder(code) - x).square().sum(1) + divergence).mean()


class Classifier(Example):
    """With batch norm, dropout, a metric, and a rate that changes at every step."""

    batch_size = 128

    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(30, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1), _mlp(64, 32, 5))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=5)

    def data(self, rows: int) -> list[Tensor]:
        x = torch.randn(rows, 30)
        return [x, (x[:, :5] + torch.randn(rows, 5)).argmax(1)]

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.net(x), y)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        logits, y = self.net(batch[0]), batch[1]
        self.accuracy.update(logits, y)
        self.log("val_loss", functional.cross_entropy(logits, y))
        self.log("val_accuracy", self.accuracy)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3, fused=True)

    def configure_optimizers(self) -> Any:
        optimizer = self.optimizer()
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(self.trainer.estimated_stepping_batches))
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class PhysicsInformed(Example):
    """Solves u'' = -sin(pi x) with u = 0 at both ends, by differentiating the network twice."""

    batch_size = 64

    def __init__(self) -> None:
        super().__init__()
        self.net = _mlp(1, 32, 32, 1, activation=nn.Tanh)

    def data(self, rows: int) -> list[Tensor]:
        return [torch.rand(rows, 1)]

    @torch.enable_grad()
    def loss(self, x: Tensor) -> Tensor:
        x = x.requires_grad_()
        u = x * (1 - x) * self.net(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return (curvature + torch.sin(math.pi * x)).square().mean()


class Forecaster(Example):
    """A GRU over 16 steps, trained by RMSprop."""

    batch_size = 32

    def __init__(self) -> None:
        super().__init__()
        self.gru, self.last = nn.GRU(1, 16, batch_first=True), nn.Linear(16, 1)

    def data(self, rows: int) -> list[Tensor]:
        waves = (torch.arange(17) / 2 + 7 * torch.rand(rows, 1)).sin() + 0.1 * torch.randn(rows, 17)
        return [waves[:, :-1, None].contiguous(), waves[:, -1:].contiguous()]

    def loss(self, past: Tensor, future: Tensor) -> Tensor:
        return functional.huber_loss(self.last(self.gru(past)[0][:, -1]), future)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(self.parameters(), lr=3e-3, foreach=True)


class Recommender(Example):
    """Factorises a matrix of likes, by SGD with momentum."""

    batch_size = 128

    def __init__(self) -> None:
        super().__init__()
        self.users, self.items, self.net = nn.Embedding(500, 16), nn.Embedding(300, 16), _mlp(32, 32, 1)

    def data(self, rows: int) -> list[Tensor]:
        users, items = torch.randint(500, (rows,)), torch.randint(300, (rows,))
        return [users, items, ((users + items) % 3 == 0).float()]

    def loss(self, users: Tensor, items: Tensor, likes: Tensor) -> Tensor:
        user, item = self.users(users), self.items(items)
        logits = (user * item).sum(1) + self.net(torch.cat([user, item], 1))[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, likes)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9, fused=True)


EXAMPLES: list[type[Example]] = [Autoencoder, Classifier, PhysicsInformed, Forecaster, Recommender]


def _with_data(example: type[Example], batches: int) -> tuple[Example, list[Tensor], list[Tensor]]:
    """Validation has a fifth as many batches as training."""
    torch.manual_seed(0)
    module, rows = example(), batches * example.batch_size
    tensors = module.data(rows + rows // 5)
    return module, [tensor[:rows] for tensor in tensors], [tensor[rows:] for tensor in tensors]


def _median_epoch(starts: list[float]) -> float:
    return statistics.median(stop - start for start, stop in pairwise(starts[_UNTIMED_EPOCHS:]))


def by_trainer(trainer: Any, example: type[Example], batches: int, epochs: int, device: str, **arguments: Any) -> float:
    """The seconds of an epoch and its validation, with no logger, checkpoints or progress bar."""
    module, training, validation = _with_data(example, batches)
    starts: list[float] = []
    clock = lightning.pytorch.callbacks.LambdaCallback(
        on_train_epoch_start=lambda *_: starts.append(time.perf_counter())
    )
    limits = {"max_epochs": _UNTIMED_EPOCHS + epochs + 1, "accelerator": device, "devices": 1}
    trainer(**QUIET | limits | arguments, callbacks=[clock]).fit(
        module,
        DataLoader(TensorDataset(*training), module.batch_size, shuffle=True),
        DataLoader(TensorDataset(*validation), module.batch_size),
    )
    return _median_epoch(starts)


def by_bare_loop(example: type[Example], batches: int, epochs: int, device: str) -> float:
    """The same for a loop over tensors on the device, which has no scheduler, metric or log."""
    module, *parts = _with_data(example, batches)
    training, validation = ([tensor.to(device) for tensor in part] for part in parts)
    optimizer, starts = module.to(device).optimizer(), []
    for _ in range(_UNTIMED_EPOCHS + epochs + 1):
        starts.append(time.perf_counter())
        order = torch.randperm(len(training[0]), device=device)
        module.train()
        for batch in zip(*(tensor[order].split(module.batch_size) for tensor in training), strict=True):
            optimizer.zero_grad()
            module.loss(*batch).backward()
            optimizer.step()
        module.eval()
        with torch.no_grad():
            held_out = zip(*(tensor.split(module.batch_size) for tensor in validation), strict=True)
            torch.stack([module.loss(*batch).detach() for batch in held_out]).mean().item()
    return _median_epoch(starts)
