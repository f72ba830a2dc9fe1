"""`ogive compare` on hand-made folders, against SciPy, and `data.seed` on tiny runs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import yaml
from scipy import stats
from support.commands import SERIES, TABLE, assert_same_weights, metrics, series, table, train

import ogive
from ogive.cli import main
from ogive.config.job import Job
from ogive.config.loading import load_config

QUICK = ["optim.steps=5", "engine=plain", "logger=none"]
A, B = np.array([1.0, 2.0, 4.5]), np.array([1.1, 2.3, 4.7])


def saved(model, seed, score, *, rows=None, folds=5, source="one", old=False, logged=None, **data):
    """Write a run's folder. Its test rows are named by `rows`, which by default follow the seed."""
    folder = Path("runs", str(len(list(Path().glob("runs/*")))))
    folder.mkdir(parents=True)
    split = f"{source} {seed if rows is None else rows} {data.get('target')}"
    scores = logged or {"val/crps": 2 * score, "test/crps": score}
    if not (old or logged):
        scores |= {"fingerprint/data": source, "fingerprint/test": split, "fingerprint/val": f"{split} {folds}"}
    data = {"path": source, "target": "y"} | ({} if rows is None else {"seed": rows}) | data
    config = {"seed": seed, "model": {"name": model, "members": folds}, "data": data}
    (folder / "metrics.json").write_text(json.dumps(scores))
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def two_models(**keys):
    for model, scores in {"a": A, "b": B}.items():
        for seed, score in enumerate(scores):
            saved(model, seed, score, **keys)


def compared(capsys):
    """Give the ranks by folder, each later table's numbers by score and variant, and the notes."""
    capsys.readouterr()
    assert main(["compare", "runs"]) == 0
    said = capsys.readouterr()
    runs, *summaries = said.out.split("\n\n")
    ranks = {int(Path(line.split()[1]).name): line.split()[0] for line in runs.splitlines()[1:]}
    tables = []
    for summary in summaries:
        rows = [re.split(r"  +", line) for line in summary.splitlines()[2:]]
        tables.append({(row[0], row[1]): [None if x == "-" else float(x) for x in row[2:]] for row in rows})
    return [ranks[number] for number in sorted(ranks)], tables, said.err


def near(*numbers):
    return [None if number is None else pytest.approx(number, rel=1e-3) for number in numbers]


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("rows", [0, None])
def test_means_and_paired_differences_match_scipy(rows, old, capsys):
    two_models(rows=rows, old=old)
    _, (means,), said = compared(capsys)
    error = (B - A).mean() / stats.ttest_rel(B, A).statistic
    assert means["test/crps", "model=a"] == near(3, A.mean(), stats.sem(A), None, None, None)
    assert means["test/crps", "model=b"] == near(3, B.mean(), stats.sem(B), 3, (B - A).mean(), error)
    assert "single seed" not in said


@pytest.mark.parametrize(
    ("keys", "ranks"),
    [({"rows": 0}, "135246"), ({}, "111222"), ({"old": True}, "------"), ({"old": True, "rows": 0}, "123123")],
)
def test_runs_are_ranked_only_on_the_same_validation_rows(keys, ranks, capsys):
    two_models(**keys)
    assert compared(capsys)[0] == list(ranks)


@pytest.mark.parametrize("old", [False, True])
def test_other_folds_leave_only_the_test_scores_comparable(old, capsys):
    saved("a", 0, 1.0, folds=3, old=old)
    saved("a", 0, 1.5, folds=5, old=old)
    ranks, (means,), said = compared(capsys)
    assert ranks == ["-", "-"]
    assert means["val/crps", "model.members=5"] == [1, 3.0, None, 0, None, None]
    assert means["test/crps", "model.members=5"] == [1, 1.5, None, 1, 0.5, None]
    assert "A single seed gives no error bar" in said


def test_a_failed_run_loses_its_pair_and_a_copy_counts_once(capsys):
    two_models()
    Path("runs/3/metrics.json").rename("runs/3/error.txt")
    saved("b", 2, B[2])
    _, (means,), said = compared(capsys)
    gaps = (B - A)[1:]
    assert means["test/crps", "model=b"] == near(2, B[1:].mean(), stats.sem(B[1:]), 2, gaps.mean(), stats.sem(gaps))
    assert "has not finished" in said and "left out of the means" in said


def test_a_data_seed_that_changes_no_rows_is_no_repeat(capsys):
    saved("a", 0, 1.0, rows=0)
    saved("a", 0, 1.0, rows=0)
    Path("runs/1/config.yaml").write_text(Path("runs/0/config.yaml").read_text().replace("  seed: 0", "  seed: 1"))
    _, tables, said = compared(capsys)
    assert not tables and "left out of the means" in said


def test_seeds_that_share_a_split_count_as_one(capsys):
    scores = np.array([[1.0, 1.2], [2.0, 2.1], [4.0, 4.6]])
    for (split, seed), score in np.ndenumerate(scores):
        saved("a", seed, score, rows=split)
    assert compared(capsys)[1][0]["test/crps", "all"][:3] == near(6, scores.mean(), stats.sem(scores.mean(1)))


