"""Columns of many categories, as their categories' mean targets.

Sets of rare categories can spell out any labels. So trees grow on each category's mean target instead, shrunk by how
much such means can be trusted, and taken from the rows of other folds so that no row sees its own answer. A threshold
on the means of all rows is a set of categories, and that is what the finished model holds.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.boosting.problem import FEW_CATEGORIES, Problem
from stumpwise.boosting.runs import Run, make_link
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.trainer import assemble, threads_for, trees_for
from stumpwise.core.added_columns import category_codes, with_columns
from stumpwise.core.copies import repeats
from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import Looked, Matrix, QuantisedMatrix
from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.core.splits import hashed_folds
from stumpwise.core.tasks import REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

_FOLDS = 10
_SOME_CATEGORIES = 40
_ROWS_FOR_SOME, _ROWS_FOR_MANY = 2, 30  # times the square of the categories
_PILOT = Settings(task=REGRESSION, algorithm="squared", n_estimators=20, learning_rate=0.5, max_depth=3, max_bins=255)
_MOST_TARGETS = 16
_SIGNIFICANT = 2.5  # standard errors by which rows of one category must be more alike than others
_DECISIVE_RATIO, _DECISIVE_DOUBT = 0.5, 0.05
_APART = 4.0  # between the ranges of two targets' means, so that a threshold tells which target it is on
_BLOCK_CELLS = 1 << 22


class _Means(NamedTuple):
    """Of one target, for each category of one column. The last is for missing, and like any unknown it is NaN."""

    column: int
    of_all: Array
    of_others: Array  # (folds, categories)

    def sets(self, nodes: Array, width: int) -> Array:
        """The bits of the categories that these nodes' thresholds send left."""
        means = np.pad(self.of_all[:-1], (0, 8 * width + 1 - len(self.of_all)), constant_values=np.nan)
        sets, step = np.empty((len(nodes), width), np.uint8), _BLOCK_CELLS // len(means)
        for start in range(0, len(nodes), step):
            part = nodes[start : start + step, None]
            left = (means <= part["threshold"]) | (np.isnan(means) & part["missing_left"])
            sets[start : start + step] = np.packbits(left, axis=1, bitorder="little")
        return sets


def _targets(y: Array, n_classes: int) -> Iterator[Array]:
    """Each class or label. Very many are mixed at random, which still tells them all apart."""
    if y.ndim == 1 and n_classes <= 2:
        yield y.astype(np.float64)
        return
    mixes = np.eye(min(n_classes, _MOST_TARGETS))
    if n_classes > _MOST_TARGETS:
        mixes = np.random.RandomState(0).random_sample((_MOST_TARGETS, n_classes)) / (n_classes if y.ndim == 2 else 1)
    for mix in mixes:
        yield y @ mix if y.ndim == 2 else mix[y]


class _Effect(NamedTuple):
    """Of a column on one target."""

    smoothing: float  # the weight of the prior in a category's mean
    decisive: bool  # each row's category nearly gives its target, so sets find little noise to fit


def _effect(data: Dataset, codes: Array, count: int, weights: Array, centred: Array) -> _Effect | None:
    """None if the categories differ no more than chance allows.

    The smoothing is the variance within categories over that between them. The latter is the covariance of two rows
    of one category, whose standard error, were there none, follows from flipping the rows' signs.
    """
    weighted = weights * centred
    squared = weighted**2
    terms = (weights, weights**2, weighted, squared, squared**2, weighted * centred)
    sums = data.allreduce.sum(np.array([np.bincount(codes, term, count + 1)[:count] for term in terms]))
    weight, squared_weight, total, squares, fourths, spread = sums[:, sums[1] > 0]
    alike = ((total**2 - squares) / weight).sum()
    chance = np.sqrt(2 * (np.maximum(squares**2 - fourths, 0) / weight**2).sum())
    if not alike > _SIGNIFICANT * chance + 1e-9 * spread.sum():
        return None
    between = alike / (weight - squared_weight / weight).sum()
    ratio = max(spread.sum() / weight.sum() / between - 1, 1e-3)
    others = weight**2 / squared_weight - 1  # rows that tell a row about its category
    doubt = np.average(ratio / (np.maximum(others, 0) + ratio), weights=weight)
    return _Effect(ratio * squared_weight.sum() / weight.sum(), ratio < _DECISIVE_RATIO and doubt < _DECISIVE_DOUBT)


