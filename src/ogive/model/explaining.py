"""Each input's part in each predicted mean: Shapley values, sampled by permutation (Štrumbelj and Kononenko 2014).

For each of 20 stand-ins, the inputs take their own values one at a time, in a random order or its reverse. An
input's part is the mean change that it makes, so the parts add up exactly.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ogive.core import ColumnSpec, Spec, Windows
from ogive.data import source_of
from ogive.encoding import USUAL, Codec, Encoder, Examples, SeriesExamples
from ogive.model.fitted import Fitted
from ogive.runtime import Columns, Query, beside, driver
from ogive.system import console
from ogive.system.torch_private import pytree

_CELLS_AT_ONCE = 512  # outputs, each of which is predicted for every stand-in
_MOST_OF_A_CYCLE = 0.75  # must be observed, or a moving average would still hold some of the cycle


def explained(query: Query[Fitted], seed: int = 0) -> pl.DataFrame:
    """Give a column of parts for each input. What is left is `base`, or for a forecast `history`.

    For classes, what is explained is the chance of the likeliest one.
    """
    return query.side_by_side([_parts(model, examples, seed) for model, examples in query])


def _parts(fitted: Fitted, examples: Examples, seed: int) -> pl.DataFrame:
    codec, spec = fitted.codec, fitted.codec.spec
    covariates, calendar = _inputs(codec)
    all_parts = [part for column in covariates for part in column.parts]
    has_calendar = bool(calendar or (spec.horizon and spec.seasons))
    count = len(covariates) + has_calendar  # of inputs; the calendar and the cycles are one, the last
    source, encoders = source_of(codec, examples.arrays), codec.encoders()
    cells_each = driver.outputs_per_example(codec)
    predict = fitted.ensemble.predictor(len(examples.index) * cells_each * USUAL * (count + 1))
    turns, classes = _turns(count, seed), codec.transform.classes
    predicted = fitted.summarised(examples, Columns(()))
    summary = predicted.drop("class", strict=False).to_numpy()  # the mean, or else each class's chance

    def parts_of(chosen: np.ndarray) -> np.ndarray:
        """Give each input's part [outputs, inputs] in those examples."""
        draw = torch.arange(USUAL).repeat_interleave(len(chosen))  # the stand-in of each of the USUAL * B copies
        index = torch.from_numpy(chosen).repeat(USUAL)
        inputs, units = source.gather(index).inputs, fitted.outcome.units(source, index)
        stand_ins = {part: _stand_ins(part, inputs, draw, encoders[part.group], spec) for part in all_parts}
        acyclic = _acyclic(inputs, calendar, draw, spec) if has_calendar else None
        means = []
        for state in _walk(inputs, covariates, stand_ins, acyclic, torch.from_numpy(turns)[draw]):
            values = fitted.outcome.restored(predict(state), units)
            if classes:  # a table's index counts its rows
                mean = values.gather(1, torch.from_numpy(summary[index.numpy()].argmax(1, keepdims=True)))
            else:
                mean = fitted.outcome.form(values.flatten(0, -2)).mean()
            means.append(mean.view(USUAL, -1, *values.shape[1:-1]))
        by_turn = torch.stack(means, -1).diff()  # [USUAL, B, ..., turns]
        by_input = [changes[..., turn] for changes, turn in zip(by_turn, turns, strict=True)]
        # A last column holds the mean before any turn, so that there is a column even with no input.
        return torch.cat([torch.stack(by_input).mean(0), means[0].mean(0).unsqueeze(-1)], -1).flatten(0, -2).numpy()

    mean = summary.max(1)
    by_event, factors = _event_parts(codec, examples, mean)
    parts, start = np.zeros((len(mean), count)), np.zeros(len(mean))
    for rows, values in driver.in_chunks(parts_of, examples, max(1, _CELLS_AT_ONCE // cells_each)):
        parts[rows], start[rows] = values[:, :-1], values[:, -1]
    if (blanks := examples.arrays.get("unfamiliar")) is not None and blanks.any():
        # Such rows were predicted over usual values. Their blank columns share the difference that this made.
        names = [column.name for column in encoders[""].columns]
        blanks = blanks[:, [names.index(column.name) for column in covariates]]
        difference = mean - start - parts.sum(1)
        parts += blanks * (difference / blanks.sum(1).clip(1))[:, None]
    if not spec.horizon and any(not (x.seen or x.is_bag) for encoder in encoders.values() for x in encoder.columns):
        console.warn("this model was saved without its columns' usual values, so parts are measured from their means.")

    general: dict[str, Any] = {"class": predicted["class"]} if classes else {}
    parts /= factors[:, None]  # what an event adds to the other parts is the event's
    general["history" if spec.horizon else "base"] = mean / factors - parts.sum(1)
    if has_calendar:
        general["calendar"] = parts[:, -1]
    by_column = pl.DataFrame({column.name: parts[:, place] for place, column in enumerate(covariates)})
    if by_event:
        by_column = beside(by_column, pl.DataFrame(by_event))
    whole = beside(by_column, pl.DataFrame(general))  # which renames an input that is called "base", say
    input_parts = [column for column in whole if column.name not in general]
    return pl.DataFrame([*(whole[name] for name in general), *input_parts])


def _event_parts(codec: Codec, examples: Examples, mean: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Give each event's part, and the factor of them all. Events that overlap share by their logarithms."""
    if not (isinstance(examples, SeriesExamples) and examples.events and codec.transform.has_events):
        return {}, np.ones(len(mean))
    panel, events = examples.history.panel, examples.events
    logs = {event: values[examples.positions] for event, values in events.logs(panel).items()}
    total, factors = sum(logs.values(), np.zeros(len(mean))), events.factors(panel)[examples.positions]
    per_log = np.divide(mean - mean / factors, total, out=mean.copy(), where=np.abs(total) > 1e-9)
    idle = {each.event: np.zeros(len(mean)) for each in events.occasions if not each.is_holiday}
    return idle | {event: per_log * values for event, values in logs.items()}, factors


def _inputs(codec: Codec) -> tuple[list[ColumnSpec], list[ColumnSpec]]:
    """List the input columns that have a part each, and then those that are made from a series' time."""
    columns = [column for group in codec.encoders() for column in codec.spec.columns if column.group == group]
    time = getattr(codec, "time", None)
    calendar = [column for column in columns if column.group and column.name == time]
    return [column for column in columns if column not in calendar], calendar


def _turns(count: int, seed: int) -> np.ndarray:
    """Draw the turn [USUAL, inputs] at which each input takes its real value. Half of the orders reverse the rest."""
    turns = np.random.default_rng(seed).permuted(np.tile(np.arange(count), (USUAL // 2, 1)), axis=1)
    return np.concatenate([turns, count - 1 - turns])


def _walk(
    inputs: Any,
    columns: Sequence[ColumnSpec],
    stand_ins: dict[ColumnSpec, Tensor],
    acyclic: Windows | None,
    turns: Tensor,
) -> Iterator[Any]:
    """Give the inputs before each turn and after the last. The calendar comes last in `turns` [B, inputs]."""
    for turn in range(turns.shape[1] + 1):
        is_standing_in = turns >= turn
        if acyclic is None:
            state = pytree.tree_map(torch.clone, inputs)
        else:
            state = pytree.tree_map(partial(_by_example, is_standing_in[:, -1]), acyclic, inputs)
        for place, column in enumerate(columns):
            for part in column.parts:
                values, stand_in = part.of(state), stand_ins[part]
                if values.dim() > 2:  # the stand-ins are for the last steps
                    values = values[:, -stand_in.shape[1] :]
                values.copy_(_by_example(is_standing_in[:, place], stand_in, values))
        yield state


def _by_example(is_chosen: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """Choose between two tensors [B, ...] by a flag for each example [B]."""
    return torch.where(is_chosen.view(-1, *[1] * (otherwise.dim() - 1)), chosen, otherwise)


def _stand_ins(column: ColumnSpec, inputs: Any, draw: Tensor, encoder: Encoder, spec: Spec) -> Tensor:
    """Give the values that stand for a column in each example.

    For a forecast they come from the window's history, and fill the steps ahead if the column has those. Otherwise
    they are the usual values of training.
    """
    values = column.of(inputs)
    if not spec.horizon or column.group == "static":
        usual = torch.from_numpy(encoder.stand_ins().usual[column.array][:, column.slots]).to(values.dtype)[draw]
        return usual.unsqueeze(1).expand_as(values) if values.dim() > 2 else usual
    steps = spec.lookback if column.group == "past" else spec.gap + spec.horizon
    history, observed = values[:, : spec.lookback], inputs.observed > 0
    rising = history[..., 0].double().where(observed, torch.inf).argsort(dim=1, stable=True)
    shuffled = torch.from_numpy(np.random.default_rng(column.start).permutation(USUAL))
    levels = (shuffled[(draw.unsqueeze(1) + torch.arange(steps)) % USUAL] + 0.5) / USUAL  # [B, steps] of quantiles
    places = rising.gather(1, (levels * observed.sum(1, keepdim=True)).long())
    return history.take_along_dim(places.unsqueeze(-1), 1)


def _acyclic(inputs: Windows, calendar: Sequence[ColumnSpec], draw: Tensor, spec: Spec) -> Windows:
    """Copy the windows with the calendar of other times, and with the mean shape of each cycle taken out."""
    acyclic = pytree.tree_map(torch.clone, inputs)
    for values in (acyclic.target.unsqueeze(-1), acyclic.past.numeric, acyclic.future.numeric[:, : spec.lookback]):
        for season in spec.seasons:
            values -= _cycle(values, inputs.observed.unsqueeze(-1), season)
    bounded = acyclic.target.clamp(acyclic.lower.unsqueeze(1), acyclic.upper.unsqueeze(1))
    acyclic.target.copy_(bounded * acyclic.observed)
    for column in calendar:
        values = column.of(inputs)
        steps = values.shape[1]
        span = min(max(spec.seasons, default=steps), steps)
        shift = draw * span // USUAL  # the stand-ins spread over the longest cycle
        places = torch.arange(steps) - shift.unsqueeze(1)
        places = places.where(places >= 0, places + span)
        column.of(acyclic).copy_(values.take_along_dim(places.unsqueeze(-1), 1))
    return acyclic


def _cycle(values: Tensor, observed: Tensor, season: int) -> Tensor:
    """Give the mean [B, L, N] at each point of the cycle, of what a centred moving average leaves."""
    counts = _moving_sum(observed, season)
    average = _moving_sum(values * observed, season) / counts.clamp(min=1)
    usable = observed * (counts > _MOST_OF_A_CYCLE * season)
    phase = torch.arange(values.shape[1]) % season

    def by_phase(part: Tensor) -> Tensor:
        return part.new_zeros(len(part), season, part.shape[2]).index_add_(1, phase, part)

    shape = by_phase((values - average) * usable) / by_phase(usable).clamp(min=1)
    return shape[:, phase] * observed


def _moving_sum(values: Tensor, length: int) -> Tensor:
    """Sum [B, L, N] over the `length` steps around each, or over as many of them as there are."""
    steps = torch.arange(values.shape[1])
    begin, end = (steps - length // 2).clamp(min=0), (steps + (length + 1) // 2).clamp(max=len(steps))
    running = torch.nn.functional.pad(values.cumsum(1), (0, 0, 1, 0))
    return running[:, end] - running[:, begin]
