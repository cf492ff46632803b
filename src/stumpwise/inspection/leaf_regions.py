"""A forest's leaves as boxes: for each feature on a leaf's path, the region of its bins that leads there.

A leaf's vote times the indicators of its regions is a product of functions of one feature each. So whatever is linear
in the votes, as partial dependence is, comes from sums over regions, and no row has to be predicted.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from stumpwise.core.schema import Schema
from stumpwise.core.terms import Axis
from stumpwise.inspection import structure
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest

_BLOCK_CELLS = 1 << 22  # of sets' bits that are unpacked at once


def packed(bits: Array) -> Array:
    """Each line of a boolean matrix as 64-bit words."""
    words = np.zeros((len(bits), -(-bits.shape[1] // 64)), np.uint64)
    words.view(np.uint8)[:, : -(-bits.shape[1] // 8)] = np.packbits(bits, axis=1)
    return words


class Intervals(NamedTuple):
    """Regions of a feature that is split by thresholds: bins low to high - 1, and perhaps the last, for missing."""

    low: Array
    high: Array
    missing: Array
    n_bins: int

    def by_bin(self, amounts: Array) -> Array:
        """For each bin, the sum of the lines of `amounts` of the regions that hold it."""
        steps = np.zeros((self.n_bins, amounts.shape[1]))
        np.add.at(steps, self.low, amounts)
        np.subtract.at(steps, self.high, amounts)
        sums = steps.cumsum(axis=0)
        sums[-1] = amounts[self.missing].sum(axis=0)
        return sums

    def by_region(self, amounts: Array) -> Array:
        """For each region, the sum of the lines of `amounts` of its bins."""
        below = amounts.cumsum(axis=0) - amounts
        return below[self.high] - below[self.low] + self.missing[:, None] * amounts[-1]

    def members(self, bins: Array) -> Array:
        """For each region, a bit for each of `bins`: whether it holds that one."""
        ends, places = np.unique([self.low, self.high], return_inverse=True)
        below, (low, high) = packed(bins < ends[:, None]), places.reshape(2, -1)
        words = below[high] ^ below[low]
        words[self.missing] |= packed(bins[None] == self.n_bins - 1)
        return words


class Sets(NamedTuple):
    """Regions of a column of categories, with the methods of `Intervals`.

    Categories that no split tells apart are one kind. Splits by their means leave few kinds, and few distinct sets.
    """

    kinds: Array  # of each bin
    bits: Array  # for each distinct set, a bit for each kind
    places: Array  # of each region among those

    def _blocks(self, length: int = 0) -> list[slice]:
        step = max(1, _BLOCK_CELLS // max(length, 8 * self.bits.shape[1]))
        return [slice(start, start + step) for start in range(0, len(self.bits), step)]

    def _holds(self, block: slice) -> Array:
        return np.unpackbits(self.bits[block], axis=1)

    def by_bin(self, amounts: Array) -> Array:
        by_set = sums_by(self.places, amounts, len(self.bits))
        return np.sum([self._holds(block).T @ by_set[block] for block in self._blocks()], axis=0)[self.kinds]

    def by_region(self, amounts: Array) -> Array:
        by_kind = sums_by(self.kinds, amounts, 8 * self.bits.shape[1])
        return np.concatenate([self._holds(block) @ by_kind for block in self._blocks()])[self.places]

    def members(self, bins: Array) -> Array:
        parts = [packed(self._holds(block).take(self.kinds[bins], axis=1)) for block in self._blocks(len(bins))]
        return np.concatenate(parts)[self.places]


def sums_by(places: Array, amounts: Array, size: int) -> Array:
    """`np.bincount` for the lines of a matrix."""
    width = amounts.shape[1]
    cells = places[:, None] * width + np.arange(width)
    return np.bincount(cells.ravel(), amounts.ravel(), size * width).reshape(size, width)


def _distinct(lines: Array) -> tuple[Array, Array]:
    """The distinct lines of a matrix of bytes, and each line's place among them."""
    whole = np.ascontiguousarray(lines).view(f"V{lines.shape[1]}")[:, 0]
    _, first, places = np.unique(whole, return_index=True, return_inverse=True)
    return lines[first], places


class Feature(NamedTuple):
    """The splits on one feature. Split k bounds region 2k on its left and 2k + 1 on its right."""

    splits: Array  # their nodes
    children: Array  # each region's node
    outer: Array  # for each region, the one of this feature that its split divides, or -1 if it is the first
    leaves: Array  # ascending: the leaves below any of the splits
    last: Array  # for each of those, its narrowest region

    def narrowed(self, combine: np.ufunc, own: Array) -> Array:
        """Combine each region's entry with those of all that it lies in, by doubling the steps outwards."""
        found, outer = own.copy(), self.outer.copy()
        while len(inner := np.flatnonzero(outer >= 0)):
            found[inner] = combine(found[inner], found[outer[inner]])
            outer[inner] = outer[outer[inner]]
        return found


