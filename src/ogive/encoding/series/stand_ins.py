"""What a `future` covariate might have been, where it is blank and never was in training."""

from collections.abc import Sequence

import numpy as np

from ogive.encoding.columns import USUAL
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.series.panel import Panel

_FEWEST = 4  # earlier values, to stand for a blank


def with_stand_ins(
    arrays: Arrays, encoder: Encoder, panel: Panel, blanks: np.ndarray, wanted: np.ndarray, seasons: Sequence[int]
) -> Arrays:
    """Fills the `blanks` [size, columns] of the `wanted` steps [size] with their middle stand-ins, and adds them all.

    `stand_in` [size] is a step's row in `stand_in_numeric` and `stand_in_categorical` [rows, USUAL, slots], or 0.
    """
    steps = np.r_[0, np.flatnonzero(blanks.any(1) & wanted)]
    if len(steps) == 1:
        return arrays
    added = {"stand_in": np.zeros(panel.size, np.int32)}
    added["stand_in"][steps] = np.arange(len(steps))
    cycles = [1] * (max(seasons, default=1) <= USUAL) + list(seasons)  # the latest steps must span every cycle
    owners, usual = encoder.stand_ins()
    for kind in (kind for kind in owners if len(owners[kind])):
        values = arrays[f"future_{kind}"].copy()
        drawn = np.repeat(values[steps, None], USUAL, axis=1)
        for slot, column in enumerate(owners[kind]):
            if len(rows := np.flatnonzero(blanks[steps, column])):
                known = np.flatnonzero(panel.has_row & ~blanks[:, column])
                own = _closest(values[:, slot], panel, known, steps[rows], cycles, usual[kind][:, slot])
                drawn[rows, :, slot], values[steps[rows], slot] = own, _middle(own)[:, 0]
        added |= {f"future_{kind}": values, f"stand_in_{kind}": drawn}
    return arrays | added


def _closest(
    values: np.ndarray, panel: Panel, known: np.ndarray, steps: np.ndarray, cycles: Sequence[int], usual: np.ndarray
) -> np.ndarray:
    """[steps, USUAL] from the cycle whose earlier values agree best; with too few of any, training's `usual` ones."""
    best, least = np.tile(usual, (len(steps), 1)), np.full(len(steps), np.inf)
    for cycle in cycles:
        donors, count = _earlier(panel, known, steps, cycle)
        distance = np.abs(values[donors] - _middle(values[donors]))
        distance = distance.clip(max=1) if values.dtype.kind == "i" else distance  # levels are the same or not
        spread = distance.mean(1) * (1 + _FEWEST / count.clip(1))  # a few values agree by chance
        better = (count >= _FEWEST) & (spread <= least)
        best[better], least[better] = values[donors[better]], spread[better]
    return best


def _earlier(panel: Panel, known: np.ndarray, steps: np.ndarray, cycle: int) -> tuple[np.ndarray, np.ndarray]:
    """The latest `known` positions [steps, USUAL] at the same point of the cycle in each series, and how many."""
    ordered, phase = np.sort(np.r_[0, known % cycle * panel.size + known]), steps % cycle * panel.size
    stop = np.searchsorted(ordered, phase + steps)
    count = (stop - np.searchsorted(ordered, phase + panel.starts[panel.owner[steps]])).clip(max=USUAL)
    return ordered[stop[:, None] - 1 - np.arange(USUAL) % count.clip(1)[:, None]] % panel.size, count


def _middle(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=1)[:, USUAL // 2, None]
