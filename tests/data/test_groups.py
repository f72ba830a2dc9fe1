import numpy as np
import polars as pl
import pytest
import torch

import ogive
from ogive.data.splits import RowSampler


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize(("groups", "members", "keys"), [(60, 5, {}), (4, 10, {}), (30, 3, {"time": "t"})])
def test_no_group_is_on_both_sides_of_any_split(groups, members, keys):
    random = np.random.default_rng(0)
    site = random.choice(groups, 600, p=random.dirichlet(np.full(groups, 2)))
    frame = pl.DataFrame({"site": site, "t": np.arange(600), "y": random.normal(size=600)})
    data = ogive.TableDataModule(frame, target="y", group="site", **keys).prepared
    sampler, tested = data.sampler(members), set(site[data.test.index])
    epoch = sampler.batches(0, 0, sampler.steps_per_epoch + 9, everything=False, device=torch.device("cpu"))
    for member, held_out in enumerate(sampler.held_out):
        learned, held = set(site[epoch[:, member].flatten()]), set(site[held_out])
        assert learned and held and tested
        assert not (learned & held or learned & tested or held & tested)
    assert "site" in data.codec.encoder.left_out


def test_rows_that_agree_by_chance_are_no_copies():
    random = np.random.default_rng(0)
    frame = pl.DataFrame({name: random.integers(4, size=2000) for name in ("a", "b", "c", "y")})
    assert ogive.TableDataModule(frame, target="y", copies=True, test=0).prepared.independent == 2000
    distinct = frame.head(100).with_columns(a=random.normal(size=100))
    with pytest.warns(ogive.OgiveWarning, match="300 of the 400 rows of the frame are copies"):
        copied = pl.concat([distinct] * 4).with_row_index()
        assert ogive.TableDataModule(copied, target="y", copies=True, test=0).prepared.independent == 100


@pytest.mark.parametrize("keys", [{"copies": True}, {"group": "site"}])
def test_a_file_with_only_a_header_is_refused(tmp_path, keys):
    (tmp_path / "t.csv").write_text("site,a,y\n")
    with pytest.raises(ogive.OgiveError, match="leaves 0 rows"):
        ogive.fit(tmp_path / "t.csv", target="y", **keys)


def test_an_epoch_is_filled_where_a_large_group_is_held_out():
    rows, edges = torch.arange(300), torch.tensor([0, 100, 300])
    batches = RowSampler(rows, 1, None, None, 0, edges).batches(0, 0, 4, everything=False, device=torch.device("cpu"))
    assert set(batches.flatten().tolist()) == set(range(100))
