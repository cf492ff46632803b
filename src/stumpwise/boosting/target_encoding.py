"""Target encoding: columns of many categories, as features that trees cannot learn by heart.

Sets of rare categories can memorise any labels. So such a column reaches the trees in two guarded forms.

The first is each category's mean target, which finds a category's own effect from few rows. With the target centred,

    mean = sum of weight × target / (sum of weight + m),   m = variance within categories / variance between them.

That is the posterior mean if the categories' effects are drawn from one distribution. A training row's sums come from
the other nine of ten folds, so it never sees its own target. A category with no row there counts as missing, as a new
one will. There is a mean for each class or label, and none if the categories differ no more than chance allows.

The second is the categories themselves, each with two codes for two random halves of its rows. By comparing the halves,
`tree.category_splitting` tells a real difference from chance in every node. This finds effects that depend on other
columns, which no mean shows.

Ordered categories, however many, reach the trees as their ranks. A split on any of these features is a set of
categories, and `TargetEncoder.to_sets` writes it as one, so a finished model knows nothing of the encoding.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.loop import TreeSource, binned_tree_source
from stumpwise.boosting.problem import Problem, many_categories
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import LookupColumn, Matrix, category_codes, with_columns
from stumpwise.data.schema import Schema
from stumpwise.models.model import Model
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest

_FOLDS = 10
_MOST_TARGETS = 16  # means for each column
_MARGIN = 2.5  # standard errors, taken off the variance between categories
_STEPS = 64  # of a mean, in one standard deviation of the target. Finer ones would mostly tell a category's folds apart
_SPACING = 4.0  # between the ranges of two means, so that a threshold tells which one it is on
_MOST_HALVED, _ROWS_A_HALVED = 1024, 256  # categories; a tall table has one for every so many rows
_BLOCK_CELLS = 1 << 22  # splits × categories that are turned into sets at once, which bounds the memory


class _Feature(NamedTuple):
    """An added feature: a value for each category of one column.

    The last entry is for missing values. It is NaN, as is that of any category of which too little is known.
    """

    column: int
    of_all: Array  # from all the folds: what other rows get
    by_fold: Array  # (folds, categories): what the training rows have
    halved: bool = False  # the values are codes, not means

    def sets(self, nodes: Array, forest: Forest, width: int) -> Array:
        """The bits of the column's categories that these splits on the feature send left."""
        values = np.pad(self.of_all[:-1], (0, 8 * width + 1 - len(self.of_all)), constant_values=np.nan)
        copies: Array | slice = slice(None)
        if not self.halved:  # thousands of splits share a few thresholds
            keys = nodes["threshold"].astype(complex)
            keys.imag = nodes["missing_left"]
            _, firsts, copies = np.unique(keys, return_index=True, return_inverse=True)
            nodes = nodes[firsts]
        sets, step, known = np.empty((len(nodes), width), np.uint8), _BLOCK_CELLS // len(values), ~np.isnan(values)
        for start in range(0, len(nodes), step):
            part = nodes[start : start + step]
            if self.halved:
                bits = np.unpackbits(forest.widened_sets(part, 2 * width), axis=1, bitorder="little")
                left = bits.take(np.nan_to_num(values).astype(np.intp), axis=1).view(bool)
            else:
                left = values <= part["threshold"][:, None]
            left = left & known | part["missing_left"][:, None] & ~known
            sets[start : start + step] = np.packbits(left, axis=1, bitorder="little")
        return sets[copies]


