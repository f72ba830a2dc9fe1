"""Boosted trees as a component. They find steps and sparse interactions, which a smooth network blurs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.nn import functional

from ogive.core import Spec
from ogive.ensemble import boosting
from ogive.ensemble.centres import CentreLearner, CentreModule
from ogive.ensemble.component import TrainedRun
from ogive.native import NotCompilable
from ogive.scoring.regression import Response
from ogive.system import console

_MOST_TREES, _STEPS_PER_TREE = 500, 4  # of a fold. A run of few steps is meant to be quick, so it gets few trees too
_MOST_PREDICTORS = 20  # classes; each has its value in every leaf


class _Forest(CentreModule):
    constant: Tensor  # [R]
    columns: Tensor  # [depth, T]
    edges: Tensor  # [depth, T]
    leaves: Tensor  # [T, 2 ** depth, R]

    def __init__(self, spec: Spec, width: int, predictors: int, size: int) -> None:
        super().__init__(spec, width, predictors)
        self.register_buffer("constant", torch.zeros(predictors))
        self.register_buffer("columns", torch.zeros(boosting.DEPTH, size, dtype=torch.int64))
        self.register_buffer("edges", torch.zeros(boosting.DEPTH, size))
        self.register_buffer("leaves", torch.zeros(size, 2**boosting.DEPTH, predictors))

    def forward(self, features: Tensor) -> Tensor:
        by_column, columns = features.T.contiguous(), self.columns.clamp(0, self.feature_count - 1)
        leaf = torch.arange(self.leaves.shape[0], dtype=torch.int32, device=features.device).unsqueeze(1)
        for level in reversed(range(boosting.DEPTH)):
            leaf = 2 * leaf + (by_column.index_select(0, columns[level]) > self.edges[level].unsqueeze(1)).int()
        return self.constant + functional.embedding(leaf, self.leaves.flatten(0, 1)).sum(0)


class Trees(CentreLearner):
    """The mean of one boosted model for each fold, each of which stops on that fold's rows."""

    kind, key = "trees", "boosted_trees"
    most_rows, module_type = 100_000, _Forest

    @classmethod
    def _learn(
        cls, features: Tensor, responses: list[Response], held: Sequence[Tensor], empty: CentreModule, run: TrainedRun
    ) -> list[dict[str, Tensor]] | None:
        if len(empty.loadings) > _MOST_PREDICTORS:
            return None
        try:
            boosting.grower()
        except NotCompilable as reason:
            console.note(f"Boosted trees are left out of the model, as {reason}.")
            return None
        binned, most_trees = boosting.Binned.of(features), min(run.trained_for[0] // _STEPS_PER_TREE + 1, _MOST_TREES)

        def boosted(fold: int) -> dict[str, Tensor]:
            return _side_by_side([boosting.boost(binned, each, held[fold], most_trees, fold) for each in responses])

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # growing a tree does not hold Python's lock
            by_fold = list(pool.map(boosted, range(len(held))))
        whole = {name: torch.cat([each[name] for each in by_fold], 1) for name in ("columns", "edges")}
        whole["leaves"] = torch.cat([each["leaves"] for each in by_fold]) / len(held)
        whole["constant"] = torch.stack([each["constant"] for each in by_fold]).mean(0)
        return [*by_fold, whole] if len(whole["leaves"]) else None

    @classmethod
    def _size_of(cls, tensors: dict[str, Tensor]) -> int:
        return len(tensors["leaves"])


def _side_by_side(models: list[boosting.Boosted]) -> dict[str, Tensor]:
    """Join models of different outputs. Each tree adds nothing to the outputs that are not its own."""
    places = torch.eye(sum(len(model.constant) for model in models)).split([len(model.constant) for model in models])
    return {
        "constant": torch.cat([model.constant for model in models]),
        "columns": torch.cat([model.columns for model in models]).T,
        "edges": torch.cat([model.edges for model in models]).T,
        "leaves": torch.cat([model.leaves @ place for model, place in zip(models, places, strict=True)]),
    }
