"""What a `future` covariate might have been, where it is blank and never was in training."""

from collections.abc import Sequence

import numpy as np

from ogive.encoding.columns import USUAL
from ogive.encoding.encoder import Arrays, Encoder
from ogive.encoding.series.panel import Panel

_FEWEST = 4  # earlier values, to stand for a blank; fewer show nothing of its spread


def with_stand_ins(
    arrays: Arrays, encoder: Encoder, panel: Panel, blanks: np.ndarray, wanted: np.ndarray, seasons: Sequence[int]
) -> Arrays:
    """Fill the `blanks` [size, columns] of the `wanted` steps [size] with their middle stand-ins, and add them all.

    `stand_in` [size] is a step's row in `stand_in_numeric` and `stand_in_categorical` [rows, USUAL, slots], or 0.
    """
    blank_steps = np.flatnonzero(blanks.any(1) & wanted)
    if not len(blank_steps):
        return arrays
    steps = np.r_[0, blank_steps]  # row 0 is for the steps that need no stand-in
    added = {"stand_in": np.zeros(panel.size, np.int32)}
    added["stand_in"][steps] = np.arange(len(steps))
    # The very latest steps, a cycle of 1, may stand in only if `USUAL` of them span every cycle.
    cycles = [1, *seasons] if max(seasons, default=1) <= USUAL else seasons
    owners, usual = encoder.stand_ins()
    for array, column_of_slot in owners.items():
        if not len(column_of_slot):
            continue
        values = arrays[f"future_{array}"].copy()
        drawn = np.repeat(values[steps, None], USUAL, axis=1)
        for slot, column in enumerate(column_of_slot):
            if len(rows := np.flatnonzero(blanks[steps, column])):
                filled = np.flatnonzero(panel.has_row & ~blanks[:, column])
                stand_ins = _closest(values[:, slot], panel, filled, steps[rows], cycles, usual[array][:, slot])
                drawn[rows, :, slot] = stand_ins
                values[steps[rows], slot] = _middle(stand_ins)
        added |= {f"future_{array}": values, f"stand_in_{array}": drawn}
    return arrays | added


def _closest(
    values: np.ndarray, panel: Panel, filled: np.ndarray, steps: np.ndarray, cycles: Sequence[int], usual: np.ndarray
) -> np.ndarray:
    """Take stand-ins [steps, USUAL] from the cycle whose earlier values agree best, or else training's `usual` ones."""
    best, least_spread = np.tile(usual, (len(steps), 1)), np.full(len(steps), np.inf)
    for cycle in cycles:
        positions, count = _earlier(panel, filled, steps, cycle)
        earlier = values[positions]
        distance = np.abs(earlier - _middle(earlier)[:, None])
        if values.dtype.kind == "i":  # levels are the same or not
            distance = distance.clip(max=1)
        spread = distance.mean(1) * (1 + _FEWEST / count.clip(1))  # a few values agree by chance
        is_better = (count >= _FEWEST) & (spread <= least_spread)
        best[is_better], least_spread[is_better] = earlier[is_better], spread[is_better]
    return best


def _earlier(panel: Panel, filled: np.ndarray, steps: np.ndarray, cycle: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the latest `filled` positions [steps, USUAL] at each step's point of the cycle, within its series.

    Also gives how many there are [steps]. Too few are repeated.
    """
    # A key sorts positions by their point of the cycle, and then by time.
    keys = np.sort(np.r_[0, filled % cycle * panel.size + filled])
    first_key = steps % cycle * panel.size
    begin = np.searchsorted(keys, first_key + panel.starts[panel.owner[steps]])
    end = np.searchsorted(keys, first_key + steps)
    count = (end - begin).clip(max=USUAL)
    cycles_back = np.arange(USUAL) % count.clip(1)[:, None]
    return keys[end[:, None] - 1 - cycles_back] % panel.size, count


def _middle(values: np.ndarray) -> np.ndarray:
    """Give the upper median [n] of [n, USUAL], which unlike a mean is a valid code too."""
    return np.sort(values, axis=1)[:, USUAL // 2]
