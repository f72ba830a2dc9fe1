"""A table that is encoded into a scratch file, and predicted in pieces, gives the bits of one held in memory."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from support.commands import assert_same_weights, folder, metrics, table, train  # noqa: F401
from support.slow_cases import slow

import ogive
from ogive.cli import main
from ogive.data import Source
from ogive.encoding import matrix
from ogive.runtime import streaming

JOB = ["model=tiny", "data.path=parts", "data.target=y", "model.members=2", "optim.steps=30", "guard=off"]


@pytest.fixture(autouse=True)
def parts(folder, monkeypatch):  # noqa: F811
    for name in ("parts", "scratch"):
        Path(name).mkdir()
    for part in range(3):
        rows = table(1500, seed=part).with_row_index("n")
        rows.with_columns(
            x=pl.when(pl.col("n") % 17 > 0).then("x"),
            w=1.0 + pl.col("n") % 3,
            g=pl.col("n") % 40,
            t=3 * pl.col("n") + part,
        ).drop("n").write_parquet(f"parts/{part}.parquet")
    monkeypatch.setenv("OGIVE_SCRATCH", "scratch")


@pytest.mark.parametrize("keys", [slow([]), ["data.weight=w", "data.group=g"], slow(["data.time=t"])], ids=str)
def test_training_gives_the_same_model(keys, monkeypatch, capsys):
    assert train(*JOB, *keys, "out=held") == 0
    assert "scratch file" not in capsys.readouterr().err
    monkeypatch.setenv("OGIVE_MEMORY_MB", "0")
    monkeypatch.setattr(matrix, "_CELLS", 1)
    assert train(*JOB, *keys, "out=mapped") == 0
    assert "scratch file" in capsys.readouterr().err
    assert_same_weights("held", "mapped")
    held, mapped = ({k: x for k, x in metrics(run).items() if "seconds" not in k} for run in ("held", "mapped"))
    assert held == mapped
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize(("name", "read"), [("out.parquet", pl.read_parquet), slow("out.csv", pl.read_csv)])
def test_predictions_in_pieces_are_those_of_the_whole(name, read, monkeypatch):
    assert train(*JOB, "out=run") == 0
    inputs = pl.read_parquet("parts")
    expected = ogive.load("run").predict(inputs)
    monkeypatch.setenv("OGIVE_MEMORY_MB", "0")
    monkeypatch.setattr(streaming, "_CELLS", 1)
    monkeypatch.setattr(Source, "chunk", 1024)
    assert main(["predict", "run=run", "input=parts", f"output={name}"]) == 0
    found = read(name)
    assert found.select(inputs.columns).equals(inputs)
    np.testing.assert_allclose(found.select(expected.columns), expected, rtol=1e-5, atol=1e-5)


def test_a_matrix_filled_by_columns_is_numpys(monkeypatch):
    monkeypatch.setattr(matrix, "_CELLS", 1)
    expected = np.random.default_rng(0).normal(size=(2500, 3))
    filled = matrix.Matrix(2500, 3, np.float64)
    for column in range(3):
        filled[column] = expected[:, column]
    np.testing.assert_array_equal(filled.finished(), expected)


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [("OGIVE_SCRATCH", "nowhere", "must name a folder"), ("OGIVE_MEMORY_MB", "4GB", "number of megabytes")],
)
def test_a_bad_variable_is_named(variable, value, said, monkeypatch, capsys):
    monkeypatch.setenv("OGIVE_MEMORY_MB", "0")
    monkeypatch.setenv(variable, value)
    assert train(*JOB) == 2
    assert said in capsys.readouterr().err


def test_a_disk_without_room_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("OGIVE_MEMORY_MB", "0")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert train(*JOB) == 2
    assert "fits neither in memory nor" in capsys.readouterr().err
