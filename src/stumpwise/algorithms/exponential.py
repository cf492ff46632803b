"""What the AdaBoosts proper share: a row weighs exp(-margin) times what it started with.

They differ in how leaves vote. A vote follows from `seen`, the sums over the rows that the learner was fitted on, and
`sums`, over all rows. Both are (leaves, channels), where a channel is a class, or one of each label's pair: absent,
present. Two classes are one label.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from stumpwise.algorithms.base import OVERFLOW, Algorithm, Booster, Bounds, Source, of_loss_left
from stumpwise.algorithms.exponential_rows import CarriedBooster, ExponentialBooster, RowWeights
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Round, Votes
from stumpwise.core.tasks import CLASSIFICATION, MULTILABEL, Task
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Tree
from stumpwise.tree.layout import TINY
from stumpwise.tree.learner import TreeLearner

_SIGNS = np.array([1.0, -1.0])


class RoundResult(NamedTuple):
    votes: Votes
    exponents: Array  # (leaves, channels): the log of the factor on a row's weight
    weight: float
    error: float
    useful: bool  # better than chance
    spread: float  # at least the greatest difference between exponents


class ExponentialLoss(Algorithm):
    """As it stands it is AdaBoost.MH (Schapire and Singer 1999), with a vote for each label in each leaf."""

    tasks: ClassVar[tuple[Task, ...]] = (CLASSIFICATION, MULTILABEL)
    parameters = ("max_weight",)
    backends: ClassVar[tuple[str, ...]] = ("dask", "cuda")
    by_labels: ClassVar[bool] = True  # many classes are so many labels; otherwise a row has one weight
    floor: ClassVar[float] = 0.0  # the least share of the total weight that a row may have
    ends_when_perfect: ClassVar[bool] = False  # after a learner without a mistake, no round could change the weights

    @abstractmethod
    def vote(self, seen: Array, sums: Array, n_rows: float) -> RoundResult: ...

    def labels(self, y: Array) -> Array:
        """Class numbers, or a boolean matrix with a column for each label."""
        return y[:, None] == np.arange(len(self.link.base)) if self.by_labels and self.link.among_classes else y

    def exponents(self, scores: Array) -> Array:
        """Of rows or leaves that get these scores."""
        return (scores[:, :, None] * _SIGNS).reshape(len(scores), -1)

    def perfect(self, result: RoundResult, earlier: Sequence[Round], data: Dataset) -> RoundResult:
        """The vote of a learner that ends the run by making no mistake."""
        return result

    def by_label(self, values: Array, weight: float, error: float) -> RoundResult:
        votes = Votes(values, np.zeros(len(values), np.intp))
        return RoundResult(votes, self.exponents(values), weight, error, error < 0.5 - TINY, 2 * np.abs(values).max())

    @staticmethod
    def label_error(present: Array, sums: Array) -> float:
        return float(np.where(present, sums[:, 0::2], sums[:, 1::2]).sum() / sums.sum())

    def row_state(self, data: Dataset) -> RowWeights:
        return RowWeights(self, data)

    def booster(self, data: Dataset, source: Source, random: np.random.RandomState, n_rows: int) -> Booster:
        rows = self.row_state(data)
        learner = source.learner(self, data, rows.labels)
        sampler = self.sampler(data, source, learner, random)
        carries = isinstance(learner, TreeLearner) and not (sampler.samples or self.settings.max_weight or self.floor)
        return (CarriedBooster if carries else ExponentialBooster)(self, data, rows, learner, sampler)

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
        trees = [tree for step in rounds for tree in step.learners if isinstance(tree, Tree)]
        if trees[0].stats.shape[1]:
            z, constant = np.array([self._normalisers(tree) for tree in trees]).T
            if self.ends_when_perfect:  # a perfect learner's vote stands in for an infinite one
                z[[step.error == 0 for step in rounds]] = 0
            return of_loss_left(z, constant - z)
        # AdaBoost.MH's trees keep no weights by label. Its normaliser is at most 2 sqrt(error (1 - error)).
        removed, errors = self.reach * gains[:, 0], np.array([step.error for step in rounds])
        return of_loss_left(1 - np.maximum(removed, self.reach * (1 - 2 * np.sqrt(errors * (1 - errors)))), removed)

    def _normalisers(self, tree: Tree) -> list[float]:
        """Of a tree whose nodes hold their classes' weights, and of a constant in its place."""
        weights = tree.stats.astype(np.float64)
        constant = self.vote(weights[:1], weights[:1], tree.nodes["rows"][0]).votes
        return [
            (sums * np.exp(np.minimum(self.exponents(votes.as_scores(len(self.link.base))), OVERFLOW))).sum()
            for sums, votes in ((weights[tree.leaves], tree.leaf_votes), (weights[:1], constant))
        ]
