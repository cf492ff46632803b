"""Mending: correcting a model's predictions for some cases, and leaving the old rows that it had right as they are.

More boosting cannot do that, since a stump that corrects one case moves half the table. On adult, boosting on hard
cases alone took the accuracy from 0.85 to 0.20. So corrections vote only in regions that hold no protected row. Those
are the old rows that the model has right, and for regression all the old rows. A region is a path of tests, and the
paths together make a tree that votes 0 everywhere else. The result is still a forest, so it is saved, explained and
exported like any model.

`mend` goes through the stages:

1. Segments. A tree is grown to tell the cases from the protected rows. A leaf is a segment if it holds only cases, five
   or more of them are wrong, and one vote removes at least three quarters of their error. New rows that fall in it are
   corrected too.
2. A trial of the segments. Scattered mistakes also fall together by chance, and such a segment would wrong new rows. So
   stage 1 is repeated without some protected rows, to see how many of those then fall into segments. The smallest
   segments are given up until at most 0.004 of accuracy or R² is at risk.
3. Boxes. Each case that is still wrong gets a box so tight that almost no new row falls in it. Only a case that is
   identical to a row with another target can stay wrong.

Where no old row lies, as in a new category, the cases are all the evidence: if every case of a new shop is a fraud,
so is every new row of that shop.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem, out_of_fold
from stumpwise.boosting.train import train
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import Matrix, is_sparse, stack_rows
from stumpwise.models.model import Link, Model, Votes
from stumpwise.models.tasks import REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.training.warm_start import directions_of, fill_split_counts, rows_trained_on, wrong_rows
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.structs import NODE

_FEWEST_IN_SEGMENT = 5  # wrong cases
_MOST_ERROR_LEFT = 0.25  # the share of its cases' error that a segment's vote may leave
_FAIR_SAMPLE = 0.1  # with this share of them right, cases are taken to be more than a list of mistakes
_MOST_HARM = 0.004  # the accuracy or R² that all segments may put at risk, on old rows that they did not see
_FOLDS, _ENOUGH_HELD = 4, 5000  # of the segments' trial, which needs no more folds once so many rows are scored
_ENOUGH_OLD = 1000  # rows, to show where the model is in use however many it was trained on
_MOST_TESTS = 16  # the splits on the way to a segment, and the values that a box pins
_SAMPLE_ROWS = 256  # by which a value is judged to be rare
_NEGLIGIBLE_ROWS = 0.001  # expected in a box by chance; and counted in an empty leaf, which a model file cannot have

_LEFT, _RIGHT = 0, 1
_SPLIT_FIELDS = ["column", "left", "threshold", "missing_left", "category_set"]  # of a node


@dataclass(frozen=True)
class MendResult:
    """The corrected model, and what became of the cases."""

    model: Model
    wrong: int  # the cases that were wrong beforehand
    segments: int
    in_segments: int  # the wrong cases that lie in those
    contradicted: Array  # the positions of the cases that stay wrong, because an identical row has another target


def mend(model: Model, old: Dataset, cases: Dataset, n_jobs: int | None = None) -> MendResult:
    """Add trees that correct the cases.

    Both sets of rows are encoded by the model's schema, which already has any category that is new in them.
    """
    link = model.link
    target_shape = (len(link.classes),) if link.task.many_labels else ()
    for given in (old, cases):
        if given.y.shape[1:] != target_shape:
            raise ValueError(f"the answers have shape {given.y.shape}, which does not fit the model's {link.task}")
    if directions_of(model).any():
        raise ValueError("a monotonic model cannot be mended, since a correction would break its directions")
    if (link.nonnegative or link.algorithm.log_link) and cases.y.min() < 0:
        raise ValueError(f"a case has the target {cases.y.min():g}, and the model predicts nothing below 0")
    y = np.concatenate([old.y, cases.y])
    data, case_rows = Dataset(stack_rows([old.X, cases.X]), y, np.ones(len(y))), np.arange(len(old.y), len(y))
    finder = _RegionFinder(model, data, n_jobs)
    was_wrong = finder.wrong[case_rows]
    protected = np.flatnonzero(~finder.wrong[: len(old.y)]) if link.task.has_classes else np.arange(len(old.y))

    segments = []
    # A few old rows leave wide regions empty in which the model is in use all the same, so they allow only boxes.
    if len(protected) >= _FOLDS and len(old.y) >= min(_ENOUGH_OLD, rows_trained_on(model) / 2):
        segments = finder.safe_segments(case_rows, protected)
    is_in_segment = _tree_of_regions(segments, [1] * len(segments), 0).votes(cases.X).values
    if segments:
        model = _with_corrections(model, segments, data)
        finder = _RegionFinder(model, data, n_jobs)

    still_wrong = finder.wrong[case_rows]
    if still_wrong.any():
        boxes = finder.boxes(case_rows[still_wrong], np.append(protected, case_rows[~still_wrong]))
        model = _with_corrections(model, list(boxes), data)
    contradicted = np.flatnonzero(_RegionFinder(model, data, n_jobs).wrong[case_rows])
    return MendResult(model, int(was_wrong.sum()), len(segments), int(is_in_segment[was_wrong].sum()), contradicted)


# Finding the regions.


class _RegionTest(NamedTuple):
    """A split, as a tree's node has it."""

    column: int
    threshold: float
    missing_left: bool = False
    categories: Array | None = None  # a bit for each that goes left; then the threshold is not used


