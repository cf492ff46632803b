"""Each column's curve in a whole model, trees included, and the pairs of columns that interact most.

A column's curve is its partial dependence (Friedman 2001): the model's mean score over some rows, were they all given
one value in that column.

    PD_j(v) = the mean over rows x of  score(x with column j set to v)

Taken literally, that predicts every row again for every value of every column. Here nothing is predicted. A leaf is a
box, with a region for each feature on its path (see `leaf_regions`). With column j set to v, a row reaches the leaf if
v is in the leaf's region of j, and the row is in all its other regions. So, up to a constant,

    PD_j(v) = Σ over the leaves that test j of  vote × [v is in its region of j] × share(leaf, j),

where share(leaf, j) is the share of the rows that reach the leaf, or miss it by column j alone. `_NearMisses` counts
those for all leaves and columns at once, in sets of bits, 64 rows at a time.

A pair's table is what the two columns add beyond their own curves, PD_jk(u, v) - PD_j(u) - PD_k(v). Only the leaves
that test both add to it. It is found on a coarser grid, and only for the likeliest pairs.

An additive model's terms are tables already, and are averaged directly. Every curve and table is then centred on 0.
Each row counts once, whatever its weight in training. A column that the model does not use has no curve.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.data.calendar import PARTS
from stumpwise.data.matrix import Matrix, is_sparse
from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.leaf_regions import (
    FeatureSplits,
    LeafBoxes,
    apportion,
    finite_thresholds,
    pack_bits,
    share_among_bins,
    splits_by_feature,
    sum_by_place,
    synthetic_rows,
)
from stumpwise.models.model import Model, Votes
from stumpwise.models.terms import Axis, Term
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, row_shares, splits_by_depth
from stumpwise.tree.predictor import Predictor

# How many rows are averaged over. With 2,000, the curves of adult and diamonds are about 1% off those from all.
_FEWEST_ROWS, _MOST_ROWS, _MOST_SYNTHETIC_ROWS = 256, 20_000, 4096
_NODE_BITS, _FEATURE_CELLS = 1 << 27, 1 << 24  # limits on memory: on those rows times the nodes, and times the features
_TRIED_PAIRS, _MOST_PAIRS = 100, 8  # on ames, trying all the pairs finds the same
_NEGLIGIBLE = 0.001  # a pair with less than this share of the variance of all the curves and pairs is left out
_PAIR_BINS = 12  # on each side of a pair's table, besides the bin for missing values
_NOT_A_SUM = {
    "median": "AdaBoost.R2 takes a median of its trees, not a sum, so it has no curves: fit with algorithm='squared'",
    "vote": "one-vs-one counts wins, which is not a sum of trees, so it has no curves: fit with multi_class='ovr'",
}


class Curves(NamedTuple):
    """A model as its mean scores plus a table for each column and some pairs, in log odds or the target's units."""

    base: Array
    terms: list[Term]  # the strongest first
    estimated: bool = False  # whether they were averaged over synthetic rows, so that their `rows` are estimates


def curves(model: Model, X: Matrix | None = None, *, votes: bool = False) -> Curves:
    """The curves of the features that a model uses, over the encoded rows X or else over its training rows.

    A model without trees is its own terms. In any other, without X, a term's `rows` are estimates wherever the model
    has not counted them, and may be 0 in a bin that had a few. A model that is no sum is refused, unless its `votes`
    will do: the weighted mean of AdaBoost.R2's trees, or the score of each pair of classes.
    """
    link = model.link
    if not model.n_rounds:
        terms = [term.scaled(link.temperature) for term in model.terms]
        return Curves(link.base * link.temperature, sort_by_strength(terms))
    if not (votes and isinstance(model.learners, Forest)):
        check_has_curves(model)
    forest = model.learners
    assert isinstance(forest, Forest)
    if link.combine == "median":
        shares = np.repeat(model.weights / model.weights.sum(), np.diff(forest.starts))
        forest = replace(forest, values=forest.values * shares[:, None])
    dependence = _PartialDependence(model, forest, X)
    columns = dependence.curves()
    return Curves(dependence.base(X), sort_by_strength([*columns, *dependence.leading_pairs(columns)]), X is None)


