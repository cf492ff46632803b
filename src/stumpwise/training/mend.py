"""Correcting a model's answers for some cases, and leaving its scores for the old rows that it had right as they are.

More boosting cannot do that: a stump that mends one case moves half the table. So votes are cast only in regions that
hold none of those rows. A region is a path of tests, and the paths together make a tree that abstains elsewhere. First
come segments, where many cases agree, which carry over to new rows. Then each case that is still wrong gets a tight
box, which carries over to almost none.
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
from stumpwise.data.matrix import Matrix, is_sparse, stacked
from stumpwise.models.model import Link, Model, Votes
from stumpwise.models.tasks import REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.training.warm_start import rows_trained_on, summed_upwards, wrong_rows
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.structs import NODE

_FEWEST_IN_SEGMENT = 5  # wrong cases
_MOST_LEFT = 0.25  # of its cases' loss, after a segment's vote
_FAIR_SAMPLE = 0.1  # with this share of them right, cases are taken to be more than a list of mistakes
_HARM = 0.004  # the most accuracy or R² that segments may put at risk, as measured on old rows that they did not see
_FOLDS, _ENOUGH_HELD = 4, 5000  # rows, after which no more folds are needed
_ENOUGH_OLD = 1000  # rows, to show where the model is in use however many it was trained on
_MOST_TESTED = 16  # the splits on the way to a segment, and the values that a box pins
_SAMPLE = 256  # rows, by which a value is judged to be rare
_HARDLY_ANY = 0.001  # rows, in a box; and in an empty leaf, which a model file cannot have


@dataclass(frozen=True)
class Mended:
    model: Model
    wrong: int  # cases, beforehand
    segments: int
    in_segments: int  # the wrong cases that lie in those
    contradicted: Array  # the positions of the cases that stay wrong, because an identical row has another answer


class _Split(NamedTuple):
    column: int
    threshold: float
    missing_left: bool = False
    categories: Array | None = None  # a bit for each that goes left; then the threshold is not used


_Path = tuple[tuple[_Split, int], ...]  # from the root, with the side that is taken at each split
_LEFT, _RIGHT = 0, 1
_TEST = ["column", "left", "threshold", "missing_left", "category_set"]  # the fields of a node that make its split


class _Region(NamedTuple):
    path: _Path
    vote: Array  # for each score
    support: int = 1  # its wrong cases
    cost: float = 1.0  # at most, in accuracy or R², of a row that strays into it


class _Rows:
    """The old rows and the cases, with what a model makes of them. Methods take and give numbers of rows."""

    def __init__(self, model: Model, data: Dataset, n_jobs: int | None) -> None:
        self.schema, self.link, self.data, self.n_jobs = model.schema, model.link, data, n_jobs
        if model.link.combine == "vote":  # corrections add to the pairs' scores, before those are tallied
            model = replace(model, link=replace(model.link, multi_class="ovr"))
        self.scores = Predictor(model).raw_scores(data.X, n_jobs)
        self.choices = self.link.choices(self.link.by_class(self.scores))
        self.wrong = wrong_rows(self.link.task, self.choices, data.y)

    def vote(self, cases: Array) -> Array:
        """The least that gives them all their commonest answer at odds of two to one, or cures their median error."""
        link, scores, y = self.link, self.scores[cases], self.data.y[cases]
        if not link.task.has_classes:
            return np.median(y[:, None] if link.combine == "median" else y[:, None] - scores, axis=0)
        lead = math.log(2) / link.temperature
        answer = y.mean(axis=0) > 0.5 if link.task.many_labels else np.bincount(y).argmax()
        signs = _signs(link, np.array([answer]))[0]
        if link.task.one_class_each and len(signs) > 1 and link.combine == "sum":
            behind = scores[:, signs < 0].max(axis=1) - scores[:, answer]
            return (signs > 0) * max(behind.max() + lead, 0.0)
        return signs * np.maximum(lead - (signs * (scores - link.cut)).min(axis=0), 0)

    def leaves(self, rows: Array, targets: Array, **shape: Any) -> Iterator[tuple[_Path, Array]]:
        """The path to each leaf of a tree that is fitted to these numbers or classes, and the rows in that leaf."""
        data = self.data.take(rows)._replace(y=targets)
        options = {"n_estimators": 1, "max_depth": _MOST_TESTED, "min_samples_leaf": 1, "algorithm": "squared"} | shape
        task, classes = (REGRESSION, np.empty(0)) if targets.dtype == float else (self.link.task, self.link.classes)
        if task.has_classes:  # SAMME and gentle AdaBoost would refuse a tree that is no better than chance
            options |= {"algorithm": "SAMME.R", "calibration": "training"}
        settings = Settings.for_task(task, options | {"random_state": 0, "n_jobs": self.n_jobs})
        tree = train(settings, Problem(self.schema, classes, data)).learners[0]
        paths: dict[int, _Path] = {0: ()}
        for index, (column, left, threshold, missing_left, place) in enumerate(tree.nodes[_TEST].tolist()):
            if column >= 0:
                split = _Split(column, threshold, missing_left, tree.sets[place] if place >= 0 else None)
                paths |= {left + side: (*paths[index], (split, side)) for side in (_LEFT, _RIGHT)}
        order = np.argsort(leaves := tree.apply(data.X), kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(leaves[order])) + 1):
            yield paths[leaves[places[0]]], rows[places]

    def segment(self, path: _Path, cases: Array) -> _Region | None:
        """The cases as a segment, if enough are wrong and one vote does for nearly all of them."""
        link, y, before = self.link, self.data.y[cases], self.choices[cases]
        if (support := int(self.wrong[cases].sum())) < _FEWEST_IN_SEGMENT:
            return None
        vote = self.vote(cases)
        after = vote if link.combine == "median" else link.choices(link.by_class(self.scores[cases] + vote))
        if link.task.errors(after, y).sum() > _MOST_LEFT * link.task.errors(before, y).sum():
            return None
        cost = 1.0 if link.task.has_classes else np.square(after - before).mean() / (self.data.y.var() or 1.0)
        return _Region(path, vote, support, cost)

    def candidates(self, cases: Array, kept: Array) -> list[_Region]:
        """Segments among the leaves of a tree that tells the cases from the rows to be kept, which all come earlier."""
        found: list[_Region | None] = []
        rows = np.append(kept, cases)
        for path, own in self.leaves(rows, 1.0 * (rows >= cases[0])):
            if own[0] < cases[0] or self.wrong[own].sum() < _FEWEST_IN_SEGMENT:
                continue
            found.append(self.segment(path, own))
            # Cases of several classes show how to divide their region, unless they were picked for being mistakes.
            if not found[-1] and self.link.task.one_class_each and (~self.wrong[own]).mean() >= _FAIR_SAMPLE:
                parts = self.leaves(own, self.data.y[own], min_samples_leaf=_FEWEST_IN_SEGMENT)
                found += (self.segment(path + further, part) for further, part in parts)
        return [segment for segment in found if segment]

    def segments(self, cases: Array, kept: Array) -> list[_Region]:
        """Scattered mistakes also fall together by chance, in small segments that wrong new rows.

        So the search is repeated without some of the old rows, which stand for new ones. The cost of those that stray
        into segments is summed from the best supported down, and the support at which it grows too great is not enough.
        """

        def strays(training: Problem, held: Dataset) -> Array:
            found = self.candidates(cases, training.given_rows)
            return _tree(found, [(one.support, one.cost) for one in found], (0, 0)).votes(held.X).values

        if not (found := self.candidates(cases, kept)):
            return []
        data = self.data._replace(y=self.data.y.astype(np.float64))  # so that rows of every class count as enough
        old = Problem(self.schema, np.empty(0), data.take(kept), kept).splittable()
        support, cost = out_of_fold(old, old.splitter.splits(_FOLDS, 0), strays, _ENOUGH_HELD)[1].reshape(-1, 2).T
        order = np.argsort(-support)
        doubtful = support[order][cost[order].cumsum() > _HARM * len(cost)].max(initial=0)
        return [segment for segment in found if segment.support > doubtful]

    def boxes(self, cases: Array, kept: Array) -> Iterator[_Region]:
        """One about each case, or the first of several that are identical, unless a kept row contradicts it.

        A tree of any depth, in which each case has a target of its own, leaves only identical rows together. The
        case's rarest values are then pinned, until a table of independent columns would have hardly a row inside.
        """
        X, y, is_kept = self.data.X, self.data.y, np.isin(np.arange(len(self.data.y)), kept)
        sample, rows = _dense(X[:: math.ceil(len(y) / _SAMPLE)]), np.append(cases, kept)
        targets = np.append(len(cases) + np.random.default_rng(0).permutation(len(cases)), np.zeros(len(kept)))
        for path, own in self.leaves(rows, targets, max_depth=len(rows), category_splits="sets"):
            if is_kept[own[0]] or (y[own[is_kept[own]]] != y[own[0]]).any():
                continue
            row = _dense(X[own[:1]])[0]
            shares = (1 + ((sample == row) | (np.isnan(sample) & np.isnan(row))).sum(axis=0)) / (1 + len(sample))
            inside = len(y)
            for j in np.argsort(shares, kind="stable")[:_MOST_TESTED].tolist():
                if inside > _HARDLY_ANY and shares[j] < 1 and not np.isinf(row[j]):
                    path, inside = path + self.pinned(j, float(row[j]), sample[:, j]), inside * shares[j]
            yield _Region(path, self.vote(own[:1]))

    def pinned(self, j: int, value: float, sample: Array) -> _Path:
        """The tests that only this value of a column passes, with room for its rounding to single precision."""
        if j in self.schema.categories:
            codes, missing = np.arange(len(self.schema.categories[j])), math.isnan(value)
            left = np.packbits((codes == value) | missing, bitorder="little")
            return ((_Split(j, 0.0, False, left), _RIGHT if missing else _LEFT),)
        if math.isnan(value):
            return ((_Split(j, math.inf), _RIGHT),)
        if {value, *sample.tolist()} <= {0, 1}:
            return ((_Split(j, 0.5, value == 1), _RIGHT if value else _LEFT),)
        gap = min(np.abs(sample[np.isfinite(sample) & (sample != value)] - value).tolist(), default=1.0)
        room = max(gap / 100, math.ulp(value) * 2**31)
        return (_Split(j, value - room, True), _RIGHT), (_Split(j, value + room), _LEFT)


def _dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X


def _signs(link: Link, y: Array) -> Array:
    """For each row and score, the sign that speaks for the row's answer, or 0."""
    if link.combine == "vote":
        first, second = np.array(list(link.pairs())).T
        return 1.0 * (y[:, None] == second) - (y[:, None] == first)
    return link.task.signed_targets(y, len(link.base)).T


