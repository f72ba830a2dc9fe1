"""Windows gathered from one stored copy of the series."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ogive.core import Batch, Rows, Spec, Windows
from ogive.data.rows import hide_levels
from ogive.data.source import Source
from ogive.encoding import STAGES, USUAL, TargetScale, anchor_of

_FARTHEST = 1e3  # in a window's scales
_CHUNK_BYTES = 16 * 2**20


class SeriesSource(Source):
    """Tensors by position, where position 0 is a blank step.

    `owner` gives a position's series, and `limits` is that of `stages`. Each kind of covariate has `KIND_numeric`
    and `KIND_categorical` where it has such columns, and `KIND_hiding` if training hides levels. `weight` is 0
    where the target is missing.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec) -> None:
        super().__init__(tensors)
        self.spec = spec
        columns = sum(kind.numeric + 2 * len(kind.levels) for kind in (spec.past, spec.future) if kind)
        window_bytes = 4 * ((spec.lookback + spec.gap) * (columns + 12) + spec.horizon * (columns + 128))
        self.chunk = min(max(_CHUNK_BYTES // window_bytes, 2), 4096)

    def _take(self, name: str, at: Tensor) -> Tensor:
        stored = self.tensors[name]
        return stored.index_select(0, at.reshape(-1)).view(*at.shape, *stored.shape[1:])

    def _locate(self, index: Tensor, first: int, stop: int) -> tuple[Tensor, Tensor, Tensor]:
        """The series [B], the positions [B, stop - first] at those offsets, and which of them are judged."""
        anchor = anchor_of(index)
        series = self._take("owner", anchor).long()
        limits = self._take("limits", STAGES * series + (index & (STAGES - 1)))
        at = anchor.unsqueeze(1) + torch.arange(first, stop, device=index.device)
        at = torch.where((at >= limits[:, :1]) & (at < limits[:, 2:]), at, 0)
        return series, at, at >= limits[:, 1:2]

    def _rows(self, kind: str, at: Tensor, salt: Tensor | None, example: Tensor) -> Rows:
        def part(name: str, dtype: torch.dtype) -> Tensor:
            if name in self.tensors:
                return self._take(name, at).to(dtype)
            return torch.zeros((*at.shape, 0), dtype=dtype, device=at.device)

        codes = part(f"{kind}_categorical", torch.int64)
        if salt is not None and f"{kind}_hiding" in self.tensors:
            codes = hide_levels(codes, example, salt, self.tensors[f"{kind}_hiding"])
        return Rows(part(f"{kind}_numeric", torch.float32), codes)


class ForecastSource(SeriesSource):
    """A window's position is its last step before the origin.

    float32 cannot hold a small signal on a large level, and some devices have no float64. So the target is stored
    as `value` plus `remainder`, and `frame` holds each origin's centre in the same two parts, then its scale.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec, overall: TargetScale | None) -> None:
        super().__init__(tensors, spec)
        self._overall = overall  # None when the target is not scaled

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        spec, anchor = self.spec, anchor_of(index)
        series, at, judged = self._locate(index, 1 - spec.lookback, 1 + spec.gap + spec.horizon)
        seen, ahead = at[:, : spec.lookback], at[:, -spec.horizon :]
        frame = self._take("frame", anchor)

        def target(at: Tensor) -> tuple[Tensor, Tensor]:
            observed = self._take("observed", at)
            return self._scaled(self._take("value", at), self._take("remainder", at), frame) * observed, observed

        overall = self._overall or TargetScale()
        windows = Windows(
            *target(seen),
            self._rows("past", seen, salt, seen),
            self._rows("future", at, salt, at),
            self._rows("static", series, salt, anchor),
            self._bound(spec.lower, -math.inf, frame),
            self._bound(spec.upper, math.inf, frame),
            self._centered(frame, overall.center) * (-1 / overall.scale),
            frame[:, 2] * (1 / overall.scale),
        )
        return self._batch(windows, target(ahead)[0], self._take("weight", ahead) * judged[:, -spec.horizon :], ahead)

    def has_stand_ins(self, index: Tensor) -> Tensor:
        """[B] which windows hold a blank that training never saw."""
        return self._stand_in_rows(index).any(1)

    def standing_in(self, index: Tensor) -> Iterator[Windows]:
        """The windows' inputs, with each of the stand-ins for such blanks in turn."""
        inputs, rows = self.gather(index).inputs, self._stand_in_rows(index)
        for draw in range(USUAL):
            future = {
                kind: own.where(rows.unsqueeze(-1) == 0, self.tensors[f"stand_in_{kind}"][rows, draw].to(own.dtype))
                for kind, own in inputs.future._asdict().items()
                if f"stand_in_{kind}" in self.tensors
            }
            yield inputs._replace(future=inputs.future._replace(**future))

    def _stand_in_rows(self, index: Tensor) -> Tensor:
        spec = self.spec
        return self._take("stand_in", self._locate(index, 1 - spec.lookback, 1 + spec.gap + spec.horizon)[1]).long()

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        frame, shape = self._take("frame", anchor_of(index)), (-1, *[1] * (scaled.dim() - 1))
        center, remainder, scale = (part.view(shape) for part in frame.double().unbind(1))
        values = scaled.double() * scale + remainder + center
        for bound, sign in ((self.spec.lower, -1), (self.spec.upper, 1)):
            if bound is not None:  # a point mass must come back exactly on its bound
                limit = self._bound(bound, 0, frame).view(shape)
                is_on_it = (sign * scaled >= sign * limit) & (limit.abs() < _FARTHEST)
                values = torch.where(is_on_it | (sign * values > sign * bound), bound, values)
        return values

    def _scaled(self, value: Tensor, remainder: Tensor, frame: Tensor) -> Tensor:
        return self._limited(((value - frame[:, :1]) + (remainder - frame[:, 1:2])) / frame[:, 2:])

    def _bound(self, bound: float | None, otherwise: float, frame: Tensor) -> Tensor:
        if bound is None:
            return torch.full_like(frame[:, 0], otherwise)
        return self._limited(self._centered(frame, bound) / frame[:, 2])

    def _limited(self, scaled: Tensor) -> Tensor:
        return scaled.clamp(-_FARTHEST, _FARTHEST) if self._overall else scaled

    @staticmethod
    def _centered(frame: Tensor, number: float) -> Tensor:
        value = math.ldexp(round(math.frexp(number)[0] * 2**24), math.frexp(number)[1] - 24)  # its float32 part
        return (value - frame[:, 0]) + ((number - value) - frame[:, 1])


class SequenceSource(SeriesSource):
    """For a label at every step. A window's position is its first step, and `value` is scaled like a table's target.

    The target is never an input, so `observed` says which steps have a row.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec, scaling: TargetScale) -> None:
        super().__init__(tensors, spec)
        self._scaling = scaling

    def gather(self, index: Tensor, salt: Tensor | None = None) -> Batch:
        series, at, judged = self._locate(index, 0, self.spec.lookback)
        past, future = self._rows("past", at, salt, at), self._rows("future", at, salt, at)
        windows = self._windows(
            self._take("observed", at), past, future, self._rows("static", series, salt, anchor_of(index))
        )
        return self._batch(windows, self._take("value", at), self._take("weight", at) * judged, at)

    def restore(self, index: Tensor, scaled: Tensor) -> Tensor:
        return self._scaling.restore(scaled.double())

    def _windows(self, observed: Tensor, past: Rows, future: Rows, static: Rows) -> Windows:
        lower = -math.inf if self.spec.lower is None else (self.spec.lower - self._scaling.center) / self._scaling.scale
        upper = math.inf if self.spec.upper is None else (self.spec.upper - self._scaling.center) / self._scaling.scale
        constants = (
            torch.full(observed.shape[:1], value, device=observed.device) for value in (lower, upper, 0.0, 1.0)
        )
        return Windows(torch.zeros(observed.shape, device=observed.device), observed, past, future, static, *constants)


class MatrixSource(SequenceSource):
    """Sequences that are each one whole window, stored as rows: an index is a series, and a batch a few row copies.

    `observed` and `weight` are left out where they are all 1.
    """

    def __init__(self, tensors: dict[str, Tensor], spec: Spec, scaling: TargetScale, index: Tensor) -> None:
        """From the tensors of a `SequenceSource`, and the `index` there of each series' window."""
        super().__init__(tensors, spec, scaling)
        _, at, _ = self._locate(index, 0, spec.lookback)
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