def check_has_curves(model: Model) -> None:
    """Refuse a model that has no curves, since it is not a sum of the built-in trees."""
    formatting.check_built_in(model, "curves")
    if model.link.combine != "sum":
        raise ValueError(_NOT_A_SUM[model.link.combine])


def sort_by_strength(terms: Sequence[Term]) -> list[Term]:
    """The terms in order of their variance over the rows, the greatest first."""
    return sorted(terms, key=lambda term: -term.variance)


def variance_explained(model: Model, curves: Curves, X: Matrix) -> tuple[float, float]:
    """The share of the scores' variance on encoded rows that the columns' curves account for, and with the pairs too.

    Each is 1 - Var(what they leave) / Var(scores). That can be negative where some columns are nearly equal.
    """
    scores, by_column = _centred_logits(model, Predictor(model).raw_scores(X)), _by_column(X)
    whole = (scores - scores[0]).var(axis=0).sum()  # taking off a row makes it exactly 0 for a constant model
    totals, shares = np.zeros_like(scores), []
    for n_axes in (1, 2):
        for term in curves.terms:
            if len(term.axes) == n_axes:
                _add_term(term, by_column, totals)
        shares.append(float(1 - (scores - totals).var(axis=0).sum() / whole) if whole else 1.0)
    return shares[0], shares[1]


def _add_term(term: Term, X: Matrix, totals: Array) -> None:
    """Add each row's cell of a term to its totals, up to a constant.

    A column's cell for 0 is taken off every row, so that the many zeros of a sparse column need not be visited.
    """
    if len(term.axes) == 2:
        totals += term.values[_row_bins(X, term.axes[0]), _row_bins(X, term.axes[1])]
        return
    (axis,) = term.axes
    rows, values = _stored_values(X, axis.feature)
    totals[rows] += term.values[axis.bins(values)] - term.values[axis.bins(np.zeros(1))]


# Bins. A feature's fine axis has one wherever the model's scores can differ. Terms and pairs have coarser axes.


def _stored_values(X: Matrix, j: int) -> tuple[Array | slice, Array]:
    """The rows that a dense or CSC matrix stores for a column, and their values. All other rows have 0."""
    if not is_sparse(X):
        return slice(None), X[:, j]
    part = slice(*X.indptr[j : j + 2])
    return X.indices[part], X.data[part]


def _by_column(X: Matrix) -> Matrix:
    return X.tocsc() if is_sparse(X) else X


def _row_bins(X: Matrix, axis: Axis) -> Array:
    rows, values = _stored_values(X, axis.feature)
    bins = np.full(X.shape[0], axis.bins(np.zeros(1))[0])
    bins[rows] = axis.bins(values)
    return bins


def _bin_counts(X: Matrix, axis: Axis) -> Array:
    values = _stored_values(X, axis.feature)[1]
    counts = np.bincount(axis.bins(values), minlength=axis.size)
    counts[axis.bins(np.zeros(1))] += X.shape[0] - len(values)
    return counts


def _joint_counts(first: Array, second: Array, shape: Sequence[int]) -> Array:
    return np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)


def _coarse_bins(fine: Axis, coarse: Axis) -> Array:
    """For each bin of an axis, the one that holds it on another, which divides the same feature less finely."""
    if fine.edges is None:
        assert coarse.groups is not None  # which may lack the categories that a continued model has gained
        return np.pad(coarse.groups, (0, fine.size - len(coarse.groups)), constant_values=coarse.size - 1)
    if len(fine.edges) == 1 and coarse.size == fine.size:  # a word's edge may be anywhere between 0 and 1
        return np.arange(fine.size)
    return coarse.bins(np.append(fine.edges, [np.inf, np.nan]))


