"""A finished model: plain arrays of trees, and the rule that turns their sums into answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from stumpwise.features import Schema
from stumpwise.kernels import predict
from stumpwise.kernels.layout import NODE, Array, Raw
from stumpwise.matrix import Coded, Matrix, frozen, raw_view

ALGORITHMS = {
    "classification": ("SAMME", "SAMME.R", "real", "gentle", "logit", "squared"),
    "regression": ("R2", "squared"),
}
STOP_REASONS = {
    "n_estimators": "all rounds were run",
    "perfect_fit": "a learner made no mistakes",
    "no_better_than_chance": "no learner did better than chance",
    "target_error": "the training error reached its target",
    "early_stopping": "the validation loss stopped falling",
    "diverged": "the weights diverged",
}


class Votes(NamedTuple):
    """What each row or leaf adds to the scores: `values`, starting at score number `outputs`."""

    values: Array
    outputs: Array

    def take(self, index: Array) -> "Votes":
        return Votes(self.values.take(index, axis=0), self.outputs.take(index))

    def add_to(self, scores: Array) -> None:
        if self.values.shape[1] == scores.shape[1]:
            scores += self.values
        else:
            scores[np.arange(len(scores)), self.outputs] += self.values[:, 0]


class Member(Protocol):
    """One learner of an ensemble."""

    def votes(self, X: Any) -> Votes: ...

    def shifted(self, outputs: int) -> Self:
        """The same learner, adding to later scores."""

    def scaled(self, factor: float) -> Self:
        """The same learner, with its votes multiplied."""


def find_leaves(raw: Raw, nodes: Array, sets: Array, rows: Array, out: Array) -> None:
    predict.descend(raw, frozen(nodes), frozen(sets), rows, out, np.empty(len(rows) + 3 * len(nodes), np.uint32))


class Tree(NamedTuple):
    nodes: Array  # NODE; children come after their parent
    sets: Array  # for each split on categories, a bit for each category that goes left
    stats: Array  # for each node: its classes' shares of the root's weight, its targets' variance, or nothing
    leaves: Array  # which nodes are leaves
    leaf_votes: Votes

    def find_leaves(self, X: Matrix) -> Array:
        """For each row, the place among `leaves` of the one that it ends in."""
        if isinstance(X, Coded):
            return X.find_leaves(self.nodes, self.sets)
        out = np.empty(X.shape[0], np.int32)
        find_leaves(raw_view(X), self.nodes, self.sets, np.arange(len(out), dtype=np.uint32), out)
        return out

    def apply(self, X: Matrix) -> Array:
        """The node that each row ends in."""
        return self.leaves[self.find_leaves(X)]

    def votes(self, X: Matrix) -> Votes:
        return self.leaf_votes.take(self.find_leaves(X))

    @property
    def first_output(self) -> int:
        return int(self.leaf_votes.outputs[0])

    def shifted(self, outputs: int) -> Self:
        return self._replace(leaf_votes=Votes(self.leaf_votes.values, self.leaf_votes.outputs + outputs))

    def scaled(self, factor: float) -> Self:
        return self._replace(leaf_votes=Votes(self.leaf_votes.values * factor, self.leaf_votes.outputs))


@dataclass(frozen=True, eq=False)
class Forest(Sequence[Tree]):
    """Trees laid end to end. Weights, gains and class weights are shares of their root's weight."""

    nodes: Array
    sets: Array
    stats: Array
    values: Array  # (nodes, 1 or scores); zero except in leaves
    starts: Array  # each tree's first node, then the number of nodes

    @classmethod
    def join(cls, trees: Sequence[Tree]) -> Self:
        nodes = np.frombuffer(bytearray().join([tree.nodes.tobytes() for tree in trees]), NODE)
        sizes = np.array([len(tree.nodes) for tree in trees])
        starts, leaves = np.append(0, np.cumsum(sizes)), nodes["column"] < 0
        values = np.zeros((len(nodes), trees[0].leaf_votes.values.shape[1]))
        values[leaves] = np.concatenate([tree.leaf_votes.values for tree in trees])
        nodes["output"][leaves] = np.concatenate([tree.leaf_votes.outputs for tree in trees])
        root = np.repeat(nodes["weight"][starts[:-1]], sizes)
        nodes["weight"] /= root
        nodes["gain"] /= root
        stats = np.concatenate([tree.stats for tree in trees])
        return cls(nodes, _join_sets(trees, nodes), stats, values, starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> Tree:  # type: ignore[override]
        index = range(len(self))[index]
        part = slice(self.starts[index], self.starts[index + 1])
        nodes = self.nodes[part]
        leaves = np.flatnonzero(nodes["column"] < 0)
        return Tree(
            nodes, self.sets, self.stats[part], leaves, Votes(self.values[part][leaves], nodes["output"][leaves])
        )


def _join_sets(trees: Sequence[Tree], nodes: Array) -> Array:
    """Gather the trees' category sets and renumber them. Categories added since a tree grew go where missing does."""
    uses = nodes["category_set"] >= 0
    sets = np.empty((uses.sum(), max(tree.sets.shape[1] for tree in trees)), np.uint8)
    sets[:] = 255 * nodes["missing_left"][uses, None]
    at = 0
    for tree in trees if len(sets) else ():
        own = tree.nodes["category_set"]
        bits = tree.sets[own[own >= 0]]
        sets[at : at + len(bits), : bits.shape[1]] = bits
        at += len(bits)
    nodes["category_set"][uses] = np.arange(len(sets))
    return sets


@dataclass(frozen=True, eq=False)
class Head:
    """What a model's scores mean.

    Two classes share one score, the textbook's sum of alpha times h, positive for the second class. Otherwise there is
    a score for each class, each label, or (one-vs-one) each pair of classes.
    """

    task: str  # "classification", "multilabel" or "regression"
    algorithm: str
    multi_class: str
    classes: Array
    base: Array  # the scores before any learner
    temperature: float = 1.0

    @staticmethod
    def count_scores(task: str, multi_class: str, n_classes: int) -> int:
        if task != "multilabel" and n_classes <= 2:
            return 1
        return n_classes * (n_classes - 1) // 2 if multi_class == "ovo" else n_classes

    @property
    def combine(self) -> str:
        return "median" if self.algorithm == "R2" else "vote" if self.multi_class == "ovo" else "sum"

    def pairs(self) -> Iterator[tuple[int, int]]:
        return combinations(range(len(self.classes)), 2)

    def tally(self, scores: Array) -> Array:
        """One number for each class, where the scores are by pair: its wins, then its margins to break ties."""
        if self.combine != "vote":
            return scores
        wins, margins = np.zeros((2, len(scores), len(self.classes)))
        at = 0
        for first in range(len(self.classes) - 1):
            against = scores[:, at : at + len(self.classes) - first - 1]
            at += against.shape[1]
            wins[:, first] += (against <= 0).sum(axis=1)
            wins[:, first + 1 :] += against > 0
            margins[:, first] -= against.sum(axis=1)
            margins[:, first + 1 :] += against
        return wins + margins / (3 * (np.abs(margins) + 1))

    def choices(self, tallies: Array) -> Array:
        """Class numbers, a 0/1 matrix of labels, or predicted values."""
        if self.task == "regression":
            return tallies[:, 0]
        if self.task == "multilabel":
            return (tallies > 0).view(np.uint8)
        return (tallies[:, 0] > 0).view(np.uint8) if tallies.shape[1] == 1 else tallies.argmax(axis=1)

    def answers(self, tallies: Array) -> Array:
        choices = self.choices(tallies)
        if self.task == "multilabel":
            return choices.astype(np.int64)
        return choices if self.task == "regression" else self.classes.take(choices)

    def decision(self, tallies: Array, total: float) -> Array:
        """scikit-learn's `decision_function`, an affine map of the tallies. `total` is the sum of learners' weights."""
        count = len(self.classes)
        if self.task == "multilabel" or self.multi_class != "native":
            return tallies
        if count == 1:
            return np.zeros((len(tallies), 1))
        if self.algorithm == "SAMME":
            return 4 * tallies[:, 0] / total if count == 2 else (tallies - (total - tallies) / (count - 1)) / total
        if self.algorithm == "SAMME.R":
            return 2 * tallies[:, 0] / total if count == 2 else tallies / total
        if self.algorithm == "logit" and count > 2:
            return tallies - tallies.mean(axis=1, keepdims=True)
        return tallies[:, 0] if count == 2 else tallies

    def log_probabilities(self, tallies: Array) -> Array:
        """For each class, or for each label's being present."""
        logits = tallies * self.temperature
        if self.task == "multilabel":
            return -np.logaddexp(0, -logits)
        if len(self.classes) == 2:
            return -np.logaddexp(0, logits * [1, -1])
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def probabilities(self, tallies: Array) -> Array:
        logits = tallies * self.temperature
        if self.task == "multilabel" or len(self.classes) == 2:
            logits = -logits if self.task == "multilabel" else np.concatenate([logits, -logits], axis=1)
            odds = np.exp(np.minimum(logits, 700, out=logits), out=logits)
            return np.reciprocal(np.add(odds, 1, out=odds), out=odds)
        logits -= logits.max(axis=1, keepdims=True)
        shares = np.exp(logits, out=logits)
        return np.divide(shares, shares.sum(axis=1, keepdims=True), out=shares)


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    head: Head
    members: Sequence[Any]  # a Forest, unless the learner is the user's own
    rounds: Array  # for each member, ascending: some algorithms add one for each class every round
    weights: Array  # on scikit-learn's scale, which for two classes is twice the textbook's alpha
    errors: Array
    stop_reason: str
    parameters: dict[str, Any] = field(default_factory=dict)  # the estimator's, as plain data
    validation_loss: Array = field(default_factory=lambda: np.empty(0))  # after each round that was run
    notes: dict[str, Any] = field(default_factory=dict)  # plain data from the program that trained it

    @property
    def n_rounds(self) -> int:
        return int(self.rounds[-1]) + 1

    def by_round(self) -> Iterator[range]:
        """The numbers of each round's members."""
        ends = np.searchsorted(self.rounds, np.arange(self.n_rounds + 1)).tolist()
        return map(range, ends, ends[1:])
