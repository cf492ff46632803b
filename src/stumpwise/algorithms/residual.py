"""What the gradient boosters share: each round fits a regression tree for each score to what is left.

    F(x) <- F(x) + the value of x's leaf

An algorithm of this family says two things. `tree_targets` gives the targets and weights that the tree is grown on by
least squares, such as the residuals or the loss's negative gradient. `leaf_values` gives the votes. By default, with W
a leaf's weight and λ the `l2_regularization`, that is

    step × the leaf's mean target × W / (W + λ).
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from types import ModuleType
from typing import NamedTuple

import numpy as np

from stumpwise.algorithms import weight_kernels
from stumpwise.algorithms.base import Algorithm, Booster, LearnerSource, RoundMeasures
from stumpwise.data.dataset import Dataset, effective_weights
from stumpwise.data.matrix import QuantisedMatrix, beside
from stumpwise.data.sampling import Sample, Sampler
from stumpwise.models.model import Link, Round, Votes, WeakLearner
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import GrownTree, Tree
from stumpwise.tree.learner import SideBySide, TreeLearner

_DIVERGED = 1e120  # a greater vote ends the run, while its square is still finite


class UnvotedTree(NamedTuple):
    """A tree that is yet to vote, and what it was fitted to."""

    tree: GrownTree  # its summary is each leaf's mean target, among the rows that it saw
    weights: Array  # that it was given for all rows
    targets: Array
    leaves: Array  # each row's
    sample: Sample | None  # the rows that it saw


class ResidualLoss(Algorithm):
    """The base of this family."""

    criteria = ("squared_error",)
    measures_all_rows = False

    @abstractmethod
    def tree_targets(self, rows: "Residuals") -> Iterator[tuple[Array, Array]]:
        """Yield the weights and the targets of each score's next tree. The next pair may overwrite them."""

    @cached_property
    def step(self) -> float:
        """The factor on the leaves' mean targets."""
        return self.rate

    @staticmethod
    def work_factor(link: Link) -> int:
        if len(link.base) == 1:
            return 1
        return 8 * len(link.base)  # threads share out whole trees, which costs next to nothing

    def leaf_values(self, rows: "Residuals", grown: UnvotedTree) -> Array:
        """What each of the tree's leaves adds to its score."""
        values = self.step * grown.tree.summary
        if rows.ridge:
            weight = grown.tree.leaf_weights()
            values *= weight / (weight + rows.ridge)
        sample = grown.sample
        if sample is None or not (sample.share or len(sample.rows) / len(grown.leaves) < min(self.rate, 1)):
            return values
        # A drawn row speaks for the rows that were not, and its noise can feed on itself. So a subsample only chooses
        # the splits, and all the rows decide the values. So they do for other draws, if the rate is above the share
        # that was drawn and the sample's values would raise their squared error.
        weight, total = rows.sums_by_leaf(grown).T
        if sample.share or (values * (weight * values - 2 * total)).sum() > 0:
            return self.step * total / (weight + rows.ridge)
        return values

    def row_state(self, data: Dataset) -> "Residuals":
        return Residuals(self, data)

    def booster(self, data: Dataset, source: LearnerSource, random: np.random.RandomState, n_rows: int) -> Booster:
        learner = source.learner(self, data, None)
        assert isinstance(learner, TreeLearner)
        return self.booster_of(self.row_state(data), learner, self.sampler(data, source, learner, random))

    def booster_of(self, rows: "Residuals", learner: TreeLearner, sampler: Sampler) -> Booster:
        """The booster, which an algorithm may replace by a faster one."""
        return ResidualBooster(self, rows, learner, sampler)

    def trace_note(self) -> str:
        return "ε is the share of its targets' variance that the learner leaves."


