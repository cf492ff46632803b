"""Each column's curve in a whole model, trees included, and the pairs of columns that interact most.

A column's curve is its partial dependence (Friedman 2001): the model's mean score over some rows, were they all given
one value in that column. A pair's table is the same for two columns, less both of their curves.

Nothing is predicted again. With column j set to v, a row reaches a leaf if v is in the leaf's region of j and the row
passes the tests on all other columns. So the curve is a sum over leaves of

    the leaf's vote  ×  [v is in its region]  ×  the share of the rows that miss the leaf by j alone, or reach it,

and those shares are counted in sets of bits, 64 rows at a time. An additive model's terms are averaged directly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, is_sparse
from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.leaf_regions import (
    Boxes,
    Feature,
    apportioned,
    finite_below,
    packed,
    split_features,
    spread_over,
    stand_ins,
    sums_by,
)
from stumpwise.models.model import Model, Votes
from stumpwise.models.terms import Axis, Term
from stumpwise.runtime.types import Array
from stumpwise.tree import forest as structure
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

# The rows that are averaged over. With 2,000, the curves of adult and diamonds are about 1% off those from all.
_FEWEST_ROWS, _MOST_ROWS, _MOST_STAND_INS = 256, 20_000, 4096
_NODE_BITS, _FEATURE_CELLS = 1 << 27, 1 << 24  # of those rows times the nodes, and times the features
_TRIED_PAIRS, _MOST_PAIRS = 100, 8  # on ames, trying all the pairs finds the same
_NEGLIGIBLE = 0.001  # of the variance of all the curves and pairs
_PAIR_BINS = 12  # on each side, besides that for missing values
_NOT_A_SUM = {
    "median": "AdaBoost.R2 takes a median of its trees, not a sum, so it has no curves: fit with algorithm='squared'",
    "vote": "one-vs-one counts wins, which is not a sum of trees, so it has no curves: fit with multi_class='ovr'",
}


class Curves(NamedTuple):
    """A model as its mean scores plus a table for each column and some pairs, in log odds or the target's units."""

    base: Array
    terms: list[Term]  # the strongest first
    estimated: bool = False  # whether their rows are stand-ins


def _in_units(model: Model, raw_scores: Array) -> Array:
    """What all classes gain moves no probability, so it is taken away."""
    if model.link.combine == "sum" and model.link.task.one_class_each and len(model.link.base) > 1:
        raw_scores = raw_scores - raw_scores.mean(axis=-1, keepdims=True)
    return raw_scores * model.link.temperature


def _stored(X: Matrix, j: int) -> tuple[Array | slice, Array]:
    """Of a dense or CSC matrix: some rows, and their values in a column. All other rows have 0."""
    if not is_sparse(X):
        return slice(None), X[:, j]
    part = slice(*X.indptr[j : j + 2])
    return X.indices[part], X.data[part]


def _by_column(X: Matrix) -> Matrix:
    return X.tocsc() if is_sparse(X) else X


def _bins(X: Matrix, axis: Axis) -> Array:
    (rows, values), bins = _stored(X, axis.feature), np.full(X.shape[0], axis.bins(np.zeros(1))[0])
    bins[rows] = axis.bins(values)
    return bins


def _counts(X: Matrix, axis: Axis) -> Array:
    values = _stored(X, axis.feature)[1]
    counts = np.bincount(axis.bins(values), minlength=axis.size)
    counts[axis.bins(np.zeros(1))] += X.shape[0] - len(values)
    return counts


def _joint_counts(first: Array, second: Array, shape: Sequence[int]) -> Array:
    return np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)


def _places(fine: Axis, coarse: Axis) -> Array:
    """For each bin of an axis, the one that holds it on another, which divides the same feature less finely."""
    if fine.edges is None:
        assert coarse.groups is not None  # which may lack the categories that a continued model has gained
        return np.pad(coarse.groups, (0, fine.size - len(coarse.groups)), constant_values=coarse.size - 1)
    if len(fine.edges) == 1 and coarse.size == fine.size:  # a word's edge may be anywhere between 0 and 1
        return np.arange(fine.size)
    return coarse.bins(np.append(fine.edges, [np.inf, np.nan]))