def _tree(regions: Sequence[_Region], values: Sequence[Any], elsewhere: Any) -> Tree:
    """With a leaf for each region, which holds its entry of `values`. Paths that start alike share their splits."""
    splits, ends = dict[int, tuple[_Split, int]](), []
    for region in regions:
        node = 0
        for split, side in region.path:
            node = splits.setdefault(node, (split, 2 * len(splits) + 1))[1] + side
        ends.append(node)
    nodes, sets = np.zeros(2 * len(splits) + 1, NODE), list[Array]()
    nodes["column"] = nodes["category_set"] = -1
    width = max((len(split.categories) for split, _ in splits.values() if split.categories is not None), default=0)
    for node, ((column, threshold, missing_left, bits), left) in splits.items():
        nodes[_TEST][node] = column, left, threshold, missing_left, -1 if bits is None else len(sets)
        if bits is not None:
            sets.append(np.pad(bits, (0, width - len(bits)), constant_values=255 * missing_left))
    table, leaves = np.tile(np.array(elsewhere, float), (len(nodes), 1)), np.flatnonzero(nodes["column"] < 0)
    table[ends] = np.reshape(values, (len(ends), table.shape[1]))
    votes = Votes(table[leaves], np.zeros(len(leaves), np.intp))
    return Tree(nodes, np.array(sets, np.uint8).reshape(len(sets), width), np.empty((len(nodes), 0)), leaves, votes)


