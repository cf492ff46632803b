"""Predicting with a finished model.

    raw scores = base + sum over the trees of the value of the row's leaf

AdaBoost.R2 takes a weighted median of the trees instead. A `Predictor` arranges the model once for the kernels in
`predictor_kernels`: as `StepFunctions` if its trees are all stumps, and otherwise as tests on ranks. It then shares the
rows among threads. `RunningScores` adds one learner at a time, for staged predictions and held-out rows.

These ways add the votes in different orders, and floating-point addition depends on the order. So that rounding never
decides a tied vote, `summable_ensemble` first rounds a classifier's votes to multiples of one power of two, whose
sums are exact.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, RawMatrix, raw_view
from stumpwise.data.quantiles import RunningMedian, weighted_median
from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Model, Round, WeakLearner
from stumpwise.runtime.intrinsics import aligned_zeros
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree import predictor_kernels
from stumpwise.tree.forest import Forest
from stumpwise.tree.rows import QuantisedTable
from stumpwise.tree.term_trees import whole_forest

_THREAD_WORK = 1 << 19  # rows times learners that make a thread worth starting
_CALL_WORK = 1 << 25  # rows times learners in one call of a kernel, since Ctrl-C waits for it
_WALK_STUMPS = 1500  # for a single row, more stumps than this are quicker folded than walked

# Limits on memory.
_CHUNK_CELLS = 1 << 18  # values of single trees, or scores of pairs of classes, that a thread holds at once
_SCORE_CELLS = 1 << 21  # scores that are held at once when only the predictions are wanted
_TILE_CELLS = 1 << 16  # values in a tile that is longer than usual
_FOLD_CELLS = 1 << 24  # entries in the table of `StepFunctions`


class Predictor:
    """Raw scores for encoded rows. Safe to call from several threads."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._summable = link, forest, _ = summable_ensemble(model)
        self._plan: StepFunctions | _RankedTrees | None = None
        if isinstance(forest, Forest):  # and not the user's own learners, which predict for themselves
            arrange = StepFunctions if link.combine == "sum" and can_fold(forest, link, model.schema) else _RankedTrees
            self._plan = arrange(forest, link, model.schema.n_features)

    @property
    def used_columns(self) -> Array:
        assert self._plan is not None
        return self._plan.used.columns

    def staged(self, X: Matrix) -> Iterator[Array]:
        """The raw scores after each round, with the terms in all. A model without rounds has one stage."""
        link, learners, weights = self._summable
        first = len(learners) - len(weights)
        running = RunningScores(link, X, start=(learners[k] for k in range(first)))
        for numbers in list(self.model.by_round()) or [range(0)]:
            running.add([learners[first + k] for k in numbers], weights[numbers.start : numbers.stop])
            yield running.current().copy()

    def raw_scores(self, X: Matrix, n_jobs: int | None = None) -> Array:
        """An array of (rows, scores)."""
        if isinstance(X, QuantisedTable):
            return X.raw_scores(self, n_jobs)
        model, n_rows, n_learners = self.model, X.shape[0], len(self._summable.learners)
        if self._plan is None and model.link.combine == "median":
            values = np.array([learner.votes(X).values[:, 0] for learner in model.learners])
            return weighted_median(values, self._summable.weights)[:, None]
        if self._plan is None:
            running = RunningScores(model.link, X)
            running.add(model.learners, model.weights)
            return running.current()
        if n_rows == 1 and self._walk and type(X) is np.ndarray:
            return self._one_row(self._walk, X)
        out = np.empty((n_rows, len(model.link.classes) if model.link.combine == "vote" else len(model.link.base)))
        raw, workers = raw_view(X), thread_count(n_jobs, n_rows * n_learners // _THREAD_WORK)
        fills = [self._make_fill(self._plan, raw, X.dtype, out) for _ in range(workers)]
        step = self._rows_per_call()
        if workers == 1:
            for start in range(0, n_rows, step):
                fills[0](start, min(n_rows, start + step))
            return out
        with ThreadPool(workers) as threads:
            for start in range(0, n_rows, step * workers):

                def task(worker: int, start: int = start) -> None:
                    low, high = threads.share(min(step * workers, n_rows - start), worker)
                    fills[worker](start + low, start + high)

                threads.run(task)
        return out

    def _rows_per_call(self) -> int:
        """A sum is limited by time. A median or a vote must hold its parts for each row, so it is limited by memory."""
        link, n_learners = self.model.link, len(self._summable.learners)
        if link.combine == "median":
            rows = _CHUNK_CELLS // n_learners
        elif link.combine == "vote":
            rows = _CHUNK_CELLS // len(link.base)
        else:
            rows = _CALL_WORK // n_learners
        return max(predictor_kernels.TILE, rows)

    def choices(self, X: Matrix, n_jobs: int | None = None) -> Array:
        """Predictions, without holding a score for every row and class."""
        link = self.model.link
        if len(link.base) <= 2 or X.shape[0] * len(link.base) <= _SCORE_CELLS:
            return link.choices(self.raw_scores(X, n_jobs))
        step = max(predictor_kernels.TILE, _SCORE_CELLS // len(link.base))
        parts = (self.raw_scores(X[start : start + step], n_jobs) for start in range(0, X.shape[0], step))
        return np.concatenate([link.choices(part) for part in parts])

    @cached_property
    def _walk(self) -> predictor_kernels.RowForest | None:
        """The forest as a single row takes it, or None if even one row should go through the plan."""
        forest, link = self._summable.learners, self._summable.link
        # Regression's sums are not exact, so they must be added in the order that they are for many rows.
        folded = isinstance(self._plan, StepFunctions) and (len(forest) > _WALK_STUMPS or not link.task.has_classes)
        if folded or not isinstance(forest, Forest):
            return None
        return predictor_kernels.RowForest(
            forest.nodes, forest.sets, forest.starts, forest.values, link.base, link.combine == "median"
        )

    def _one_row(self, walk: predictor_kernels.RowForest, X: Array) -> Array:
        scores = np.empty(len(walk.starts) - 1 if walk.apart else len(walk.base))
        predictor_kernels.add_row(walk, X[0].astype(np.float64), scores)
        if walk.apart:
            return weighted_median(scores[:, None], self._summable.weights)[None]
        return self.model.link.by_class(scores[None])

    def _make_fill(
        self, plan: "StepFunctions | _RankedTrees", raw: RawMatrix, precision: np.dtype, out: Array
    ) -> Callable[[int, int], None]:
        """A function, for one thread, that fills out[start:stop]."""
        link, weights = self._summable.link, self._summable.weights
        length = min(plan.tile_rows, len(out))
        tile, at = aligned_zeros((len(plan.used.columns) + 1, length), precision), aligned_zeros((length,), np.uint32)

        def fill(start: int, stop: int) -> None:
            if link.combine == "median" and isinstance(plan, _RankedTrees):
                values = np.zeros((len(weights), stop - start))
                plan.add(raw, tile, at, start, stop, values, apart=True)
                out[start:stop, 0] = weighted_median(values, weights)
                return
            scores = out[start:stop] if link.combine == "sum" else np.empty((stop - start, len(link.base)))
            scores[:] = plan.base
            plan.add(raw, tile, at, start, stop, scores)
            if link.combine == "vote":
                out[start:stop] = link.by_class(scores)

        return fill


class RunningScores:
    """An ensemble's raw scores on fixed rows, as learners are added one at a time."""

    def __init__(self, link: Link, X: Matrix, earlier: Iterable[Round] = (), start: Iterable[WeakLearner] = ()) -> None:
        """`start` holds the trees of a model's terms, and `earlier` the rounds that it has so far."""
        self._link, self._X, self._scores = link, X, np.tile(link.base, (X.shape[0], 1))
        self._median = RunningMedian(X.shape[0]) if link.combine == "median" else None
        for learner in start:
            learner.votes(X).add_to(self._scores)
        for step in earlier:
            self.add_round(step)

    def add_round(self, step: Round) -> None:
        self.add(step.learners, [step.weight] * len(step.learners))

    def add(self, learners: Iterable[WeakLearner], weights: Iterable[float]) -> None:
        for learner, weight in zip(learners, weights, strict=True):
            votes = learner.votes(self._X)
            if self._median:
                self._median.add(np.array(votes.values[:, 0]), float(weight))
            else:
                votes.add_to(self._scores)

    def current(self) -> Array:
        """The raw scores so far. Later learners may change the array."""
        return self._median.medians[:, None] if self._median else self._link.by_class(self._scores)


# Votes that add up exactly


class Ensemble(NamedTuple):
    """A model reduced to what it takes to predict."""

    link: Link
    learners: Sequence[Any]  # the terms among them
    weights: Array  # of the model's own learners, for a median


def summable_ensemble(model: Model) -> Ensemble:
    """The model with its votes rounded, by about as much as adding them would, so that they add up exactly.

    Sums are then the same in any order: folded, staged, or in an export. For a median it is the learners' weights that
    are rounded. A regressor's sum has no ties to decide, and is left as it is.
    """
    link = model.link
    if not isinstance(model.learners, Forest):
        return Ensemble(link, model.learners, model.weights)
    forest = whole_forest(model)
    if link.combine == "median":
        return Ensemble(link, forest, _round_to_grid(model.weights, model.weights.sum()))
    if not link.task.has_classes:
        return Ensemble(link, forest, model.weights)
    # No partial sum can be greater than the base plus each tree's largest vote.
    largest = np.maximum.reduceat(np.abs(forest.values).ravel(), forest.starts[:-1] * forest.values.shape[1])
    bound = largest.sum() + np.abs(link.base).sum()
    forest = replace(forest, values=_round_to_grid(forest.values, bound))
    return Ensemble(replace(link, base=_round_to_grid(link.base, bound)), forest, model.weights)


def _round_to_grid(values: Array, bound: float) -> Array:
    """Round to multiples of a power of two that is so coarse that every sum of them up to `bound` is exact."""
    unit = math.ldexp(1.0, max(math.frexp(bound)[1] - 52, -1074))
    return np.rint(values / unit) * unit


# The two ways to arrange a forest


def can_fold(forest: Sequence[Any], link: Link, schema: Schema) -> bool:
    """Whether the learners are a sum of stumps, and few enough for `StepFunctions`."""
    if not isinstance(forest, Forest) or link.combine == "median" or np.diff(forest.starts).max() > 3:
        return False
    return (len(forest) + 8 * forest.sets.shape[1] * len(schema.categories)) * len(link.base) < _FOLD_CELLS


class StepFunctions:
    """Stumps added up into one step function for each column.

    Column k of `used` owns table[starts[k]:starts[k + 1]]: a row for each step or category, then one for missing.
    A step holds for values up to its entry in `thresholds`.
    """

    tile_rows = predictor_kernels.TILE

    def __init__(self, forest: Forest, link: Link, n_features: int) -> None:
        first = forest.starts[:-1]
        columns = forest.nodes["column"][first]
        self.used = used_columns(columns, n_features)
        # A tree that never split is a constant.
        self.base = link.base + self._leaf_values(forest, first[columns < 0], len(link.base)).sum(axis=0)
        first = first[columns >= 0]
        first = first[np.lexsort((forest.nodes["threshold"][first], forest.nodes["column"][first]))]
        roots = forest.nodes.take(first)
        left, right = (self._leaf_values(forest, first + side, len(link.base)) for side in (1, 2))
        place, on_set = self.used.place[roots["column"]], roots["category_set"] >= 0
        self.categorical = np.zeros(len(self.used.columns), bool)
        self.categorical[place[on_set]] = True
        stumps = np.append(0, np.cumsum(np.bincount(place, minlength=len(self.categorical))))
        # n stumps make n + 1 steps, and each column has one more row for missing values.
        sizes = np.where(self.categorical, 8 * forest.sets.shape[1] + 1, np.diff(stumps) + 2)
        self.starts = np.append(0, np.cumsum(sizes))
        self.thresholds, self.table = np.empty(self.starts[-1]), np.zeros((self.starts[-1], len(link.base)))
        predictor_kernels.fold_stumps(roots, forest.sets, left, right, stumps, self.starts, self.thresholds, self.table)
        self._rounded = {np.dtype(kind): round_down(self.thresholds, np.dtype(kind)) for kind in ("f4", "f8")}

    @staticmethod
    def _leaf_values(forest: Forest, leaves: Array, n_scores: int) -> Array:
        """The leaves' votes, with an entry for every score."""
        if forest.values.shape[1] == n_scores:
            return forest.values[leaves]
        values = np.zeros((len(leaves), n_scores))
        values[np.arange(len(leaves)), forest.nodes["output"][leaves]] = forest.values[leaves, 0]
        return values

    def add(self, raw: RawMatrix, tile: Array, at: Array, start: int, stop: int, scores: Array) -> None:
        """Add the votes for rows start:stop to `scores`. `tile` and `at` are one thread's work space."""
        thresholds = self._rounded[tile.dtype]
        predictor_kernels.add_steps(
            raw, self.used, thresholds, self.starts, self.categorical, self.table, tile, at, start, stop, scores
        )


class _RankedTrees:
    """Trees as compact tests on the ranks of values among the model's thresholds."""

    def __init__(self, forest: Forest, link: Link, n_features: int) -> None:
        self.used, self.base, self._forest = used_columns(forest.nodes["column"], n_features), link.base, forest
        self._outputs = forest.nodes["output"].astype(np.uint32)
        splits = np.flatnonzero(forest.nodes["column"] >= 0)
        nodes = forest.nodes.take(splits)
        places, ranks = self._rank_thresholds(nodes)
        sizes, missing_right = np.diff(forest.starts), ~nodes["missing_left"]
        # The narrowest type, of at least 16 bits, that holds every node's number, rank and category.
        code = np.min_scalar_type(max(1 << 8, sizes.max(), ranks.max(initial=0) + 2, 8 * forest.sets.shape[1]))
        self._tests = tests = np.zeros(len(forest.nodes), predictor_kernels.node_test(code))
        # Make every node a leaf, and then write the splits over that.
        tests["left"] = np.arange(len(tests)) - np.repeat(forest.starts[:-1], sizes)
        tests["limit"], tests["category_set"] = np.iinfo(code).max, forest.nodes["category_set"]
        tests["left"][splits], tests["limit"][splits] = nodes["left"], ranks + 1 - missing_right
        tests["place"][splits], tests["missing_right"][splits] = places, missing_right
        # A large tree is fetched from memory for each tile, which should then have rows enough to repay that.
        room = _TILE_CELLS // (len(self.used.columns) + 1)
        mean_nodes = len(forest.nodes) // len(forest)
        self.tile_rows = predictor_kernels.TILE * max(1, min(mean_nodes // 128, room // predictor_kernels.TILE))

    def _rank_thresholds(self, nodes: Array) -> tuple[Array, Array]:
        """For each split, its row of codes and its threshold's rank there."""
        numeric, thresholds = nodes["category_set"] < 0, nodes["threshold"].copy()
        # A column has one row of codes for its thresholds and another for its sets of categories, if it needs them.
        kinds = 2 * self.used.place[nodes["column"]] + numeric
        present = used_columns(kinds, 2 * len(self.used.columns))
        places, ranks, counts = present.place[kinds], np.zeros(len(nodes), np.int64), np.zeros_like(present.columns)
        order = thresholds.argsort()
        order = order[numeric[order]]
        predictor_kernels.rank_thresholds(order, places, thresholds, counts, np.full(len(counts), np.nan), ranks)
        starts, distinct = np.append(0, counts.cumsum()), np.empty(counts.sum())
        distinct[(starts[places] + ranks)[numeric]] = thresholds[numeric]
        self._ranks = {
            np.dtype(kind): predictor_kernels.Ranks(present.columns // 2, starts, round_down(distinct, np.dtype(kind)))
            for kind in ("f4", "f8")
        }
        return places, ranks

    def add(
        self, raw: RawMatrix, tile: Array, at: Array, start: int, stop: int, scores: Array, apart: bool = False
    ) -> None:
        """As `StepFunctions.add`; or with `apart`, write each tree's votes to a row of `scores` of its own."""
        forest, ranks = self._forest, self._ranks[tile.dtype]
        # The last row of codes holds the node that each of the tile's rows is at.
        codes = aligned_zeros((len(ranks.sources) + 1, len(at)), self._tests.dtype["limit"])
        predictor_kernels.add_trees(
            raw, self.used, ranks, self._tests, forest.sets, forest.starts, forest.values, self._outputs, tile, codes,
            at, start, stop, apart, scores,
        )  # fmt: skip


def used_columns(columns: Array, n_features: int) -> predictor_kernels.UsedColumns:
    """The distinct columns among those of some nodes. A leaf's column is -1, and is left out."""
    used, place = np.flatnonzero(np.bincount(columns + 1)[1:]), np.full(n_features, -1, np.int32)
    place[used] = np.arange(len(used))
    return predictor_kernels.UsedColumns(used, place)


def round_down(thresholds: Array, precision: np.dtype) -> Array:
    """Thresholds in the data's own precision that pass exactly the same values."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(precision)
        return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
