"""A fitted model week after week: its check, its alerts and its update."""

import functools
import multiprocessing
import sys
import warnings
from subprocess import PIPE, Popen

import numpy as np
import polars as pl
import pytest
from support.shops import KEYS, days_from, shops
from support.small_models import quick, table, table_model

import ogive
from ogive.cli import main

DAYS = days_from("2023-01-02", 196)
SALES = shops(DAYS, count=12)
TRAINED_UNTIL = DAYS[139]


def until(day, sales=SALES):
    return sales.filter(pl.col("day") <= day).drop("truth")


@functools.cache
def forecaster():
    return quick(until(TRAINED_UNTIL), "dense", "optim.lr=0.01", steps=100, **KEYS, horizon=7, test=0)


def changed(y):
    is_changed = (pl.col("shop") == "s3") & pl.col("day").is_between(DAYS[154], DAYS[181])
    return SALES.with_columns(y=pl.when(is_changed).then(y).otherwise("y"))


def test_the_check_scores_the_models_own_forecasts_and_is_silent_when_all_is_well():
    with warnings.catch_warnings():
        warnings.simplefilter("error", ogive.OgiveWarning)
        check = forecaster().backtest(SALES)
    assert check.alerts.is_empty() and check.predictions.height == 12 * 56
    first = check.predictions.filter(pl.col("day") <= DAYS[146]).sort("shop", "day")
    whole = forecaster().distribution(SALES, origin=str(TRAINED_UNTIL))
    np.testing.assert_allclose(first["mean"], whole.mean(), rtol=1e-4)
    np.testing.assert_allclose(first["percentile"], whole.cdf(first["y"].to_numpy()), atol=0.002)


def test_a_first_horizon_that_has_partly_passed_is_scored_on_that_part():
    part, whole = (forecaster().backtest(until(day)).predictions for day in (DAYS[142], DAYS[146]))
    np.testing.assert_allclose(
        part.sort("shop", "day")["mean"], whole.filter(pl.col("step") <= 3).sort("shop", "day")["mean"], rtol=1e-4
    )
    with pytest.raises(ogive.OgiveError, match="no later outcome"):
        forecaster().backtest(until(TRAINED_UNTIL))


@pytest.mark.parametrize(
    ("y", "fault"),
    [(3 * pl.col("y"), "predicted too low"), (pl.col("y") ** 3 / pl.col("truth") ** 2, "intervals too narrow")],
)
def test_an_alert_names_the_series_and_its_fault(y, fault):
    with pytest.warns(ogive.OgiveWarning, match="s3"):
        alerts = forecaster().backtest(changed(y)).alerts
    assert alerts.select("shop", "fault").rows() == [("s3", fault)]


def test_a_tables_alert_names_the_group():
    later = table(600, seed=1).with_columns(y=pl.col("y") + (pl.col("group") == "c"))
    with pytest.warns(ogive.OgiveWarning):
        alerts = table_model().backtest(later).alerts
    assert alerts.select("group", "fault").row(0) == ("c", "predicted too low")


def test_an_update_takes_a_new_series_from_a_saved_folder_and_leaves_the_first_model(tmp_path):
    forecaster().save(tmp_path / "first")
    first = ogive.load(tmp_path / "first")
    opened = SALES.filter(pl.col("day") > DAYS[110], shop="s0").with_columns(shop=pl.lit("new"))
    history = until(DAYS[153], pl.concat([SALES, opened]))
    before, second = first.predict(SALES), first.update(history)
    assert first.predict(SALES).equals(before) and not second.predict(SALES).equals(before)
    assert second.metrics["update/rows"] == 13 * 14

    with warnings.catch_warnings():
        warnings.simplefilter("error", ogive.OgiveWarning)
        assert second.predict(history).filter(shop="new").height == 7
    assert second.backtest(SALES).predictions["day"].min() == DAYS[154].item()
    with pytest.raises(ogive.OgiveError, match="no new rows"):
        second.update(history)