_Path = tuple[tuple[_RegionTest, int], ...]  # from the root, with the side that is taken at each split


class _Region(NamedTuple):
    """A segment or a box."""

    path: _Path
    vote: Array  # for each score
    support: int = 1  # its wrong cases
    cost: float = 1.0  # of a row that strays into it: one mistake, or its squared shift over the targets' variance


class _RegionFinder:
    """Holds the old rows followed by the cases, and a model's scores for them. Its methods take row numbers."""

    def __init__(self, model: Model, data: Dataset, n_jobs: int | None) -> None:
        self._schema, self._link, self._data, self._n_jobs = model.schema, model.link, data, n_jobs
        if model.link.combine == "vote":  # under one-vs-one, corrections add to the pairs' scores, so keep those apart
            model = replace(model, link=replace(model.link, multi_class="ovr"))
        self._scores = Predictor(model).raw_scores(data.X, n_jobs)
        self._predictions = self._link.choices(self._link.by_class(self._scores))
        self.wrong = wrong_rows(self._link.task, self._predictions, data.y)

    def safe_segments(self, cases: Array, protected: Array) -> list[_Region]:
        """The segments that have too many cases to have come about by chance.

        They are sought again without each fold of the protected rows, which stands for new rows. The cost of its rows
        that fall into segments is summed from the best supported segment down. The support at which that sum passes
        `_MOST_HARM` is not enough.
        """

        def support_and_cost(training: Problem, held: Dataset) -> Array:
            """Of the segment that each held-out row falls into, or zeros."""
            found = self._segments(cases, training.given_rows)
            values = [(segment.support, segment.cost) for segment in found]
            return _tree_of_regions(found, values, (0, 0)).votes(held.X).values

        segments = self._segments(cases, protected)
        if not segments:
            return []
        # With targets as numbers, `out_of_fold` counts every row towards enough, and not only those of rarer classes.
        data = self._data._replace(y=self._data.y.astype(np.float64))
        old = Problem(self._schema, np.empty(0), data.take(protected), protected).splittable()
        _, outcomes = out_of_fold(old, old.splitter.splits(_FOLDS, 0), support_and_cost, _ENOUGH_HELD)
        support, cost = outcomes.reshape(-1, 2).T
        order = np.argsort(-support)
        too_harmful = cost[order].cumsum() > _MOST_HARM * len(cost)
        too_little_support = support[order][too_harmful].max(initial=0)
        return [segment for segment in segments if segment.support > too_little_support]

    def _segments(self, cases: Array, protected: Array) -> list[_Region]:
        """All the segments among the leaves of a tree that tells the cases from the protected rows."""
        segments = []
        rows = np.append(protected, cases)
        is_case = rows >= cases[0]
        for path, members in self._grow_leaves(rows, is_case.astype(np.float64)):
            has_protected_row = members[0] < cases[0]  # those come first
            if has_protected_row or self.wrong[members].sum() < _FEWEST_IN_SEGMENT:
                continue
            if segment := self._as_segment(path, members):
                segments.append(segment)
            elif self._link.task.one_class_each and (~self.wrong[members]).mean() >= _FAIR_SAMPLE:
                # Cases of several classes show how to divide their region, unless they were picked for being mistakes.
                parts = self._grow_leaves(members, self._data.y[members], min_samples_leaf=_FEWEST_IN_SEGMENT)
                for further, part in parts:
                    if segment := self._as_segment(path + further, part):
                        segments.append(segment)
        return segments

    def _as_segment(self, path: _Path, cases: Array) -> _Region | None:
        """The cases as a segment, if enough are wrong and one vote removes enough of their error."""
        link, y, before = self._link, self._data.y[cases], self._predictions[cases]
        support = int(self.wrong[cases].sum())
        if support < _FEWEST_IN_SEGMENT:
            return None
        vote = self._vote(cases)
        after = vote if link.combine == "median" else link.choices(link.by_class(self._scores[cases] + vote))
        if link.task.errors(after, y).sum() > _MOST_ERROR_LEFT * link.task.errors(before, y).sum():
            return None
        cost = 1.0 if link.task.has_classes else np.square(after - before).mean() / (self._data.y.var() or 1.0)
        return _Region(path, vote, support, cost)

    def boxes(self, cases: Array, protected: Array) -> Iterator[_Region]:
        """A box about each case, or the first of several identical ones, unless a protected row contradicts it.

        A tree of unlimited depth, in which each case has a target of its own, leaves a case together only with rows
        that are identical to it. That leaf holds no other row of the table, but may be wide, so it is then narrowed.
        """
        X, y = self._data.X, self._data.y
        is_protected = np.isin(np.arange(len(y)), protected)
        sample = _dense(X[:: math.ceil(len(y) / _SAMPLE_ROWS)])
        rows = np.append(cases, protected)
        targets = np.append(len(cases) + np.random.default_rng(0).permutation(len(cases)), np.zeros(len(protected)))
        for path, members in self._grow_leaves(rows, targets, max_depth=len(rows), category_splits="sets"):
            case = members[0]  # if the leaf has any, since they come first
            if is_protected[case] or (y[members[is_protected[members]]] != y[case]).any():
                continue
            row = _dense(X[members[:1]])[0]
            yield _Region(path + self._pin_rarest_values(row, sample), self._vote(members[:1]))

    def _pin_rarest_values(self, row: Array, sample: Array) -> _Path:
        """Tests for the row's rarest values, until hardly a row would pass them all if columns were independent."""
        matches = (sample == row) | (np.isnan(sample) & np.isnan(row))
        shares = (1 + matches.sum(axis=0)) / (1 + len(sample))  # of the rows that have each value, counting this row
        path: _Path = ()
        expected_inside = len(self._data.y)
        for j in np.argsort(shares, kind="stable")[:_MOST_TESTS].tolist():
            if expected_inside > _NEGLIGIBLE_ROWS and shares[j] < 1 and not np.isinf(row[j]):
                path += self._pin_value(j, float(row[j]), sample[:, j])
                expected_inside *= shares[j]
        return path

    def _pin_value(self, j: int, value: float, sample: Array) -> _Path:
        """The tests that only this value of column j passes. `sample` has some of the column's values."""
        if j in self._schema.categories:
            codes = np.arange(len(self._schema.categories[j]))
            if math.isnan(value):  # every category goes left, and only missing values go right
                goes_left, side = np.ones(len(codes), bool), _RIGHT
            else:
                goes_left, side = codes == value, _LEFT
            return ((_RegionTest(j, 0.0, False, np.packbits(goes_left, bitorder="little")), side),)
        if math.isnan(value):  # every number goes left
            return ((_RegionTest(j, math.inf), _RIGHT),)
        # From here on, each test sends missing values to the side that the value does not take.
        if {value, *sample.tolist()} <= {0, 1}:  # one test is enough for a column of flags
            return ((_RegionTest(j, 0.5, value == 1), _RIGHT if value else _LEFT),)
        distances = np.abs(sample[np.isfinite(sample) & (sample != value)] - value)
        # The second bound is four steps of single precision, so the value still passes if it is rounded to that.
        room = max(min(distances.tolist(), default=1.0) / 100, math.ulp(value) * 2**31)
        return (_RegionTest(j, value - room, True), _RIGHT), (_RegionTest(j, value + room), _LEFT)

    def _vote(self, cases: Array) -> Array:
        """The least vote that gives all the cases their commonest target at odds of two to one.

        For regression it is their median residual; or their median target, where a vote replaces the prediction.
        """
        link, scores, y = self._link, self._scores[cases], self._data.y[cases]
        if link.algorithm.log_link:  # which can only come near 0
            y = np.log(np.maximum(y, 1e-12 * self._predictions[cases]))
        if not link.task.has_classes:
            return np.median(y[:, None] if link.combine == "median" else y[:, None] - scores, axis=0)
        lead = math.log(2) / link.temperature
        target = y.mean(axis=0) > 0.5 if link.task.many_labels else np.bincount(y).argmax()
        signs = _target_signs(link, np.array([target]))[0]
        if link.task.one_class_each and len(signs) > 1 and link.combine == "sum":
            # With a score for each class, it is enough to raise the target's above its strongest rival.
            behind = scores[:, signs < 0].max(axis=1) - scores[:, target]
            return np.where(signs > 0, max(behind.max() + lead, 0.0), 0.0)
        # Otherwise each score decides between two sides, and the worst case must get to the target's side of the cut.
        worst_margins = (signs * (scores - link.cut)).min(axis=0)
        return signs * np.maximum(lead - worst_margins, 0)

    def _grow_leaves(self, rows: Array, targets: Array, **shape: Any) -> Iterator[tuple[_Path, Array]]:
        """Fit one tree to these numbers or classes. Yields each leaf's path, and its rows in the order of `rows`."""
        data = self._data.take(rows)._replace(y=targets)
        options = {"n_estimators": 1, "max_depth": _MOST_TESTS, "min_samples_leaf": 1, "algorithm": "squared"} | shape
        task, classes = (REGRESSION, np.empty(0)) if targets.dtype == float else (self._link.task, self._link.classes)
        if task.has_classes:  # SAMME and gentle AdaBoost would refuse a tree that is no better than chance
            options |= {"algorithm": "SAMME.R", "calibration": "training"}
        settings = Settings.for_task(task, options | {"random_state": 0, "n_jobs": self._n_jobs})
        tree = train(settings, Problem(self._schema, classes, data)).learners[0]
        paths, leaves = _paths_to_nodes(tree), tree.apply(data.X)
        order = np.argsort(leaves, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(leaves[order])) + 1):
            yield paths[leaves[places[0]]], rows[places]


