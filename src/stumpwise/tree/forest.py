"""Finished trees, as plain arrays.

A `GrownTree` has its splits and its leaves' sums, but no votes, which are the algorithm's to decide. With them it
becomes a `Tree`. A model keeps its trees end to end in a `Forest`, so that prediction and inspection can work on all of
them at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stumpwise.data.matrix import Matrix, QuantisedMatrix, RawMatrix, raw_view, read_only_view
from stumpwise.models.model import Votes
from stumpwise.runtime.types import Array
from stumpwise.tree import predictor_kernels
from stumpwise.tree.monotone import LeafOrder
from stumpwise.tree.structs import NODE

RowLeaves = Callable[[Array], Array]  # for every row, the position of its node among these leaves


class Tree(NamedTuple):
    """A weak learner: a tree whose leaves have their votes."""

    nodes: Array  # NODE; children come after their parent
    sets: Array  # for each split on categories, a bit for each category that goes left
    stats: Array  # for each node: its classes' shares of the root's weight, its targets' variance, or nothing
    leaves: Array  # which nodes are leaves
    leaf_votes: Votes

    def find_leaves(self, X: Matrix) -> Array:
        """For each row, the place among `leaves` of the one that it ends in."""
        if isinstance(X, QuantisedMatrix):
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
        """The first of the model's scores that the tree adds to."""
        return int(self.leaf_votes.outputs[0])

    def shifted(self, outputs: int) -> Self:
        """The same tree, adding to the scores that many places later."""
        return self._replace(leaf_votes=Votes(self.leaf_votes.values, self.leaf_votes.outputs + outputs))

    def scaled(self, factor: float) -> Self:
        return self._replace(leaf_votes=Votes(self.leaf_votes.values * factor, self.leaf_votes.outputs))