def test_an_update_is_judged_on_forecasts_that_it_had_not_learned_from():
    history = until(DAYS[153])
    assert forecaster().update(history).metrics["val/crps"] == pytest.approx(
        forecaster().evaluate(history)["crps"], 0.02
    )


def test_an_update_widens_intervals_that_have_become_too_narrow():
    wilder = pl.concat(
        [
            SALES.filter(pl.col("day") <= TRAINED_UNTIL),
            shops(DAYS, count=12, noise=0.2).filter(pl.col("day") > TRAINED_UNTIL),
        ]
    )
    model = forecaster().update(until(DAYS[167], wilder))
    assert model.evaluate(wilder)["coverage90"] == pytest.approx(0.9, abs=0.07)


def test_a_tables_update_learns_a_new_level_from_the_new_rows_alone():
    def with_level_e(rows, seed):
        frame, is_e = table(rows, seed), pl.col("group") == "d"
        return frame.with_columns(group=pl.when(is_e).then(pl.lit("e")).otherwise("group"), y=pl.col("y") + 4 * is_e)

    new, later = with_level_e(600, 1), with_level_e(300, 2)
    alone, after_the_old = (table_model().update(rows) for rows in (new, pl.concat([table(), new])))
    assert alone.metrics["update/rows"] == 600 <= after_the_old.metrics["update/rows"] < 700  # and the old test rows
    for model in (alone, after_the_old):
        assert np.sqrt(((model.predict(later)["mean"] - later["y"]) ** 2).mean()) < 0.6  # the noise is 0.3


def test_a_stray_date_does_not_end_the_updates():
    history = until(DAYS[146])
    with pytest.raises(ogive.OgiveError, match="leap from 2023-05-28 to 2024-05-28"):
        forecaster().update(pl.concat([history, history.tail(1).with_columns(day=pl.date(2024, 5, 28))]))


@pytest.mark.parametrize("y", [pl.col("y"), pl.col("y").abs().round()], ids=["real", "count"])
def test_a_tables_old_rows_are_known_wherever_they_lie_in_order(y):
    old, new, older = (table(rows, seed).with_columns(y) for rows, seed in [(400, 0), (50, 1), (70, 2)])
    model = quick(old, "linear", steps=2, test=0)
    for rows in ([new], [old, new], [old.tail(200), new], [older, old, new]):
        assert model.backtest(pl.concat(rows)).predictions.height == 50
    with pytest.raises(ogive.OgiveError, match="rows that the model has learned from"):
        model.update(pl.concat([old, new]).sample(fraction=1, shuffle=True, seed=0))


def test_new_rows_that_are_mostly_alike_are_not_taken_for_old_ones():
    def rare(seed):
        return pl.DataFrame(np.random.default_rng(seed).random((2, 500)).T < 0.04, ["x", "y"]).cast(pl.Int64)

    assert quick(rare(0), "linear", steps=2).backtest(rare(1)).predictions.height == 500


def test_an_alert_of_classes_names_the_class():
    def classed(rows):
        return rows.with_columns(
            y=pl.col("y").rank().mul(3 / (rows.height + 1)).floor().replace_strict([0, 1, 2], ["lo", "mid", "top"])
        )

    model = quick(classed(table(1000)), "linear", "optim.lr=0.03", steps=200)
    later = classed(table(1000, seed=1))
    assert model.backtest(later).alerts.is_empty()
    with pytest.warns(ogive.OgiveWarning):
        alerts = model.backtest(later.with_columns(y=pl.when(group="a").then(pl.lit("top")).otherwise("y"))).alerts
    assert ("a", "top", "predicted too low") in alerts.select("group", "class", "fault").rows()


def test_a_history_with_other_columns_is_refused():
    for job in (forecaster().update, forecaster().backtest):
        with pytest.raises(ogive.OgiveError, match='"shop"'):
            job(SALES.rename({"shop": "store"}))


