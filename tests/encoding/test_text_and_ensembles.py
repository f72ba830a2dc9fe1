"""Columns of free text, and columns that are interchangeable forecasts."""

import numpy as np
import polars as pl
import pytest
from support.small_models import quick

import ogive
from ogive import files
from ogive.encoding import Encoder, looks_like_text

SCRIPTS = {
    "latin": (" ", "renovated", "small quiet bright flat house garden near town old new"),
    "cyrillic": (" ", "ремонт", "малый тихий дом сад город старый новый светлый рядом парк"),
    "chinese": ("", "装修", "安静 明亮 公寓 房子 花园 附近 城市 老旧 地铁 学校"),
    "thai": ("", "ปรับปรุง", "เงียบ สว่าง บ้านพัก สวนดอก ใกล้ เมือง เก่าแก่ ใหม่ โรงเรียน ตลาด"),
}


def listings(script, rows=500, seed=0):
    """One word adds 5 to the target."""
    space, telling, others = SCRIPTS[script]
    random = np.random.default_rng(seed)
    has = random.random(rows) < 0.4
    titles = [space.join(random.permutation([*random.choice(others.split(), 4), *[telling] * int(x)])) for x in has]
    return pl.DataFrame({"title": titles, "y": 5 * has + 0.3 * random.normal(size=rows)})


@pytest.mark.parametrize("script", SCRIPTS)
def test_text_is_inferred_and_learned_in_any_script(script):
    model = quick(listings(script), "bernstein", "model.hidden=[8]", "optim.lr=0.03", steps=80, members=1)
    assert model.evaluate(listings(script, seed=1))["rmse"] < 0.8  # with the text unread, it is 2.5


def test_parts_case_and_blanks_reach_the_export(tmp_path):
    model = quick(listings("latin"), "linear", "optim.lr=0.05", steps=100, members=1, text=["title"])
    new = pl.DataFrame({"title": ["quiet flat", "Quiet, RENOVATED flat!", "quiet renovation flat", None]})
    plain, shouted, inflected, _ = means = model.predict(new)["mean"]
    assert shouted - plain == pytest.approx(5, abs=0.7) and inflected - plain > 1.5
    model.export(tmp_path / "model.onnx")
    np.testing.assert_allclose(ogive.runtime.load(tmp_path / "model.onnx").predict(new)["mean"], means, atol=1e-4)
    assert model.explain(new).columns == ["base", "title"]


def test_the_size_of_a_text_is_bounded():
    words = np.random.default_rng(0).integers(20_000, size=(300, 400))
    table = files.read(pl.DataFrame({"notes": [" ".join(f"w{word}" for word in row) for row in words]}))
    spec = Encoder.fit(table, ["notes"], text=["notes"]).spec
    assert (len(spec.levels), spec.code_starts[-1]) == (256, 8001)


@pytest.mark.parametrize("pattern", ["ORD-2024-{}", "{}@example.com", "Ann Lee{}", "12 34 56 {}"])
def test_ids_and_names_are_not_taken_for_text(pattern):
    assert not looks_like_text(pl.Series([pattern.format(number) for number in range(200)]))
    assert not looks_like_text(pl.Series(["one of few long levels", "the other long level"] * 100))


MEMBERS = [f"m{number}" for number in range(12)]


def forecasts(rows, seed=0):
    """The members are biased by 1, and have half of the true spread, which differs by row."""
    random = np.random.default_rng(seed)
    center, spread = 3 * random.normal(size=(rows, 1)), random.choice([0.3, 2], (rows, 1))
    members = center + 1 + spread / 2 * random.normal(size=(rows, len(MEMBERS)))
    return pl.DataFrame(members, MEMBERS).with_columns(y=(center + spread * random.normal(size=(rows, 1)))[:, 0])


def test_an_ensemble_has_no_order_and_its_spread_is_read():
    keys = {"ensemble": MEMBERS, "steps": 200, "members": 1}
    model, new = quick(forecasts(2000), "bernstein", "model.hidden=[16]", "optim.lr=0.02", **keys), forecasts(400, 1)
    members = new[MEMBERS].to_numpy()
    shuffled = pl.DataFrame(np.random.default_rng(0).permuted(members, axis=1), MEMBERS)
    predicted = model.predict(new)
    assert model.predict(shuffled).equals(predicted)
    widths, is_wide = (predicted["q0.95"] - predicted["q0.05"]).to_numpy(), members.std(1) > 0.4
    assert widths[is_wide].mean() > 3 * widths[~is_wide].mean()

    errors, distances = np.abs(members - new[["y"]].to_numpy()), np.abs(members[:, None] - members[..., None])
    scores = model.evaluate(new)
    assert scores["ensemble/crps"] == pytest.approx(errors.mean() - distances.mean() / 2)
    assert model.metrics["test/crps"] < 0.75 * model.metrics["ensemble/crps"]

    one_blank = new.with_columns(m11=pl.lit(None, pl.Float64))
    expected = errors[:, :11].mean() - distances[:, :11, :11].mean() / 2
    assert model.evaluate(one_blank)["ensemble/crps"] == pytest.approx(expected)
