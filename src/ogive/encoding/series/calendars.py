"""Learns a calendar from stamps: generators propose candidates, and the one with the shortest description wins."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding.series.clock_candidates import days_of_month, even_steps, whole_days
from ogive.encoding.series.closure_candidates import with_closures
from ogive.encoding.series.description_length import CandidateCalendar, score
from ogive.encoding.series.frequency import Frequency
from ogive.encoding.series.pattern import SlotPattern, commonest
from ogive.encoding.series.snapping import DAY, MONDAY, WEEK
from ogive.encoding.series.stated import Stated
from ogive.encoding.series.times import SeriesTimes
from ogive.encoding.series.wording import described, key_with_closures
from ogive.system import console

AGGREGATE = (
    "If the rows are events, aggregate them to a regular step first. In Polars: "
    'frame.sort(TIME).group_by_dynamic(TIME, every="1h", group_by=SERIES).agg(pl.sum(TARGET)); then add data.fill=0.'
)
_SAMPLE_ROWS, _SAMPLE_PIECES = 60_000, 4  # a larger table is sampled in this many stretches, to keep learning quick
_MOST_MISSED = 1e-4  # if a sample's calendar has no slot for a larger share of the other rows, all rows are read
_SHORTEST_MONTHLY_STEP = 6 * DAY  # rows that are usually closer than this are on no days of the month
_FAR, _MOST_FAR = 0.25, 0.15  # times keep to a calendar unless this share of them is over that share of a step off
_THIN, _THIN_IF_SPARSE = 3, 1000  # times that are usually more slots apart than this are events, on too fine a grid
_FEWEST_STEPS_FOR_THIN = 6


def infer(
    stamps: pl.Series,
    owner: np.ndarray,
    stated: str | None,
    plain: bool = False,
    sparse: bool = False,
    has_target: Callable[[np.ndarray], np.ndarray] = lambda rows: np.ones(len(rows), bool),
) -> Frequency:
    """Returns the calendar of some stamps, which are in order of their series, the `owner`, and of time.

    `stated` is data.frequency. `plain` allows only what format 1 knew. With `sparse`, most slots may have no row.
    `has_target` tells which of some rows have a target, since only those show that a slot is open.
    """

    def labelled(rows: np.ndarray, series: np.ndarray) -> SeriesTimes:
        is_kept = has_target(rows)
        is_kept |= is_kept.sum() < 2
        return SeriesTimes.of(stamps.gather(rows[is_kept]), series[is_kept])

    rows, series = _sample(owner)
    sample = SeriesTimes.of(stamps.gather(rows), series)
    if stated:
        return _as_stated(stated, sample, sparse)
    even = _shortest(even_steps(sample), sample).frequency
    times = labelled(rows, series)
    ranking = _ranking(even, times, plain, sparse)

    if len(owner) > _SAMPLE_ROWS and ranking[0].frequency.slots:  # other series may be open at other times
        rows = np.arange(0, len(owner), len(owner) // _SAMPLE_ROWS + 1)
        distances = np.abs(labelled(rows, owner[rows]).placed_on(ranking[0].frequency).off)
        if np.mean(distances > 0.5) > _MOST_MISSED:
            times = labelled(np.arange(len(owner)), owner)
            ranking = _ranking(even, times, plain, sparse)

    best = ranking[0]
    if not _is_kept_to(best, _FAR) or (not plain and _is_thin(best.frequency, times, sparse)):
        raise OgiveError(
            f'the times in "{stamps.name}" are irregular: they keep to no calendar. {AGGREGATE} Otherwise name their '
            "step with data.frequency, or leave out data.time to take the rows as the steps."
        )
    if not plain:
        _warn_of_rival(stamps.name, ranking)
    return best.frequency


def _sample(owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to learn from, and their series. A series that two stretches share counts as two."""
    if len(owner) <= _SAMPLE_ROWS:
        return np.arange(len(owner)), owner
    piece_rows = _SAMPLE_ROWS // _SAMPLE_PIECES
    piece, within = np.divmod(np.arange(_SAMPLE_ROWS), piece_rows)
    rows = np.linspace(0, len(owner) - piece_rows, _SAMPLE_PIECES).astype(np.int64)[piece] + within
    return rows, owner[rows] + piece


def _shortest(candidates: Iterable[CandidateCalendar], times: SeriesTimes) -> CandidateCalendar:
    """Returns the candidate with the shortest description, or the first of those that tie."""
    first, *others = candidates
    return min([first, *others], key=lambda candidate: score(candidate, times).total_length) if others else first


