"""Windows gathered from one stored copy of the series."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ogive.core import Batch, Rows, Spec, Windows
from ogive.data.source import Source, hide_levels
from ogive.encoding import STAGES, TargetScale, anchor_of

_FARTHEST = 1e3  # in a window's scales; a value beyond it would swamp the loss
_CHUNK_BYTES = 16 * 2**20  # that the windows of one gather may take, with their predictions
_EXTRA_SEEN, _EXTRA_AHEAD = 12, 128  # numbers per step beside the covariates: positions and masks, and the quantiles
_FLOAT32_BITS = 24  # of its significand


class _Placed(NamedTuple):
    """Where a batch of windows lies in the stored series."""

    series: Tensor  # [B]
    positions: Tensor  # [B, steps]; 0, the blank step, wherever the window's stage may not look
    is_judged: Tensor  # [B, steps]


class _Frame(NamedTuple):
    """How each window's target is scaled. Every field is [B]."""

    center: Tensor
    remainder: Tensor  # what the centre has beyond float32
    scale: Tensor


class SeriesSource(Source):
    """Series that lie end to end in tensors indexed by position, where position 0 is a blank step.

    `owner` gives a position's series, and `limits` is that of `stages`. Each kind of covariate has `KIND_numeric`
    and `KIND_categorical` where it has such columns, and `KIND_hiding` if training hides levels. `weight` is 0
    where the target is missing.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec) -> None:
        super().__init__(tensors)
        self.spec = spec
        columns = sum(kind.numeric + 2 * len(kind.levels) for kind in (spec.past, spec.future) if kind)
        numbers = (spec.lookback + spec.gap) * (columns + _EXTRA_SEEN) + spec.horizon * (columns + _EXTRA_AHEAD)
        self.chunk = min(max(_CHUNK_BYTES // (4 * numbers), 2), Source.chunk)

    def _take(self, name: str, at: Tensor) -> Tensor:
        stored = self.tensors[name]
        return stored.index_select(0, at.reshape(-1)).view(*at.shape, *stored.shape[1:])

    def _locate(self, index: Tensor, first: int, stop: int) -> _Placed:
        """Find the steps from `first` up to `stop`, counted from each window's anchor."""
        anchor, stage = anchor_of(index), index & (STAGES - 1)
        series = self._take("owner", anchor).long()
        limits = self._take("limits", STAGES * series + stage)
        first_seen, first_judged, end = limits[:, :1], limits[:, 1:2], limits[:, 2:]
        at = anchor.unsqueeze(1) + torch.arange(first, stop, device=index.device)
        at = torch.where((at >= first_seen) & (at < end), at, 0)
        return _Placed(series, at, at >= first_judged)

    def _rows(self, kind: str, at: Tensor, salt: Tensor | None, example: Tensor) -> Rows:
        """Gather one kind of covariate. `example` and `salt` decide which of its levels are hidden."""

        def part(name: str, dtype: torch.dtype) -> Tensor:
            if name in self.tensors:
                return self._take(name, at).to(dtype)
            return torch.zeros((*at.shape, 0), dtype=dtype, device=at.device)

        codes = part(f"{kind}_categorical", torch.int64)
        if salt is not None and f"{kind}_hiding" in self.tensors:
            codes = hide_levels(codes, example, salt, self.tensors[f"{kind}_hiding"])
        return Rows(part(f"{kind}_numeric", torch.float32), codes)


class ForecastSource(SeriesSource):
    """The windows of a forecast, each anchored at its last step before the origin.

    float32 cannot hold a small signal on a large level, and some devices have no float64. So the target is stored
    as `value` plus `remainder`, and `frame` holds each origin's centre in the same two parts, then its scale.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec, overall: TargetScale | None) -> None:
        super().__init__(tensors, spec)
        self._overall = overall  # None when the target is not scaled

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        spec, frame, placed = self.spec, self._frame(index), self._place(index)
        seen, ahead = placed.positions[:, : spec.lookback], placed.positions[:, -spec.horizon :]
        overall = self._overall or TargetScale()
        observed = self._take("observed", seen)
        windows = Windows(
            target=self._target(seen, frame) * observed,
            observed=observed,
            past=self._rows("past", seen, salt, seen),
            future=self._beside_usual(self._rows("future", placed.positions, salt, placed.positions)),
            static=self._rows("static", placed.series, salt, anchor_of(index)),
            lower=self._bound(spec.lower, -math.inf, frame),
            upper=self._bound(spec.upper, math.inf, frame),
            center=_centered(overall.center, frame) * (-1 / overall.scale),
            scale=frame.scale * (1 / overall.scale),
        )
        weight = self._take("weight", ahead)
        has_target = self._take("observed", ahead) + weight > 0  # a censored step counts even if no window reads it
        target = self._target(ahead, frame) * has_target
        return self._batch(windows, target, weight * placed.is_judged[:, -spec.horizon :], ahead)

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        frame, shape = self._frame(index), (-1, *[1] * (scaled.dim() - 1))
        center, remainder, scale = (part.double().view(shape) for part in frame)
        values = scaled.double() * scale + remainder + center
        for bound, sign in ((self.spec.lower, -1), (self.spec.upper, 1)):
            if bound is not None:  # a point mass must come back exactly on its bound
                limit = self._bound(bound, 0, frame).view(shape)
                is_on_it = (sign * scaled >= sign * limit) & (limit.abs() < _FARTHEST)
                values = torch.where(is_on_it | (sign * values > sign * bound), bound, values)
        return values

    def _beside_usual(self, future: Rows) -> Rows:
        """Take from each relative column its mean over the window's history. A blank is 0, and stays so."""
        numeric, parts, done = future.numeric, [], 0
        for column in self.spec.future.columns if self.spec.future else ():
            if column.role == "relative":
                values = numeric[..., column.start : column.start + 1]
                is_known = (values != 0).to(values.dtype)
                counts = is_known[:, : self.spec.lookback].sum(1, keepdim=True)
                usual = values[:, : self.spec.lookback].sum(1, keepdim=True) / counts.clamp(min=1)
                parts += [numeric[..., done : column.start], (values - usual) * is_known * counts.clamp(max=1)]
                done = column.start + 1
        parts = [part for part in (*parts, numeric[..., done:]) if part.shape[-1]]
        return future._replace(numeric=torch.cat(parts, -1)) if done else future

    def _place(self, index: Tensor) -> _Placed:
        return self._locate(index, 1 - self.spec.lookback, 1 + self.spec.gap + self.spec.horizon)

    def _frame(self, index: Tensor) -> _Frame:
        frames = self._take("frame", anchor_of(index))
        return _Frame(frames[:, 0], frames[:, 1], frames[:, 2])

    def _target(self, at: Tensor, frame: _Frame) -> Tensor:
        """Give the target at the positions `at` [B, steps] on each window's scale."""
        center, remainder, scale = (part.unsqueeze(1) for part in frame)
        centered = (self._take("value", at) - center) + (self._take("remainder", at) - remainder)
        return self._limited(centered / scale)

    def _bound(self, bound: float | None, otherwise: float, frame: _Frame) -> Tensor:
        """Give a bound of the target on each window's scale, or `otherwise` if there is none."""
        if bound is None:
            return torch.full_like(frame.center, otherwise)
        return self._limited(_centered(bound, frame) / frame.scale)

    def _limited(self, scaled: Tensor) -> Tensor:
        return scaled.clamp(-_FARTHEST, _FARTHEST) if self._overall else scaled


