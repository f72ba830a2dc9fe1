"""What `ogive.Trainer` cannot fuse runs as ordinary Lightning, after one line that names the cause and its place."""

import inspect
import random
import time

import lightning
import numpy as np
import pytest
import torch
from support.any_modules import Classifier, compared, fitted

import ogive
from ogive.training.trainer import fusion

SEEN = []
SETTINGS = {"scale": 1.0}


@pytest.fixture(autouse=True)
def short_runs_are_worth_compiling(monkeypatch):
    monkeypatch.setattr(fusion, "WORTH_COMPILING", 0)
    monkeypatch.setattr(fusion, "_WORTH_A_KIND", 0)


class Base(Classifier):
    def __init__(self):
        super().__init__()
        random.seed(0)
        np.random.seed(0)
        self.count, self.losses, self.generator = 0, [], torch.Generator().manual_seed(0)

    def training_step(self, batch, batch_idx):
        return self.extra(self.loss(batch))


def reads_a_value(self, loss):
    return loss / loss.item()  # here


def branches(self, loss):
    return loss if loss > 0.8 else 2 * loss  # here


def counts(self, loss):
    self.count += 1  # here
    return loss / self.count


def collects(self, loss):
    self.losses.append(detached(loss))  # here
    return loss


def detached(loss):
    return loss.detach()


def collects_in_a_global(self, loss):
    SEEN.append(1)  # here
    return loss


def draws_in_python(self, loss):
    return loss * (random.random() < 0.99)  # here


def draws_in_numpy(self, loss):
    return loss * float(np.random.rand() < 0.99)  # here


def has_its_own_generator(self, loss):
    return loss * torch.rand((), generator=self.generator)  # here


def prints(self, loss):
    print("a step")  # here
    return loss


def tells_the_time(self, loss):
    return loss * (time.time() > 0)  # here


def uses_the_logger(self, loss):
    self.logger.log_metrics({"own": 1.0}, 0)  # here
    return loss


def drops_out_and_reads(self, loss):
    return torch.nn.functional.dropout(loss, 0.2) / loss.item()  # here


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (reads_a_value, ".item()"),
        (branches, "branch"),
        (counts, "self.count"),
        (collects, "self.losses"),
        (collects_in_a_global, "SEEN"),
        (draws_in_python, "random"),
        (draws_in_numpy, "NumPy"),
        (has_its_own_generator, "self.generator"),
        (prints, "print"),
        (tells_the_time, "time"),
        (uses_the_logger, ""),
        (drops_out_and_reads, ".item()"),
    ],
)
def test_a_step_that_needs_python(extra, cause):
    SEEN.clear()
    ours = compared(type("Module", (Base,), {"extra": extra}), engine="auto", tolerance=0)
    (line,) = ours.warnings
    assert ours.trainer.engine == "plain" and line.startswith("training runs as ordinary Lightning") and cause in line
    lines, first = inspect.getsourcelines(extra)
    number = first + next(place for place, text in enumerate(lines) if "# here" in text)
    assert f"{__file__}:{number})" in line
    assert len(SEEN) in (0, 2 * 36) and ours.module.count in (0, 36) and len(ours.module.losses) in (0, 36)


class Hooked(Classifier):
    def on_before_optimizer_step(self, optimizer):
        self.net[0].weight.grad.zero_()


class Manual(Classifier):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(self.loss(batch))
        self.optimizers().step()


class Counter(lightning.Callback):
    def on_train_batch_end(self, *_):
        pass


@pytest.mark.parametrize(
    ("module", "arguments", "cause"),
    [
        (Hooked, {}, "Hooked.on_before_optimizer_step"),
        (Manual, {}, "manual optimisation"),
        (Classifier, {"callbacks": [Counter()]}, "Counter.on_train_batch_end"),
    ],
)
def test_what_must_see_every_batch(module, arguments, cause):
    (line,) = compared(module, engine="auto", tolerance=0, **arguments).warnings
    assert cause in line and f"({__file__}:" in line
    with pytest.raises(ogive.OgiveError, match=f"cannot run training: .*{cause}"):
        fitted(ogive.Trainer, module, engine="fused", **arguments)


def test_validation_that_needs_python_leaves_training_fused():
    class Collecting(Classifier):
        def on_validation_start(self):
            self.outputs = []

        def validation_step(self, batch, batch_idx):
            self.outputs.append(self.loss(batch))

        def on_validation_epoch_end(self):
            self.log("val_loss", torch.stack(self.outputs).mean())

    ours = compared(Collecting, engine="auto")
    (line,) = ours.warnings
    assert ours.ordinary_steps == 2 and line.startswith("validation runs as ordinary") and "self.outputs" in line


def test_a_rare_side_effect_costs_only_its_own_batches():
    class Sampling(Base):
        def training_step(self, batch, batch_idx):
            if batch_idx == 5:
                self.losses.append(self.loss(batch).item())
            return self.loss(batch)

    ours = compared(Sampling, engine="auto", limit_val_batches=0)
    (line,) = ours.warnings
    assert len(ours.module.losses) == 3 and ours.ordinary_steps == 5 and line.startswith("some batches of training")


def test_a_setting_that_changes_outside_the_module_is_followed():
    class Scaled(Classifier):
        def on_train_epoch_start(self):
            SETTINGS["scale"] = 1.0 if self.current_epoch < 2 else -1.0

        def training_step(self, batch, batch_idx):
            return self.loss(batch) * SETTINGS["scale"]

    assert compared(Scaled, limit_val_batches=0).ordinary_steps == 4


def test_a_step_that_behaves_otherwise_when_fused_is_found_out():
    class Picky(Classifier):
        def training_step(self, batch, batch_idx):
            return self.loss(batch) * (1 if isinstance(batch_idx, int) else 2)

    (line,) = compared(Picky, engine="auto", tolerance=0).warnings
    assert "would not be what Lightning gives" in line


def test_a_short_run_is_not_compiled(monkeypatch):
    monkeypatch.undo()
    ours = compared(Classifier, engine="auto", tolerance=0)
    assert ours.trainer.engine == "plain" and not ours.warnings


def test_an_unknown_engine_is_refused():
    with pytest.raises(ogive.OgiveError, match=r"engine='fuse' is unknown.*fused"):
        ogive.Trainer(engine="fuse")
