"""A forest's leaves as boxes: for each feature on a leaf's path, the region of its bins that leads there.

A leaf's vote times the indicators of its regions is a product of functions of one feature each. So whatever is linear
in the votes, as partial dependence is, comes from sums over regions, and no row has to be predicted.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from stumpwise.data.matrix import frozen
from stumpwise.data.schema import Schema
from stumpwise.models.terms import Axis
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree import forest as structure
from stumpwise.tree.forest import Forest
from stumpwise.tree.structs import in_set

# MERGED inspection.leaf_regions: A forest's leaves as boxes: for each feature on a leaf's path, the region of its bins
# that leads there.
#
# A leaf's vote times the indicators of its regions is a product of functions of one feature each. So whatever is linear
# in the votes, as partial dependence is, comes from sums over regions, and no row has to be predicted.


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


# MERGED inspection.stand_in_kernels: Moving made-up rows until a forest's splits divide them as they did the training
# rows.


SPLIT = np.dtype(
    [
        ("node", "i8"),  # counted from the forest's first, as `left` is
        ("left", "i8"),
        ("place", "i8"),  # of its feature, among the lines of `bins`
        ("last", "i8"),  # the feature's bin for missing values
        ("cut", "i8"),  # bins below this go left
        ("category_set", "i8"),
        ("missing_left", "?"),
        ("left_share", "f8"),  # of its training rows
    ],
    align=True,
)


class Rows(NamedTuple):
    bins: Array  # by feature and row
    order: Array  # a node's rows are order[starts[node]:stops[node]]
    starts: Array
    stops: Array
    draws: Array  # random whole numbers, so many that they may be used again and again


@inline
def _goes_left(code: int, split: Record, sets: Array) -> bool:
    if code == split.last or (split.category_set >= 0 and code >= 8 * sets.shape[1]):
        return split.missing_left
    return in_set(sets[split.category_set], code) if split.category_set >= 0 else code < split.cut


@inline
def _draw(draws: Array, turn: int, count: int) -> int:
    return draws[turn % len(draws)] % count


@inner
def _partition(own: Array, bins: Array, split: Record, sets: Array) -> int:
    """Put the rows that go left first, and count them."""
    n_left = 0
    for i in range(len(own)):
        if _goes_left(np.int64(bins[own[i]]), split, sets):
            own[i], own[n_left] = own[n_left], own[i]
            n_left += 1
    return n_left


@inner
def _bin_across(split: Record, sets: Array, to_left: bool, across: Array, bins: Array, draw: int) -> int:
    """For a row that is to join those `across`: the category of one of them, or else the number nearest to the cut."""
    if len(across):
        code = bins[across[draw % len(across)]]
        if split.category_set >= 0 or code == split.last:
            return code
    if split.category_set < 0:
        return split.cut - 1 if to_left else split.cut
    for k in range(split.last):
        if _goes_left((draw + k) % split.last, split, sets) == to_left:
            return (draw + k) % split.last
    return split.last


@inner
def _move(split: Record, sets: Array, to_left: bool, count: int, here: Array, across: Array, rows: Rows) -> None:
    """Send so many of the rows `here` across. Numbers nearest the cut go first, which disturbs other splits least."""
    bins, turn, n_missing = rows.bins[split.place], 7 * split.node, 0
    for i in range(len(here)):
        other = i + _draw(rows.draws, turn + i, len(here) - i)
        here[i], here[other] = here[other], here[i]
    for i in range(count):  # the first are now a fair draw, in which missing values go in proportion
        if split.category_set >= 0 or bins[here[i]] == split.last:
            here[i], here[n_missing] = here[n_missing], here[i]
            n_missing += 1
    chosen = n_missing
    while chosen < count:
        nearest = split.last if to_left else -1
        for i in range(chosen, len(here)):
            code = np.int64(bins[here[i]])
            if code != split.last:
                nearest = min(nearest, code) if to_left else max(nearest, code)
        for i in range(chosen, len(here)):
            if bins[here[i]] == nearest and chosen < count:
                here[i], here[chosen] = here[chosen], here[i]
                chosen += 1
    for i in range(count):
        bins[here[i]] = _bin_across(split, sets, to_left, across, bins, rows.draws[(3 * turn + i) % len(rows.draws)])


@kernel
def match_splits(splits: Array, sets: Array, rows: Rows) -> None:
    """One split after another. A tree's are together, parents first, and its root starts with all the rows."""
    for k in range(len(splits)):
        split = splits[k]
        start, stop = rows.starts[split.node], rows.stops[split.node]
        own, bins = rows.order[start:stop], rows.bins[split.place]
        n_left = _partition(own, bins, split, sets)
        lacking = split.left_share * len(own) - n_left
        count = np.int64(abs(lacking) + 1e-6)  # a fraction of a row is let be
        if count:
            left, right = own[:n_left], own[n_left:]
            here, across = (right, left) if lacking > 0 else (left, right)
            _move(split, sets, lacking > 0, count, here, across, rows)
            n_left = _partition(own, bins, split, sets)
        rows.starts[split.left], rows.stops[split.left] = start, start + n_left
        rows.starts[split.left + 1], rows.stops[split.left + 1] = start + n_left, stop