class TargetEncoder:
    """The encoding of one set of training rows. It changes nothing unless some categories are many or ordered.

    The added features follow the original ones, and `schema` describes them all.
    """

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.schema = self._original = schema = problem.schema
        many = [] if settings.category_splits == "sets" else many_categories(schema)
        ordered = sorted(schema.ordered)
        self._codes = {j: category_codes(problem.data.X, j, len(schema.categories[j])) for j in many + ordered}
        self._features: list[_Feature] = []
        self._directions = settings.directions(schema, settings.task.refined(problem.data.y), len(problem.classes))
        if not self._codes:
            return
        self._folds: Array = np.zeros(1, np.intp)  # ranks are the same in every fold
        if many:
            self._folds = problem.splitter.folds(_FOLDS, 0, stratified=False)
            self._features = list(self._means(problem.data, len(problem.classes), many))
        if not self._features and len(many) == schema.n_features:  # no column would be left, so keep them as they are
            self._codes = {}
            return
        if settings.category_splits == "both":
            for j in many:
                halves = _halved_codes(j, self._sums(problem.data, j, None))
                if halves is not None:
                    self._features.append(halves)
        self._features += (_ranks(j, len(schema.categories[j])) for j in ordered)
        few = {j: values for j, values in schema.categories.items() if j not in self._codes}
        added = {j: () for j, feature in enumerate(self._features, schema.n_features) if feature.halved}
        self.schema = Schema(schema.n_features + len(self._features), categories=few | added)

    def _sums(self, data: Dataset, j: int, values: Array | None) -> Array:
        """Sum the rows' values, or count the rows, by fold and by category of column j."""
        count = len(self._original.categories[j]) + 1
        sums = np.bincount(self._folds * count + self._codes[j], values, _FOLDS * count)
        return data.allreduce.sum(sums).reshape(_FOLDS, count)

    def _means(self, data: Dataset, n_classes: int, columns: list[int]) -> Iterator[_Feature]:
        """A feature for each target and column whose categories clearly differ in it."""
        total, weights = data.allreduce.sum, data.weights / data.allreduce.max(data.weights.max())
        masses, whole = {j: self._sums(data, j, weights) for j in columns}, total(weights.sum())
        unit = total(np.square(weights).sum()) / whole
        for number, target in enumerate(centred_targets(data, n_classes, weights), 1):
            variance = total((weights * target**2).sum()) / whole
            for j, mass in masses.items():
                totals = self._sums(data, j, weights * target)
                smoothing = prior_weight(mass[:, :-1], totals[:, :-1], variance, unit)
                if smoothing < np.inf:
                    # For each fold, the sums of the other folds; and in one more row, those of all the folds.
                    seen, found = (part.sum(axis=0) - np.pad(part, ((0, 1), (0, 0))) for part in (mass, totals))
                    step = np.sqrt(variance) / _STEPS
                    means = np.where(seen > 1e-9 * unit, np.rint(found / (seen + smoothing) / step) * step, np.nan)
                    means[:, -1] = np.nan
                    yield _Feature(j, means[-1] + _SPACING * number, means[:-1] + _SPACING * number)

    def trees(self, X: Matrix, settings: Settings, threads: ThreadPool) -> TreeSource:
        """Bin encoded training rows for the built-in trees."""
        halved = [j for j in self.schema.categories if j >= self._original.n_features]
        # Among the added features only ranks can be constrained, since no other column of categories can.
        directions = self._directions[[*range(self._original.n_features), *(added.column for added in self._features)]]
        return binned_tree_source(X, self.schema, settings, threads, halved, directions)

    def training_rows(self, data: Dataset, keep_categories: bool = False) -> Dataset:
        """Encode the rows that the encoder was made for, each with the means of the other folds.

        The encoded columns are set to zero, unless a continued model's trees need the categories kept. New trees must
        then grow on `without_categories`.
        """
        if not self._codes:
            return data
        added = [
            LookupColumn(by_fold.ravel(), self._folds * len(of_all) + self._codes[j], halved)
            for j, of_all, by_fold, halved in self._features
        ]
        return data._replace(X=with_columns(data.X, [] if keep_categories else list(self._codes), added))

    def without_categories(self, X: Matrix) -> Matrix:
        return with_columns(X, list(self._codes), []) if self._codes else X

    def other_rows(self, data: Dataset) -> Dataset:
        """Encode any other rows with the means of all the folds, as the finished model will see them."""
        if not self._codes:
            return data
        added = [
            LookupColumn(of_all, category_codes(data.X, j, len(of_all) - 1), halved)
            for j, of_all, _, halved in self._features
        ]
        return data._replace(X=with_columns(data.X, [], added))

    def _width(self, forest: Forest) -> int:
        """The bytes that hold any set of categories."""
        return max(forest.sets.shape[1], *((len(feature.of_all) + 6) // 8 for feature in self._features))

    def to_sets(self, model: Model) -> Model:
        """Turn a model of encoded rows into one of the user's rows: each split on an added feature becomes a set.

        Its nodes keep their thresholds, for `to_thresholds`.
        """
        forest = model.learners
        if not (self._features and isinstance(forest, Forest)):
            return replace(model, schema=self._original)
        nodes, width = forest.nodes.copy(), self._width(forest)
        on_sets = np.flatnonzero((nodes["category_set"] >= 0) | (nodes["column"] >= self._original.n_features))
        splits, sets = nodes[on_sets], np.empty((len(on_sets), width), np.uint8)
        sets[splits["category_set"] >= 0] = forest.widened_sets(splits[splits["category_set"] >= 0], width)
        for j, feature in enumerate(self._features, self._original.n_features):
            own = splits["column"] == j
            sets[own] = feature.sets(splits[own], forest, width)
            nodes["column"][on_sets[own]] = feature.column
        nodes["category_set"][on_sets] = np.arange(len(on_sets))
        sets = sets[:, : (max(map(len, self._original.categories.values())) + 7) // 8]  # halves took twice the bits
        return replace(model, schema=self._original, learners=replace(forest, nodes=nodes, sets=sets.copy()))

    def to_thresholds(self, model: Model) -> Model:
        """Undo `to_sets` for splits on means and ranks, so that these rows go down the trees as they did in training.

        A set that these means do not give stays a set.
        """
        forest = model.learners
        if not (self._features and isinstance(forest, Forest)):
            return replace(model, schema=self.schema)
        nodes, width = forest.nodes.copy(), self._width(forest)
        for j, means in enumerate(self._features, self._original.n_features):
            if not means.halved:
                # A threshold's range tells which of the column's means it was on. The set must then come out the same.
                near = np.abs(nodes["threshold"] - np.nanmean(means.of_all)) < _SPACING / 2
                own = np.flatnonzero((nodes["column"] == means.column) & (near | (nodes["threshold"] == np.inf)))
                own = own[(means.sets(nodes[own], forest, width) == forest.widened_sets(nodes[own], width)).all(axis=1)]
                nodes["column"][own], nodes["category_set"][own] = j, -1
        return replace(model, schema=self.schema, learners=replace(forest, nodes=nodes))


def centred_targets(data: Dataset, n_classes: int, weights: Array) -> Iterator[Array]:
    """Each target whose means are taken, centred and scaled to lie within ±1.

    Regression and two classes have one. Otherwise there is one for each class or label; or if those are very many,
    random mixtures of them, which still tell them all apart.
    """
    y, total = data.y, data.allreduce.sum
    if n_classes > _MOST_TARGETS:
        mixes = np.random.RandomState(0).random_sample((_MOST_TARGETS, n_classes))
    else:
        mixes = np.eye(n_classes)
    targets: Iterable[Array]
    if y.ndim == 2:
        targets = (y @ mix for mix in mixes)
    elif n_classes > 2:
        targets = (mix[y] for mix in mixes)
    else:
        targets = [y]
    for target in targets:
        centred = target - total((weights * target).sum()) / total(weights.sum())
        yield centred / (data.allreduce.max(np.abs(centred).max()) or 1.0)


def prior_weight(weights: Array, totals: Array, variance: float, unit: float) -> float:
    """The weight m of the prior in a category's mean, or infinity if the categories do not clearly differ.

    The arrays hold the sums of weight, and of weight × target, by fold and category. `variance` is the target's, and
    `unit` is the weight of one row.

    Two folds of one category share nothing but its true mean. So the products of different folds' totals estimate the
    variance between categories, once they are divided by the products of those folds' weights. If there were no such
    variance, each total would be as likely to have the other sign, which gives the estimate's standard error.
    """
    weight, squares = np.maximum(weights.sum(axis=0), 1e-150), np.square(totals).sum(axis=0)
    products = ((totals.sum(axis=0) ** 2 - squares) / weight).sum()
    standard_error = np.sqrt(
        2 * (np.maximum((squares / weight) ** 2 - (np.square(totals**2 / weight)).sum(axis=0), 0)).sum()
    )
    between = products - _MARGIN * standard_error
    if between <= 1e-9 * variance * weight.sum():
        return np.inf
    return unit * max(variance * (weight - np.square(weights).sum(axis=0) / weight).sum() / between - 1, 1e-3)


def _halved_codes(j: int, rows: Array) -> _Feature | None:
    """Code the k-th common category as 2 k in even folds, and 2 k + 1 in odd ones. None if under two are common.

    `rows` counts the rows by fold and category. Rare categories count as missing, which keeps histograms small, and so
    do those that lack one half.
    """
    most = max(_MOST_HALVED, int(rows.sum()) // _ROWS_A_HALVED)
    sizes = rows.sum(axis=0) * (np.minimum(rows[::2].sum(axis=0), rows[1::2].sum(axis=0)) > 0)
    common = np.argsort(-sizes[:-1], kind="stable")[:most]
    common = np.sort(common[sizes[common] > 0])
    if len(common) < 2:
        return None
    codes = np.full(len(sizes), np.nan)
    codes[common] = 2 * np.arange(len(common))
    return _Feature(j, codes, codes + np.arange(_FOLDS)[:, None] % 2, halved=True)


def _ranks(j: int, count: int) -> _Feature:
    """The ranks of ordered categories, which trees then split as they do numbers."""
    ranks = np.append(np.arange(count) / count, np.nan)
    return _Feature(j, ranks, np.tile(ranks, (_FOLDS, 1)))
