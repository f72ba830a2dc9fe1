"""Keeps the compiled kinds of step of one loop, and decides when to try another. It never goes by a timing."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_info

from ogive.core import OgiveError, listing
from ogive.system import console
from ogive.training.engine_choice import WORTH_COMPILING, reason_of
from ogive.training.phases import Counts
from ogive.training.step import Differs
from ogive.training.trainer.kinds import Kind
from ogive.training.trainer.readers import Item, Reader
from ogive.training.trainer.trial import Trial
from ogive.training.trainer.watch import place_of_error, shown

_WORTH_A_KIND = 100  # batches that a kind must be expected to serve, in a run that is worth compiling
_MOST_KINDS = 8  # each takes a second or two to compile
_MOST_FAILURES = 3  # a step that cannot be fused for some batches, such as the first of an epoch, still can for others


class Fusion:
    """`stage` is "training" or "validation". Validation `follows` training, and is fused only once that is.

    If it `is_forced`, every kind of batch that comes twice is compiled, and a failure is an error.
    """

    def __init__(self, trainer: Any, stage: str, is_forced: bool, follows: "Fusion | None" = None) -> None:
        self._trainer, self._stage, self._is_forced, self._follows = trainer, stage, is_forced, follows
        self.kinds: list[Kind] = []
        self.obstacle: str | None = None  # that is known beforehand, and worth saying only if a trial is due
        self.batches = 0  # that have been run
        self._current: Kind | None = None  # which took the last step, if no code of the user's has run since
        self._stale: list[Kind] = []  # whose premises have failed in this pass
        self._unserved = Counter[Hashable]()  # batches that no kind could take, by form
        self._varying: set[str] = set()
        self._changes: list[str] = []  # the premises that last ruled a kind out
        self._failures: list[str] = []
        self._tries = True

    @property
    def is_idle(self) -> bool:
        return not (self._tries or self.kinds)

    def forget(self) -> None:
        """Note that the user's code may have run, and changed anything."""
        self._current = None

    def begin_pass(self) -> None:
        self._current, self._stale = None, []

    def kind_for(self, form: Hashable, counts: Counts) -> Kind | None:
        """Return the kind that can take the first of these steps, ready to run."""
        for kind in reversed(self.kinds):
            if kind in self._stale or not kind.fits(form, counts):
                continue
            if kind is not self._current and (changes := kind.take_over(is_amid_a_group=not counts["starts"][0])):
                self._stale.append(kind)
                self._changes = changes
                self._varying.update(kind.numbers_among(changes))
                continue
            self._current = kind
            return kind
        return None

    def ordinary_step(
        self, ordinary: Callable[[], Any], arguments: tuple[Any, ...], reader: Reader, item: Item, counts: Counts
    ) -> Any:
        """Take a step as ordinary Lightning, and learn from it how to fuse its like if that is worth it."""
        self.forget()
        self._unserved[item.form] += 1
        if not (self._tries and counts["ends"][0] and self._is_due(item.form)):
            return ordinary()
        try:
            if self.obstacle or len(self.kinds) == _MOST_KINDS:
                raise Differs(self.obstacle or self._why_so_many_kinds())
            trial = Trial(self._trainer, reader, item, counts, is_training=not self._follows)
        except Exception as error:
            self.give_up(reason_of(error))
            return ordinary()
        output = trial.watch(ordinary)
        try:
            if kind := trial.kind(arguments, self._varying, self._is_forced):
                self.kinds.append(kind)
                del self._unserved[item.form]
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a module may do anything, and so may a torch that is newer than the tracer
            self._failures.append(reason_of(error) + place_of_error(error))
            if self._is_forced or len(self._failures) == _MOST_FAILURES:
                self.give_up(self._failures[0])
        return output

    def _is_due(self, form: Hashable) -> bool:
        """The first batch of a form is left alone, so that the module can fill its caches."""
        training = self._follows or self
        if self._unserved[form] < 2 or (self._follows and not training.kinds):
            return False
        if self._is_forced:
            return True
        steps = self._trainer.estimated_stepping_batches
        remaining = (
            steps - self._trainer.global_step if steps >= 0 else math.inf
        ) * self._trainer.accumulate_grad_batches
        if not training.kinds and remaining + training.batches < WORTH_COMPILING:
            self._tries = False
            rank_zero_info('Ogive: this run is too short to repay compiling. engine="fused" compiles it all the same.')
            return False
        return self._unserved[form] / training.batches * remaining >= _WORTH_A_KIND

    def _why_so_many_kinds(self) -> str:
        if self._changes:
            return f"{listing(map(shown, self._changes), 3)} changed again and again, and each change needs compiling"
        return "the batches have too many shapes, or the step needs a count as a Python number, as math.exp does"

    def give_up(self, reason: str) -> None:
        self._tries, self._failures = False, []
        if self._is_forced:
            raise OgiveError(f'the fused engine cannot run {self._stage}: {reason}. Use engine="auto".')
        part = "some batches of " if self.kinds else ""
        verb = "run" if part else "runs"
        console.warn(f"{part}{self._stage} {verb} as ordinary Lightning, which is slower: {reason}.")

    def close(self) -> None:
        """Say what has not been said yet."""
        if self._failures:
            self.give_up(self._failures[0])
