"""A forest's leaves as boxes, and synthetic rows that fill those boxes as the training rows did.

The tests on a leaf's path confine each feature to a region: an interval of its bins, or a set of its categories. So

    the forest's score at x = Σ over leaves of  the leaf's vote × Π over its features j of [x_j is in its region of j].

Each factor depends on one feature alone. Whatever is linear in the votes, as partial dependence is, therefore comes
from sums over regions, and no row has to be predicted. `partial_dependence` takes those sums.

It also needs rows to average over, and a model keeps none. The second half of this file makes some up.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from stumpwise.data.matrix import read_only_view
from stumpwise.data.schema import Schema
from stumpwise.models.terms import Axis
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.forest import Forest, splits_by_depth
from stumpwise.tree.structs import in_set

_BLOCK_CELLS = 1 << 22  # of sets' bits that are unpacked at once


def pack_bits(bits: Array) -> Array:
    """Each row of a boolean matrix as 64-bit words."""
    words = np.zeros((len(bits), -(-bits.shape[1] // 64)), np.uint64)
    words.view(np.uint8)[:, : -(-bits.shape[1] // 8)] = np.packbits(bits, axis=1)
    return words


class Intervals(NamedTuple):
    """The regions of a feature that is split by thresholds.

    Region k holds bins low[k] to high[k] - 1, and if missing[k] also the last bin, which is for missing values.
    """

    low: Array
    high: Array
    missing: Array
    n_bins: int

    def by_bin(self, amounts: Array) -> Array:
        """For each bin, the sum of `amounts[k]` over the regions k that hold it."""
        # An amount comes in at its region's first bin and goes out after its last, so a running sum gives them all.
        steps = np.zeros((self.n_bins, amounts.shape[1]))
        np.add.at(steps, self.low, amounts)
        np.subtract.at(steps, self.high, amounts)
        sums = steps.cumsum(axis=0)
        sums[-1] = amounts[self.missing].sum(axis=0)
        return sums

    def by_region(self, amounts: Array) -> Array:
        """For each region, the sum of `amounts[b]` over its bins b."""
        below = amounts.cumsum(axis=0) - amounts
        return below[self.high] - below[self.low] + self.missing[:, None] * amounts[-1]

    def members(self, bins: Array) -> Array:
        """For each region, a bit for each row: whether the region holds the row's entry in `bins`."""
        ends, places = np.unique([self.low, self.high], return_inverse=True)
        low, high = places.reshape(2, -1)
        below = pack_bits(bins < ends[:, None])
        words = below[high] ^ below[low]  # below the upper end, but not below the lower
        words[self.missing] |= pack_bits(bins[None] == self.n_bins - 1)
        return words