def _paths_to_nodes(tree: Tree) -> dict[int, _Path]:
    paths: dict[int, _Path] = {0: ()}
    for node, (column, left, threshold, missing_left, category_set) in enumerate(tree.nodes[_SPLIT_FIELDS].tolist()):
        if column >= 0:
            test = _RegionTest(column, threshold, missing_left, tree.sets[category_set] if category_set >= 0 else None)
            for side in (_LEFT, _RIGHT):
                paths[left + side] = (*paths[node], (test, side))
    return paths


def _dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X


def _target_signs(link: Link, y: Array) -> Array:
    """For each row and score, the sign that speaks for the row's target; or 0 for a pair of two other classes."""
    if link.combine == "vote":
        first, second = np.array(list(link.pairs())).T
        return (y[:, None] == second).astype(np.float64) - (y[:, None] == first)
    return link.task.signed_targets(y, len(link.base)).T


# Turning regions into trees of the model.


def _with_corrections(model: Model, regions: list[_Region], data: Dataset) -> Model:
    """The model with the regions' votes added, in the form that its own rounds have."""
    assert isinstance(model.learners, Forest)
    if not regions:
        return model
    if model.link.combine == "median":
        # A median has no way to abstain. But two trees that weigh alike, one above all others and one below, cancel;
        # and in the regions, where they agree, they outweigh the rest.
        leaf_values = model.learners.values[model.learners.nodes["column"] < 0]
        votes, weight = [region.vote for region in regions], 0.51 * model.weights.sum()
        added = [(_tree_of_regions(regions, votes, end), weight) for end in (leaf_values.min(), leaf_values.max())]
        rounds = np.arange(2)
    else:
        added = list(_correction_round(model, regions))
        rounds = np.zeros(len(added), np.int64)
    return replace(
        model,
        learners=Forest.join([*model.learners, *(_with_row_counts(tree, model, data) for tree, _ in added)]),
        rounds=np.append(model.rounds, model.n_rounds + rounds),
        weights=np.append(model.weights, [weight for _, weight in added]),
        errors=np.append(model.errors, np.full(len(added), 0.5)),  # on nearly every row it says no more than a coin
    )


