"""Each input's part in each predicted mean: Shapley values, sampled by permutation (Štrumbelj and Kononenko 2014).

For each of 20 stand-ins, the inputs take their own values one at a time, in a random order or its reverse. An
input's part is the mean change that it makes, so the parts add up exactly.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ogive.core import Spec, Windows
from ogive.data import source_of
from ogive.encoding import USUAL, Encoder, Examples, SeriesCodec
from ogive.model.fitted import Fitted
from ogive.model.insight import Input, inputs_of
from ogive.model.question import Question
from ogive.model.summary import Summary, beside, side_by_side
from ogive.predict import chunks
from ogive.system import console
from ogive.system.torch_private import pytree

_CELLS_AT_ONCE = 512  # times the stand-ins


def explained(question: Question, seed: int = 0) -> pl.DataFrame:
    """A column for each input. What is left is `base`, or for a forecast `history`."""
    pairs = zip(question.parts.items(), question.examples, strict=True)
    frames = {name: _parts(part, examples, seed) for (name, part), examples in pairs}
    return side_by_side(frames, [examples.keys for examples in question.examples])


def _parts(fitted: Fitted, examples: Examples, seed: int) -> pl.DataFrame:
    codec, spec = fitted.codec, fitted.codec.spec
    time = codec.time if isinstance(codec, SeriesCodec) else None
    columns = [column for column in inputs_of(codec) if column.field]
    covariates = [column for column in columns if column.column != time]
    calendar = [column for column in columns if column.column == time]
    has_calendar = bool(calendar or (spec.horizon and spec.seasons))
    source, encoders, count = source_of(codec, examples.arrays), codec.encoders(), len(covariates) + has_calendar
    predict = fitted.predictor(len(examples.index) * fitted.forecaster.cells_each * USUAL * (count + 1))
    ranks = np.random.default_rng(seed).permuted(np.tile(np.arange(count), (USUAL // 2, 1)), axis=1)
    ranks = np.concatenate([ranks, count - 1 - ranks])  # [stand-ins, inputs] when each takes its own value

    def parts(index: Tensor) -> Tensor:
        """[B, ..., inputs]"""
        index = index.repeat(USUAL)
        inputs, draw = source.gather(index).inputs, torch.arange(USUAL).repeat_interleave(len(index) // USUAL)
        usual = [_stand_ins(column, inputs, draw, encoders[column.group], spec) for column in covariates]
        acyclic = partial(_acyclic, inputs, calendar, draw, spec) if has_calendar else None
        means = []
        for state in _walk(inputs, covariates, usual, acyclic, torch.from_numpy(ranks)[draw]):
            values = fitted.outcome.values(predict, source, index, state)
            means.append(fitted.outcome.form(values.flatten(0, -2)).mean().view(USUAL, -1, *values.shape[1:-1]))
        changes = torch.stack(means, -1).diff()
        own = torch.stack([changes[draw][..., ranks[draw]] for draw in range(USUAL)]).mean(0)
        return torch.cat([own, means[0].mean(0).unsqueeze(-1)], -1)

    mean = fitted.summarised(examples, Summary(()))["mean"].to_numpy()
    found = np.zeros((len(mean), count + 1))
    for rows, values in chunks(parts, examples, max(1, _CELLS_AT_ONCE // fitted.forecaster.cells_each)):
        found[rows] = values.numpy()
    if (
        blanks := examples.arrays.get("unfamiliar")
    ) is not None and blanks.any():  # these were predicted as usual values
        places = [[column.name for column in encoders[""].columns].index(own.column) for own in covariates]
        blanks = blanks[:, places]
        found[:, :-1] += blanks * ((mean - found.sum(1)) / blanks.sum(1).clip(1))[:, None]
    if any(column.seen is None for encoder in encoders.values() for column in encoder.columns) and not spec.horizon:
        console.warn("this model was saved without its columns' usual values, so parts are measured from their means.")
    own = {"history" if spec.horizon else "base": mean - found[:, :-1].sum(1)}
    own |= {"calendar": found[:, -2]} if has_calendar else {}
    named = pl.DataFrame({column.column: found[:, place] for place, column in enumerate(covariates)})
    whole = beside(named, pl.DataFrame(own))
    return pl.DataFrame([*whole.get_columns()[named.width :], *whole.get_columns()[: named.width]])


def _walk(
    inputs: Any, columns: Sequence[Input], usual: Sequence[Tensor], acyclic: Callable[[], Any] | None, ranks: Tensor
) -> Any:
    """The inputs, from all stand-ins to none. The calendar's rank comes last in `ranks` [B, inputs]."""
    flat = acyclic() if acyclic else inputs

    def where(is_off: Tensor, off: Tensor, on: Tensor) -> Tensor:
        return torch.where(is_off.view(-1, *[1] * (on.dim() - 1)), off, on)

    for stage in range(ranks.shape[1] + 1):
        is_off = ranks >= stage
        state = pytree.tree_map(partial(where, is_off[:, -1:].any(1) & bool(acyclic)), flat, inputs)
        for place, (column, values) in enumerate(zip(columns, usual, strict=True)):
            own = column.of(state)
            own = own[:, -values.shape[1] :] if own.dim() > 2 else own
            own.copy_(where(is_off[:, place], values, own))
        yield state