def _fine_axis(schema: Schema, j: int, thresholds: Array, own: Sequence[Axis]) -> Axis:
    """A bin for each category, or an edge at each of the trees' thresholds and each edge of the terms' `own` axes."""
    if j in schema.categories:
        return Axis(j, groups=np.arange(len(schema.categories[j])))
    if schema.kind(j) == "word":
        return Axis(j, np.array([0.5]))
    edges = [finite_thresholds(thresholds[thresholds < np.inf])]
    edges += [ranges.edges for ranges, _ in map(Axis.as_ranges, own) if ranges.edges is not None]
    cuts = np.concatenate(edges)
    return Axis(j, np.unique(np.floor(cuts) if schema.kind(j) in PARTS else cuts))  # no weekday lies between 4 and 4.5


# The sums over leaves.


def _centred_logits(model: Model, raw_scores: Array) -> Array:
    """Raw scores as log odds, less what all classes gain, which moves no probability. A regressor's are unchanged."""
    if model.link.combine == "sum" and model.link.task.one_class_each and len(model.link.base) > 1:
        raw_scores = raw_scores - raw_scores.mean(axis=-1, keepdims=True)
    return raw_scores * model.link.temperature


def _weighted_mean(values: Array, weights: Array) -> Array:
    """The weighted mean over the leading axes of `values`, which are those of `weights`."""
    return np.tensordot(weights, values, weights.ndim) / (weights.sum() or 1)


def _n_training_rows(model: Model, forest: Forest) -> int:
    """How many rows the model was trained on.

    Terms have counted them. A tree counts only those drawn for it, and a correction only those that it was given, so
    the median tree is taken.
    """
    if model.terms:
        return max(1, int(model.terms[0].rows.sum()))
    drawn = np.median(forest.nodes["rows"][forest.starts[:-1]])
    return max(1, round(drawn / model.parameters.get("subsample", 1)))


class _NearMisses:
    """For each leaf, the rows that reach it, and those that miss it by the tests on just one feature, or on just two.

    Each is a set of bits, one for each row. Every row starts with no misses. Then, feature by feature, the rows outside
    the leaf's region move from no misses to one, from one to two, and from two out of the count.
    """

    def __init__(self, boxes: LeafBoxes, bins: dict[int, Array], n_rows: int) -> None:
        self._features, self._n_rows = boxes.features, n_rows
        self._inside = {j: regions.members(bins[j]) for j, regions in boxes.regions.items()}
        leaves = boxes.forest.nodes["column"] < 0
        self._lines = leaves.cumsum() - 1  # each leaf's place in the arrays below
        none = pack_bits(np.ones((1, n_rows), bool)).repeat(leaves.sum(), axis=0)
        self._one, self._two = np.zeros((2, *none.shape), np.uint64)
        for j, feature in boxes.features.items():
            lines, inside = self._lines[feature.leaves], self._inside[j][feature.last]
            reach, one = none[lines], self._one[lines]
            self._two[lines] = (self._two[lines] & inside) | (one & ~inside)
            self._one[lines] = (one & inside) | (reach & ~inside)
            none[lines] = reach & inside
        self._reaching = self._share(none)
        self.without = {j: self._without(j, feature) for j, feature in boxes.features.items()}

    def _share(self, words: Array) -> Array:
        return np.bitwise_count(words).sum(axis=1) / self._n_rows

    def _without(self, j: int, feature: FeatureSplits) -> Array:
        """For each of a feature's leaves, the share of the rows that would reach it if that feature were ignored."""
        lines = self._lines[feature.leaves]
        return self._reaching[lines] + self._share(self._one[lines] & ~self._inside[j][feature.last])

    def without_both(self, j: int, k: int, of_j: Array, of_k: Array) -> Array:
        """The same if two features were ignored. The leaves are given by their places among each feature's."""
        first, second = self._features[j], self._features[k]
        lines = self._lines[first.leaves[of_j]]
        both = self._two[lines] & ~(self._inside[j][first.last[of_j]] | self._inside[k][second.last[of_k]])
        # The rows that reach the leaf are in both of the first two shares.
        return self.without[j][of_j] + self.without[k][of_k] - self._reaching[lines] + self._share(both)


