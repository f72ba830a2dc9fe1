"""`ogive.Trainer` gives what `lightning.Trainer` gives."""

import cProfile
import random

import lightning
import pytest
import torch
import torchmetrics
from lightning.pytorch import callbacks
from support import recorded_graphs
from support.any_modules import Classifier, all_of, assert_alike, compared, dataset, fitted
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, IterableDataset, Subset

import ogive


class Normed(Classifier):
    """Has buffers, one of them assigned anew, a tied weight, and one that the loss does not reach."""

    def __init__(self, *given):
        super().__init__(*given)
        self.net = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 3))
        self.net[2].weight, self.unused = self.net[0].weight, nn.Linear(2, 2)
        self.register_buffer("running", torch.zeros(()))

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch) * min(1, (self.global_step + 1) / 9) / (1 + self.current_epoch)
        self.running = 0.9 * self.running + loss.detach()
        self.log_dict({"worst": loss, "place": batch_idx * 1.0}, on_step=False, on_epoch=True, reduce_fx="max")
        self.log("rate", self.optimizers().param_groups[0]["lr"])
        return {"loss": loss}


class Scored(Classifier):
    """Uses torchmetrics in each usual way."""

    def __init__(self, *given):
        super().__init__(*given)
        self.accuracy, self.each = (torchmetrics.Accuracy("multiclass", num_classes=3) for _ in range(2))
        scores = {"auc": torchmetrics.AUROC("multiclass", num_classes=3)}
        scores |= {"f1": torchmetrics.F1Score("multiclass", num_classes=3, average="macro")}
        self.scores = torchmetrics.MetricCollection(scores, prefix="val_")

    def training_step(self, batch):
        x, y = batch.values() if isinstance(batch, dict) else batch
        self.accuracy(self.net(x), y)
        self.log("accuracy", self.accuracy, on_step=True, on_epoch=True)
        self.log("loss", loss := self.loss(batch))
        return loss

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        x, y = batch.values() if isinstance(batch, dict) else batch
        self.scores.update(self.net(x), y)
        self.log_dict(self.scores)
        self.log("mean_accuracy", self.each(self.net(x), y))


def two_groups(module):
    weights = list(module.parameters())
    return [{"params": weights[:1], "lr": 0.003, "weight_decay": 0}, {"params": weights[1:]}]


OPTIMIZERS = [
    lambda module: torch.optim.Adam(module.parameters(), lr=0.01, amsgrad=True, weight_decay=0.01, eps=1e-4),
    lambda module: torch.optim.AdamW(two_groups(module), lr=0.01, weight_decay=0.1, eps=1e-4, fused=True),
    lambda module: torch.optim.SGD(two_groups(module), lr=0.05, momentum=0.8, nesterov=True, weight_decay=0.01),
    lambda module: torch.optim.RMSprop(module.parameters(), lr=0.003, momentum=0.5, centered=True, eps=1e-4),
]
SCHEDULERS = [
    None,
    lambda optimizer: {"scheduler": lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=99), "interval": "step"},
    lambda optimizer: {"scheduler": lr_scheduler.StepLR(optimizer, 2, 0.8), "interval": "step", "frequency": 3},
    lambda optimizer: {"scheduler": lr_scheduler.ExponentialLR(optimizer, 0.5)},
    lambda optimizer: {
        "scheduler": lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5),
        "monitor": "val_loss",
        "strict": False,
    },
]


class Stream(IterableDataset):
    def __iter__(self):
        return ({"x": x, "y": y} for x, y in dataset())