def _counted(tree: Tree, model: Model, data: Dataset) -> Tree:
    """With the rows in each node, which SHAP values need, and their classes if the model's trees keep those."""
    assert isinstance(model.learners, Forest)
    stats = np.zeros((len(tree.nodes), model.learners.stats.shape[1]), model.learners.stats.dtype)
    by_class, labels = stats.shape[1] > 1, np.zeros(len(data.y), np.intp)
    if by_class:
        labels += data.y if model.link.among_classes else _signs(model.link, data.y)[:, tree.first_output] > 0
    counts = np.zeros(stats.shape if by_class else (len(stats), 1))
    counts[tree.leaves] = _HARDLY_ANY / counts.shape[1]
    np.add.at(counts, (tree.apply(data.X), labels), 1)
    tree.nodes["rows"] = tree.nodes["weight"] = summed_upwards(tree, counts).sum(axis=1)
    return tree._replace(stats=(counts / counts[0].sum()).astype(stats.dtype) if by_class else stats)


def _summed_trees(model: Model, regions: list[_Region]) -> Iterator[tuple[Tree, float]]:
    """One round's trees with their weights: one tree, or one for each score if that is what the model's rounds have."""
    assert isinstance(model.learners, Forest)
    link, width = model.link, model.learners.values.shape[1]
    by_score = link.multi_class != "native" or len(model.rounds) > model.n_rounds or not model.n_rounds
    for first in range(len(link.base) if by_score else 1):
        own = slice(first, first + 1 if by_score else None)
        voting = [region for region in regions if region.vote[own].any()]
        if not voting and link.multi_class != "native":
            continue
        tree = _tree(voting, [region.vote[own] for region in voting], np.zeros_like(link.base[own]))
        (values, outputs), weight = tree.leaf_votes, model.weights[-1] if model.n_rounds else 1.0
        if (per_weight := link.algorithm.alphas(link, np.ones(1))) is not None:  # all its leaves share one alpha
            alpha = np.abs(values).max()
            values, weight = np.sign(values) * alpha, alpha / per_weight[0]
        if values.shape[1] > width:  # a leaf names one class
            values, outputs = values.max(axis=1, keepdims=True), values.argmax(axis=1)
        elif width > 1 and link.among_classes:
            values = values - values.mean(axis=1, keepdims=True)
        yield tree._replace(leaf_votes=Votes(values, outputs + first)), weight


