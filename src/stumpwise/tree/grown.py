"""A tree that has its leaves, and is yet to vote."""

from collections.abc import Callable
from typing import Self

import numpy as np

from stumpwise.core.model import Votes
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Tree
from stumpwise.tree.layout import NODE

RowLeaves = Callable[[Array], Array]  # for every row, the position of its node among these leaves


class GrownTree:
    """The `Hypothesis` of the built-in learner. It copies what it needs of the arrays in which it grew."""

    summary: Array
    _stats: Array

    def __init__(self, nodes: Array, sets: Array, leaves: Array, row_leaves: RowLeaves) -> None:
        self.nodes = np.frombuffer(nodes.tobytes(), NODE)  # much faster than a copy field by field
        self.leaf_nodes = leaves[: (len(nodes) + 1) // 2].copy()
        self._sets, self._row_leaves = sets[: len(nodes)].copy(), row_leaves

    @classmethod
    def of_targets(cls, nodes: Array, work: Array, sets: Array, leaves: Array, centre: float, rows: RowLeaves) -> Self:
        tree = cls(nodes, sets, leaves, rows)
        tree._stats = work["variance"][: len(nodes), None].copy()
        tree.summary = work["mean"][tree.leaf_nodes] + centre
        return tree

    @classmethod
    def of_weights(cls, nodes: Array, sums: Array, sets: Array, leaves: Array, classes: bool, rows: RowLeaves) -> Self:
        tree = cls(nodes, sets, leaves, rows)
        tree._stats = (sums / tree.nodes["weight"][0]).astype(np.float32) if classes else np.empty((len(nodes), 0))
        tree.summary = sums.take(tree.leaf_nodes, axis=0)
        return tree

    def leaf_weights(self) -> Array:
        return self.nodes["weight"][self.leaf_nodes]

    def unexplained(self) -> float:
        """The share of the targets' variance that the tree leaves."""
        whole = self.nodes["weight"][0] * self._stats[0, 0]
        return max(0.0, 1 - np.add.reduce(self.nodes["gain"]) / whole) if whole else 0.0

    def leaves(self) -> Array:
        return self._row_leaves(self.leaf_nodes)

    def weak_learner(self, votes: Votes) -> Tree:
        return Tree(self.nodes, self._sets, self._stats, self.leaf_nodes, votes)