LOADERS = [
    lambda: DataLoader(dataset(100), batch_size=8),
    lambda: DataLoader(dataset(), batch_size=8, shuffle=True),
    lambda: DataLoader(Subset(dataset(200), range(100, 200)), batch_size=8, shuffle=True, drop_last=True),
    lambda: DataLoader(list(dataset()), batch_size=8, shuffle=True),
    lambda: DataLoader(Stream(), batch_size=8),
]
ARGUMENTS = {
    "accumulate_grad_batches": [1, 1, 5],
    "gradient_clip_val": [None, 0.1],
    "gradient_clip_algorithm": ["norm", "value"],
    "max_steps": [-1, -1, 17],
    "val_check_interval": [1.0, 5],
    "check_val_every_n_epoch": [1, 2],
    "limit_train_batches": [1.0, 11],
    "log_every_n_steps": [1, 4, 50],
}


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 10))])
def test_a_random_run_equals_lightnings(seed, tmp_path):
    draw = random.Random(seed)
    kind, optimizer = [Classifier, Normed, Scored][seed % 3], OPTIMIZERS[seed % 4]
    scheduler, loader = SCHEDULERS[(seed + 1) % 5], draw.choice(LOADERS)
    arguments = {name: draw.choice(values) for name, values in ARGUMENTS.items()}

    def optimizers(module):
        made = optimizer(module)
        return {"optimizer": made, "lr_scheduler": scheduler(made)} if scheduler else made

    outcomes = []
    for name, trainer, more in [("theirs", lightning.Trainer, {}), ("ours", ogive.Trainer, {"engine": "fused"})]:
        saver = callbacks.ModelCheckpoint(tmp_path / name, every_n_train_steps=6, save_top_k=-1)
        more |= {"callbacks": [saver, callbacks.LearningRateMonitor()], "enable_checkpointing": True, "max_epochs": 4}
        data = lambda: (loader(), DataLoader(dataset(40, 1), batch_size=8))  # noqa: E731
        outcomes.append(fitted(trainer, lambda: kind(optimizers), data, **arguments | more))
    theirs, ours = outcomes
    assert_alike(all_of(ours), all_of(theirs))
    assert ours.trainer.engine == "fused" and not ours.warnings and ours.ordinary_steps <= 0.7 * theirs.ordinary_steps

    names = sorted(path.name for path in (tmp_path / "theirs").iterdir())
    assert names and names == sorted(path.name for path in (tmp_path / "ours").iterdir())
    for name in names:
        saved = [torch.load(tmp_path / whose / name, weights_only=False) for whose in ("ours", "theirs")]
        assert_alike(*({key: value for key, value in each.items() if key != "callbacks"} for each in saved))


def test_either_trainer_resumes_the_others_checkpoint(tmp_path):
    fitted(ogive.Trainer, Classifier, engine="fused", max_epochs=1).trainer.save_checkpoint(tmp_path / "epoch.ckpt")
    resumed = compared(Classifier, checkpoint=tmp_path / "epoch.ckpt")
    assert resumed.ordinary_steps == 2
    assert_alike(all_of(resumed)["weights"], all_of(fitted(lightning.Trainer, Classifier))["weights"])

    fitted(lightning.Trainer, Classifier, max_steps=17).trainer.save_checkpoint(tmp_path / "amid.ckpt")
    assert compared(Classifier, checkpoint=tmp_path / "amid.ckpt").ordinary_steps == 2


def test_early_stopping_stops_at_the_same_epoch():
    stopper = callbacks.EarlyStopping("val_loss", min_delta=0.2, patience=1)
    assert 1 < compared(Classifier, callbacks=[stopper], max_epochs=30).trainer.current_epoch < 30


def test_a_number_that_a_hook_changes_becomes_data():
    class Annealed(Classifier):
        def on_train_epoch_start(self):
            self.beta = 1 / (1 + self.current_epoch)

        def training_step(self, batch, batch_idx):
            return self.loss(batch) + self.beta * self.net[0].weight.square().sum()

    assert compared(Annealed, max_epochs=12, limit_val_batches=0).ordinary_steps == 4


@pytest.mark.slow
def test_weights_that_are_thawed_replaced_or_given_to_the_optimiser_later_are_followed():
    class Staged(Classifier):
        def on_train_epoch_start(self):
            self.net[0].requires_grad_(self.current_epoch > 0)
            self.net[2].weight.data = self.net[2].weight.data * 0.5
            if self.current_epoch == 1:
                self.optimizers().add_param_group({"params": self.net[0].parameters()})

        def configure_optimizers(self):
            return torch.optim.Adam(self.net[2].parameters(), lr=0.01)

    assert compared(Staged, max_epochs=4, limit_val_batches=0).ordinary_steps == 4


@pytest.mark.slow
def test_a_scheduler_that_changes_the_phase_is_followed():
    class Restarting(lr_scheduler.LRScheduler):
        def get_lr(self):
            self.optimizer.param_groups[0]["weight_decay"] = 0.5 * (self.last_epoch > 16)
            return [0.1 * 0.9**self.last_epoch]

    def optimizers(module):
        optimizer = torch.optim.SGD(module.parameters())
        return [optimizer], [{"scheduler": Restarting(optimizer), "interval": "step"}]

    assert compared(lambda: Classifier(optimizers), limit_val_batches=0).ordinary_steps == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["RAdam", "Adagrad", "Adadelta", "Adamax"])