def _centered(number: float, frame: _Frame) -> Tensor:
    """Subtract each window's centre from a number, in two parts so that float32 loses nothing."""
    significand, exponent = math.frexp(number)
    float32_part = math.ldexp(round(significand * 2**_FLOAT32_BITS), exponent - _FLOAT32_BITS)
    return (float32_part - frame.center) + ((number - float32_part) - frame.remainder)


class SequenceSource(SeriesSource):
    """The windows of a label at every step, each anchored at its first step.

    `value` is scaled like a table's target. It is never an input, so `observed` says which steps have a row.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec, scaling: TargetScale) -> None:
        super().__init__(tensors, spec)
        self._scaling = scaling

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        series, at, is_judged = self._locate(index, 0, self.spec.lookback)
        past, future = self._rows("past", at, salt, at), self._rows("future", at, salt, at)
        static = self._rows("static", series, salt, anchor_of(index))
        windows = self._windows(self._take("observed", at), past, future, static)
        return self._batch(windows, self._take("value", at), self._take("weight", at) * is_judged, at)

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        return self._scaling.restore(scaled.double())

    def _windows(self, observed: Tensor, past: Rows, future: Rows, static: Rows) -> Windows:
        lower = -math.inf if self.spec.lower is None else (self.spec.lower - self._scaling.center) / self._scaling.scale
        upper = math.inf if self.spec.upper is None else (self.spec.upper - self._scaling.center) / self._scaling.scale

        def constant(value: float) -> Tensor:
            return torch.full(observed.shape[:1], value, device=observed.device)

        return Windows(
            target=torch.zeros(observed.shape, device=observed.device),
            observed=observed,
            past=past,
            future=future,
            static=static,
            lower=constant(lower),
            upper=constant(upper),
            center=constant(0.0),
            scale=constant(1.0),
        )


class MatrixSource(SequenceSource):
    """Sequences that are each one whole window, stored as rows: an index is a series, and a batch a few row copies.

    `observed` and `weight` are left out where they are all 1.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec, scaling: TargetScale, index: Tensor) -> None:
        """Cut the rows from the tensors of a `SequenceSource`, and the `index` there of each series' window."""
        super().__init__(tensors, spec, scaling)
        at = self._locate(index, 0, spec.lookback).positions
        rows = {
            name: tensor if name.startswith("static") or name.endswith("hiding") else self._take(name, at)
            for name, tensor in tensors.items()
            if name not in ("owner", "limits")
        }
        needless = [name for name in ("observed", "weight") if (rows[name] == 1).all()]
        self.tensors = {name: tensor for name, tensor in rows.items() if name not in needless}

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        ones = torch.ones(index.shape[0], self.spec.lookback, device=index.device)

        def take(name: str, otherwise: Tensor) -> Tensor:
            return self.tensors[name].index_select(0, index) if name in self.tensors else otherwise

        def rows(kind: str, example: Tensor, *shape: int) -> Rows:
            nothing = ones.new_zeros(*shape, 0)
            codes = take(f"{kind}_categorical", nothing).long()
            if salt is not None and f"{kind}_hiding" in self.tensors:
                codes = hide_levels(codes, example, salt, self.tensors[f"{kind}_hiding"])
            return Rows(take(f"{kind}_numeric", nothing), codes)

        past, future = (rows(kind, index.unsqueeze(1), *ones.shape) for kind in ("past", "future"))
        windows = self._windows(take("observed", ones), past, future, rows("static", index, ones.shape[0]))
        return self._batch(windows, take("value", ones), take("weight", ones), index)
