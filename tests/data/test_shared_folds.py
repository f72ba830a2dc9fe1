import polars as pl
import torch

import ogive


def test_the_variants_of_a_fold_share_its_rows_and_never_learn_from_those_held_out():
    frame = pl.DataFrame({"t": range(30), "y": [float(row % 7) for row in range(30)]})
    data = ogive.TableDataModule(frame, target="y", time="t", test=0, val=1 / 3, batch_size=5).prepared
    sampler = data.sampler(members=7, variants=3)
    thirds = [list(range(20, 30))] * 3 + [list(range(10, 20))] * 3 + [list(range(10))]
    assert sampler.held_out.tolist() == thirds
    epoch = sampler.batches(0, 0, sampler.steps_per_epoch, everything=False, device=torch.device("cpu"))
    assert epoch.shape == (4, 7, 5)
    for member, held in enumerate(thirds):
        assert sorted(epoch[:, member].flatten().tolist()) == sorted(set(range(30)) - set(held))
        assert torch.equal(epoch[:, member], epoch[:, member // 3 * 3])