def test_torchs_other_optimisers(name):
    def optimizers(module):
        return getattr(torch.optim, name)([module.net[0].weight, module.net[2].weight], lr=0.02)

    theirs = fitted(lightning.Trainer, lambda: Classifier(optimizers), limit_val_batches=0)
    ours = fitted(ogive.Trainer, lambda: Classifier(optimizers), limit_val_batches=0, engine="fused")
    assert_alike(all_of(ours)["weights"], all_of(theirs)["weights"], 1e-4)
    assert ours.ordinary_steps <= 4


@pytest.mark.slow
def test_muon_moves_the_weights_alike():
    """It works in bfloat16 and amplifies its rounding, so single weights differ."""

    def weights(trainer, **arguments):
        module = lambda: Classifier(lambda net: torch.optim.Muon([net.net[0].weight, net.net[2].weight], 0.02))  # noqa: E731
        return nn.utils.parameters_to_vector(
            fitted(trainer, module, limit_val_batches=0, **arguments).module.parameters()
        )

    start, theirs = weights(lightning.Trainer, max_epochs=0), weights(lightning.Trainer)
    assert (weights(ogive.Trainer, engine="fused") - theirs).norm() < 0.1 * (theirs - start).norm()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_teacher_attention_and_a_derived_weight_end_as_under_lightning():
    class Student(Classifier):
        def __init__(self):
            super().__init__()
            self.teacher, self.attention = nn.Linear(4, 6).requires_grad_(False), nn.MultiheadAttention(2, 1)
            nn.utils.weight_norm(self.net[2])

        def loss(self, batch):
            if self.training:
                self.teacher.weight.lerp_(self.net[0].weight.detach(), 0.1)
            tokens = batch[0].view(-1, 2, 2)
            mixed = self.attention(tokens, tokens, tokens, need_weights=False)[0].flatten(1)
            return super().loss([batch[0] + self.teacher(mixed)[:, :4].detach() + mixed, batch[1]])

        def on_train_end(self):
            self.register_buffer("derived", self.net[2].weight.detach())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    assert compared(Student, lambda: [DataLoader(dataset(), 8, shuffle=True)]).ordinary_steps <= 4


def test_recurrent_dropout_and_a_comprehension_fuse_even_under_a_profiler():
    class Recurrent(Classifier):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(1, 4, 2, batch_first=True, dropout=0.2)

        def loss(self, batch):
            x = nn.functional.dropout(self.lstm(batch[0].unsqueeze(-1))[0], 0.2)
            x = sum([x[:, step] for step in range(4)])
            return super().loss([x, batch[1]])

    with cProfile.Profile():
        assert fitted(ogive.Trainer, Recurrent, engine="fused", limit_val_batches=0).ordinary_steps <= 4


class Noisy(Classifier):
    def training_step(self, batch, batch_idx):
        noise = torch.randn_like(batch[0])
        self.log_dict({"mean": noise.mean(), "square": noise.square().mean()})
        return self.loss([batch[0] + noise, batch[1]])


def test_random_numbers_are_fresh_at_every_step_and_repeat_with_the_seed():
    first, second = (fitted(ogive.Trainer, Noisy, engine="fused", log_every_n_steps=1) for _ in range(2))
    rows = [row for row in first.trainer.logger.rows if "mean" in row]
    assert first.ordinary_steps == 2 and first.trainer.logger.rows == second.trainer.logger.rows
    assert len({row["mean"] for row in rows}) == 36
    assert sum(row["square"] for row in rows) / 36 == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("loader", [LOADERS[0], LOADERS[3]])
def test_steps_replay_as_a_graph(loader, monkeypatch):
    recorded_graphs.install(monkeypatch)
    before = recorded_graphs.Graph.replays
    ours = compared(Scored, lambda: (loader(), DataLoader(dataset(40, 1), batch_size=8)), gradient_clip_val=0.1)
    assert recorded_graphs.Graph.replays > before and ours.ordinary_steps <= 4 and not ours.warnings


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("kind", [Classifier, Normed, Scored])
@pytest.mark.parametrize("loader", [LOADERS[0], LOADERS[3]])
def test_on_a_gpu(kind, loader):
    data = lambda: (loader(), DataLoader(dataset(40, 1), batch_size=8))  # noqa: E731
    ours = compared(lambda: kind(OPTIMIZERS[1]), data, accelerator="cuda", devices=1, tolerance=2e-3)
    assert ours.ordinary_steps <= 8 and not ours.warnings