def _shrunk(weight: Array, total: Array, smoothing: float) -> Array:
    means = np.where(weight > 0, total / (weight + smoothing), np.nan)
    means[..., -1] = np.nan
    return means


def _well_filled(count: int, rows: float) -> bool:
    """Whether sets of so many categories have too little room to overfit. They find effects that no mean shows."""
    if count <= _SOME_CATEGORIES:
        return count <= FEW_CATEGORIES or rows >= _ROWS_FOR_SOME * count**2
    return rows >= _ROWS_FOR_MANY * count**2


def _thinly_filled(problem: Problem) -> Iterator[tuple[int, Array]]:
    """Those columns, each with its rows' codes."""
    data = problem.data
    for j, values in problem.schema.categories.items():
        if len(values) > FEW_CATEGORIES:
            codes = category_codes(data.X, j, len(values))
            sizes = np.bincount(codes, data.weights if problem.is_table_of_counts else None, len(values) + 1)
            sizes = data.allreduce.sum(sizes)[:-1]
            if not _well_filled(int(np.count_nonzero(sizes)), sizes.sum()):
                yield j, codes


def _fold_keys(problem: Problem) -> Array | None:
    """Rows go by their order, and copies by their first. So another column changes no fold, and a trace, which knows
    of no groups, finds the same ones."""
    if isinstance(problem.data.X, QuantisedMatrix):
        return problem.data.keys
    rows, firsts, places = repeats(problem.keys())
    keys = np.arange(len(problem.data.y))
    keys[rows] = firsts[places]
    return keys


