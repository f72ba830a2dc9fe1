"""Generalised linear models on a matrix of terms whose first column is the constant, and a sparse choice of terms."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_MOST_NEWTON_STEPS, _NEWTON_TOLERANCE = 30, 1e-3  # the second is a step's RMS change in the linear predictor
_LARGEST_LOG_RATE = 30  # keeps an early step from overflowing
_MOST_CHOSEN = 30  # terms; a signal that needs more is the networks' to find
_CLASSES_THAT_CHOOSE = 6
_LEAST_CLASS_RIDGE = 0.01  # keeps the intercept of a class with no rows finite
_ROWS_PER_TERM = 4  # at the least
_DISTINCT = 1e-4  # the share of a term's variance that must be its own, or it only repeats those that were chosen


class Link(NamedTuple):
    """How a mean follows from the linear predictor."""

    mean_of: Callable[[Tensor], Tensor]
    slope_at: Callable[[Tensor], Tensor]  # the derivative of that, from its value


IDENTITY = Link(lambda linear: linear, torch.ones_like)
LOGIT = Link(torch.sigmoid, lambda chance: chance * (1 - chance))
LOG = Link(lambda log_rate: log_rate.clamp(max=_LARGEST_LOG_RATE).exp(), lambda mean: mean)
ANY_EVENT = Link(  # the chance of at least one event of a Poisson process
    lambda log_rate: 1 - (-log_rate.exp()).exp(), lambda chance: (chance - 1) * (1 - chance + 1e-12).log().clamp(max=0)
)
SOFTMAX = Link(lambda logits: logits.softmax(-1), LOGIT.slope_at)  # its response has a column for each class


class Response(NamedTuple):
    """What a regression is to predict. Each tensor is float64 [rows]."""

    values: Tensor
    weight: Tensor
    link: Link = IDENTITY
    offset: Tensor | float = 0.0  # on the linear predictor: the logarithm of an exposure

    def of_rows(self, rows: Tensor) -> "Response":
        offset = self.offset[rows] if isinstance(self.offset, Tensor) else self.offset
        return Response(self.values[rows], self.weight[rows], self.link, offset)


def gram(terms: Tensor, weight: Tensor, ridge: Tensor) -> Tensor:
    """The matrix of a weighted ridge regression's normal equations."""
    return terms.T @ (terms * weight.unsqueeze(1)) + ridge.diag()


def slopes_of(terms: Tensor, response: Response, ridge: Tensor) -> Tensor:
    """The slopes [terms] of most penalised likelihood, by damped Newton steps."""
    values, weight, link, offset = response
    if link is IDENTITY:
        return torch.linalg.solve(gram(terms, weight, ridge), terms.T @ (weight * values))
    if link is SOFTMAX:
        return _slopes_of_classes(terms, response, ridge)
    slopes = torch.zeros(terms.shape[1], dtype=torch.float64)
    exposure = (torch.zeros_like(values) + offset).exp()
    slopes[0] = ((weight @ values + 0.5) / (weight @ exposure + exposure.mean())).log()  # the overall rate
    for _ in range(_MOST_NEWTON_STEPS):
        mean = link.mean_of(terms @ slopes + offset)
        gradient = terms.T @ (weight * (values - mean)) - ridge * slopes
        step = torch.linalg.solve(gram(terms, weight * link.slope_at(mean), ridge), gradient)
        size = float((terms @ step).square().mean().sqrt())
        slopes += step / max(size, 1)
        if size < _NEWTON_TOLERANCE:
            break
    return slopes


def constant_of(response: Response) -> Tensor:
    """The linear predictor [outputs] that fits best with no terms."""
    ones = torch.ones(len(response.weight), 1, dtype=torch.float64)
    return slopes_of(ones, response, torch.full((1,), 1e-6)).view(-1)


def _slopes_of_classes(terms: Tensor, response: Response, ridge: Tensor) -> Tensor:
    """The slopes [terms, classes], by L-BFGS on terms that are made uncorrelated. Newton's steps would be too large."""
    is_class, weight = response.values, response.weight
    shares = weight @ is_class + 0.5
    start = torch.zeros(terms.shape[1], len(shares), dtype=torch.float64)
    start[0] = (shares / shares.sum()).log()
    ridge = ridge.clamp(min=_LEAST_CLASS_RIDGE)
    whitening = torch.linalg.cholesky(gram(terms, weight / len(shares), ridge)).inverse().T
    unknowns = torch.zeros_like(start)
    search = torch.optim.LBFGS([unknowns], max_iter=40, tolerance_change=0.01, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        changes = whitening @ unknowns
        log_chances, pull = (start[0] + terms @ changes).log_softmax(1), ridge.unsqueeze(1) * changes
        unknowns.grad = whitening.T @ (terms.T @ (weight.unsqueeze(1) * (log_chances.exp() - is_class)) + pull)
        return (pull * changes).sum() / 2 - weight @ (log_chances * is_class).sum(1)

    search.step(objective)
    return start + whitening @ unknowns


def chosen_terms(terms: Tensor, response: Response) -> list[int]:
    """The constant, and the terms that forward selection finds to matter beyond chance.

    The k-th of F terms must have a squared t above 2 log(F / k), and above 2 (Abramovich and others 2006). Nothing
    is tuned on held-out rows, so those rows judge the result fairly. A likelihood is taken as a square about the
    constant's fit, which makes each test a score test.
    """
    values, weight, link, offset = response
    if link is SOFTMAX:  # the terms that tell any of the commonest classes from the rest
        commonest = values.sum(0).argsort(descending=True, stable=True)[:_CLASSES_THAT_CHOOSE]
        return sorted(
            {term for at in commonest for term in chosen_terms(terms, Response(values[:, at], weight, LOGIT))}
        )
    mean = link.mean_of(constant_of(response) + offset)
    variance = link.slope_at(mean).clamp(min=1e-12)
    root_weight = (weight * variance).sqrt()
    residual = root_weight * (values - mean) / variance
    columns = terms * root_weight.unsqueeze(1)
    sizes, rows = columns.square().sum(0), int((weight > 0).sum())

    # `basis` has the chosen columns made orthonormal, and `unexplained` the part of each size that lies outside them.
    chosen, basis, unexplained, best = [], columns[:, :0], sizes, 0
    while True:
        direction = columns[:, best] - basis @ (basis.T @ columns[:, best])
        direction = direction / direction.norm().clamp(min=1e-300)
        chosen.append(best)
        basis = torch.cat([basis, direction.unsqueeze(1)], 1)
        residual = residual - direction * (direction @ residual)
        unexplained = unexplained - (direction @ columns).square()
        gains = torch.where(unexplained > _DISTINCT * sizes, (residual @ columns).square() / unexplained, 0)
        best = int(gains.argmax())
        noise = (residual.square().sum() - gains[best]) / max(rows - len(chosen) - 1, 1)
        threshold = max(2 * math.log(len(sizes) / len(chosen)), 2)
        if not gains[best] > threshold * noise.clamp(min=0) or len(chosen) > min(_MOST_CHOSEN, rows / _ROWS_PER_TERM):
            return chosen
