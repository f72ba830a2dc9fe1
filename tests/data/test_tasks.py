"""What each task says of its data is true of the batches that its source gathers."""

import numpy as np
import polars as pl
import pytest
import torch

import ogive
from ogive.data import ForecastTask, LabellingTask, TableTask, task_of

RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame({"x": RANDOM.normal(size=200), "y": RANDOM.normal(size=200)})


@pytest.mark.parametrize(
    ("module", "keys", "expected", "shape", "steps_ahead"),
    [
        (ogive.TableDataModule, {}, TableTask, (), 1),
        (ogive.SeriesDataModule, {"horizon": 3, "lookback": 8, "gap": 1}, ForecastTask, (3,), 3),
        (ogive.SeriesDataModule, {"horizon": 0, "lookback": 8}, LabellingTask, (8,), 1),
    ],
)
def test_a_task_describes_its_batches(module, keys, expected, shape, steps_ahead):
    data = module(FRAME, target="y", **keys).prepared
    task = task_of(data.codec.spec)
    assert type(task) is type(data.task) is expected
    batch = data.source.gather(data.baseline_examples(50)[:5])
    assert batch.target.shape[1:] == shape
    assert (task.outputs, task.steps_ahead) == (batch.target[0].numel(), steps_ahead)
    terms = task.regressors(batch.inputs)
    assert torch.equal(terms[..., 0], torch.ones(5, *shape, dtype=torch.float64))


@pytest.mark.parametrize(("fold", "first", "end"), [(None, 80, 100), ((0, 2), 50, 74), ((1, 2), 74, 100)])
def test_a_table_split_in_time_learns_only_from_earlier_rows_and_parts_no_time(fold, first, end):
    rows = np.random.default_rng(0).permutation(100)
    training, test = TableTask.split(rows, rows // 2, 0.2, seed=0, fold=fold)
    assert (sorted(training), sorted(test)) == (list(range(first)), list(range(first, end)))


def test_random_folds_of_a_table_test_every_row_once():
    folds = [TableTask.split(np.arange(10), None, 0.2, seed=0, fold=(fold, 3)) for fold in range(3)]
    assert sorted(row for _, test in folds for row in test) == list(range(10))
    assert all(sorted([*training, *test]) == list(range(10)) for training, test in folds)