class TargetEncoder:
    """For one set of training rows. Where no column has many categories, it changes nothing."""

    def __init__(self, problem: Problem, n_jobs: int | None = None) -> None:
        self._original = problem.schema
        self._codes = dict(_thinly_filled(problem))
        self._means: list[_Means] = []
        if self._codes:
            self._fit(problem.data._replace(keys=_fold_keys(problem)), len(problem.classes), n_jobs)
        self.schema = self._schema() if self._codes else problem.schema

    def _fit(self, data: Dataset, n_classes: int, n_jobs: int | None) -> None:
        self._folds = hashed_folds(data, _FOLDS, 0)
        weights, decisive = data.weights / data.allreduce.max(data.weights.max()), defaultdict(list)
        targets = _targets(data.y, n_classes) if n_classes else [data.y, self._residuals(data, n_jobs)]
        for number, target in enumerate(targets):
            total, whole = data.allreduce.sum(np.array([(weights * target).sum(), weights.sum()]))
            centred = target - total / whole
            centred /= data.allreduce.max(np.abs(centred).max()) or 1.0
            for j, codes in self._codes.items():
                effect = _effect(data, codes, len(self._original.categories[j]), weights, centred)
                decisive[j].append(bool(effect and effect.decisive))
                if effect:
                    means = self._cross_fit(data, j, weights, centred, effect.smoothing)
                    self._means.append(_Means(j, *(part + _APART * number for part in means)))
        if self._means or len(self._codes) < self._original.n_features:  # or a table to look up would be left empty
            settles = all if n_classes else any
            self._codes = {j: codes for j, codes in self._codes.items() if not settles(decisive[j])}
        else:
            self._codes = {}
        self._means = [means for means in self._means if means.column in self._codes]

    def _residuals(self, data: Dataset, n_jobs: int | None) -> Array:
        """What a quick model of the other columns leaves. A strong one would drown the categories' means in noise."""
        settings, data = replace(_PILOT, n_jobs=n_jobs), data._replace(X=self.without_categories(data.X))
        with threads_for(data.X, n_jobs) as threads:
            source = trees_for(data.X, self._schema(), settings, threads)
            run = Run(settings, make_link(settings, np.empty(0), data), data, source, np.random.RandomState(0))
            run.advance(settings.n_estimators)
        pilot = assemble(self._schema(), run.link, [run.rounds], "n_estimators")
        return data.y - Predictor(pilot).raw_scores(data.X, n_jobs)[:, 0]

    def _schema(self) -> Schema:
        few = {j: values for j, values in self._original.categories.items() if j not in self._codes}
        return Schema(self._original.n_features + len(self._means), categories=few)

    def _cross_fit(self, data: Dataset, j: int, weights: Array, centred: Array, smoothing: float) -> list[Array]:
        """The means of all rows, and of those outside each fold."""
        count = len(self._original.categories[j]) + 1
        cells = self._folds * count + self._codes[j]
        sums = np.array([np.bincount(cells, term, _FOLDS * count) for term in (weights, weights * centred)])
        sums = data.allreduce.sum(sums).reshape(2, _FOLDS, count)
        others = np.stack([np.delete(sums, fold, axis=1).sum(axis=1) for fold in range(_FOLDS)], axis=1)
        return [_shrunk(part[0], part[1], smoothing) for part in (sums.sum(axis=1), others)]

    def training_rows(self, data: Dataset, keep_categories: bool = False) -> Dataset:
        """The rows that it was made for, each with the means of the other folds.

        Earlier trees may need the categories kept. New trees must then grow on `without_categories`.
        """
        if not self._codes:
            return data
        added = [Looked(m.of_others.ravel(), self._folds * len(m.of_all) + self._codes[m.column]) for m in self._means]
        return data._replace(X=with_columns(data.X, [] if keep_categories else list(self._codes), added))

    def without_categories(self, X: Matrix) -> Matrix:
        return with_columns(X, list(self._codes), []) if self._codes else X

    def other_rows(self, data: Dataset) -> Dataset:
        """As the finished model will see them."""
        if not self._codes:
            return data
        added = [Looked(m.of_all, category_codes(data.X, m.column, len(m.of_all) - 1)) for m in self._means]
        return data._replace(X=with_columns(data.X, [], added))

    def _width(self, forest: Forest) -> int:
        return max(forest.sets.shape[1], *((len(means.of_all) + 6) // 8 for means in self._means))

    def to_sets(self, model: Model) -> Model:
        """A model of encoded rows as one of the user's. Its nodes keep their thresholds, for `to_thresholds`."""
        forest = model.learners
        if not (self._means and isinstance(forest, Forest)):
            return replace(model, schema=self._original)
        nodes, width = forest.nodes.copy(), self._width(forest)
        on_sets = np.flatnonzero((nodes["category_set"] >= 0) | (nodes["column"] >= self._original.n_features))
        splits, sets = nodes[on_sets], np.empty((len(on_sets), width), np.uint8)
        sets[splits["category_set"] >= 0] = forest.widened_sets(splits[splits["category_set"] >= 0], width)
        for feature, means in enumerate(self._means, self._original.n_features):
            own = splits["column"] == feature
            sets[own] = means.sets(splits[own], width)
            nodes["column"][on_sets[own]] = means.column
        nodes["category_set"][on_sets] = np.arange(len(on_sets))
        return replace(model, schema=self._original, learners=replace(forest, nodes=nodes, sets=sets))

    def to_thresholds(self, model: Model) -> Model:
        """The reverse, so that these rows go down its trees as they did in training.

        A set that these means do not give came from other rows, and stays a set.
        """
        forest = model.learners
        if not (self._means and isinstance(forest, Forest)):
            return replace(model, schema=self.schema)
        nodes, width = forest.nodes.copy(), self._width(forest)
        for feature, means in enumerate(self._means, self._original.n_features):
            near = np.abs(nodes["threshold"] - np.nanmean(means.of_all)) < _APART / 2
            own = np.flatnonzero((nodes["column"] == means.column) & (near | (nodes["threshold"] == np.inf)))
            own = own[(means.sets(nodes[own], width) == forest.widened_sets(nodes[own], width)).all(axis=1)]
            nodes["column"][own], nodes["category_set"][own] = feature, -1
        return replace(model, schema=self.schema, learners=replace(forest, nodes=nodes))