# MERGED inspection.stand_ins: Made-up rows that stand in for the training rows, which a model does not keep.
#
# Partial dependence averages over rows. Friedman's (2001) recursion needs none, since it weighs a split's sides by
# their training rows. But below a split on the column in question those weights hold only for that side's values, so
# where columns are correlated it strays far from the average over real rows: by 25% of the curves' standard deviation
# on adult, and 49% on ames. The same counts say much about how the rows were spread, though. So rows are drawn at
# random, and then moved as little as will make every split divide them as it did the real ones, in the manner of
# iterative proportional fitting. The curves over such rows are off by 2% and 10%, and by less where terms have counted
# the columns.


_SWEEPS = 3  # through the forest. On adult, ames and diamonds, 32 were hardly better
_FIRST_STEPS = 10
_DRAWS = 1 << 16


def apportioned(weights: Array, total: int) -> Array:
    """Whole numbers that add up to `total`, each within 1 of its share."""
    below = np.rint(weights.ravel().cumsum() / (weights.sum() or 1) * total)
    return np.diff(below, prepend=0).astype(np.int64).reshape(weights.shape)


def spread_over(totals: Array, places: Array, counts: Array) -> Array:
    """Share each of `totals` among the finer bins that have its place, by their `counts`, or evenly if all are 0."""
    counts = counts + (np.bincount(places, counts) == 0)[places]
    return totals[places] * counts / np.bincount(places, counts)[places]


def _first_shares(boxes: Boxes, feature: Feature, axis: Axis, schema: Schema) -> Array:
    """A feature's rows by bin, from its own splits alone: some steps of Turnbull's (1976) estimate from intervals."""
    j, regions, shares = axis.feature, boxes.regions[axis.feature], np.ones((axis.size, 1))
    gaps = (schema.usual_gaps or {}).get(j, 0.0) if j in schema.ordered or j not in schema.categories else 0.0
    rows = boxes.forest.nodes["rows"][feature.children] * (feature.outer < 0)
    for _ in range(_FIRST_STEPS):
        shares[:-1] *= (1 - gaps) / (shares[:-1].sum() or 1)
        shares[-1] = gaps
        held = regions.by_region(shares)
        shares = shares * regions.by_bin(np.divide(rows[:, None], held, out=np.zeros_like(held), where=held > 1e-9))
    return np.maximum(shares[:, 0], 0)


def _splits(boxes: Boxes, axes: Mapping[int, Axis]) -> Array:
    """The last tree's come first, so that the early trees, whose splits are the evenest, have the last word."""
    nodes, parts = boxes.forest.nodes, []
    for place, (j, feature) in enumerate(boxes.features.items()):
        own, (left, right) = np.zeros(len(feature.splits), SPLIT), feature.children.reshape(-1, 2).T
        own["node"], own["left"], own["place"], own["last"] = feature.splits, left, place, axes[j].size - 1
        own["left_share"] = nodes["rows"][left] / (nodes["rows"][left] + nodes["rows"][right])
        if isinstance(regions := boxes.regions[j], Intervals):
            own["cut"] = regions.high[::2]
        parts.append(own)
    splits = np.concatenate(parts).astype(SPLIT)
    for name in ("category_set", "missing_left"):
        splits[name] = nodes[name][splits["node"]]
    return splits[np.lexsort((splits["node"], -np.searchsorted(boxes.forest.starts, splits["node"], "right")))]


def _recount(bins: Array, shares: Array, random: np.random.Generator) -> None:
    """Move rows out of the bins that have more than their share, and in the same order into those that lack some."""
    order = random.permutation(len(bins))
    order = order[np.argsort(bins[order], kind="stable")]
    counts, wanted = np.bincount(bins, minlength=len(shares)), apportioned(shares, len(bins))
    spare = np.arange(len(bins)) >= (counts.cumsum() - counts + wanted)[bins[order]]
    bins[order[spare]] = np.repeat(np.arange(len(shares)), np.maximum(wanted - counts, 0))


def stand_ins(
    boxes: Boxes, axes: Mapping[int, Axis], known: Mapping[int, tuple[Array, Array]], schema: Schema, count: int
) -> dict[int, Array]:
    """For each feature that the trees split on, the bins of so many rows.

    Where a term has counted a feature's rows, `known` has those counts, and each bin's place among the term's.
    """
    if not boxes.features:
        return {}
    random, bins = np.random.default_rng(0), np.empty((len(boxes.features), count), np.int32)
    for line, (j, feature) in zip(bins, boxes.features.items(), strict=True):
        shares = _first_shares(boxes, feature, axes[j], schema)
        shares = spread_over(*known[j], shares) if j in known else shares + (not shares.any())
        line[:] = random.permutation(np.repeat(np.arange(len(shares)), apportioned(shares, count)))
    splits, n_nodes = frozen(_splits(boxes, axes)), len(boxes.forest.nodes)
    for _ in range(_SWEEPS):
        ends = np.zeros(n_nodes, np.int64), np.full(n_nodes, count)
        rows = Rows(bins, np.arange(count), *ends, random.integers(1 << 62, size=_DRAWS))
        match_splits(splits, frozen(np.ascontiguousarray(boxes.forest.sets)), rows)
        for line, j in zip(bins, boxes.features, strict=True):
            if j in known:
                _recount(line, spread_over(*known[j], np.bincount(line, minlength=axes[j].size)), random)
    return dict(zip(boxes.features, bins, strict=True))
