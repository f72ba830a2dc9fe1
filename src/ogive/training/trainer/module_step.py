"""A LightningModule's own `training_step` or `validation_step`, with its optimiser, as a fused step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import lightning
import torch
from torch import Tensor

from ogive.system.replacing import replaced
from ogive.training import lightning_private
from ogive.training.members import Objective, Tensors, named_tensors
from ogive.training.optimizers import TracedOptimizer, clipped_by_norm
from ogive.training.phases import Phase
from ogive.training.step import Differs, ForwardPass, Gradients, Step
from ogive.training.trainer import logs
from ogive.training.trainer.readers import Gatherer
from ogive.training.trainer.watch import Place, derived_weights

_MOST_STEPS = 512  # in a block. Lightning's cost per block vanishes, and an interrupt is still answered soon
_MOST_TAPE_BYTES = 2**26  # for each tensor that a step logs or gives to a metric
FIXED_IN_A_FIT = (
    "max_epochs",
    "max_steps",
    "min_epochs",
    "min_steps",
    "estimated_stepping_batches",
    "num_training_batches",
    "log_every_n_steps",
    "training",
    "validating",
    "sanity_checking",
    "testing",
    "global_rank",
    "local_rank",
    "world_size",
    "is_global_zero",
)


class _TrainerStandIn:
    """What a fused step may read of `self.trainer`."""

    def __init__(self, trainer: lightning.Trainer, phase: Phase, optimizers: list[Any]) -> None:
        self._real, self.optimizers = trainer, optimizers
        self.global_step, self.current_epoch = phase.count("step"), phase.count("epoch")

    def __getattr__(self, name: str) -> Any:
        if name not in FIXED_IN_A_FIT:
            raise Differs(f"the step uses trainer.{name}, which a fused step cannot follow")
        return getattr(self._real, name)


class ModuleStep(Step):
    """Runs the module's own Python. With no `optimizer` it is a step of validation.

    `arguments` are those of an ordinary call. `varying` are Python numbers that have changed before, and so are given
    as data. The state has these keys, whose first dimension is a single member:

        held/NAME            a parameter or a buffer, in the module's own memory
        moments/KEY/NAME     the optimiser's state, in its own memory
        gradients/NAME       what `.grad` would hold
        derived/NAME         a weight that a hook of torch's computes before each pass, as pruning does
        tape/NUMBER          one tensor of the step's `calls`, with a row for each step of a block

    Calling it once, with no `numbers`, fills in its phase and the attributes below, and adds the tape to the state.
    """

    calls: list[logs.Call]
    reached: list[str]  # the weights that get a gradient

    def __init__(
        self,
        trainer: Any,
        gatherer: Gatherer,
        arguments: tuple[Any, ...],
        optimizer: TracedOptimizer | None,
        varying: Mapping[str, Place],
    ) -> None:
        self.module, self.optimizer, self.varying = trainer.lightning_module, optimizer, varying
        self._trainer, self._gatherer, self._later_arguments = trainer, gatherer, arguments[1:]
        self.accumulate = trainer.accumulate_grad_batches if optimizer else 1
        self.most_steps = min(_MOST_STEPS, gatherer.most_steps)
        self._held = list(named_tensors(self.module))
        self._objective = Objective(self.module, self.loss_of)
        self.reached, self.derived = [], derived_weights(self.module)
        trained = [name for name, weight in optimizer.weights.items() if weight.requires_grad] if optimizer else []
        super().__init__(self.module, trained, bfloat16=trainer.precision == "bf16-mixed")

    def named_views(self, state: Tensors) -> Tensors:
        return {name: state[f"held/{name}"] for name in self._held}

    def gather(self, shared: Tensors, each: Tensors) -> Any:
        return self._gatherer(shared, each)

    def forward(self, tensors: Tensors, batch: Any, phase: Phase, each: Tensors) -> ForwardPass:
        loss, reassigned = self._objective.using(tensors, batch, phase)
        tensors_of_calls = [tensor for call in self.calls for tensor in call.tensors]
        kept = {f"tape/{place}": x for place, x in enumerate(tensors_of_calls)}
        kept |= {name: place.holder[place.key].detach() for name, place in self.derived.items()}
        return ForwardPass(loss, reassigned, kept)

    def loss_of(self, module: Any, batch: Any, phase: Phase) -> Tensor | None:
        """Run the step of the module, or of a copy of it, and keep its calls."""
        _, *others = self._later_arguments or [None]
        arguments = [phase.count("batch_idx"), *others][: len(self._later_arguments)]
        with (
            self._standing_in(module, phase),
            logs.recording(module, passes_on=False) as self.calls,
            self.recurrent_kernel(),
            torch.set_grad_enabled(bool(self.optimizer)),
        ):
            output = (module.training_step if self.optimizer else module.validation_step)(batch, *arguments)
        if not self.optimizer:
            return None
        if output is None:
            raise Differs("training_step returns no loss")
        return (output["loss"] if isinstance(output, Mapping) else output) / self.accumulate

    @contextmanager
    def _standing_in(self, module: Any, phase: Phase) -> Iterator[None]:
        optimizers = [self.optimizer.standing_in(self.optimizer.weights, phase)] if self.optimizer else []
        trainer = _TrainerStandIn(self._trainer, phase, optimizers)
        with ExitStack() as stack:
            for layer in module.modules():
                if isinstance(layer, lightning.LightningModule):
                    stack.enter_context(lightning_private.with_trainer(layer, trainer))
            stack.enter_context(replaced(vars(module), optimizers=lambda *_, **__: optimizers[0]))
            for name, place in self.varying.items():
                stack.enter_context(replaced(place.holder, **{place.key: phase.count(name)}))
            yield

    def record(self, state: Tensors, logged: Tensors, loss: Tensor | None, each: Tensors) -> None:
        for name in self.derived:
            value = logged.pop(name)
            state.setdefault(name, torch.zeros_like(value, memory_format=torch.contiguous_format)).copy_(value)
        if missing := {name: value for name, value in logged.items() if name not in state}:
            largest = max(1, *(value.nbytes for value in missing.values()))
            self.most_steps = max(1, min(self.most_steps, _MOST_TAPE_BYTES // largest))
            state |= {name: self._empty_tape(value, each) for name, value in missing.items()}
        for name, value in logged.items():
            state[name].index_put_((each["row"],), value.to(state[name].device).unsqueeze(0))

    def _empty_tape(self, value: Tensor, each: Tensors) -> Tensor:
        return torch.zeros(self.most_steps, *value.shape, dtype=value.dtype, device=each["row"].device)

    def update(self, state: Tensors, gradients: Gradients, lookups: Sequence[Any], phase: Phase, each: Tensors) -> None:
        """With accumulation, every batch works the update out, and it is kept only if the batch `ends` a group."""
        assert self.optimizer
        totals = {name: gradient for name, gradient in gradients.items() if gradient is not None}
        self.reached = list(totals)
        accumulates = self.accumulate > 1
        if accumulates:
            starts, ends = (phase.count(name).tensor() > 0 for name in ("starts", "ends"))
            totals = {name: x + state[f"gradients/{name}"].masked_fill(starts, 0) for name, x in totals.items()}
            moved = [f"held/{name}" for name in totals] + list(self.optimizer.moments())
            unmoved = {name: state[name].clone() for name in moved}
        clipped = self._clipped(totals)
        for name, gradient in clipped.items():
            state[f"gradients/{name}"].copy_(gradient.where(ends, totals[name]) if accumulates else gradient)
        self.optimizer.step(
            self.named_views(state), {name: state[f"gradients/{name}"] for name in totals}, state, phase
        )
        if accumulates:
            for name, value in unmoved.items():
                state[name].copy_(state[name].where(ends, value))

    def _clipped(self, gradients: Tensors) -> Tensors:
        limit = self._trainer.gradient_clip_val
        if not limit:
            return gradients
        if self._trainer.gradient_clip_algorithm == "value":
            return {name: gradient.clamp(-limit, limit) for name, gradient in gradients.items()}
        return clipped_by_norm(gradients, limit)