class _PairGrid(NamedTuple):
    """One side of a pair's table."""

    axis: Axis
    places: Array  # the coarse bin of each of the feature's fine bins
    shares: Array  # (fine bins, coarse bins): the share of the coarse bin's rows that is in the fine one
    covers: Array  # (regions, coarse bins): likewise for each of the feature's regions in the trees


def _coarse_axis(fine: Axis, weights: Array, gains: Array, ordered: bool) -> Axis:
    """An axis of at most `_PAIR_BINS` bins, and one for missing values.

    It keeps the commonest categories apart and pools the rest. Its edges are spaced by rows and by their splits' gains
    alike, so that a sharp step is kept even where rows are few.
    """
    weights = weights[:-1]
    if len(weights) <= _PAIR_BINS:
        return fine
    if fine.edges is None and not ordered:
        groups = np.full(len(weights), _PAIR_BINS - 1)
        groups[np.sort(np.argsort(-weights, kind="stable")[: _PAIR_BINS - 1])] = np.arange(_PAIR_BINS - 1)
        return Axis(fine.feature, groups=groups)
    progress = (weights[:-1] / (weights.sum() or 1) + gains / (gains.sum() or 1)).cumsum()
    cuts = np.unique(np.searchsorted(progress, progress[-1] * np.arange(1, _PAIR_BINS) / _PAIR_BINS))
    if fine.edges is None:
        return Axis(fine.feature, groups=np.searchsorted(cuts, np.arange(len(weights))))
    return Axis(fine.feature, fine.edges[cuts])