def test_check_and_update_on_the_command_line(tmp_path, capsys):
    forecaster().save(tmp_path / "first")
    changed(3 * pl.col("y")).write_csv(tmp_path / "sales.csv")
    common = [f"run={tmp_path / 'first'}", f"input={tmp_path / 'sales.csv'}"]
    assert main(["backtest", *common, f"out={tmp_path / 'check'}"]) == 0
    assert pl.read_csv(tmp_path / "check" / "alerts.csv")["shop"].to_list() == ["s3"]
    page = (tmp_path / "check" / "report.html").read_text()
    assert page.index("predicted too low") < page.index("Scores")
    assert main(["update", *common, f"out={tmp_path / 'second'}"]) == 0
    assert ogive.load(tmp_path / "second").metrics["update/rows"] == 12 * 56
    assert main(["update", common[1], f"run={tmp_path / 'second'}", f"out={tmp_path / 'third'}"]) != 0
    assert "no new rows" in capsys.readouterr().err and not (tmp_path / "third").exists()


def test_an_old_row_out_of_range_is_not_reported_at_every_forecast():
    priced = SALES.with_columns(price=np.random.default_rng(0).uniform(1, 2, SALES.height))
    model = quick(until(TRAINED_UNTIL, priced), "dense", steps=2, **KEYS, horizon=7, lookback=14, future=["price"])
    odd = priced.with_columns(price=pl.when(pl.col("day") == DAYS[150]).then(900).otherwise("price"))
    with pytest.warns(ogive.OgiveWarning, match="price"):
        model.predict(odd, origin=str(DAYS[147]))
    with warnings.catch_warnings():
        warnings.simplefilter("error", ogive.OgiveWarning)
        model.predict(odd, origin=str(DAYS[185]))


SAVE_AND_LOAD = """
import sys, ogive
rows, folder, *both = sys.argv[1:]
models = [ogive.load(each) for each in both]
answers = [model.predict(rows) for model in models]
print(flush=True), input()  # so that the two begin together
for turn in range(200):
    models[0].save(folder)
    opened = ogive.load(folder)
    assert turn % 10 or any(opened.predict(rows).equals(answer) for answer in answers)
"""


@pytest.mark.slow
def test_two_processes_that_save_and_load_one_folder_always_find_one_whole_model(tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    for members, folder in enumerate(folders, 1):
        quick(table(), "linear", steps=2, members=members).save(folder)
    table(5).write_csv(tmp_path / "rows.csv")
    command = [sys.executable, "-c", SAVE_AND_LOAD, tmp_path / "rows.csv", tmp_path / "both"]
    workers = [Popen([*command, *both], stdin=PIPE, stdout=PIPE) for both in (folders, folders[::-1])]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    for worker in workers:
        worker.communicate()
    assert [worker.returncode for worker in workers] == [0, 0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    rows = table(5)
    table_model().predict(rows)
    answers = multiprocessing.get_context("fork").SimpleQueue()

    def child():
        try:
            table_model().predict(rows)
        except ogive.OgiveError as fault:
            answers.put(str(fault))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    assert not answers.empty() and "spawn" in answers.get()


def test_a_column_may_be_named_like_a_pattern():
    rows = pl.DataFrame(table().to_dict() | {"^p$": table(seed=1)["x"]})
    model = quick(rows, "linear", steps=2)
    assert model.predict(rows).height == 400 and "^p$" in model.explain(rows[:3]).columns


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: table_model().distribution(table(5)).sample(-1), "n must be"),
        (lambda: table_model().distribution(table(14_000)).sample(10**6), "fewer"),
        (lambda: table_model().distribution(table(5)).cdf("a"), "number"),
        (lambda: table_model().save(__file__), "is a file"),
        (lambda: quick(table(), "linear", "seed=-1"), "seed"),
        (lambda: forecaster().predict(SALES, origin="9999-12-31"), "origin"),
    ],
)
def test_bad_arguments_name_their_cause(call, cause):
    with pytest.raises(ogive.OgiveError, match=cause):
        call()