def split_features(forest: Forest) -> dict[int, Feature]:
    """Those that the forest splits on, in order."""
    if not (by_depth := structure.levels(forest)):
        return {}
    columns = forest.nodes["column"]
    tested = np.full(len(columns) + 1, -1)  # by each node's parent. The spare last entry is for node -1
    outer, lefts, lines = np.full((3, len(columns) + 1), -1)
    paths, found = np.empty((1, 0), np.intp), []
    for parents, left in by_depth:
        # A line of `paths` has a node's ancestors and itself, with -1 for those that a later test has narrowed.
        above, children = paths[lines[parents]], np.concatenate([left, left + 1])
        same = tested[above] == columns[parents, None]
        lefts[parents], lines[children] = left, np.arange(len(children))
        tested[children] = np.tile(columns[parents], 2)
        outer[children] = np.tile(np.where(same, above, -1).max(axis=1, initial=-1), 2)
        paths = np.column_stack([np.tile(np.where(same, -1, above), (2, 1)), children])
        ends, places = np.nonzero((paths >= 0) & (columns[children, None] < 0))
        found.append((children[ends], paths[ends, places]))
    leaves, last = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(tested[last] * len(columns) + leaves)
    leaves, last = leaves[order], last[order]
    splits = np.argsort(columns, kind="stable")[(columns < 0).sum() :]
    used, firsts = np.unique(columns[splits], return_index=True)
    bounds, numbers, by_feature = np.searchsorted(tested[last], [*used, used[-1] + 1]), np.full_like(tested, -1), {}
    for k, own in enumerate(np.split(splits, firsts[1:])):
        children, part = (lefts[own, None] + [0, 1]).ravel(), slice(bounds[k], bounds[k + 1])
        numbers[children] = np.arange(len(children))
        by_feature[int(used[k])] = Feature(own, children, numbers[outer[children]], leaves[part], numbers[last[part]])
    return by_feature


def _regions(forest: Forest, feature: Feature, axis: Axis, schema: Schema) -> Intervals | Sets:
    nodes = forest.nodes[feature.splits]
    if axis.edges is None:
        return _sets(forest, feature, nodes, axis.size)
    tops = [0, 1] if axis.feature >= schema.n_columns else np.append(axis.edges, np.inf)
    cuts = np.searchsorted(tops, finite_below(nodes["threshold"]), "right")
    low, high = np.zeros(2 * len(cuts), np.intp), np.full(2 * len(cuts), axis.size - 1)
    high[::2] = low[1::2] = cuts
    low, high = feature.narrowed(np.maximum, low), feature.narrowed(np.minimum, high)
    missing = feature.narrowed(np.logical_and, (nodes["missing_left"][:, None] ^ [False, True]).ravel())
    return Intervals(low, np.maximum(low, high), missing, axis.size)


def finite_below(thresholds: Array) -> Array:
    """An axis has no infinite edge, so the least double stands for minus infinity."""
    return np.maximum(thresholds, np.finfo(np.float64).min)


def _sets(forest: Forest, feature: Feature, nodes: Array, n_bins: int) -> Sets:
    tests = np.column_stack(
        [forest.widened_sets(nodes, max(forest.sets.shape[1], -(-n_bins // 8))), nodes["missing_left"]]
    )
    tests, places = _distinct(tests)
    goes_left = np.unpackbits(tests, axis=1, count=n_bins, bitorder="little")
    goes_left[:, -1] = tests[:, -1]
    first, kinds = np.unique(_distinct(np.packbits(goes_left, axis=0).T)[1], return_index=True, return_inverse=True)[1:]
    left = np.packbits(goes_left[:, first], axis=1)[places]
    sides = np.stack([left, ~left], axis=1).reshape(2 * len(left), -1)
    return Sets(kinds, *_distinct(feature.narrowed(np.bitwise_and, sides)))


class Boxes(NamedTuple):
    """A forest's leaves, on axes that have a bin for each category and an edge at each threshold."""

    forest: Forest
    features: dict[int, Feature]
    regions: dict[int, Intervals | Sets]

    @classmethod
    def of(cls, forest: Forest, features: dict[int, Feature], axes: Mapping[int, Axis], schema: Schema) -> Self:
        return cls(forest, features, {j: _regions(forest, own, axes[j], schema) for j, own in features.items()})
