"""Facts about a forest's nodes, found a level at a time for all trees at once."""

from typing import NamedTuple

import numpy as np

from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest


class SplitsAtDepth(NamedTuple):
    parents: Array  # the splits at one depth
    left: Array  # their left children, each followed by its sibling


def levels(forest: Forest) -> list[SplitsAtDepth]:
    """From the roots down."""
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


def deciding(forest: Forest) -> Array:
    """Which nodes are splits that make a difference: not all the leaves below them vote alike."""
    values, outputs, decides = forest.values.copy(), forest.nodes["output"].copy(), np.zeros(len(forest.nodes), bool)
    for parents, left in reversed(levels(forest)):
        differ = (values[left] != values[left + 1]).any(axis=1) | (outputs[left] != outputs[left + 1])
        decides[parents] = differ | decides[left] | decides[left + 1]
        values[parents], outputs[parents] = values[left], outputs[left]
    return decides
