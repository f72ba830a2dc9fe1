import sys
from pathlib import Path

import pytest
from support.commands import LINEAR, PLUGINS, TABLE, metrics, table, train

import ogive
from ogive.cli import main
from ogive.plugin import registry

QUICK = [*TABLE, "trainer.max_steps=4"]
HEAD = """
import torch
from ogive import Head, register


@register("normal")
class Normal(Head):
    width = 2

    def __init__(self, floor: float = 0.01):
        super().__init__()
        self.floor = floor

    def _parts(self, raw):
        return raw[..., 0], torch.nn.functional.softplus(raw[..., 1]) + self.floor

    def loss(self, raw, target):
        center, spread = self._parts(raw)
        return spread.log() + ((target - center) / spread) ** 2 / 2

    def quantiles(self, raw, levels):
        center, spread = self._parts(raw)
        return center.unsqueeze(-1) + spread.unsqueeze(-1) * torch.special.ndtri(levels)
"""


def test_a_new_head_is_one_file():
    Path("plugins/normal.py").write_text(HEAD)
    keys = ["head=normal", "head.floor=0.02", "trainer.max_steps=200", "optim.lr=0.1", "data.test=0.5"]
    assert train(*LINEAR, *keys, "out=run") == 0
    assert metrics("run")["test/rmse"] < 0.7
    assert ogive.load("run")._targets.first.ensemble.members.networks[0].head.floor == 0.02


def test_broken_and_clashing_plugins_are_named_and_take_no_other_with_them(capsys):
    Path("plugins/broken.py").write_text(PLUGINS.replace('"tiny', '"broken') + "\nimport absent_module\n")
    Path("plugins/twin.py").write_text(PLUGINS.replace('"tiny_series"', '"other_series"'))
    Path("plugins/foreign.py").write_text("open('imported', 'w')  # mentions ogive.register, but is not ours")
    assert train(*LINEAR, "out=run") == 0
    assert "broken.py, line" in capsys.readouterr().err
    assert train("model=tiny", *QUICK) == 2
    said = capsys.readouterr().err
    assert "tiny.py" in said
    assert "twin.py" in said
    assert train("model=broken", *QUICK) == 2
    assert "absent_module" in capsys.readouterr().err
    assert main(["plugins"]) == 0
    assert "other_series" in capsys.readouterr().out
    assert not Path("imported").exists()


def test_a_plugin_with_unusable_defaults_takes_no_other_with_it(capsys):
    Path("plugins/tiny.py").write_text(PLUGINS.replace('{"head": "quantile"}', '{"optim.lr": object()}'))
    assert train(*LINEAR, "out=run") == 0
    assert "tiny.py" in capsys.readouterr().err


def test_a_model_whose_plugin_is_gone_says_so():
    assert train("model=tiny", *QUICK, "out=run") == 0
    Path("plugins/tiny.py").unlink()
    with pytest.raises(ogive.OgiveError, match='"tiny" is not installed'):
        ogive.load("run")


def test_an_entry_point_is_found(folder, monkeypatch, request):
    Path("site/pack-1.dist-info").mkdir(parents=True)
    Path("site/pack-1.dist-info/METADATA").write_text("Name: pack\nVersion: 1\n")
    Path("site/pack-1.dist-info/entry_points.txt").write_text("[ogive.plugins]\ngood = pack\nbad = pack_absent\n")
    Path("site/pack.py").write_text(PLUGINS.replace('"tiny', '"packed'))
    monkeypatch.syspath_prepend(folder / "site")
    monkeypatch.setattr(registry, "_defined", dict(registry._defined))
    registry._load_entry_points.cache_clear()
    request.addfinalizer(registry._load_entry_points.cache_clear)
    with pytest.warns(ogive.OgiveWarning, match="pack_absent"):
        model = ogive.fit(table(), "packed", target="y", overrides=["model.width=3", "trainer.max_steps=4"])
    assert type(model._targets.first.ensemble.members.networks[0]) is sys.modules.pop("pack").Tiny