def _ranking(even: Frequency, times: SeriesTimes, plain: bool, sparse: bool) -> list[CandidateCalendar]:
    """Returns the candidates from best to worst, but those that would move too many rows last. A month wins a tie."""
    clocks = [CandidateCalendar(even)]
    steps = times.steps_on(even)
    if times.is_dated and len(steps) and float(np.median(steps)) > _SHORTEST_MONTHLY_STEP:
        monthly = [each for each in days_of_month(times) if not (plain and each.frequency.days)]
        clocks = [_shortest(monthly, times), *clocks] if monthly else clocks

    candidates = []
    for clock in clocks:
        closing = with_closures(clock.frequency, times)
        candidates += [clock, *(replace(each, length=clock.length + each.length) for each in closing)]
    scored = [score(candidate, times) for candidate in [*candidates, *whole_days(even, times)]]

    scored.sort(key=lambda each: each.total_length)
    if plain:
        exact = [each for each in scored if not each.frequency.pattern and not each.distances.any()]
        return exact or [each for each in scored if each.frequency is even]
    tolerance = 0 if sparse else _FAR  # sparse times would fit a coarse calendar by chance if they could be moved
    return sorted(scored, key=lambda each: not _is_kept_to(each, tolerance))


def _is_kept_to(calendar: CandidateCalendar, tolerance: float) -> bool:
    """Tells whether most rows lie within that share of a step from their slots."""
    return bool(np.mean(calendar.distances > tolerance) <= _MOST_FAR)


def _is_thin(frequency: Frequency, times: SeriesTimes, sparse: bool) -> bool:
    """Tells whether the slots are so empty that they are only the precision of the stamps. Days never are."""
    if times.is_dated and frequency.unit % DAY == 0:
        return False
    steps = np.diff(np.unique(times.placed_on(frequency).ticks)) / frequency.stride
    return len(steps) >= _FEWEST_STEPS_FOR_THIN and float(np.median(steps)) > (_THIN_IF_SPARSE if sparse else _THIN)


def _warn_of_rival(column: str, ranking: list[CandidateCalendar]) -> None:
    """Names a second calendar that more times could bear out, if data.frequency can choose it.

    That is one which fits as well as the best and lost on other grounds, or else the best one's fallback.
    """
    best, *others = ranking
    key = key_with_closures(best.frequency)
    as_fitting = [each for each in others if each.times_length <= best.times_length and _is_kept_to(each, _FAR)]
    rivals = [each.frequency for each in as_fitting if each.total_length != best.total_length]
    for rival in filter(None, [*rivals, best.fallback]):
        if (rival_key := key_with_closures(rival)) and rival_key != key:
            for_best = f', or "{key}".' if key else "."
            console.warn(
                f'"{column}" is taken as {described(best.frequency)}, but so few times could also be '
                f'{described(rival)}. Settle it with data.frequency="{rival_key}" for the latter{for_best}'
            )
            return


def _as_stated(text: str, times: SeriesTimes, sparse: bool) -> Frequency:
    """Returns the calendar that data.frequency names. The times settle its clock, its phase and its day of a month."""
    stated, column = Stated.of(text), times.stamps.name
    stride = int(stated.step)
    if times.is_dated == (stated.kind == "number") or stride != stated.step:
        wanted = "dates, so it needs a unit, as in 1d" if times.is_dated else "whole numbers"
        raise OgiveError(f'data.frequency={text} does not suit "{column}", which holds {wanted}.')
    if stated.kind == "month":
        return _shortest(days_of_month(times, stride), times).frequency

    even = _shortest(even_steps(times, stride), times).frequency
    steps = times.steps_on(even)
    if len(steps) > 1 and steps.min() > _THIN_IF_SPARSE * stride and not sparse:
        raise OgiveError(f'data.frequency={text} is far shorter than any step of "{column}". A month is 1mo.')
    if not stated.has_closures:
        return even

    wall = replace(even, tick="wall")
    phase = commonest(times.placed_on(wall).ticks % stride)
    is_open = stated.is_open(phase + stride * np.arange(WEEK // stride))
    if not is_open.any():
        raise OgiveError(f'data.frequency="{text}" is never open at the times of "{column}".')
    return replace(wall, stride=1, pattern=SlotPattern.of(stride, MONDAY + phase, is_open))
