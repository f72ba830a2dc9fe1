"""The main job outside the checkout, from a wheel, and on a machine with no compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_main_job_runs_from_a_wheel_with_no_compiler_and_says_why_it_is_slower(tmp_path):
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, ROOT], check=True)
    assert {path.name for path in (site / "ogive" / "native").glob("*.h")} == {
        path.name for path in (ROOT / "src" / "ogive" / "native").glob("*.h")
    }

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "CXX": "no-such-compiler", "OMP_NUM_THREADS": "1"}
        command = [sys.executable, site / "bin" / "ogive", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)

    done = run("train", "model=embed_mlp", "trainer=gpu", "model.members=3", "optim.steps=340", "out=run")
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["test/rmse"] < 1.1 * metrics["baseline/rmse"]
    if metrics["device"] == "cpu":
        assert "which is slower: no C++ compiler was found" in done.stderr
        assert "NO GPU WAS FOUND" in done.stderr
    assert str(site / "ogive" / "_plugins" / "embed_mlp.py") in run("plugins").stdout