class CategorySets(NamedTuple):
    """The regions of a column of categories, with the methods of `Intervals`.

    Categories that no split tells apart are one kind, and equal sets are stored once. Splits on the categories' target
    means leave few kinds and few distinct sets, however many categories and splits there are.
    """

    kinds: Array  # of each bin
    bits: Array  # for each distinct set, a bit for each kind
    places: Array  # each region's set

    def _blocks(self, length: int = 0) -> list[slice]:
        """The sets, in blocks that are small enough to unpack, even to `length` bits each."""
        step = max(1, _BLOCK_CELLS // max(length, 8 * self.bits.shape[1]))
        return [slice(start, start + step) for start in range(0, len(self.bits), step)]

    def _holds(self, block: slice) -> Array:
        return np.unpackbits(self.bits[block], axis=1)

    def by_bin(self, amounts: Array) -> Array:
        by_set = sum_by_place(self.places, amounts, len(self.bits))
        return np.sum([self._holds(block).T @ by_set[block] for block in self._blocks()], axis=0)[self.kinds]

    def by_region(self, amounts: Array) -> Array:
        by_kind = sum_by_place(self.kinds, amounts, 8 * self.bits.shape[1])
        return np.concatenate([self._holds(block) @ by_kind for block in self._blocks()])[self.places]

    def members(self, bins: Array) -> Array:
        parts = [pack_bits(self._holds(block).take(self.kinds[bins], axis=1)) for block in self._blocks(len(bins))]
        return np.concatenate(parts)[self.places]


def sum_by_place(places: Array, amounts: Array, size: int) -> Array:
    """`np.bincount` for the rows of a matrix: row k of the result adds up the `amounts` whose place is k."""
    width = amounts.shape[1]
    cells = places[:, None] * width + np.arange(width)
    return np.bincount(cells.ravel(), amounts.ravel(), size * width).reshape(size, width)


def _distinct_rows(lines: Array) -> tuple[Array, Array]:
    """The distinct rows of a matrix of bytes, and each row's place among them."""
    whole = np.ascontiguousarray(lines).view(f"V{lines.shape[1]}")[:, 0]
    _, first, places = np.unique(whole, return_index=True, return_inverse=True)
    return lines[first], places


class FeatureSplits(NamedTuple):
    """All the forest's splits on one feature. Split k bounds region 2k on its left and 2k + 1 on its right."""

    splits: Array  # their nodes
    children: Array  # each region's node
    outer: Array  # for each region, the region of this feature that its split divides, or -1 if there is none
    leaves: Array  # ascending: the leaves below any of the splits
    last: Array  # for each of those leaves, its narrowest region

    def intersected(self, combine: np.ufunc, own: Array) -> Array:
        """Combine each region's `own` bound with those of all the regions that it lies in.

        Each pass doubles how far `outer` reaches, so a chain of n tests on the feature takes log n passes.
        """
        found, outer = own.copy(), self.outer.copy()
        while len(nested := np.flatnonzero(outer >= 0)):
            found[nested] = combine(found[nested], found[outer[nested]])
            outer[nested] = outer[outer[nested]]
        return found


def splits_by_feature(forest: Forest) -> dict[int, FeatureSplits]:
    """The splits on each feature that the forest uses, in the features' order."""
    by_depth = splits_by_depth(forest)
    if not by_depth:
        return {}
    # Here a region goes by its node. By node, with a spare last entry for node -1: the feature that its parent tests,
    # the region of that feature that it lies in, its left child, and its row of `paths`.
    columns = forest.nodes["column"]
    tested, outer, lefts, path_of = np.full((4, len(columns) + 1), -1)

    # Go down all the trees a level at a time. A row of `paths` has a node's ancestors below the root and then itself,
    # with -1 for those that a later test on the same feature has narrowed. What is left at a leaf is its box.
    paths, found = np.empty((1, 0), np.intp), []
    for parents, left in by_depth:
        above, children = paths[path_of[parents]], np.concatenate([left, left + 1])
        same = tested[above] == columns[parents, None]
        lefts[parents], path_of[children] = left, np.arange(len(children))
        tested[children] = np.tile(columns[parents], 2)
        outer[children] = np.tile(np.where(same, above, -1).max(axis=1, initial=-1), 2)
        paths = np.column_stack([np.tile(np.where(same, -1, above), (2, 1)), children])
        ends, places = np.nonzero((paths >= 0) & (columns[children, None] < 0))
        found.append((children[ends], paths[ends, places]))

    # Sort the (leaf, region) pairs and the splits by feature, and number each feature's regions from 0.
    leaves, last = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(tested[last] * len(columns) + leaves)
    leaves, last = leaves[order], last[order]
    splits = np.argsort(columns, kind="stable")[(columns < 0).sum() :]
    used, firsts = np.unique(columns[splits], return_index=True)
    bounds = np.searchsorted(tested[last], [*used, used[-1] + 1])
    numbers, by_feature = np.full_like(tested, -1), {}
    for k, own in enumerate(np.split(splits, firsts[1:])):
        children, part = (lefts[own, None] + [0, 1]).ravel(), slice(bounds[k], bounds[k + 1])
        numbers[children] = np.arange(len(children))
        by_feature[int(used[k])] = FeatureSplits(
            own, children, numbers[outer[children]], leaves[part], numbers[last[part]]
        )
    return by_feature


def _regions(forest: Forest, feature: FeatureSplits, axis: Axis, schema: Schema) -> Intervals | CategorySets:
    """A feature's regions on its axis: first by each split's own test, and then narrowed by the tests above it."""
    nodes = forest.nodes[feature.splits]
    if axis.edges is None:
        return _category_sets(forest, feature, nodes, axis.size)
    # The greatest value of each bin; a word's are 0 and 1. A split's cut is the number of bins that go left.
    tops = [0, 1] if schema.kind(axis.feature) == "word" else np.append(axis.edges, np.inf)
    cuts = np.searchsorted(tops, finite_thresholds(nodes["threshold"]), "right")
    low, high = np.zeros(2 * len(cuts), np.intp), np.full(2 * len(cuts), axis.size - 1)
    high[::2] = low[1::2] = cuts
    low, high = feature.intersected(np.maximum, low), feature.intersected(np.minimum, high)
    takes_missing = np.column_stack([nodes["missing_left"], ~nodes["missing_left"]]).ravel()
    missing = feature.intersected(np.logical_and, takes_missing)
    return Intervals(low, np.maximum(low, high), missing, axis.size)


def finite_thresholds(thresholds: Array) -> Array:
    """An axis has no infinite edge, so the least double stands for minus infinity."""
    return np.maximum(thresholds, np.finfo(np.float64).min)


def _category_sets(forest: Forest, feature: FeatureSplits, nodes: Array, n_bins: int) -> CategorySets:
    # The distinct tests: a bit for each category that goes left, and a last byte for where missing values go.
    sets = forest.widened_sets(nodes, max(forest.sets.shape[1], -(-n_bins // 8)))
    tests, places = _distinct_rows(np.column_stack([sets, nodes["missing_left"]]))
    goes_left = np.unpackbits(tests, axis=1, count=n_bins, bitorder="little")
    goes_left[:, -1] = tests[:, -1]
    # Bins that go the same way in every test are one kind, which the first of them stands for.
    _, patterns = _distinct_rows(np.packbits(goes_left, axis=0).T)
    _, first, kinds = np.unique(patterns, return_index=True, return_inverse=True)
    left = np.packbits(goes_left[:, first], axis=1)[places]
    sides = np.stack([left, ~left], axis=1).reshape(2 * len(left), -1)
    return CategorySets(kinds, *_distinct_rows(feature.intersected(np.bitwise_and, sides)))


class LeafBoxes(NamedTuple):
    """A forest's leaves, on axes that have a bin for each category and an edge at each threshold."""

    forest: Forest
    features: dict[int, FeatureSplits]
    regions: dict[int, Intervals | CategorySets]

    @classmethod
    def of(cls, forest: Forest, features: dict[int, FeatureSplits], axes: Mapping[int, Axis], schema: Schema) -> Self:
        return cls(forest, features, {j: _regions(forest, own, axes[j], schema) for j, own in features.items()})


# Synthetic rows, in place of the training rows.
#
# Friedman's (2001) recursion finds partial dependence without rows, by weighing a split's sides by their training rows.
# But below a split on the column in question those weights hold only for that side's values, so where columns are
# correlated it strays far from the average over real rows: by 25% of the curves' standard deviation on adult, and 49%
# on ames. The same counts say much about how the rows were spread, though. So each column is drawn at random, and the
# rows are then moved as little as will make every split divide them as it did the real ones, in the manner of iterative
# proportional fitting. The curves over such rows are off by 2% on adult and 10% on ames. Where additive terms have
# counted the columns, as in the searched models of those two tables, they are off by 1% and 3%.

_SWEEPS = 3  # through the forest. On adult, ames and diamonds, 32 were hardly better
_TURNBULL_STEPS = 10  # of the estimate that the rows are drawn from. It can be rough, since the sweeps correct it
_DRAWS = 1 << 16  # random numbers for one sweep, which reuses them


def synthetic_rows(
    boxes: LeafBoxes, axes: Mapping[int, Axis], known: Mapping[int, tuple[Array, Array]], schema: Schema, count: int
) -> dict[int, Array]:
    """`count` synthetic rows, as their bins in each feature that the trees split on. They are the same every time.

    Where a term has counted a feature's rows, `known` has those counts, and each bin's place among the term's.
    """
    if not boxes.features:
        return {}
    random, bins = np.random.default_rng(0), np.empty((len(boxes.features), count), np.int32)
    for line, (j, feature) in zip(bins, boxes.features.items(), strict=True):
        shares = _initial_shares(boxes, feature, axes[j], schema)
        if j in known:
            shares = share_among_bins(*known[j], shares)
        elif not shares.any():
            shares = np.ones(len(shares))
        line[:] = random.permutation(np.repeat(np.arange(len(shares)), apportion(shares, count)))
    splits, n_nodes = read_only_view(_sweep_order(boxes, axes)), len(boxes.forest.nodes)
    for _ in range(_SWEEPS):
        starts, stops = np.zeros(n_nodes, np.int64), np.full(n_nodes, count)
        rows = SyntheticRows(bins, np.arange(count), starts, stops, random.integers(1 << 62, size=_DRAWS))
        _match_splits(splits, read_only_view(np.ascontiguousarray(boxes.forest.sets)), rows)
        # The sweep has moved rows between bins, so restore the counts that are known.
        for line, j in zip(bins, boxes.features, strict=True):
            if j in known:
                _restore_counts(line, share_among_bins(*known[j], np.bincount(line, minlength=axes[j].size)), random)
    return dict(zip(boxes.features, bins, strict=True))


def apportion(weights: Array, total: int) -> Array:
    """Whole numbers in proportion to `weights` that add up to `total`, each within 1 of its exact share."""
    below = np.rint(weights.ravel().cumsum() / (weights.sum() or 1) * total)
    return np.diff(below, prepend=0).astype(np.int64).reshape(weights.shape)


def share_among_bins(totals: Array, places: Array, counts: Array) -> Array:
    """Share each of `totals` among the finer bins that have its place, by their `counts`, or evenly if all are 0."""
    all_zero = np.bincount(places, counts) == 0
    counts = np.where(all_zero[places], 1, counts)
    return totals[places] * counts / np.bincount(places, counts)[places]


def _initial_shares(boxes: LeafBoxes, feature: FeatureSplits, axis: Axis, schema: Schema) -> Array:
    """A feature's rows by bin, from its own splits alone: some steps of Turnbull's (1976) estimate from intervals.

    Each step shares every region's training rows among its bins, in proportion to the estimate so far. Only the first
    split on the feature along a path counts, since those below it divide the same rows again.
    """
    j, regions, shares = axis.feature, boxes.regions[axis.feature], np.ones((axis.size, 1))
    missing = 0.0
    if j in schema.ordered or j not in schema.categories:
        missing = (schema.usual_gaps or {}).get(j, 0.0)
    rows = np.where(feature.outer < 0, boxes.forest.nodes["rows"][feature.children], 0)
    for _ in range(_TURNBULL_STEPS):
        shares[:-1] *= (1 - missing) / (shares[:-1].sum() or 1)
        shares[-1] = missing
        held = regions.by_region(shares)
        shares = shares * regions.by_bin(np.divide(rows[:, None], held, out=np.zeros_like(held), where=held > 1e-9))
    return np.maximum(shares[:, 0], 0)


def _sweep_order(boxes: LeafBoxes, axes: Mapping[int, Axis]) -> Array:
    """Every split, in the order of a sweep.

    The last tree's come first, so that the early trees, whose splits are the most even, have the last word.
    """
    nodes, parts = boxes.forest.nodes, []
    for place, (j, feature) in enumerate(boxes.features.items()):
        own = np.zeros(len(feature.splits), SWEEP_SPLIT)
        left, right = feature.children.reshape(-1, 2).T
        own["node"], own["left"], own["place"], own["last"] = feature.splits, left, place, axes[j].size - 1
        own["left_share"] = nodes["rows"][left] / (nodes["rows"][left] + nodes["rows"][right])
        if isinstance(regions := boxes.regions[j], Intervals):
            own["cut"] = regions.high[::2]
        parts.append(own)
    splits = np.concatenate(parts).astype(SWEEP_SPLIT)
    for name in ("category_set", "missing_left"):
        splits[name] = nodes[name][splits["node"]]
    trees = np.searchsorted(boxes.forest.starts, splits["node"], "right")
    return splits[np.lexsort((splits["node"], -trees))]


def _restore_counts(bins: Array, shares: Array, random: np.random.Generator) -> None:
    """Move rows out of the bins that have more than their share, and in the same order into those that lack some."""
    order = random.permutation(len(bins))
    order = order[np.argsort(bins[order], kind="stable")]
    counts, wanted = np.bincount(bins, minlength=len(shares)), apportion(shares, len(bins))
    # With the rows sorted by bin, those past the wanted count of their bin are spare.
    spare = np.arange(len(bins)) >= (counts.cumsum() - counts + wanted)[bins[order]]
    bins[order[spare]] = np.repeat(np.arange(len(shares)), np.maximum(wanted - counts, 0))


# The kernel of one sweep.

SWEEP_SPLIT = np.dtype(
    [
        ("node", "i8"),  # counted from the forest's first, as `left` is
        ("left", "i8"),
        ("place", "i8"),  # of its feature, along the first axis of `bins`
        ("last", "i8"),  # the feature's bin for missing values
        ("cut", "i8"),  # bins below this go left
        ("category_set", "i8"),
        ("missing_left", "?"),
        ("left_share", "f8"),  # of its training rows
    ],
    align=True,
)


class SyntheticRows(NamedTuple):
    """The synthetic rows, and the nodes that they have reached in the tree that is being swept."""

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
    """A new bin for a row that is to join the rows `across`, on the other side of a split.

    It takes the category of one of them, drawn at random, or is missing if that one is. Otherwise a number takes the
    bin next to the cut, and a category any that goes to that side.
    """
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
def _move(
    split: Record, sets: Array, to_left: bool, count: int, here: Array, across: Array, rows: SyntheticRows
) -> None:
    """Send `count` of the rows `here` across. Numbers nearest the cut go first, which disturbs other splits least."""
    bins, turn, n_drawn = rows.bins[split.place], 7 * split.node, 0
    for i in range(len(here)):  # a Fisher-Yates shuffle; each node starts at its own place in the draws
        other = i + _draw(rows.draws, turn + i, len(here) - i)
        here[i], here[other] = here[other], here[i]
    # The first `count` rows are now a fair draw. Categories and missing values have no distance from the cut, so they
    # are chosen as they were drawn. The rest are replaced by the numbers nearest the cut, a bin at a time.
    for i in range(count):
        if split.category_set >= 0 or bins[here[i]] == split.last:
            here[i], here[n_drawn] = here[n_drawn], here[i]
            n_drawn += 1
    chosen = n_drawn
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
def _match_splits(splits: Array, sets: Array, rows: SyntheticRows) -> None:
    """Move rows until each split in turn divides those that reach it in its `left_share`.

    A tree's splits are together, parents first, and its root starts with all the rows.
    """
    for k in range(len(splits)):
        split = splits[k]
        start, stop = rows.starts[split.node], rows.stops[split.node]
        own, bins = rows.order[start:stop], rows.bins[split.place]
        n_left = _partition(own, bins, split, sets)
        lacking = split.left_share * len(own) - n_left
        count = np.int64(abs(lacking) + 1e-6)  # whole rows only, allowing for rounding
        if count:
            left, right = own[:n_left], own[n_left:]
            here, across = (right, left) if lacking > 0 else (left, right)
            _move(split, sets, lacking > 0, count, here, across, rows)
            n_left = _partition(own, bins, split, sets)
        rows.starts[split.left], rows.stops[split.left] = start, start + n_left
        rows.starts[split.left + 1], rows.stops[split.left + 1] = start + n_left, stop