def test_data_sets_are_joined_by_ratios_over_one_mix(capsys):
    ratios = np.array([[0.5, 0.6], [0.9, 1.0], [1.3, 1.1]])
    for (number, seed), ratio in np.ndenumerate(ratios):
        for model, score in {"a": 1, "b": ratio, "c": 2}.items():
            saved(model, seed, score * 10**number, source=f"set{number}", lookback=number)
    saved("a", 0, 1.0, source="lacks c")
    saved("b", 0, 9.0, source="lacks c")
    _, tables, said = compared(capsys)
    mean = stats.gmean(ratios, axis=None)
    assert len(tables) == 5
    assert tables[-1]["test/crps", "model=b"] == near(3, mean, mean * stats.sem(np.log(ratios).mean(1)))
    assert "differ in data.path" in said and "leave out data sets" in said


@pytest.mark.parametrize("keys", [{"target": "z"}, {"horizon": 7}, {"test": 0}, {"noise": 0.3}, {"source": "other"}])
def test_earlier_runs_of_other_problems_are_kept_apart(keys, capsys):
    saved("a", 0, 1.0, old=True)
    saved("a", 0, 2.0, old=True, **keys)
    ranks, tables, said = compared(capsys)
    assert (ranks, len(tables)) == (["-", "-"], 2)
    assert "same thing" in said


@pytest.mark.parametrize("old", [False, True])
def test_frames_are_not_taken_for_the_same_data(old, capsys):
    for source in ("one", "two"):
        saved("a", 0, 1.0, source=source, path="???", old=old)
    assert compared(capsys)[0] == ["-", "-"]


def test_logged_names_are_averaged_and_never_ranked(capsys):
    for name, scores in {"007": A, "1e3": B}.items():
        for seed, score in enumerate(scores):
            saved(name, seed, 0, logged={"val_loss": score, "accuracy": -score, "epoch": 3, "note": "text"})
    ranks, (means,), _ = compared(capsys)
    assert set(ranks) == {"-"}
    assert {score for score, _ in means} == {"val_loss", "accuracy"}
    assert means["accuracy", "model=1e3"][3:] == near(3, (A - B).mean(), stats.sem(A - B))


def test_comparing_needs_no_torch():
    two_models()
    code = "import sys; from ogive.cli import main; sys.exit(main(['compare', 'runs']) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


@pytest.mark.parametrize("kind", ["table", "whole series"])
def test_data_seed_decides_the_rows_and_seed_the_batches(kind):
    keys = ["model=linear", *TABLE]
    if kind == "whole series":
        series(120).with_columns(id=pl.int_range(240) // 6, t=pl.int_range(240) % 6).write_csv("series.csv")
        keys = [*SERIES, "model=gru", "data.horizon=0", "data.time=null", "data.lookback=null"]

    def drawn(*seeds):
        data = Job(load_config([*keys, *seeds])).data()
        sampler = data.sampler(2)
        batches = sampler.batches(0, 0, 1, everything=False, device=torch.device("cpu"))
        return data.test.rows.tolist(), sampler.held_out.tolist(), batches.tolist()

    usual, other, held_still = drawn("seed=1"), drawn("seed=2"), drawn("seed=2", "data.seed=1")
    assert drawn("seed=1", "data.seed=1") == usual
    assert held_still[:2] == usual[:2] and held_still[2] != usual[2]
    assert other[0] != usual[0] and other[1] != usual[1]


def test_data_seed_leaves_a_datamodules_seed_to_the_training():
    module = ogive.TableDataModule(table(), target="y", seed=3)
    ogive.fit(module, "linear", overrides=[*QUICK, "data.seed=1"], out="module")
    ogive.fit(table(), "linear", target="y", overrides=[*QUICK, "seed=3", "data.seed=1"], out="frame")
    assert_same_weights("module", "frame")
    with pytest.raises(ogive.OgiveError, match=r"data\.seed=1"):
        ogive.fit(table(), "linear", target="y", seed=1)


def test_a_sweep_over_seeds_is_paired_and_resumes_without_the_key(capsys):
    assert train("-m", *TABLE, *QUICK, "model=linear,tiny", "seed=0,1", "data.seed=0", "out=runs") == 0
    printed = capsys.readouterr().out
    ranks, (means,), _ = compared(capsys)
    gaps = np.subtract(*([metrics(f"runs/{n}")["test/crps"] for n in pair] for pair in ((2, 3), (0, 1))))
    assert sorted(ranks) == list("1234")
    assert means["test/crps", "model=tiny"][3:] == near(2, gaps.mean(), stats.sem(gaps))
    assert "differences from model=linear" in printed

    assert train("-m", *TABLE, *QUICK, "model=linear", "model.members=3", "out=old") == 0
    assert metrics("old/0")["fingerprint/test"] == metrics("runs/0")["fingerprint/test"]
    assert metrics("old/0")["fingerprint/val"] != metrics("runs/0")["fingerprint/val"]
    config = Path("old/0/config.yaml")
    assert "  seed: null\n" in config.read_text()
    config.write_text(config.read_text().replace("  seed: null\n", ""))
    for resumed in ("old", "old/0"):
        Path("old/0/metrics.json").unlink()
        assert train(f"resume={resumed}") == 0
