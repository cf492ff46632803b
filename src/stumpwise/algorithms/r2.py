"""AdaBoost.R2 (Drucker 1997), as in scikit-learn.

Each round draws rows by weight and fits a learner to them. A row's error, as a share of the worst row's, gives its loss
L, from 0 to 1. With ε the weighted mean of L, which must be below 1/2,

    β = ε / (1 - ε),   α = learning_rate × ln(1 / β),   weight <- weight × exp(-α (1 - L)).

The model predicts the median of its learners' predictions, weighted by α.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stumpwise.algorithms.base import EPSILON, OVERFLOW, Algorithm, Booster, Learner, LearnerSource, RoundMeasures
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import beside
from stumpwise.data.sampling import Sampler
from stumpwise.models.model import Link, Round, Votes
from stumpwise.models.tasks import REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import GrownTree

_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda share: share,
    "square": np.square,
    "exponential": lambda share: 1 - np.exp(-share),
}


class R2(Algorithm):
    name = "R2"
    summary = "AdaBoost.R2: the weighted median of trees that are fitted to reweighted rows. It is scikit-learn's."
    tasks = (REGRESSION,)
    criteria = ("squared_error",)
    parameters = ("loss",)
    backends = ("dask", "cuda")
    learner_method = "predict"
    combine = "median"
    discrete = True

    def row_state(self, data: Dataset) -> "_R2Weights":
        return _R2Weights(data, self.starting_weights(data), self.settings.loss)

    def booster(self, data: Dataset, source: LearnerSource, random: np.random.RandomState, n_rows: int) -> Booster:
        # The centre need only be a typical target, so it is the median of at most 999 of them.
        some_targets = data.y[:: math.ceil(len(data.y) / 999)]
        centre = data.allreduce.max(float(np.quantile(some_targets, 0.5, method="lower")))
        learner = source.learner(self, data, None, centre)
        if self.resamples(self.settings.resample):
            n_draws = max(1, round(n_rows * self.settings.subsample))
            sampler = Sampler(random, learner.n_seeds, 1.0, True, n_draws)  # these are scikit-learn's very draws
        else:
            sampler = self.sampler(data, source, learner, random)
        return _R2Booster(self.row_state(data), learner, sampler, self.rate)

    @staticmethod
    def resamples(resample: bool | str, takes_weights: bool = True) -> bool:
        return bool(resample)  # "auto" does, as in scikit-learn

    def attempts(self, sampler: Sampler) -> int:
        return 1  # as in scikit-learn

    @staticmethod
    def votes_of(outputs: Array) -> Votes:
        return Votes(outputs[:, None], np.zeros(len(outputs), np.intp))

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        return gains * np.array([[step.weight] for step in rounds])

    @staticmethod
    def alphas(link: Link, weights: Array) -> Array:
        return weights

    @staticmethod
    def voting_note(link: Link) -> str:
        return "The prediction is their median, weighted by alpha = ln(1/beta)."

    def trace_note(self) -> str:
        return "ε is the learner's mean loss, and α is ln(1/β)."


class _R2Weights:
    """Each row's share of the weight. Like scikit-learn's it has a floor, without which the draws would differ."""

    def __init__(self, data: Dataset, start: Array, loss: str) -> None:
        self.targets, start = beside(data.X, data.y), beside(data.X, start)
        self._data = data
        self._allreduce = data.allreduce
        self._loss = _LOSSES[loss]
        self.shares = np.maximum(start / self._allreduce.sum(start.sum()), EPSILON)
        self._errors, self._spare = np.empty((2, len(start)), like=start)  # fresh memory for millions of rows is slow

    def mean_loss(self, predictions: Array) -> float:
        """The weighted mean loss ε of these predictions. It keeps the rows' losses for `shift`."""
        errors = np.abs(np.subtract(predictions, self.targets, out=self._errors), out=self._errors)
        worst = float(self._allreduce.max(errors.max()))
        errors /= worst or 1.0
        self._losses = self._loss(errors)
        self._worst_loss = float(self._loss(np.array(1.0 if worst else 0.0)))
        return float(self._allreduce.sum(np.multiply(self.shares, self._losses, out=self._spare).sum()))

    def shift(self, alpha: float) -> float:
        """Multiply each weight by exp(-alpha (1 - loss)), for the predictions last measured. Return the normaliser."""
        # Measured from the worst loss, the greatest factor is 1, so the weights cannot all underflow.
        exponents = np.subtract(self._losses, self._worst_loss, out=self._spare)
        exponents *= alpha
        self.shares *= np.exp(exponents, out=exponents)
        total = self._allreduce.sum(self.shares.sum())
        self.shares /= total
        np.maximum(self.shares, EPSILON, out=self.shares)
        return float(total * math.exp(alpha * (self._worst_loss - 1)))

    def weights(self) -> Array:
        return self.shares.copy()

    def replay(self, step: Round) -> RoundMeasures:
        error = self.mean_loss(step.learners[0].votes(self._data.X).values[:, 0])
        return RoundMeasures(error, self.shift(step.weight))

    def perfect_weight(self, earlier: Sequence[Round]) -> float:
        """The weight of a perfect learner: 1, or the least above that which makes its value every row's median."""
        # For each row: the weight of the learners above its target less that of those below, and that of those on it.
        lead, level = np.zeros((2, len(self._data.y)))
        for step in earlier:
            sides = np.sign(step.learners[0].votes(self._data.X).values[:, 0] - self._data.y)
            lead += step.weight * sides
            level += step.weight * (sides == 0)
        return max(1.0, (1 + 1e-6) * float(self._allreduce.max((np.abs(lead) - level).max())))


class _R2Booster(Booster):
    def __init__(self, rows: _R2Weights, learner: Learner, sampler: Sampler, rate: float) -> None:
        self.sampler = sampler
        self._rows = rows
        self._learner = learner
        self._rate = rate

    def find(self, number: int, attempt: int) -> None:
        seeds = self.sampler.seeds(attempt)
        fitted, sample = self.sampler.draw(self._rows.shares, number, attempt)
        self._hypothesis = self._learner.fit(fitted, self._rows.targets, sample, seeds)

    def weigh(self, earlier: Sequence[Round]) -> Round:
        values = self._hypothesis.summary
        if isinstance(self._hypothesis, GrownTree):
            values = self._hypothesis.monotone(values)
        error = self._rows.mean_loss(np.asarray(values, like=self._rows.targets).take(self._hypothesis.leaves()))
        learners = (self._hypothesis.weak_learner(R2.votes_of(values)),)
        if error <= 0:
            return Round(learners, self._rows.perfect_weight(earlier), 0.0, "perfect_fit")
        if error >= 0.5:  # a first learner is kept even so, since it is all there is to predict with
            return Round(() if earlier else learners, 1.0, error, "no_better_than_chance")
        self._alpha = self._rate * math.log((1 - error) / error)
        return Round(learners, self._alpha, error, "diverged" if self._alpha > OVERFLOW else None)

    def reweight(self) -> None:
        self._rows.shift(self._alpha)

    def resume(self, rounds: Sequence[Round]) -> bool:
        for step in rounds:
            now = self._rows.replay(step).error
            self.sampler.skip_round()
        return now > 0 and min(now, rounds[-1].error) < 0.5
