import itertools
from types import SimpleNamespace

import pytest
from support.small_jobs import keys_for, write_data

from ogive.api import speed
from ogive.api.speed import Breakdown, Timing, advice
from ogive.cli import main
from ogive.core.errors import OgiveError
from ogive.training import setup

BINNED = """
import torch
import ogive

@ogive.register("binned")
class Binned(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer = torch.nn.Linear(spec.numeric, head.width)

    def forward(self, batch):
        return self.layer(torch.searchsorted(torch.linspace(-1, 1, 5), batch.numeric).float())
"""


def test_the_advice_names_the_fastest_choice_and_where_the_gpu_overtakes():
    seconds = {64: (1.0, 3.0), 256: (2.0, 3.0), 1024: (8.0, 4.0)}
    results = [Timing("cpu", "plain", 64, None, "broken")]
    for size, (cpu, cuda) in seconds.items():
        results += [Timing("cpu", "fused", size, cpu), Timing("cuda", "fused", size, cuda)]
    assert advice(results).splitlines() == [
        "At data.batch_size=64, use trainer=cpu engine=fused, 3.0 times as fast as trainer=gpu engine=fused.",
        "At data.batch_size=1024, use trainer=gpu engine=fused, 2.0 times as fast as trainer=cpu engine=fused.",
    ]
    with pytest.raises(OgiveError, match="broken"):
        advice(results[:1])


def test_the_command_times_what_can_run_explains_the_rest_and_writes_nothing(tmp_path, monkeypatch, capsys):
    write_data(tmp_path)
    before = set(tmp_path.iterdir())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    monkeypatch.setattr(setup, "gpus", list)
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=itertools.count().__next__))  # a run takes 1 s
    assert main(["speed", *keys_for("linear", tmp_path), "batch_sizes=[8,16]"]) == 0
    output = capsys.readouterr().out
    assert [line.split() for line in output.splitlines()[1:5]] == [
        ["cpu", "plain", "8", "250,000", "32.00"],
        ["cpu", "fused", "8", "-", "-"],
        ["cpu", "plain", "16", "250,000", "64.00"],
        ["cpu", "fused", "16", "-", "-"],
    ]
    assert "no C++ compiler" in output
    assert "use trainer=cpu engine=plain" in output
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("key", ["batch_sizes=[0]", "batch_sizes=many", "seconds=nan", "-m"])
def test_bad_keys_are_refused(key):
    assert main(["speed", key]) == 2


def test_a_compiled_step_says_where_its_time_goes(tmp_path, monkeypatch, capsys):
    write_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(setup, "gpus", list)
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/binned.py").write_text(BINNED)
    keys = [key.replace("=linear", "=binned") for key in keys_for("linear", tmp_path)]
    assert main(["speed", *keys, "batch_sizes=[8]", "seconds=1e-6"]) == 0
    output, errors = capsys.readouterr()
    assert "aten.searchsorted.Tensor, called back in torch" in output and "matrix products" in output
    assert "Compiling took" in output and "callback" not in errors


def test_the_remedy_follows_the_largest_share():
    assert "write aten.slow with" in Breakdown(1, 0.2, {"aten.quick": 0.1, "aten.slow": 0.4}).lines()[-1]
    assert "Most of it is matrix products" in Breakdown(1, 0.8, {"aten.quick": 0.1}).lines()[-1]
