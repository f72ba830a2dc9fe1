"""Holidays, the user's events, days of the month and prices, against their known effects."""

import functools
import warnings

import numpy as np
import polars as pl
import pytest
from scipy.stats import poisson
from support.shops import KEYS, days_from, easters, run_up, shops
from support.small_models import quick

import ogive
from ogive.cli import main

DAYS = days_from("2021-01-01", 1230)
FAIRS = ["2021-06-05", "2022-07-09", "2023-05-20", "2024-04-27"]


def fitted(sales, until, horizon=14, **keys):
    known = sales.filter(pl.col("day") <= pl.lit(until).str.to_date()).drop("truth")
    return ogive.fit(known, "prior", **KEYS, horizon=horizon, test=0, **keys)


def over_truth(model, sales, origin, **more):
    """The forecast over the truth, for each day, and the share of outcomes in the 90% interval."""
    found = model.predict(sales.drop("truth"), origin=origin, **more).join(sales, on=["shop", "day"])
    by_day = found.group_by("day").agg(ratio=pl.sum("mean") / pl.sum("truth")).sort("day")
    return by_day["ratio"].to_numpy(), found.select(pl.col("y").is_between("q0.05", "q0.95").mean()).item()


@functools.cache
def easter_case():
    sales = shops(DAYS, run_up(DAYS, easters(DAYS, -1), 3.5, 12))
    return sales, fitted(sales, "2024-03-18", holidays="DE")


@functools.cache
def fair_case():
    """Only the shop s1 is near the fair."""
    factor = np.ones((6, len(DAYS)))
    factor[1] = run_up(DAYS, FAIRS, 3, 7)
    sales = shops(DAYS, factor)
    return sales, fitted(sales, "2024-04-18", events=pl.DataFrame({"event": "fair", "date": FAIRS[:3], "shop": "s1"}))


@pytest.mark.parametrize("origin", ["2024-03-18", "2024-03-31"])  # the second covers last year's date
def test_a_moving_feast_with_a_run_up_is_recovered(origin):
    sales, model = easter_case()
    ratios, coverage = over_truth(model, sales, origin)
    assert ratios.min() > 0.85 and ratios.max() < 1.15 and coverage > 0.8


