"""What the AdaBoosts proper share: they minimise the exponential loss.

With labels y of -1 and +1, and F(x) the sum of the votes so far, a row weighs

    w = starting weight × exp(-y F(x)).

A round fits a learner to those weights, gives each leaf a vote f, and multiplies each row's weight by exp(-y f). The
total weight is the loss, and the factor by which it changes is the normaliser Z. A wrong row weighs at least what it
started with, so the training error is at most the product of the Zs.

AdaBoost.MH (Schapire and Singer 1999) does the same for each label, with a weight for each row and label. With
`max_weight=c` the factor exp(-y F(x)) is capped at c, and at 1 that is MadaBoost (Domingo and Watanabe 2000).

The algorithms differ in `vote`. It gets `seen`, the sums of weight over the rows that the learner was fitted on, and
`sums`, over all rows. Both are (leaves, channels), where a channel is a class, or one of each label's pair: absent,
present. Two classes are one label.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from stumpwise.algorithms import weight_kernels
from stumpwise.algorithms.base import (
    OVERFLOW,
    Algorithm,
    Booster,
    Bounds,
    Hypothesis,
    Learner,
    LearnerSource,
    RoundMeasures,
    shares_of_first_loss,
)
from stumpwise.data.dataset import Dataset, effective_weights
from stumpwise.data.sampling import Sampler
from stumpwise.models.model import Round, Votes
from stumpwise.models.tasks import CLASSIFICATION, MULTILABEL, Task
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import GrownTree, Tree
from stumpwise.tree.learner import TreeLearner
from stumpwise.tree.structs import TINY

_SIGNS = np.array([1.0, -1.0])  # -y, for a label that is absent and one that is present


class RoundResult(NamedTuple):
    """How one learner votes, and what that does to the weights."""

    votes: Votes
    exponents: Array  # (leaves, channels): the log of the factor on a row's weight
    weight: float  # the learner's, as in `estimator_weights_`
    error: float
    useful: bool  # better than chance
    spread: float  # at least the greatest difference between exponents, which shows when the weights diverge


class ExponentialLoss(Algorithm):
    """The base of this family. Its defaults are AdaBoost.MH's, with a vote for each label in each leaf."""

    tasks: ClassVar[tuple[Task, ...]] = (CLASSIFICATION, MULTILABEL)
    parameters = ("max_weight",)
    backends: ClassVar[tuple[str, ...]] = ("dask", "cuda")
    by_labels: ClassVar[bool] = True  # many classes are so many labels; otherwise a row has one weight
    floor: ClassVar[float] = 0.0  # the least share of the total weight that a row may have
    ends_when_perfect: ClassVar[bool] = False  # after a learner without a mistake, no round could change the weights

    @abstractmethod
    def vote(self, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        """Choose the leaves' votes from `seen`, and measure the error on `sums`."""

    def monotone_vote(self, tree: GrownTree, seen: Array, sums: Array, n_rows: float) -> RoundResult:
        """`vote`, for a tree of two classes under monotone constraints."""
        free = self.vote(seen, sums, n_rows)
        values = tree.monotone(free.votes.values[:, 0])[:, None]
        return self.by_label(values, free.weight, self.label_error(values > 0, sums))._replace(useful=free.useful)

    def labels(self, y: Array) -> Array:
        """Class numbers, or a boolean matrix with a column for each label."""
        if self.by_labels and self.link.among_classes:
            return y[:, None] == np.arange(len(self.link.base))
        return y

    def exponents(self, scores: Array) -> Array:
        """The log of the factor on each channel's weight, -y f, for rows or leaves that get these scores."""
        return (scores[:, :, None] * _SIGNS).reshape(len(scores), -1)

    def perfect(self, result: RoundResult, earlier: Sequence[Round], data: Dataset) -> RoundResult:
        """The vote of a learner that ends the run by making no mistake."""
        return result

    def by_label(self, values: Array, weight: float, error: float) -> RoundResult:
        """The result of a round in which each leaf votes these values on the labels."""
        votes = Votes(values, np.zeros(len(values), np.intp))
        return RoundResult(votes, self.exponents(values), weight, error, error < 0.5 - TINY, 2 * np.abs(values).max())

    @staticmethod
    def label_error(present: Array, sums: Array) -> float:
        """The share of the weight that is wrong, if each leaf predicts the labels that are marked `present`."""
        return float(np.where(present, sums[:, 0::2], sums[:, 1::2]).sum() / sums.sum())

    def row_state(self, data: Dataset) -> "RowWeights":
        return RowWeights(self, data)

    def booster(self, data: Dataset, source: LearnerSource, random: np.random.RandomState, n_rows: int) -> Booster:
        rows = self.row_state(data)
        learner = source.learner(self, data, rows.labels)
        sampler = self.sampler(data, source, learner, random)
        carries = isinstance(learner, TreeLearner) and not (sampler.samples or self.settings.max_weight or self.floor)
        if carries:
            return CarriedBooster(self, data, rows, learner, sampler)
        return ExponentialBooster(self, data, rows, learner, sampler)

    def bounds(self, errors: Array, z: Array) -> Bounds:
        if self.settings.max_weight:
            return Bounds("No bound on the error is shown for capped weights.")
        with np.errstate(over="ignore"):
            product = np.cumprod(z)
        count = len(self.link.classes)
        if not self.link.among_classes:
            return Bounds("error ≤ bound = ∏Z.", product)
        if not self.by_labels:
            return Bounds(f"No bound on the error is shown for {self.name} with {count} classes.")
        return Bounds(f"error ≤ bound = {count}/2 × ∏Z.", count / 2 * product)

    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        """A round removes the difference between its normaliser and that of a learner without splits."""
        trees = [tree for step in rounds for tree in step.learners if isinstance(tree, Tree)]
        if trees[0].stats.shape[1]:
            z, constant = np.array([self._normalisers(tree) for tree in trees]).T
            if self.ends_when_perfect:  # a perfect learner's vote stands in for an infinite one
                z[[step.error == 0 for step in rounds]] = 0
            return shares_of_first_loss(z, constant - z)
        # AdaBoost.MH's trees keep no weights by label. Its normaliser is at most 2 sqrt(error (1 - error)).
        removed, errors = self.share_of_best_gain * gains[:, 0], np.array([step.error for step in rounds])
        return shares_of_first_loss(
            1 - np.maximum(removed, self.share_of_best_gain * (1 - 2 * np.sqrt(errors * (1 - errors)))), removed
        )

    def _normalisers(self, tree: Tree) -> list[float]:
        """The Z of a tree whose nodes hold their classes' weights, and that of a constant in its place."""
        weights = tree.stats.astype(np.float64)
        constant = self.vote(weights[:1], weights[:1], tree.nodes["rows"][0]).votes
        return [
            (sums * np.exp(np.minimum(self.exponents(votes.as_scores(len(self.link.base))), OVERFLOW))).sum()
            for sums, votes in ((weights[tree.leaves], tree.leaf_votes), (weights[:1], constant))
        ]


class RowWeights:
    """Each row's weight, as its start times a factor. That is kept as a logarithm, so it cannot overflow."""

    def __init__(self, algorithm: ExponentialLoss, data: Dataset) -> None:
        self.labels = labels = algorithm.labels(data.y)
        self._algorithm = algorithm
        self._X = data.X
        self._allreduce = data.allreduce
        self._cap = math.log(algorithm.settings.max_weight or math.inf)
        start = algorithm.starting_weights(data)
        self._channels: Array
        if labels.ndim == 1:  # a weight for each row, in the channel of its class
            self._channels = np.ascontiguousarray(labels[:, None], np.uint16)
            self._start = start
        else:  # a weight for each row and label k, in channel 2 k if the label is absent, or else 2 k + 1
            self._channels = np.ascontiguousarray(labels + 2 * np.arange(labels.shape[1]), np.uint32)
            self._start = start.repeat(labels.shape[1])
        self._logs = np.zeros(labels.size)
        self.threads = ThreadPool(1)
        self._latest: tuple[Array, float] | None = None
        if algorithm.floor:
            self._log_least_start, self._total_start = math.log(start.min()), self._allreduce.sum(start.sum())

    def current(self) -> Array:
        """The weights, up to a common factor."""
        weights, unit = np.empty(len(self._logs)), self._log_unit()

        def task(low: int, high: int) -> None:
            weight_kernels.exponentiate(self._logs[low:high], self._start[low:high], self._cap, unit, weights[low:high])

        self.threads.over(len(weights), task)
        return weights.reshape(self.labels.shape)

    def _log_unit(self) -> float:
        """The logarithm of what `current` divides the weights by, to keep them in range."""
        return min(self._cap, self._allreduce.max(self._logs.max()))

    def sums(self, leaves: Array, weights: Array, shape: tuple[int, ...]) -> Array:
        """The weight in each leaf and channel."""
        arrays = weights.reshape(self._channels.shape), leaves.astype(np.int32, copy=False), self._channels
        return self._allreduce.sum(
            weight_kernels.sum_in_blocks(weight_kernels.sum_by_leaf, arrays, shape, self.threads)
        )

    def add(self, exponents: Array, leaves: Array) -> None:
        """Multiply each row's weight by the exponential of the entry for its leaf and channel."""
        arrays = leaves.astype(np.int32, copy=False), self._channels, self._logs.reshape(self._channels.shape)
        self.threads.over(
            len(leaves), lambda low, high: weight_kernels.add_by_leaf(exponents, *(own[low:high] for own in arrays))
        )
        self._latest = None
        floor = self._algorithm.floor
        if floor:
            most, lightest = self._allreduce.max(
                np.array([self._logs.max(), -self._logs.min() - self._log_least_start])
            )
            # No row weighs more than exp(most), so rows that are clear of this need no closer look.
            if math.exp(-lightest - most) < floor * self._total_start:
                total = self._allreduce.sum(self.current().sum())
                np.maximum(self._logs, most + math.log(floor * total) - np.log(self._start), out=self._logs)

    def all_right(self) -> bool:
        """Whether every margin is positive, so that each row weighs less than it started with."""
        return bool(self._allreduce.max(self._logs.max()) < 0)

    def scores_and_leaves(self, step: Round) -> tuple[Array, Array]:
        """A finished round's scores for each leaf, and each row's leaf."""
        [learner], n_scores = step.learners, len(self._algorithm.link.base)
        if isinstance(learner, Tree):
            return learner.leaf_votes.as_scores(n_scores), learner.find_leaves(self._X)
        return learner.votes(self._X).as_scores(n_scores), np.arange(len(self.labels))  # each row is its own leaf

    def _with_log_total(self) -> tuple[Array, float]:
        if self._latest is None:
            weights = self.current()
            self._latest = weights, math.log(weights.sum()) + self._log_unit()
        return self._latest

    def weights(self) -> Array:
        weights, _ = self._with_log_total()
        return weights / weights.sum()

    def replay(self, step: Round) -> RoundMeasures:
        scores, leaves = self.scores_and_leaves(step)
        weights, before = self._with_log_total()
        exponents = self._algorithm.exponents(scores)
        sums = self.sums(leaves, weights, exponents.shape)
        if sums.shape == scores.shape:  # a channel for each class
            wrong = scores.argmax(axis=1)[:, None] != np.arange(scores.shape[1])
        else:  # two for each label: absent, present
            wrong = np.stack([scores > 0, scores <= 0], axis=2).reshape(sums.shape)
        self.add(exponents, leaves)
        _, after = self._with_log_total()
        return RoundMeasures(sums[wrong].sum() / sums.sum(), math.exp(min(after - before, OVERFLOW)))


class ExponentialBooster(Booster):
    """The plain way to boost: it passes over every row's weight in each round, and so suits any learner."""

    def __init__(
        self, algorithm: ExponentialLoss, data: Dataset, rows: RowWeights, learner: Learner, sampler: Sampler
    ) -> None:
        self.sampler = sampler
        self._algorithm = algorithm
        self._data = data
        self._rows = rows
        self._learner = learner
        rows.threads = learner.threads
        self._n_rows = data.allreduce.sum(effective_weights(data.weights, data.allreduce).sum())

    def find(self, number: int, attempt: int) -> None:
        weights = self._rows.current()
        seeds = self.sampler.seeds(attempt)
        fitted, sample = self.sampler.draw(weights, number, attempt)
        self._hypothesis: Hypothesis = self._learner.fit(fitted, None, sample, seeds)
        self._leaves, self._subsampled = self._hypothesis.leaves(), bool(sample and sample.share)
        self._sums = self._rows.sums(self._leaves, weights, self._hypothesis.summary.shape)

    def weigh(self, earlier: Sequence[Round]) -> Round:
        result = self._vote(self._hypothesis.summary)
        if self.sampler.samples and isinstance(self._learner, TreeLearner) and self._sample_misleads(result):
            result = self._vote(self._sums)  # let all rows vote
        if not result.useful:
            return Round((), 0.0, result.error, "no_better_than_chance")
        stop = "diverged" if result.spread > OVERFLOW else None
        if result.error == 0 and self._algorithm.ends_when_perfect:
            result, stop = self._algorithm.perfect(result, earlier, self._data), "perfect_fit"
        self._result = result
        return Round((self._hypothesis.weak_learner(result.votes),), result.weight, result.error, stop)

    def _vote(self, seen: Array) -> RoundResult:
        if isinstance(self._hypothesis, GrownTree) and self._hypothesis.order:
            return self._algorithm.monotone_vote(self._hypothesis, seen, self._sums, self._n_rows)
        return self._algorithm.vote(seen, self._sums, self._n_rows)

    def _sample_misleads(self, result: RoundResult) -> bool:
        """Whether votes from a sample do no good on all the rows, or raise their loss. A subsample never votes."""
        if self._subsampled:
            return True
        if not result.useful:
            return self.sampler.thins
        return bool((self._sums * np.expm1(np.minimum(result.exponents, OVERFLOW))).sum() > 0)

    def reweight(self) -> None:
        self._rows.add(self._result.exponents, self._leaves)

    def resume(self, rounds: Sequence[Round]) -> bool:
        for step in rounds:
            scores, leaves = self._rows.scores_and_leaves(step)
            self._rows.add(self._algorithm.exponents(scores), leaves)
            self.sampler.skip_round()
        return not (self._algorithm.ends_when_perfect and rounds[-1].error == 0 and self._rows.all_right())


class CarriedBooster(ExponentialBooster):
    """The fast way to boost, for the built-in trees when each sees every row and nothing caps a weight.

    A round then scales a row by a factor that depends on its leaf and channel alone, so the learner can keep the
    weights and carry its histogram from one round to the next.
    """

    _learner: TreeLearner
    _started = False

    def find(self, number: int, attempt: int) -> None:
        if attempt:
            self._learner.scale_weights(np.ones_like(self._sums))
        elif not self._started:
            self._learner.set_weights(self._rows.current())
            self._started = True
            del self._rows  # the learner has the weights now
        self._hypothesis = self._learner.grow(self.sampler.seeds(attempt) if self._learner.n_seeds else ())
        self._sums = self._hypothesis.summary

    def reweight(self) -> None:
        self._learner.scale_weights(np.exp(self._result.exponents))