def _fine_axis(schema: Schema, j: int, thresholds: Array, own: Sequence[Axis]) -> Axis:
    """With a bin wherever the model's scores can differ."""
    if j in schema.categories:
        return Axis(j, groups=np.arange(len(schema.categories[j])))
    if j >= schema.n_columns:
        return Axis(j, np.array([0.5]))
    edges = [finite_below(thresholds[thresholds < np.inf]), *(axis.edges for axis in own if axis.edges is not None)]
    return Axis(j, np.unique(np.concatenate(edges)))


def _mean(values: Array, weights: Array) -> Array:
    return np.tensordot(weights, values, weights.ndim) / (weights.sum() or 1)


def _training_rows(model: Model, forest: Forest) -> int:
    """Trees count only the rows that were drawn for them, and corrections only those that they were given."""
    if model.terms:
        return max(1, int(model.terms[0].rows.sum()))
    drawn = np.median(forest.nodes["rows"][forest.starts[:-1]])
    return max(1, round(drawn / model.parameters.get("subsample", 1)))


class _Misses:
    """For each leaf, the rows that reach it, and those that miss it by the tests on just one feature, or on two."""

    def __init__(self, boxes: Boxes, bins: dict[int, Array], n_rows: int) -> None:
        self._features, self._n_rows = boxes.features, n_rows
        self._inside = {j: regions.members(bins[j]) for j, regions in boxes.regions.items()}
        leaves = boxes.forest.nodes["column"] < 0
        self._lines = leaves.cumsum() - 1
        none = packed(np.ones((1, n_rows), bool)).repeat(leaves.sum(), axis=0)
        self._one, self._two = np.zeros((2, *none.shape), np.uint64)
        for j, feature in boxes.features.items():
            lines, inside = self._lines[feature.leaves], self._inside[j][feature.last]
            reach, one = none[lines], self._one[lines]
            self._two[lines] = self._two[lines] & inside | one & ~inside
            self._one[lines], none[lines] = one & inside | reach & ~inside, reach & inside
        self._reaching = self._share(none)
        self.without = {j: self._without(j, feature) for j, feature in boxes.features.items()}

    def _share(self, words: Array) -> Array:
        return np.bitwise_count(words).sum(axis=1) / self._n_rows

    def _without(self, j: int, feature: Feature) -> Array:
        """For each of a feature's leaves, the share of the rows that would reach it but for that feature."""
        lines = self._lines[feature.leaves]
        return self._reaching[lines] + self._share(self._one[lines] & ~self._inside[j][feature.last])

    def without_both(self, j: int, k: int, of_j: Array, of_k: Array) -> Array:
        """The same for two features. The leaves are given by their places among each one's."""
        first, second = self._features[j], self._features[k]
        lines = self._lines[first.leaves[of_j]]
        both = self._two[lines] & ~(self._inside[j][first.last[of_j]] | self._inside[k][second.last[of_k]])
        return self.without[j][of_j] + self.without[k][of_k] - self._reaching[lines] + self._share(both)


class _Grid(NamedTuple):
    """One side of a pair's table."""

    axis: Axis
    places: Array  # of the feature's fine bins on it
    shares: Array  # by fine bin and bin: the share of the latter's rows that is in the former
    covers: Array  # likewise, for each of the feature's regions in the trees


def _coarse_axis(fine: Axis, weights: Array, gains: Array, ordered: bool) -> Axis:
    """The commonest categories; or edges spaced by rows and by their splits' gains alike, so that a step is kept."""
    if len(weights := weights[:-1]) <= _PAIR_BINS:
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


