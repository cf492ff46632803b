"""Boosting under Tweedie's deviance with a log link, for amounts that are never negative.

The prediction is μ = exp(F(x)), so the trees' votes multiply. The variance of y is taken to grow as μ to the `power` p.
Between 1 and 2 that describes a Poisson number of gamma amounts, such as a policy's claims in a year: often zero, and
otherwise skewed. `poisson` and `gamma` are the two ends.

F starts at the log of the mean of y. Each round takes a step of Fisher scoring, and fits its tree to

    the working response z = y / μ - 1,  with the weight μ^(2 - p).

A leaf whose weighted mean of z is m has its least deviance if its predictions are multiplied by 1 + m. It votes

    ln(1 + learning_rate × m).

To shrink the factor, and not its logarithm, keeps Poisson's predictions adding up to the targets. On 18 real tables it
was as good as shrinking the logarithm, and as Newton's method.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from stumpwise.algorithms.residual import ResidualLoss, Residuals, UnvotedTree
from stumpwise.data.dataset import Dataset
from stumpwise.models.metrics import deviances
from stumpwise.models.model import Round
from stumpwise.models.tasks import REGRESSION
from stumpwise.parameters import Parameters
from stumpwise.runtime.types import Array

_LEAST_FACTOR = np.exp(-1)  # on a leaf's predictions in one round. It is Newton's step for a leaf of zeros
_FOR_ZERO = 1e-100  # stands for the mean of targets that are all 0, which has no logarithm


class Tweedie(ResidualLoss):
    name = "tweedie"
    summary = "Tweedie's deviance with a log link, for amounts that are often zero and otherwise skewed."
    tasks = (REGRESSION,)
    parameters: ClassVar[tuple[str, ...]] = ("l2_regularization", "additive_share", "power")
    backends = ("dask", "cuda")
    estimates = "mean"
    log_link = True

    @staticmethod
    def power(settings: Parameters) -> float:
        return float(settings.power)

    def intercept(self, data: Dataset) -> Array:
        self._check_least(-data.allreduce.max(-data.y.min()))
        total, weight = data.allreduce.sum(np.array([(data.y * data.weights).sum(), data.weights.sum()]))
        return np.log([total / weight or _FOR_ZERO])

    def _check_least(self, least: float) -> None:
        if least < 0 or (least == 0 and self.link.power == 2):
            wanted = "above 0; 'tweedie' allows zeros" if self.link.power == 2 else "from 0 up"
            raise ValueError(f"a target is {least:g}, and the {self.name!r} loss needs every one to be {wanted}")

    def tree_targets(self, rows: Residuals) -> Iterator[tuple[Array, Array]]:
        weights, responses = rows.scratch[:2]
        problem = partial(rows.kernels.tweedie_problem, self.link.power, self.link.base[0])
        rows.by_parts(problem, rows.scores[0], rows.targets[0], rows.sample_weights, weights, responses)
        yield weights, responses

    def leaf_values(self, rows: Residuals, grown: UnvotedTree) -> Array:
        return np.log(np.maximum(1 + super().leaf_values(rows, grown), _LEAST_FACTOR))

    def losses(self, raw_scores: Array, y: Array) -> Array:
        self._check_least(y.min(initial=1))
        return deviances(y, self.link.choices(raw_scores), self.link.power)

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        return gains * np.array([[step.weight] for step in rounds])  # to second order, falls in the mean deviance