class Residuals:
    """The rows' starting weights, and their targets and raw scores with a row for each score. They may be on a GPU."""

    def __init__(self, algorithm: ResidualLoss, data: Dataset) -> None:
        link, self._algorithm, self._data = algorithm.link, algorithm, data
        self.sample_weights = beside(data.X, algorithm.starting_weights(data))
        self.targets = beside(data.X, link.task.signed_targets(data.y, len(link.base)))
        self.scores = np.asarray(link.base[:, None], like=self.sample_weights).repeat(len(self.sample_weights), axis=1)
        self.kernels: ModuleType = weight_kernels
        if isinstance(data.X, QuantisedMatrix) and data.X.passes:  # the same kernels, for a GPU
            self.kernels = data.X.passes
        self.threads = ThreadPool(1)

    def by_parts(self, function: Callable[..., object], *arrays: Array) -> None:
        """Call a function that treats each row by itself, on several threads if that pays. Empty arrays stay empty."""
        if not self.threads.worth(len(self.sample_weights)) or self.kernels is not weight_kernels:
            function(*arrays)
        else:
            self.threads.over(
                len(self.sample_weights), lambda low, high: function(*(array[low:high] for array in arrays))
            )

    def sums_by_leaf(self, grown: UnvotedTree) -> Array:
        """The sums of w and of w z over all the rows in each leaf."""
        arrays = grown.weights, grown.targets, grown.leaves
        return weight_kernels.sum_in_blocks(
            weight_kernels.sum_targets, arrays, (len(grown.tree.summary), 2), self.threads
        )

    @cached_property
    def scratch(self) -> Array:
        """Four spare numbers for each row, kept from round to round."""
        return np.empty((4, len(self.sample_weights)), like=self.sample_weights)

    @cached_property
    def counts(self) -> Array:
        """How many rows each stands for."""
        return effective_weights(self._data.weights, self._data.allreduce)

    @cached_property
    def ridge(self) -> float:
        """`l2_regularization` on the scale of `start`."""
        penalty = self._algorithm.settings.l2_regularization
        if not penalty:
            return 0.0
        total = self._data.allreduce.sum
        return penalty * total(float(self.sample_weights.sum())) / total(self.counts.sum())

    def add(self, learners: Sequence[WeakLearner]) -> None:
        """Add finished learners' votes to the scores."""
        for learner in learners:
            scores = self.scores[learner.first_output]
            scores += learner.votes(self._data.X).values[:, 0]

    def weights(self) -> Array:
        weights = np.stack([weights.copy() for weights, _ in self._algorithm.tree_targets(self)], axis=1)
        return (weights[:, 0] if weights.shape[1] == 1 else weights) / weights.sum()

    def _unexplained(self, tree: WeakLearner, weights: Array, targets: Array) -> float:
        """The share of the targets' variance that the means of a tree's leaves leave."""
        assert isinstance(tree, Tree)
        leaves, centred = tree.find_leaves(self._data.X), targets - np.average(targets, weights=weights)
        sums, totals = np.bincount(leaves, weights * centred), np.bincount(leaves, weights)
        whole = (weights * centred * centred).sum()
        return max(0.0, 1 - (sums[totals > 0] ** 2 / totals[totals > 0]).sum() / whole) if whole else 0.0

    def replay(self, step: Round) -> RoundMeasures:
        fitted = zip(step.learners, self._algorithm.tree_targets(self), strict=True)
        error = np.mean([self._unexplained(tree, weights, targets) for tree, (weights, targets) in fitted])
        self.add(step.learners)
        return RoundMeasures(float(error), math.nan)


class ResidualBooster(Booster):
    """Grows a tree for each score in `find`, and adds their votes to the scores in `reweight`."""

    def __init__(self, algorithm: ResidualLoss, rows: Residuals, learner: TreeLearner, sampler: Sampler) -> None:
        self.sampler = sampler
        self._algorithm = algorithm
        self._rows = rows
        self._learner = learner
        rows.threads = learner.threads
        self._side_by_side = None if sampler.resample else learner.side_by_side(len(rows.scores))

    def _one_by_one(self, number: int, attempt: int, seed: int) -> Iterator[UnvotedTree]:
        for k, (weights, targets) in enumerate(self._algorithm.tree_targets(self._rows)):
            fitted, sample = self.sampler.draw(weights, number, attempt, targets)
            tree = self._learner.fit(fitted, targets, sample, [seed + k])
            yield UnvotedTree(tree, weights, targets, tree.leaves(), sample)

    def _in_groups(self, trees: SideBySide, number: int, attempt: int, seed: int) -> Iterator[UnvotedTree]:
        """Grow several scores' trees at once, so that threads can share out whole trees."""
        tree_targets, n_trees = self._algorithm.tree_targets(self._rows), len(self._rows.scores)
        for first in range(0, n_trees, trees.size):
            problems = []
            for k, (weights, targets) in enumerate(islice(tree_targets, trees.size)):
                fitted, sample = self.sampler.draw(weights, number, attempt, targets)
                kept = trees.set_problem(k, fitted, targets, sample)
                problems.append((weights.copy(), kept, sample))
            for tree, (weights, targets, sample) in zip(trees.grow(len(problems), seed + first), problems, strict=True):
                yield UnvotedTree(tree, weights, targets, tree.leaves(), sample)

    def find(self, number: int, attempt: int) -> None:
        grow = partial(self._in_groups, self._side_by_side) if self._side_by_side else self._one_by_one
        self._trees: list[WeakLearner] = []
        self._changes: list[tuple[Array, Array]] = []  # for each score, the leaves' values and the rows' leaves
        self._error = 0.0
        for k, grown in enumerate(grow(number, attempt, self.sampler.seeds(attempt)[0])):
            values = grown.tree.monotone(self._algorithm.leaf_values(self._rows, grown))
            self._trees.append(grown.tree.weak_learner(Votes(values[:, None], np.array([k]).repeat(len(values)))))
            self._changes.append((values, grown.leaves))
            self._error += grown.tree.unexplained() / len(self._rows.scores)

    def weigh(self, earlier: Sequence[Round]) -> Round:
        diverged = np.abs(np.concatenate([values for values, _ in self._changes])).max() > _DIVERGED
        return Round(self._trees, self._algorithm.rate, self._error, "diverged" if diverged else None)

    def reweight(self) -> None:
        for scores, (values, leaves) in zip(self._rows.scores, self._changes, strict=True):
            self._rows.by_parts(partial(self._rows.kernels.add_values, values), leaves, scores)

    def raw_scores(self) -> Array | None:
        if not isinstance(self._rows.scores, np.ndarray):
            return None
        return (self._rows.scores + [values.take(leaves) for values, leaves in self._changes]).T

    def start_from(self, terms: Sequence[WeakLearner]) -> None:
        self._rows.add(terms)

    def resume(self, rounds: Sequence[Round]) -> bool:
        for step in rounds:
            self.sampler.skip_round()
            self._rows.add(step.learners)
        return True