def _stand_ins(column: Input, inputs: Any, draw: Tensor, encoder: Encoder, spec: Spec) -> Tensor:
    """For a forecast, values of the window's own history, in the steps ahead if it has those. Otherwise training's."""
    own = column.of(inputs)
    if not spec.horizon or column.group == "static":
        usual = torch.from_numpy(encoder.stand_ins()[1][column.field][:, column.slots]).to(own.dtype)[draw]
        return usual.unsqueeze(1).expand_as(own) if own.dim() > 2 else usual
    steps = spec.lookback if column.group == "past" else spec.gap + spec.horizon
    seen, observed = own[:, : spec.lookback], inputs.observed > 0
    order = seen[..., 0].double().where(observed, torch.inf).argsort(dim=1, stable=True)
    shuffled = torch.from_numpy(np.random.default_rng(column.slots.start).permutation(USUAL))
    levels = (shuffled[(draw.unsqueeze(1) + torch.arange(steps)) % USUAL] + 0.5) / USUAL
    places = order.gather(1, (levels * observed.sum(1, keepdim=True)).long())
    return seen.take_along_dim(places.unsqueeze(-1), 1)


def _acyclic(inputs: Windows, calendar: Sequence[Input], draw: Tensor, spec: Spec) -> Windows:
    """With the calendar of other times, and a history from which the mean shape of each cycle is taken out."""
    flat = pytree.tree_map(torch.clone, inputs)
    for values in (flat.target.unsqueeze(-1), flat.past.numeric, flat.future.numeric[:, : spec.lookback]):
        for season in spec.seasons:
            values -= _cycle(values, inputs.observed.unsqueeze(-1), season)
    flat.target.copy_(flat.target.clamp(flat.lower.unsqueeze(1), flat.upper.unsqueeze(1)) * flat.observed)
    for column in calendar:
        own = column.of(inputs)
        span = min(max(spec.seasons, default=own.shape[1]), own.shape[1])
        places = torch.arange(own.shape[1]) - (draw * span // USUAL).unsqueeze(1)
        column.of(flat).copy_(own.take_along_dim(places.where(places >= 0, places + span).unsqueeze(-1), 1))
    return flat


def _cycle(values: Tensor, observed: Tensor, season: int) -> Tensor:
    """[B, L, N] the mean at each point of the cycle, of what a centred moving average leaves."""
    steps = torch.arange(values.shape[1])
    begin, end, phase = (
        (steps - season // 2).clamp(min=0),
        (steps + (season + 1) // 2).clamp(max=len(steps)),
        steps % season,
    )
    sums, counts = (torch.nn.functional.pad(part.cumsum(1), (0, 0, 1, 0)) for part in (values * observed, observed))
    counts = counts[:, end] - counts[:, begin]
    usable = observed * (counts > 0.75 * season)
    left = (values - (sums[:, end] - sums[:, begin]) / counts.clamp(min=1)) * usable
    sums, counts = (
        part.new_zeros(len(part), season, part.shape[2]).index_add_(1, phase, part) for part in (left, usable)
    )
    return (sums / counts.clamp(min=1))[:, phase] * observed