def _correction_round(model: Model, regions: list[_Region]) -> Iterator[tuple[Tree, float]]:
    """For a model whose votes add up: one tree, or one for each score if its rounds have that, with their weights."""
    assert isinstance(model.learners, Forest)
    link, values_per_leaf = model.link, model.learners.values.shape[1]
    tree_per_score = link.multi_class != "native" or len(model.rounds) > model.n_rounds or not model.n_rounds
    for first in range(len(link.base) if tree_per_score else 1):
        scores = slice(first, first + 1 if tree_per_score else None)
        voting = [region for region in regions if region.vote[scores].any()]
        if not voting and link.multi_class != "native":  # separate two-class runs need not be of one length
            continue
        tree = _tree_of_regions(voting, [region.vote[scores] for region in voting], np.zeros_like(link.base[scores]))
        values, outputs = tree.leaf_votes
        weight = model.weights[-1] if model.n_rounds else 1.0
        alpha_per_weight = link.algorithm.alphas(link, np.ones(1))
        if alpha_per_weight is not None:  # a discrete learner's leaves share one alpha, so all get the greatest needed
            alpha = np.abs(values).max()
            values, weight = np.sign(values) * alpha, alpha / alpha_per_weight[0]
        if values.shape[1] > values_per_leaf:  # the model's leaves each name one class
            values, outputs = values.max(axis=1, keepdims=True), values.argmax(axis=1)
        elif values_per_leaf > 1 and link.among_classes:  # centring a leaf's votes changes no probability
            values = values - values.mean(axis=1, keepdims=True)
        yield tree._replace(leaf_votes=Votes(values, outputs + first)), weight