def _corrected(model: Model, regions: list[_Region], data: Dataset) -> Model:
    """The model with the regions' votes added, in the form that its own rounds have."""
    assert isinstance(model.learners, Forest)
    if not regions:
        return model
    if model.link.combine == "median":
        # A median has no way to abstain. But two trees that weigh alike, one above all others and one below, cancel;
        # and where they agree, they outweigh the rest.
        known, votes = model.learners.values[model.learners.nodes["column"] < 0], [region.vote for region in regions]
        added = [(_tree(regions, votes, end), 0.51 * model.weights.sum()) for end in (known.min(), known.max())]
        rounds = np.arange(2)
    else:
        added = list(_summed_trees(model, regions))
        rounds = np.zeros(len(added), np.int64)
    return replace(
        model,
        learners=Forest.join([*model.learners, *(_counted(tree, model, data) for tree, _ in added)]),
        rounds=np.append(model.rounds, model.n_rounds + rounds),
        weights=np.append(model.weights, [weight for _, weight in added]),
        errors=np.append(model.errors, np.full(len(added), 0.5)),  # on nearly every row it says no more than a coin
    )


def mend(model: Model, old: Dataset, cases: Dataset, n_jobs: int | None = None) -> Mended:
    """Both sets of rows are encoded by the model's schema, which already has any category that is new in them."""
    link = model.link
    for given in (old, cases):
        if given.y.shape[1:] != ((len(link.classes),) if link.task.many_labels else ()):
            raise ValueError(f"the answers have shape {given.y.shape}, which does not fit the model's {link.task}")
    y = np.concatenate([old.y, cases.y])
    data, numbers = Dataset(stacked([old.X, cases.X]), y, np.ones(len(y))), np.arange(len(old.y), len(y))
    rows, segments = _Rows(model, data, n_jobs), []
    wrong = rows.wrong[numbers]
    kept = np.flatnonzero(~rows.wrong[: len(old.y)]) if link.task.has_classes else np.arange(len(old.y))
    # A few old rows leave wide gaps, where the model is in use all the same.
    if len(kept) >= _FOLDS and len(old.y) >= min(_ENOUGH_OLD, rows_trained_on(model) / 2):
        segments = rows.segments(numbers, kept)
    in_segments = int(_tree(segments, [1] * len(segments), 0).votes(cases.X).values[wrong].sum())
    if segments:
        model = _corrected(model, segments, data)
        rows = _Rows(model, data, n_jobs)
    if (left := rows.wrong[numbers]).any():
        model = _corrected(model, list(rows.boxes(numbers[left], np.append(kept, numbers[~left]))), data)
    contradicted = np.flatnonzero(_Rows(model, data, n_jobs).wrong[numbers])
    return Mended(model, int(wrong.sum()), len(segments), in_segments, contradicted)
