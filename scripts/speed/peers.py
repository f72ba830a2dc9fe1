"""Other frameworks, each on the reference workload that it can express. Each is imported only when it is asked for.

Their steps are timed by hooks on the Lightning trainer that they build, so their set-up does not count.
"""

import math
import tempfile
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from io import StringIO
from typing import Any
from unittest.mock import patch

import numpy as np

from ogive.data import examples
from speed.loops import QUIET, Stepper, now


def _timed(fit: Callable[[int], Any], device: str) -> Stepper:
    """Counts from a training epoch's first step to its last, which leaves out any validation."""
    from lightning.pytorch.loops import _TrainingEpochLoop as Loop
    from pytorch_lightning.loops import _TrainingEpochLoop as OlderLoop

    def run(steps: int) -> float:
        seconds: list[float] = []

        def clocked(advance: Callable[..., None]) -> Callable[..., None]:
            def step(*arguments: Any) -> None:
                start = now(device)
                advance(*arguments)
                seconds.append(now(device) - start)

            return step

        with (
            tempfile.TemporaryDirectory() as scratch,
            chdir(scratch),
            redirect_stdout(StringIO()),
            patch.object(Loop, "advance", clocked(Loop.advance)),
            patch.object(OlderLoop, "advance", clocked(OlderLoop.advance)),
        ):
            fit(steps)
        return float(np.mean(seconds))

    return run


def pytorch_tabular(preset: str, device: str) -> Stepper | None:
    """Its model needs a hidden layer, so it gets one of width 1 with no activation."""
    if preset != "embed_linear":
        return None
    from pytorch_tabular import TabularModel
    from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
    from pytorch_tabular.models import CategoryEmbeddingModelConfig

    frame = examples.load(preset)[0].to_pandas().astype({"a": str, "b": str})

    def fit(steps: int) -> None:
        numeric = [name for name in frame if name.startswith("x")]
        network = {"layers": "1", "activation": "Identity", "batch_norm_continuous_input": False}
        trainer = TrainerConfig(
            batch_size=100,
            accelerator=device,
            devices=1,
            checkpoints=None,
            early_stopping=None,
            load_best=False,
            progress_bar="none",
            trainer_kwargs={"max_steps": steps, "enable_model_summary": False},
        )
        model = TabularModel(
            data_config=DataConfig(target=["y"], continuous_cols=numeric, categorical_cols=["a", "b"]),
            model_config=CategoryEmbeddingModelConfig(task="regression", embedding_dims=[(101, 3)] * 2, **network),
            optimizer_config=OptimizerConfig(),
            trainer_config=trainer,
            verbose=False,
        )
        model.fit(frame, validation=frame.head(100))

    return _timed(fit, device)


def pytabkit(preset: str, device: str) -> Stepper | None:
    """The same hidden layers and pinball levels, with one output for each level in place of the polynomial."""
    if preset != "bernstein_small":
        return None
    from pytabkit import RealMLP_TD_S_Regressor

    table = examples.load(preset)[0].to_numpy()
    x, y = table[:, :-1], table[:, -1]
    loss = f"multi_pinball({','.join(str(level / 11) for level in range(1, 11))})"
    network = {"hidden_sizes": [32, 16], "act": "relu", "add_front_scale": False, "batch_size": 100}

    def fit(steps: int) -> None:
        options = {"n_epochs": math.ceil(steps / 100), "train_metric_name": loss, "val_metric_name": loss}
        RealMLP_TD_S_Regressor(device=device, n_threads=1, **network, **options).fit(x, y, x[:100], y[:100])

    return _timed(fit, device)


def neuralforecast(preset: str, device: str) -> Stepper | None:
    """The same LSTM over 100 steps. It has no label at every step, so it forecasts one more."""
    if preset != "lstm_small":
        return None
    import pandas as pd
    from neuralforecast import NeuralForecast
    from neuralforecast.losses.pytorch import MSE
    from neuralforecast.models import LSTM

    matrices = examples.load(preset)[0]
    values = np.vstack([matrices["input"], matrices["label"][-1:]])
    steps, series = np.indices(values.shape)
    frame = pd.DataFrame({"unique_id": series.ravel("F"), "ds": steps.ravel("F"), "y": values.ravel("F")})
    network = {"encoder_n_layers": 1, "encoder_hidden_size": 10, "decoder_layers": 1, "scaler_type": "identity"}

    def fit(count: int) -> None:
        options = {"batch_size": 32, "windows_batch_size": 32, "max_steps": count, "val_check_steps": count}
        model = LSTM(1, 100, loss=MSE(), accelerator=device, devices=1, **network, **options, **QUIET)
        NeuralForecast([model], freq=1).fit(frame)

    return _timed(fit, device)