def _tree_of_regions(regions: Sequence[_Region], values: Sequence[Any], elsewhere: Any) -> Tree:
    """A tree with a leaf for each region, which holds its entry of `values`. All other leaves hold `elsewhere`.

    The regions were leaves of one grown tree, so two paths that reach the same node make the same test there.
    """
    splits: dict[int, tuple[_RegionTest, int]] = {}  # each splitting node's test and left child
    region_leaves = []
    for region in regions:
        node = 0
        for test, side in region.path:
            if node not in splits:
                splits[node] = test, 2 * len(splits) + 1
            node = splits[node][1] + side
        region_leaves.append(node)

    nodes = np.zeros(2 * len(splits) + 1, NODE)
    nodes["column"] = nodes["category_set"] = -1
    sets: list[Array] = []
    width = max((len(test.categories) for test, _ in splits.values() if test.categories is not None), default=0)
    for node, ((column, threshold, missing_left, bits), left) in splits.items():
        nodes[_SPLIT_FIELDS][node] = column, left, threshold, missing_left, -1 if bits is None else len(sets)
        if bits is not None:  # codes beyond a set go the way of missing values, so its padding must too
            sets.append(np.pad(bits, (0, width - len(bits)), constant_values=0xFF if missing_left else 0))

    node_values = np.tile(np.array(elsewhere, float), (len(nodes), 1))
    node_values[region_leaves] = np.reshape(values, (len(region_leaves), node_values.shape[1]))
    leaves = np.flatnonzero(nodes["column"] < 0)
    votes = Votes(node_values[leaves], np.zeros(len(leaves), np.intp))
    return Tree(nodes, np.array(sets, np.uint8).reshape(len(sets), width), np.empty((len(nodes), 0)), leaves, votes)


def _with_row_counts(tree: Tree, model: Model, data: Dataset) -> Tree:
    """With the rows in each node, which SHAP values need, and their classes if the model's trees keep those."""
    assert isinstance(model.learners, Forest)
    stats = np.zeros((len(tree.nodes), model.learners.stats.shape[1]), model.learners.stats.dtype)
    by_class = stats.shape[1] > 1
    if not by_class:
        labels = np.zeros(len(data.y), np.intp)
    elif model.link.among_classes:
        labels = data.y
    else:  # the two sides of the tree's own score
        labels = (_target_signs(model.link, data.y)[:, tree.first_output] > 0).astype(np.intp)
    counts = np.zeros(stats.shape if by_class else (len(stats), 1))
    counts[tree.leaves] = _NEGLIGIBLE_ROWS / counts.shape[1]
    np.add.at(counts, (tree.apply(data.X), labels), 1)
    fill_split_counts(tree, counts)
    tree.nodes["rows"] = tree.nodes["weight"] = counts.sum(axis=1)
    if by_class:
        stats = (counts / counts[0].sum()).astype(stats.dtype)
    return tree._replace(stats=stats)