def test_on_weekly_data_it_falls_in_the_right_week():
    weeks = days_from("2015-01-05", 500, 7)
    ahead = (np.array(easters(weeks), "datetime64[D]")[:, None] - weeks).astype(int)
    sales = shops(weeks, 1 + (ahead // 7 == 0).sum(0), count=3)
    ratios, _ = over_truth(fitted(sales, "2024-02-26", 8, holidays="DE"), sales, "2024-02-26")
    np.testing.assert_allclose(ratios, 1, atol=0.12)


def test_the_first_and_last_of_the_month_are_learned_unasked():
    is_first, is_last = (days == days.astype("datetime64[M]") for days in (DAYS, DAYS + 1))
    sales = shops(DAYS, 1 + 2.5 * is_first + 0.5 * is_last, count=1)
    ratios, _ = over_truth(fitted(sales, "2024-03-20"), sales, "2024-03-20")
    np.testing.assert_allclose(ratios, 1, atol=0.15)


def test_counts_keep_the_noise_of_counting_on_a_day_that_an_event_empties():
    closings = DAYS[30:800:25]
    sales = shops(DAYS[:800], run_up(DAYS[:800], closings, 0.25, 1), count=30)
    sales = sales.with_columns(y=np.random.default_rng(0).poisson(sales["truth"]))
    model = fitted(sales, str(closings[-1] - 1), 1, events=pl.DataFrame({"event": "storm", "date": closings}))
    rows = model.predict(sales, origin=str(closings[-1] - 1)).join(sales, on=["shop", "day"])
    covered = poisson.cdf(rows["q0.95"], rows["truth"]) - poisson.cdf(rows["q0.05"] - 1, rows["truth"])
    assert 0.87 < covered.mean() < 0.97


def test_holidays_with_no_effect_change_nothing():
    sales = shops(DAYS[500:], count=3)
    plain, festive = (fitted(sales, "2024-03-18", **keys) for keys in ({}, {"holidays": "DE"}))
    np.testing.assert_allclose(*(over_truth(each, sales, "2024-03-18")[0] for each in (plain, festive)), rtol=0.01)


def test_an_event_applies_where_it_is_said_to_and_later_dates_can_be_added(tmp_path):
    sales, model = fair_case()
    model.save(tmp_path / "saved")
    later = pl.DataFrame({"event": "fair", "date": FAIRS[3:], "shop": "s1"})
    for shop in ("s0", "s1"):
        ratios, _ = over_truth(ogive.load(tmp_path / "saved"), sales.filter(shop=shop), "2024-04-18", events=later)
        np.testing.assert_allclose(ratios, 1, atol=0.2)
    assert over_truth(model, sales.filter(shop="s1"), "2024-04-18")[0].min() < 0.4


def test_a_place_is_matched_whatever_its_case_and_one_that_no_series_has_is_named():
    sales, model = fair_case()
    exact, loose = (pl.DataFrame({"event": "fair", "date": FAIRS[3:], "shop": shop}) for shop in ("s1", "S1"))
    assert model.predict(sales, origin="2024-04-18", events=loose).equals(
        model.predict(sales, origin="2024-04-18", events=exact)
    )
    with pytest.warns(ogive.OgiveWarning, match='shop "s11", which no series has'):
        fitted(
            shops(DAYS[:200], count=2),
            "2021-07-01",
            events=pl.DataFrame({"event": "fair", "date": FAIRS[0], "shop": ["s1", "s11"]}),
        )


@pytest.mark.parametrize(("occasions_sold_out", "least"), [(3, 1.8), (1, 2.6)])
def test_an_event_that_sold_out_keeps_at_least_the_effect_that_its_sales_show(occasions_sold_out, least):
    """Demand triples, and the stock is twice what usually sells."""
    sales = shops(DAYS, run_up(DAYS, FAIRS, 3, 1), count=3)
    is_out = pl.col("day").cast(pl.String).is_in(FAIRS[:occasions_sold_out])
    sales = sales.with_columns(out=is_out, y=pl.when(is_out).then(pl.col("truth") / 1.5).otherwise("y"))
    model = fitted(sales, "2024-04-26", 1, events=pl.DataFrame({"event": "fair", "date": FAIRS}), censored="out")
    assert least < 3 * over_truth(model, sales, "2024-04-26")[0].item() < 3.4


def test_an_update_learns_a_new_event_and_does_not_call_it_unseen():
    promotions = ["2024-04-20", "2024-04-26", "2024-05-05"]
    sales = fair_case()[0].with_columns(pl.col("y", "truth") * np.tile(run_up(DAYS, promotions, 3, 1), 6))
    with warnings.catch_warnings(record=True) as caught:
        history = sales.filter(pl.col("day") <= pl.date(2024, 5, 4))
        model = fair_case()[1].update(history, events={"event": ["offer"] * 3, "date": promotions})
    assert not any("never saw" in str(each.message) for each in caught)
    assert over_truth(model, sales, "2024-05-04")[0][0] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("column", "advice"), [("shpo", 'Did you mean "shop"'), ("end date", "a row for each day")])
def test_a_column_of_the_events_that_seems_to_matter_is_not_ignored_silently(column, advice):
    sales, model = fair_case()
    with pytest.warns(ogive.OgiveWarning, match=advice):
        model.predict(sales, events=pl.DataFrame({"event": "fair", "date": FAIRS[3:], column: "s1"}))


def test_an_events_dates_are_read_as_the_series_own_were():
    sales, events = shops(DAYS[:200], count=1).drop("truth"), pl.DataFrame({"event": ["fair"], "date": ["05/06/2021"]})
    typed = sales.with_columns(pl.col("day").dt.strftime("%d/%m/%Y"))
    model = ogive.fit(typed, "prior", **KEYS, horizon=7, events=events, test=0)
    assert "fair" in model.plot(typed, origin="2021-06-01")._repr_svg_()
    assert model.predict(typed, events=events.clear()).equals(model.predict(typed))
    with pytest.raises(ogive.OgiveError, match=r"in the events, .*like 2025-04-20"):
        ogive.fit(sales, "prior", **KEYS, events=events)


def test_an_event_that_training_never_saw_has_no_effect():
    sales, model = fair_case()
    with pytest.warns(ogive.OgiveWarning, match="circus"):
        found = model.predict(sales, origin="2024-04-18", events=pl.DataFrame({"event": "circus", "date": FAIRS[3:]}))
    assert found.equals(model.predict(sales, origin="2024-04-18"))


def test_explain_gives_the_event_its_own_part():
    sales, model = easter_case()
    parts = model.explain(sales.filter(shop="s0"), origin="2024-03-18")
    on_the_eve = parts.filter(pl.col("day") == pl.date(2024, 3, 30))
    usual = sales.filter(pl.col("day") == pl.date(2024, 3, 2), shop="s0")["truth"].item()
    assert on_the_eve.select(pl.sum_horizontal("^.*(Easter|Good Friday).*$")).item() == pytest.approx(2.5 * usual, 0.2)


def test_a_plot_marks_the_event():
    sales, model = fair_case()
    assert "fair" in model.plot(sales, origin="2023-05-15", series="s1")._repr_svg_()


def test_a_trained_model_and_its_export_take_events(tmp_path):
    sales = shops(DAYS[700:], run_up(DAYS[700:], DAYS[730::70], 3, 5), count=3)
    events, origin = pl.DataFrame({"event": "fair", "date": DAYS[730::70]}), str(DAYS[1215])
    model = quick(sales.drop("truth"), "dense", steps=30, members=1, **KEYS, horizon=7, events=events[:-1])
    np.testing.assert_allclose(over_truth(model, sales, origin, events=events)[0], 1, atol=0.25)

    model.export(tmp_path / "model.onnx")
    served = ogive.runtime.load(tmp_path / "model.onnx")
    for keys in ({}, {"total": True, "by": []}):
        ours, theirs = (each.predict(sales, origin=origin, events=events, **keys) for each in (model, served))
        assert theirs.columns == ours.columns
        np.testing.assert_allclose(*(each.select(pl.selectors.float()) for each in (theirs, ours)), rtol=2e-3)


def test_events_on_the_command_line(tmp_path):
    sales, model = fair_case()
    model.save(tmp_path / "saved")
    sales.write_csv(tmp_path / "sales.csv")
    (tmp_path / "events.csv").write_text("event;date\nfair;27.04.2024\n")
    paths = [
        f"{key}={tmp_path / name}" for key, name in [("run", "saved"), ("input", "sales.csv"), ("output", "o.csv")]
    ]
    assert main(["predict", *paths, "origin=2024-04-18", f"events={tmp_path / 'events.csv'}"]) == 0
    found = pl.read_csv(tmp_path / "o.csv").filter(shop="s1")["mean"]
    assert found[8] > 2.3 * found[1]  # the fair, and the Saturday before


@pytest.mark.parametrize(
    ("events", "cause"),
    [({"event": ["fair"]}, "date"), ({"event": ["fair"], "date": [None]}, "date"), ({"date": FAIRS}, "event")],
)
def test_events_without_dates_or_names_are_refused(events, cause):
    with pytest.raises(ogive.OgiveError, match=cause):
        fitted(shops(DAYS[:100]), "2021-03-01", events=pl.DataFrame(events))


@pytest.mark.slow
def test_an_elasticity_is_learned_from_the_price_itself():
    random, days = np.random.default_rng(0), DAYS[:371]
    listed = random.lognormal(1.5, 1, (40, 1))
    share = random.choice([1, 1, 1, 0.9, 0.8, 0.7, 1.1], (40, 53)).repeat(7, 1)
    sales = shops(days, share**-2.0, count=40).with_columns(price=(listed * share).ravel())
    is_known = pl.col("day") < days[-7]
    model = ogive.fit(
        sales.filter(is_known).drop("truth"),
        "dense",
        **KEYS,
        horizon=7,
        future=["price"],
        test=0,
        overrides=["model.members=2", "prior=false"],
    )

    def forecast(cut):
        price = pl.when(is_known).then("price").otherwise(pl.Series(cut * listed.repeat(len(days))))
        return model.predict(sales.with_columns(price=price), origin=str(days[-8]))["mean"]

    assert 1.20 < (forecast(0.9) / forecast(1)).mean() < 1.27  # 0.9 ** -2 is 1.235
