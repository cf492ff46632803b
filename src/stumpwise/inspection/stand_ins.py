"""Made-up rows that stand in for the training rows, which a model does not keep.

Partial dependence averages over rows. Friedman's (2001) recursion needs none, since it weighs a split's sides by
their training rows. But below a split on the column in question those weights hold only for that side's values, so
where columns are correlated it strays far from the average over real rows: by 25% of the curves' standard deviation
on adult, and 49% on ames. The same counts say much about how the rows were spread, though. So rows are drawn at random,
and then moved as little as will make every split divide them as it did the real ones, in the manner of iterative
proportional fitting. The curves over such rows are off by 2% and 10%, and by less where terms have counted the columns.
"""

from collections.abc import Mapping

import numpy as np

from stumpwise.core.matrix import frozen
from stumpwise.core.schema import Schema
from stumpwise.core.terms import Axis
from stumpwise.inspection import stand_in_kernels
from stumpwise.inspection.leaf_regions import Boxes, Feature, Intervals
from stumpwise.runtime.types import Array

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
        own, (left, right) = np.zeros(len(feature.splits), stand_in_kernels.SPLIT), feature.children.reshape(-1, 2).T
        own["node"], own["left"], own["place"], own["last"] = feature.splits, left, place, axes[j].size - 1
        own["left_share"] = nodes["rows"][left] / (nodes["rows"][left] + nodes["rows"][right])
        if isinstance(regions := boxes.regions[j], Intervals):
            own["cut"] = regions.high[::2]
        parts.append(own)
    splits = np.concatenate(parts).astype(stand_in_kernels.SPLIT)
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
        rows = stand_in_kernels.Rows(bins, np.arange(count), *ends, random.integers(1 << 62, size=_DRAWS))
        stand_in_kernels.match_splits(splits, frozen(np.ascontiguousarray(boxes.forest.sets)), rows)
        for line, j in zip(bins, boxes.features, strict=True):
            if j in known:
                _recount(line, spread_over(*known[j], np.bincount(line, minlength=axes[j].size)), random)
    return dict(zip(boxes.features, bins, strict=True))
