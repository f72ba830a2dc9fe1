"""Runs Ogive's commands in a process of its own, whose GPU is the simulated second device."""

import contextlib
import io
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest.mock import patch

_marks = []  # how many crossings there had been at the start of each training step


class Seen(NamedTuple):
    status: int
    output: str
    operators: int  # that ran on the device
    crossings: list  # (kind, bytes, place), over the whole command
    steps: int
    in_steps: list  # the crossings from the start of the first step to the start of the last


@contextlib.contextmanager
def started():
    """Yields a function that runs one command there, from a folder. The slow report is written only if asked for."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _install) as worker:

        def run(*arguments, where, report=False):
            return worker.submit(_command, arguments, where, report).result()

        run.any_module = lambda: worker.submit(_fit_any_module).result()
        yield run


def _fit_any_module():
    """Fit with `ogive.Trainer`. Return its ordinary steps, some weights, and the crossings from the third epoch on."""
    from lightning.pytorch.accelerators import CPUAccelerator
    from lightning.pytorch.callbacks import LambdaCallback
    from lightning.pytorch.strategies import SingleDeviceStrategy
    from support import second_device
    from support.any_modules import Classifier, fitted

    import ogive
    from ogive.training.trainer import watch

    def trainer(**given):
        forget = LambdaCallback(
            on_train_epoch_start=lambda trainer, _: trainer.current_epoch == 2 and crossings.clear()
        )
        end = LambdaCallback(on_train_end=lambda *_: late.extend(crossings))
        place = {"accelerator": CPUAccelerator(), "strategy": SingleDeviceStrategy(second_device.DEVICE)}
        return ogive.Trainer(**given | place, callbacks=[forget, end])

    crossings, late = second_device.crossings, []
    kernels_are_torchs = patch.object(watch, "_LIBRARIES", {*watch._LIBRARIES, "support"})  # though they are in Python
    with patch.object(CPUAccelerator, "setup_device"), kernels_are_torchs:
        outcome = fitted(trainer, Classifier, engine="fused", logger=False)
    return outcome.ordinary_steps, outcome.module.net[0].weight.tolist(), late


def _install():
    import lightning
    from lightning.pytorch.accelerators import CPUAccelerator
    from lightning.pytorch.strategies import SingleDeviceStrategy
    from support import second_device

    from ogive.training import plain_steps, setup, step

    class Accelerator(CPUAccelerator):
        def setup_device(self, device):
            pass

    class Trainer(lightning.Trainer):
        def __init__(self, **given):
            if given.get("accelerator") == "simulated":
                given |= {"accelerator": Accelerator(), "strategy": SingleDeviceStrategy(second_device.DEVICE)}
            super().__init__(**given)

    def marking(method):
        def marked(*args, **kwargs):
            if not (isinstance(args[-1], dict) and args[-1]["index"].is_cpu):  # the rehearsal is on the host
                _marks.append(len(second_device.crossings))
            return method(*args, **kwargs)

        return marked

    setup.gpus = lambda: ["simulated"]
    setup.lightning = type("Lightning", (), vars(lightning) | {"Trainer": Trainer})
    step.Step.__call__ = marking(step.Step.__call__)
    plain_steps.PlainSteps.on_train_batch_start = marking(plain_steps.PlainSteps.on_train_batch_start)


def _command(arguments, folder, report):
    from support import second_device

    from ogive.cli import main

    crossings, output = second_device.crossings, io.StringIO()
    second_device.operators = 0
    crossings.clear()
    _marks.clear()
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        contextlib.nullcontext() if report else patch("ogive.run.pipeline.write_report"),
    ):
        status = main(list(map(str, arguments)))
    in_steps = crossings[_marks[0] : _marks[-1]] if _marks else []
    return Seen(status, output.getvalue(), second_device.operators, crossings, len(_marks), in_steps)