class _Dependence:
    """Of a model with trees, over the rows of X or else over stand-ins for its training rows.

    Trees count rows and not their weights, so the model's terms too are averaged by their `rows`.
    """

    def __init__(self, model: Model, forest: Forest, X: Matrix | None) -> None:
        self._model, self._forest, self._X = model, forest, None if X is None else _by_column(X)
        self._n_scores, features, self._grids = len(model.link.base), split_features(forest), dict[int, _Grid]()
        self._own: dict[int, list[Term]] = {j: [] for j in features}  # the terms that have each feature
        for term in model.terms:
            if term.values.any() or term.features[0] in features:
                for j in term.features:
                    self._own.setdefault(j, []).append(term)
        self._axes = {j: self._axis(j, features.get(j)) for j in sorted(self._own)}
        self._boxes = Boxes.of(forest, features, self._axes, model.schema)
        affordable = max(_FEWEST_ROWS, min(_NODE_BITS // len(forest.nodes), _FEATURE_CELLS // max(len(features), 1)))
        if X is None:
            count = self._make_up_rows(min(affordable, _MOST_STAND_INS))
        else:
            count = self._draw_rows(X, min(affordable, _MOST_ROWS))
        self._misses = _Misses(self._boxes, self._bins, count)

    def _axis(self, j: int, feature: Feature | None) -> Axis:
        thresholds = self._forest.nodes["threshold"][feature.splits] if feature else np.empty(0)
        own = [term.axes[term.features.index(j)] for term in self._own[j]]
        return _fine_axis(self._model.schema, j, thresholds, own)

    def _draw_rows(self, X: Matrix, most: int) -> int:
        count = min(most, X.shape[0])
        drawn = _by_column(X[np.sort(np.random.default_rng(0).choice(X.shape[0], count, replace=False))])
        self._bins = {j: _bins(drawn, self._axes[j]) for j in self._boxes.features}
        self._rows = {j: _counts(self._X, axis) for j, axis in self._axes.items()}
        self._weights = {j: rows.astype(float) for j, rows in self._rows.items()}
        return count

    def _make_up_rows(self, most: int) -> int:
        counted = {j: self._counted(j) for j, own in self._own.items() if own}
        n_rows = _training_rows(self._model, self._forest)
        count = most - most % n_rows if n_rows < most else most  # a multiple, so that counts can come out exact
        self._bins = stand_ins(self._boxes, self._axes, counted, self._model.schema, count)
        self._rows, self._weights = {}, {}
        for j, axis in self._axes.items():
            found = np.bincount(self._bins.get(j, np.empty(0, np.intp)), minlength=axis.size)
            rows, places = counted.get(j) or (np.array([n_rows]), np.zeros(axis.size, np.intp))
            self._weights[j] = spread_over(rows, places, found)
            self._rows[j] = apportioned(self._weights[j], rows.sum())
        return count

    def _counted(self, j: int) -> tuple[Array, Array]:
        """The rows of a feature's first term, and the places of its fine bins among those."""
        term = self._own[j][0]
        side = term.features.index(j)
        rows = np.moveaxis(term.rows, side, 0).reshape(term.axes[side].size, -1)
        return rows.sum(axis=1), _places(self._axes[j], term.axes[side])

    def _votes(self, leaves: Array) -> Votes:
        return Votes(self._forest.values[leaves], self._forest.nodes["output"][leaves])

    def _votes_by(self, places: Array, size: int, leaves: Array, factors: Array) -> Array:
        """For each place and score, the sum of its leaves' votes times their factors."""
        values, outputs = self._votes(leaves)
        if values.shape[1] < self._n_scores:
            places, size = places * self._n_scores + outputs, size * self._n_scores
        return sums_by(places, values * factors[:, None], size).reshape(-1, self._n_scores)

    def base(self, X: Matrix | None) -> Array:
        """The mean scores."""
        if X is not None and self._model.link.combine == "sum":
            return _in_units(self._model, Predictor(self._model).raw_scores(X).mean(axis=0))
        leaves = np.flatnonzero(self._forest.nodes["column"] < 0)
        shares = structure.row_shares(self._forest, structure.levels(self._forest))[leaves]
        mean = self._model.link.base + self._votes_by(np.zeros_like(leaves), 1, leaves, shares)[0]
        return _in_units(self._model, mean + sum(_mean(term.values, term.rows) for term in self._model.terms))

    def _averaged(self, term: Term, kept: int) -> Array:
        """A term on the bins of one of its features. A pair's is averaged over the rows' values of the other."""
        if len(term.axes) == 1:
            return term.values
        side = 1 - term.features.index(kept)
        other = term.axes[side]
        weights = np.bincount(_places(self._axes[other.feature], other), self._weights[other.feature], other.size)
        return _mean(np.moveaxis(term.values, side, 0), weights)

    def _term(self, axes: tuple[Axis, ...], values: Array, rows: Array, weights: Array) -> Term:
        values = _in_units(self._model, values)
        # Splits tell how numbers were spread, but nothing of categories that they never part.
        counted = self._X is not None or all(axis.groups is None or self._own[axis.feature] for axis in axes)
        spread = np.full(values.shape, np.nan)
        return Term(axes, values - _mean(values, weights), spread, rows, weights, counted=counted)

    def _curve(self, j: int) -> Term:
        axis, feature, own = self._axes[j], self._boxes.features.get(j), self._own[j]
        values = np.zeros((axis.size, self._n_scores))
        if feature:
            amounts = self._votes_by(feature.last, len(feature.children), feature.leaves, self._misses.without[j])
            values += self._boxes.regions[j].by_bin(amounts)
        for term in own:
            values += self._averaged(term, j)[_places(axis, term.axes[term.features.index(j)])]
        curve = self._term((axis,), values, self._rows[j], self._weights[j])
        if feature or len(own) > 1 or len(own[0].axes) > 1:
            return curve
        return replace(curve, spread=own[0].spread[_places(axis, own[0].axes[0])] * self._model.link.temperature)

    def curves(self) -> list[Term]:
        return [self._curve(j) for j in self._axes]

    def _grid(self, j: int) -> _Grid:
        if j not in self._grids:
            fine, feature = self._axes[j], self._boxes.features.get(j)
            gains: Array = np.zeros(fine.size)
            if feature and fine.edges is not None:
                nodes = self._forest.nodes[feature.splits]
                gains = np.bincount(np.searchsorted(fine.edges, nodes["threshold"]), nodes["gain"], fine.size)
            axis = _coarse_axis(fine, self._weights[j], gains[:-2], j in self._model.schema.ordered)
            places, shares = _places(fine, axis), np.zeros((fine.size, axis.size))
            shares[np.arange(fine.size), places] = spread_over(np.ones(axis.size), places, self._weights[j])
            covers = self._boxes.regions[j].by_region(shares) if feature else shares[:0]
            self._grids[j] = _Grid(axis, places, shares, covers)
        return self._grids[j]

    def _likely_pairs(self) -> list[tuple[int, int]]:
        """Two features interact only in leaves that test both. These pairs have the weightiest such leaves."""
        from scipy import sparse  # slow to import, and `fit` needs no curves

        if not (features := self._boxes.features):
            return []
        forest, used = self._forest, np.array(list(features))
        sizes = np.square(forest.values / (np.abs(forest.values).max() or 1)).sum(axis=1)
        sizes *= structure.row_shares(forest, structure.levels(forest))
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
        """A leaf that lacks either feature adds as much to the other's curve as to the pair, and so drops out."""
        first, second, misses = self._boxes.features[j], self._boxes.features[k], self._misses
        leaves, of_j, of_k = np.intersect1d(first.leaves, second.leaves, assume_unique=True, return_indices=True)
        down, across = self._grid(j).covers[first.last[of_j]], self._grid(k).covers[second.last[of_k]]
        both, only_j, only_k = misses.without_both(j, k, of_j, of_k), misses.without[j][of_j], misses.without[k][of_k]
        for score, own, votes in self._by_score(leaves):
            table[..., score] += (down[own].T * (votes * both[own])) @ across[own]
            table[..., score] -= np.add.outer(votes * only_j[own] @ down[own], votes * only_k[own] @ across[own])

    def _pair(self, j: int, k: int) -> Term:
        """Each cell has the mean of the interaction over its finer bins."""
        grids = self._grid(j), self._grid(k)
        own = [term for term in self._own[j] if term.features in ((j, k), (k, j))]
        shape = [grid.axis.size for grid in grids]
        table, n_rows = np.zeros((*shape, self._n_scores)), self._rows[j].sum()
        if j in self._bins and k in self._bins:
            self._add_trees(j, k, table)
            weights = _joint_counts(grids[0].places[self._bins[j]], grids[1].places[self._bins[k]], shape)
        for term in own:
            a, b = term.features.index(j), term.features.index(k)
            pure = term.values.transpose(a, b, 2) - self._averaged(term, j)[:, None] - self._averaged(term, k)
            places = _places(self._axes[j], term.axes[a]), _places(self._axes[k], term.axes[b])
            down, across = (sums_by(places[n], grids[n].shares, pure.shape[n]) for n in (0, 1))
            table += np.einsum("ac,abs,bd->cds", down, pure, across, optimize=True)
            down, across = (self._division(feature, places[n], pure.shape[n]) for n, feature in enumerate((j, k)))
            weights = down.T @ term.rows.transpose(a, b) @ across
        weights = weights * (self._weights[j].sum() / (weights.sum() or 1))
        return self._term((grids[0].axis, grids[1].axis), table, apportioned(weights, n_rows), weights)

    def _division(self, j: int, places: Array, size: int) -> Array:
        """For each bin of a term's axis, the shares of its rows that are in the bins of the feature's grid."""
        grid, shares = self._grid(j), spread_over(np.ones(size), places, self._weights[j])
        return sums_by(places, shares[:, None] * np.eye(grid.axis.size)[grid.places], size)

    def _recounted(self, pair: Term) -> Term:
        """On all the rows, where only some were drawn to choose it."""
        rows = _joint_counts(_bins(self._X, pair.axes[0]), _bins(self._X, pair.axes[1]), pair.rows.shape)
        return replace(pair, values=pair.values - _mean(pair.values, rows), rows=rows, weights=rows.astype(float))

    def leading_pairs(self, curves: Sequence[Term]) -> list[Term]:
        own = {(min(term.features), max(term.features)) for terms in self._own.values() for term in terms}
        tried = sorted({*self._likely_pairs(), *((j, k) for j, k in own if j != k)})
        pairs = by_strength([self._pair(j, k) for j, k in tried])[:_MOST_PAIRS]
        if self._X is not None:
            pairs = [self._recounted(pair) for pair in pairs]
        least = _NEGLIGIBLE * sum(term.variance for term in (*curves, *pairs))
        return [pair for pair in pairs if pair.variance > least]


def by_strength(terms: Sequence[Term]) -> list[Term]:
    return sorted(terms, key=lambda term: -term.variance)


def check_sum(model: Model) -> None:
    formatting.check_built_in(model, "curves")
    if model.link.combine != "sum":
        raise ValueError(_NOT_A_SUM[model.link.combine])


def curves(model: Model, X: Matrix | None = None, *, votes: bool = False) -> Curves:
    """The curves of the features that a model uses, over the encoded rows X or else over its training rows.

    A model without trees is its own terms. In any other, without X, a term's `rows` are estimates wherever the model
    has not counted them, and may be 0 in a bin that had a few. A model that is no sum is refused, unless its `votes`
    will do: the weighted mean of AdaBoost.R2's trees, or the score of each pair of classes.
    """
    link = model.link
    if not model.n_rounds:
        return Curves(link.base * link.temperature, by_strength([own.scaled(link.temperature) for own in model.terms]))
    if not (votes and isinstance(model.learners, Forest)):
        check_sum(model)
    forest = model.learners
    assert isinstance(forest, Forest)
    if link.combine == "median":
        shares = np.repeat(model.weights / model.weights.sum(), np.diff(forest.starts))
        forest = replace(forest, values=forest.values * shares[:, None])
    dependence = _Dependence(model, forest, X)
    columns = dependence.curves()
    return Curves(dependence.base(X), by_strength([*columns, *dependence.leading_pairs(columns)]), X is None)


def _add(term: Term, X: Matrix, totals: Array) -> None:
    """Add each row's cell, but for a constant: that of the zeros in a sparse column, which are many."""
    if len(term.axes) == 2:
        totals += term.values[_bins(X, term.axes[0]), _bins(X, term.axes[1])]
        return
    (axis,) = term.axes
    rows, values = _stored(X, axis.feature)
    totals[rows] += term.values[axis.bins(values)] - term.values[axis.bins(np.zeros(1))]


def accounted(model: Model, curves: Curves, X: Matrix) -> tuple[float, float]:
    """The share of the scores' variance on encoded rows that the columns' curves account for, and with the pairs too.

    Each is 1 - Var(what they leave) / Var(scores). That can be negative where columns are nearly copies of each other.
    """
    scores, by_column, shares = _in_units(model, Predictor(model).raw_scores(X)), _by_column(X), []
    totals, whole = np.zeros_like(scores), (scores - scores[0]).var(axis=0).sum()
    for n_axes in (1, 2):
        for term in curves.terms:
            if len(term.axes) == n_axes:
                _add(term, by_column, totals)
        shares.append(float(1 - (scores - totals).var(axis=0).sum() / whole) if whole else 1.0)
    return shares[0], shares[1]