class _PartialDependence:
    """The partial dependence of a model with trees, over the rows of X or else over synthetic rows.

    Trees count rows and not their weights, so the model's terms too are averaged by their `rows`.
    """

    def __init__(self, model: Model, forest: Forest, X: Matrix | None) -> None:
        self._model, self._forest, self._n_scores = model, forest, len(model.link.base)
        self._X = None if X is None else _by_column(X)
        self._grids: dict[int, _PairGrid] = {}
        features = splits_by_feature(forest)
        self._terms_with: dict[int, list[Term]] = {j: [] for j in features}  # for each feature that the model uses
        for term in model.terms:
            if term.values.any() or term.features[0] in features:
                for j in term.features:
                    self._terms_with.setdefault(j, []).append(term)
        self._axes = {j: self._axis(j, features.get(j)) for j in sorted(self._terms_with)}
        self._boxes = LeafBoxes.of(forest, features, self._axes, model.schema)
        affordable = max(_FEWEST_ROWS, min(_NODE_BITS // len(forest.nodes), _FEATURE_CELLS // max(len(features), 1)))
        # Either of these sets, by feature: `_bins`, each averaged row's fine bin; and `_rows` and `_weights`, how many
        # of all the rows are in each fine bin, as whole numbers and unrounded.
        if X is None:
            count = self._synthesise_rows(min(affordable, _MOST_SYNTHETIC_ROWS))
        else:
            count = self._sample_rows(X, min(affordable, _MOST_ROWS))
        self._misses = _NearMisses(self._boxes, self._bins, count)

    def _axis(self, j: int, feature: FeatureSplits | None) -> Axis:
        thresholds = self._forest.nodes["threshold"][feature.splits] if feature else np.empty(0)
        own = [term.axes[term.features.index(j)] for term in self._terms_with[j]]
        return _fine_axis(self._model.schema, j, thresholds, own)

    def _sample_rows(self, X: Matrix, most: int) -> int:
        count = min(most, X.shape[0])
        drawn = _by_column(X[np.sort(np.random.default_rng(0).choice(X.shape[0], count, replace=False))])
        self._bins = {j: _row_bins(drawn, self._axes[j]) for j in self._boxes.features}
        self._rows = {j: _bin_counts(self._X, axis) for j, axis in self._axes.items()}
        self._weights = {j: rows.astype(float) for j, rows in self._rows.items()}
        return count

    def _synthesise_rows(self, most: int) -> int:
        counted = {j: self._term_counts(j) for j, own in self._terms_with.items() if own}
        n_rows = _n_training_rows(self._model, self._forest)
        count = most - most % n_rows if n_rows < most else most  # a multiple, so that counts can come out exact
        self._bins = synthetic_rows(self._boxes, self._axes, counted, self._model.schema, count)
        self._rows, self._weights = {}, {}
        for j, axis in self._axes.items():
            found = np.bincount(self._bins.get(j, np.empty(0, np.intp)), minlength=axis.size)
            rows, places = counted.get(j) or (np.array([n_rows]), np.zeros(axis.size, np.intp))
            self._weights[j] = share_among_bins(rows, places, found)
            self._rows[j] = apportion(self._weights[j], rows.sum())
        return count

    def _term_counts(self, j: int) -> tuple[Array, Array]:
        """The rows in each bin of a feature's first term, and the places of its fine bins among those."""
        term = self._terms_with[j][0]
        side = term.features.index(j)
        rows = np.moveaxis(term.rows, side, 0).reshape(term.axes[side].size, -1)
        return rows.sum(axis=1), _coarse_bins(self._axes[j], term.axes[side])

    def _votes(self, leaves: Array) -> Votes:
        return Votes(self._forest.values[leaves], self._forest.nodes["output"][leaves])

    def _votes_by(self, places: Array, size: int, leaves: Array, factors: Array) -> Array:
        """For each of `size` places and each score, the sum of its leaves' votes times their factors."""
        values, outputs = self._votes(leaves)
        if values.shape[1] < self._n_scores:
            places, size = places * self._n_scores + outputs, size * self._n_scores
        return sum_by_place(places, values * factors[:, None], size).reshape(-1, self._n_scores)

    def base(self, X: Matrix | None) -> Array:
        """The mean scores."""
        if X is not None and self._model.link.combine == "sum":
            return _centred_logits(self._model, Predictor(self._model).raw_scores(X).mean(axis=0))
        leaves = np.flatnonzero(self._forest.nodes["column"] < 0)
        shares = row_shares(self._forest, splits_by_depth(self._forest))[leaves]
        mean = self._model.link.base + self._votes_by(np.zeros_like(leaves), 1, leaves, shares)[0]
        return _centred_logits(
            self._model, mean + sum(_weighted_mean(term.values, term.rows) for term in self._model.terms)
        )

    def _marginal(self, term: Term, kept: int) -> Array:
        """A term on the bins of one of its features. A pair's is averaged over the rows' values of the other."""
        if len(term.axes) == 1:
            return term.values
        side = 1 - term.features.index(kept)
        other = term.axes[side]
        weights = np.bincount(_coarse_bins(self._axes[other.feature], other), self._weights[other.feature], other.size)
        return _weighted_mean(np.moveaxis(term.values, side, 0), weights)

    def _centred_term(self, axes: tuple[Axis, ...], values: Array, rows: Array, weights: Array) -> Term:
        values = _centred_logits(self._model, values)
        # Without rows or a term, the count of a category is unknown: splits tell nothing of those that they never part.
        counted = self._X is not None or all(axis.groups is None or self._terms_with[axis.feature] for axis in axes)
        spread = np.full(values.shape, np.nan)
        return Term(axes, values - _weighted_mean(values, weights), spread, rows, weights, counted=counted)

    def _curve(self, j: int) -> Term:
        """A feature's partial dependence: that of the trees, plus that of each term that has the feature."""
        axis, feature, own = self._axes[j], self._boxes.features.get(j), self._terms_with[j]
        values = np.zeros((axis.size, self._n_scores))
        if feature:  # add up vote × share by region, and then the regions by bin
            amounts = self._votes_by(feature.last, len(feature.children), feature.leaves, self._misses.without[j])
            values += self._boxes.regions[j].by_bin(amounts)
        for term in own:
            values += self._marginal(term, j)[_coarse_bins(axis, term.axes[term.features.index(j)])]
        curve = self._centred_term((axis,), values, self._rows[j], self._weights[j])
        if feature or len(own) > 1 or len(own[0].axes) > 1:
            return curve
        # The curve is one term and nothing else, so it has that term's standard error.
        return replace(curve, spread=own[0].spread[_coarse_bins(axis, own[0].axes[0])] * self._model.link.temperature)

    def curves(self) -> list[Term]:
        return [self._curve(j) for j in self._axes]

    def _grid(self, j: int) -> _PairGrid:
        if j not in self._grids:
            fine, feature = self._axes[j], self._boxes.features.get(j)
            gains: Array = np.zeros(fine.size)
            if feature and fine.edges is not None:
                nodes = self._forest.nodes[feature.splits]
                gains = np.bincount(np.searchsorted(fine.edges, nodes["threshold"]), nodes["gain"], fine.size)
            axis = _coarse_axis(fine, self._weights[j], gains[:-2], j in self._model.schema.ordered)
            places, shares = _coarse_bins(fine, axis), np.zeros((fine.size, axis.size))
            shares[np.arange(fine.size), places] = share_among_bins(np.ones(axis.size), places, self._weights[j])
            covers = self._boxes.regions[j].by_region(shares) if feature else shares[:0]
            self._grids[j] = _PairGrid(axis, places, shares, covers)
        return self._grids[j]

    def _likely_pairs(self) -> list[tuple[int, int]]:
        """The pairs worth trying. Two features interact only in leaves that test both.

        So a pair is ranked by the sum over those leaves of vote² × the leaf's share of the rows. One product of a
        sparse matrix, of features by leaves, with its transpose gives that for all pairs.
        """
        from scipy import sparse  # slow to import, and `fit` needs no curves

        features = self._boxes.features
        if not features:
            return []
        forest, used = self._forest, np.array(list(features))
        sizes = np.square(forest.values / (np.abs(forest.values).max() or 1)).sum(axis=1)
        sizes *= row_shares(forest, splits_by_depth(forest))
        leaves = np.concatenate([feature.leaves for feature in features.values()])
        starts = np.cumsum([0, *(len(feature.leaves) for feature in features.values())])
        tested = sparse.csr_array((np.sqrt(sizes[leaves]), leaves, starts), (len(used), len(sizes)))
        shared = sparse.triu(tested @ tested.T, 1)
        best = np.argsort(-shared.data, kind="stable")[:_TRIED_PAIRS]
        return list(zip(used[shared.row[best]].tolist(), used[shared.col[best]].tolist(), strict=True))

    def _by_score(self, leaves: Array) -> Iterator[tuple[int, Array | slice, Array]]:
        """Each score, those of the leaves that add to it, and what they add."""
        values, outputs = self._votes(leaves)
        if values.shape[1] == self._n_scores:
            yield from ((score, slice(None), own) for score, own in enumerate(values.T))
            return
        order = np.argsort(outputs, kind="stable")
        scores, firsts = np.unique(outputs[order], return_index=True)
        for score, own in zip(scores.tolist(), np.split(order, firsts[1:]), strict=False):
            yield score, own, values[own, 0]

    def _add_trees(self, j: int, k: int, table: Array) -> None:
        """Add the trees' part of PD_jk - PD_j - PD_k to a pair's table.

        A leaf that tests only one of the two adds as much to that one's curve as to PD_jk, and so drops out. On the
        coarse grid, [v is in the region] becomes the share of the bin's rows that is in it, which `down` and `across`
        hold.
        """
        first, second, misses = self._boxes.features[j], self._boxes.features[k], self._misses
        leaves, of_j, of_k = np.intersect1d(first.leaves, second.leaves, assume_unique=True, return_indices=True)
        down, across = self._grid(j).covers[first.last[of_j]], self._grid(k).covers[second.last[of_k]]
        both, only_j, only_k = misses.without_both(j, k, of_j, of_k), misses.without[j][of_j], misses.without[k][of_k]
        for score, own, votes in self._by_score(leaves):
            table[..., score] += (down[own].T * (votes * both[own])) @ across[own]
            table[..., score] -= np.add.outer(votes * only_j[own] @ down[own], votes * only_k[own] @ across[own])

    def _pair(self, j: int, k: int) -> Term:
        """A pair's table, in which each cell has the mean of the interaction over its finer bins."""
        grids = self._grid(j), self._grid(k)
        own = [term for term in self._terms_with[j] if term.features in ((j, k), (k, j))]
        shape = [grid.axis.size for grid in grids]
        table, n_rows = np.zeros((*shape, self._n_scores)), self._rows[j].sum()
        if j in self._bins and k in self._bins:
            self._add_trees(j, k, table)
            weights = _joint_counts(grids[0].places[self._bins[j]], grids[1].places[self._bins[k]], shape)
        for term in own:  # the model's own table for this pair, less its two curves, is moved onto the grids
            a, b = term.features.index(j), term.features.index(k)
            pure = term.values.transpose(a, b, 2) - self._marginal(term, j)[:, None] - self._marginal(term, k)
            places = _coarse_bins(self._axes[j], term.axes[a]), _coarse_bins(self._axes[k], term.axes[b])
            down, across = (sum_by_place(places[n], grids[n].shares, pure.shape[n]) for n in (0, 1))
            table += np.einsum("ac,abs,bd->cds", down, pure, across, optimize=True)
            down, across = (self._overlaps(feature, places[n], pure.shape[n]) for n, feature in enumerate((j, k)))
            weights = down.T @ term.rows.transpose(a, b) @ across
        weights = weights * (self._weights[j].sum() / (weights.sum() or 1))
        return self._centred_term((grids[0].axis, grids[1].axis), table, apportion(weights, n_rows), weights)

    def _overlaps(self, j: int, places: Array, size: int) -> Array:
        """For each bin of a term's axis, the shares of its rows that are in the bins of the feature's grid."""
        grid, shares = self._grid(j), share_among_bins(np.ones(size), places, self._weights[j])
        return sum_by_place(places, shares[:, None] * np.eye(grid.axis.size)[grid.places], size)

    def _recount_pair(self, pair: Term) -> Term:
        """A pair counted and centred on all the rows of X, where only a sample of them was used to find it."""
        rows = _joint_counts(_row_bins(self._X, pair.axes[0]), _row_bins(self._X, pair.axes[1]), pair.rows.shape)
        return replace(
            pair, values=pair.values - _weighted_mean(pair.values, rows), rows=rows, weights=rows.astype(float)
        )

    def leading_pairs(self, curves: Sequence[Term]) -> list[Term]:
        """The strongest pairs, among the trees' likeliest and those that the model has a term for."""
        own = {(min(term.features), max(term.features)) for terms in self._terms_with.values() for term in terms}
        tried = sorted({*self._likely_pairs(), *((j, k) for j, k in own if j != k)})
        pairs = sort_by_strength([self._pair(j, k) for j, k in tried])[:_MOST_PAIRS]
        if self._X is not None:
            pairs = [self._recount_pair(pair) for pair in pairs]
        least = _NEGLIGIBLE * sum(term.variance for term in (*curves, *pairs))
        return [pair for pair in pairs if pair.variance > least]