class GrownTree:
    """The `Hypothesis` of the built-in learner. It copies what it needs of the arrays in which it grew."""

    summary: Array  # for each leaf, its mean target or its weight in each channel
    _stats: Array
    order: LeafOrder | None = None  # under monotone constraints

    def __init__(self, nodes: Array, sets: Array, leaves: Array, row_leaves: RowLeaves) -> None:
        self.nodes = np.frombuffer(nodes.tobytes(), NODE)  # much faster than a copy field by field
        self.leaf_nodes = leaves[: (len(nodes) + 1) // 2].copy()
        self._sets, self._row_leaves = sets[: len(nodes)].copy(), row_leaves

    @classmethod
    def of_targets(cls, nodes: Array, work: Array, sets: Array, leaves: Array, centre: float, rows: RowLeaves) -> Self:
        """A regression tree, whose targets were summed about `centre`."""
        tree = cls(nodes, sets, leaves, rows)
        tree._stats = work["variance"][: len(nodes), None].copy()
        tree.summary = work["mean"][tree.leaf_nodes] + centre
        return tree

    @classmethod
    def of_weights(cls, nodes: Array, sums: Array, sets: Array, leaves: Array, classes: bool, rows: RowLeaves) -> Self:
        """A tree on classes, or else on many labels, for which it keeps no statistics."""
        tree = cls(nodes, sets, leaves, rows)
        tree._stats = (sums / tree.nodes["weight"][0]).astype(np.float32) if classes else np.empty((len(nodes), 0))
        tree.summary = sums.take(tree.leaf_nodes, axis=0)
        return tree

    def leaf_weights(self) -> Array:
        return self.nodes["weight"][self.leaf_nodes]

    def monotone(self, values: Array) -> Array:
        """A value for each leaf, changed as little as it takes to keep to any monotone constraints."""
        return self.order.pooled(self.nodes, self._sets, self.leaf_nodes, values) if self.order else values

    def unexplained(self) -> float:
        """The share of the targets' variance that the tree leaves."""
        whole = self.nodes["weight"][0] * self._stats[0, 0]
        return max(0.0, 1 - np.add.reduce(self.nodes["gain"]) / whole) if whole else 0.0

    def leaves(self) -> Array:
        """Each training row's leaf. Ask before the learner grows its next tree."""
        return self._row_leaves(self.leaf_nodes)

    def weak_learner(self, votes: Votes) -> Tree:
        return Tree(self.nodes, self._sets, self._stats, self.leaf_nodes, votes)


@dataclass(frozen=True, eq=False)
class Forest(Sequence[Tree]):
    """Trees laid end to end. Weights, gains and class weights are shares of their root's weight."""

    nodes: Array
    sets: Array
    stats: Array
    values: Array  # (nodes, 1 or scores); zero except in leaves
    starts: Array  # each tree's first node, then the number of nodes

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, NODE), np.empty((0, 0), np.uint8), np.empty((0, 1)), np.empty((0, 1)), np.zeros(1, int))

    @classmethod
    def join(cls, trees: Sequence[Tree]) -> Self:
        """Lay trees end to end, and turn their weights and gains into shares of each root's weight."""
        # As bytes, because NumPy copies records slowly, field by field.
        nodes = np.concatenate([tree.nodes.view(np.uint8) for tree in trees]).view(NODE)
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

    def widened_sets(self, splits: Array, width: int) -> Array:
        """The sets of these nodes, `width` bytes wide. The added categories go where missing values do."""
        sets = _like_missing(splits["missing_left"], width)
        sets[:, : self.sets.shape[1]] = self.sets[splits["category_set"]]
        return sets

    def followed_by(self, other: "Forest") -> "Forest":
        """Both forests' trees in one. It has no statistics, since only some trees have them."""
        nodes = np.concatenate([self.nodes.view(np.uint8), other.nodes.view(np.uint8)]).view(NODE)
        width = max(self.sets.shape[1], other.sets.shape[1])
        sets = [part.widened_sets(part.nodes[part.nodes["category_set"] >= 0], width) for part in (self, other)]
        nodes["category_set"][nodes["category_set"] >= 0] = np.arange(sum(map(len, sets)))
        values = np.vstack([self.values, other.values])
        starts = np.append(self.starts, len(self.nodes) + other.starts[1:])
        return Forest(nodes, np.vstack(sets), np.empty((len(nodes), 0)), values, starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> Tree:  # type: ignore[override]
        index = range(len(self))[index]  # which checks it, and counts a negative index from the end
        part = slice(self.starts[index], self.starts[index + 1])
        nodes = self.nodes[part]
        leaves = np.flatnonzero(nodes["column"] < 0)
        return Tree(
            nodes, self.sets, self.stats[part], leaves, Votes(self.values[part][leaves], nodes["output"][leaves])
        )


def _like_missing(missing_left: Array, width: int) -> Array:
    """For each split, a set of `width` bytes that sends every category where missing values go."""
    sets = np.zeros((len(missing_left), width), np.uint8)
    sets[missing_left] = 255
    return sets


def _join_sets(trees: Sequence[Tree], nodes: Array) -> Array:
    """Gather the trees' sets of categories, and renumber them in `nodes`.

    Categories that were added since a tree grew go where missing values do.
    """
    uses = nodes["category_set"] >= 0
    sets = _like_missing(nodes["missing_left"][uses], max(tree.sets.shape[1] for tree in trees))
    if not len(sets):
        return sets
    at = 0
    for tree in trees:
        own = tree.nodes["category_set"]
        bits = tree.sets[own[own >= 0]]
        sets[at : at + len(bits), : bits.shape[1]] = bits
        at += len(bits)
    nodes["category_set"][uses] = np.arange(len(sets))
    return sets


def find_leaves(raw: RawMatrix, nodes: Array, sets: Array, rows: Array, out: Array) -> None:
    """Write out[row], for each of `rows`, as the position of its leaf among a tree's leaves. It reorders `rows`."""
    space = np.empty(len(rows) + 3 * len(nodes), np.uint32)
    predictor_kernels.descend(raw, read_only_view(nodes), read_only_view(sets), rows, out, space)


# Facts about a forest's nodes, found a level at a time for all trees at once


class SplitsAtDepth(NamedTuple):
    parents: Array  # the splits at one depth
    left: Array  # their left children, each followed by its sibling


def splits_by_depth(forest: Forest) -> list[SplitsAtDepth]:
    """The forest's splits at each depth, from the roots down."""
    found, here = [], forest.starts[:-1]
    roots, splits, left = here, forest.nodes["column"] >= 0, forest.nodes["left"]
    while splits[here].any():
        here, roots = here[splits[here]], roots[splits[here]]
        found.append(SplitsAtDepth(here, roots + left[here]))
        here, roots = np.concatenate([found[-1].left, found[-1].left + 1]), np.concatenate([roots, roots])
    return found


def row_shares(forest: Forest, by_depth: list[SplitsAtDepth]) -> Array:
    """The share of its tree's training rows that reached each node."""
    shares, rows = np.ones(len(forest.nodes)), forest.nodes["rows"]
    for parents, left in by_depth:
        each = shares[parents] / (rows[left] + rows[left + 1])
        shares[left], shares[left + 1] = each * rows[left], each * rows[left + 1]
    return shares


def effective_splits(forest: Forest) -> Array:
    """Which nodes are splits that make a difference, because not all the leaves below them vote alike."""
    values, outputs, decides = forest.values.copy(), forest.nodes["output"].copy(), np.zeros(len(forest.nodes), bool)
    for parents, left in reversed(splits_by_depth(forest)):
        differ = (values[left] != values[left + 1]).any(axis=1) | (outputs[left] != outputs[left + 1])
        decides[parents] = differ | decides[left] | decides[left + 1]
        values[parents], outputs[parents] = values[left], outputs[left]
    return decides
