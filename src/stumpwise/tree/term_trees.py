"""An additive model's terms as trees, so that the predictor, SHAP values and exports need know only forests.

A term is a table of values over the bins of one column or two. It becomes a tree by halving: cut the table where its
values change, as near the middle as possible, and repeat on each part until every part has one value. The tree gives
exactly the table's values, and is balanced, so its depth is about the logarithm of the table's size.

Each node gets the rows and weight of its part of the table. A split whose sides have weights W_l and W_r and mean
values m_l and m_r gets the gain of a regression tree:

    gain = |m_l - m_r|² W_l W_r / (W_l + W_r)
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Model, Votes
from stumpwise.models.terms import Axis, Term
from stumpwise.runtime.jit import inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.structs import NODE

MOST_TERM_VALUES = (
    255  # a term with more categories is rounded to about this many distinct values, which bounds its tree's size
)
_NO_ROWS = 1e-12  # stands for zero in a cell that training never saw, since every node of a model has some weight

# The cells top:bottom, start:stop of a table. A box is cut along `axis` before the bin `cut`; a leaf's axis is -1.
BOX = np.dtype([(name, "i8") for name in ("top", "bottom", "start", "stop", "axis", "cut", "left")])


def model_of_terms(schema: Schema, link: Link, terms: Sequence[Term]) -> Model:
    """The model whose raw scores are `link.base` plus the terms."""
    no_rounds = np.empty(0, np.int64), np.empty(0), np.empty(0)
    listed = tuple(term.with_category_groups(schema) for term in terms)
    return Model(schema, link, Forest.empty(), *no_rounds, "early_stopping", terms=listed)


def whole_forest(model: Model) -> Forest:
    """One forest with the votes of the whole model: a balanced tree for each term, and then its own trees."""
    forest = model.learners
    assert isinstance(forest, Forest)
    if not len(forest):
        return _forest(model.terms, len(model.link.base), False)
    return term_trees(model).followed_by(forest) if model.terms else forest


def term_trees(model: Model) -> Forest:
    """The trees of the terms alone. Each adds to one score, as the boosted trees that can follow terms do."""
    return _forest(model.terms, len(model.link.base), True) if model.terms else Forest.empty()


@functools.lru_cache(maxsize=4)  # a command predicts with the same terms several times
def _forest(terms: tuple[Term, ...], n_scores: int, by_score: bool) -> Forest:
    """The terms' trees. Each leaf votes on every score, or with `by_score`, each score has trees of its own."""
    if not by_score:
        return Forest.join(_trees(terms, n_scores))
    trees: list[Tree] = []
    for k in range(n_scores):
        own = [replace(term, values=term.values[..., k : k + 1]) for term in terms]
        trees += [tree.shifted(k) for tree in _trees(own, 1)]
    return Forest.join(trees)


def _trees(terms: Sequence[Term], n_scores: int) -> list[Tree]:
    """The terms' trees, strongest first. If every term is zero, there is one tree that adds nothing."""
    strongest = sorted(terms, key=lambda term: -term.variance)
    trees = [_tree(part) for term in strongest if term.values.any() for part in _with_fewer_sets(term.as_ranges())]
    nothing = np.zeros((2, n_scores))
    return trees or [_tree(Term((Axis(0, np.empty(0)),), nothing, nothing, np.ones(2), np.ones(2)))]


def _with_fewer_sets(term: Term) -> Iterator[Term]:
    """Terms with the same sum, whose trees need fewer sets of categories: each set has a bit for every category."""
    if len(term.axes) == 2:
        if term.axes[1].groups is not None:  # the second axis is split anew under each bin of the first
            values = term.values.swapaxes(0, 1)
            term = Term(term.axes[::-1], values, values, term.rows.T, term.weights.T)
        yield term
    elif term.axes[0].groups is None:
        yield term
    elif len(term.values) <= MOST_TERM_VALUES + 1:
        yield _merge_equal_categories(term, term.values)
    else:
        # Each score has few distinct values, but their combinations may not. So each score gets its own tree.
        for only in np.eye(term.values.shape[1]):
            yield _merge_equal_categories(term, term.values * only)


def _merge_equal_categories(term: Term, values: Array) -> Term:
    """A term of categories with one bin for each distinct value, in order of value. Missing values stay last."""
    order = np.lexsort(values[:-1].T)
    ordered = values[order]
    new_value = np.diff(ordered, axis=0, prepend=np.inf).any(axis=1)
    places = np.full(len(values), new_value.sum())
    places[order] = new_value.cumsum() - 1
    values, axis = np.concatenate([ordered[new_value], values[-1:]]), term.axes[0]
    axis = Axis(axis.feature, groups=places[axis.groups])
    return Term((axis,), values, values, np.bincount(places, term.rows), np.bincount(places, term.weights))


def _tree(term: Term) -> Tree:
    """One term as a balanced tree."""
    values = np.array(term.values.reshape(len(term.values), -1, term.values.shape[-1]), np.float64, order="C")
    rows, weights = (np.array(part.reshape(values.shape[:2]), float, order="C") for part in (term.rows, term.weights))
    weights = np.maximum(weights / (weights.sum() or 1), _NO_ROWS / max(rows.sum(), 1))
    boxes, sums = np.zeros(2 * rows.size, BOX), np.zeros((2 * rows.size, 2 + values.shape[2]))
    count = split_table(values, rows, weights, boxes, sums)
    boxes, sums = boxes[:count], sums[:count]
    nodes, splits, leaves = np.zeros(count, NODE), np.flatnonzero(boxes["axis"] >= 0), np.flatnonzero(boxes["axis"] < 0)
    nodes["column"], nodes["category_set"], nodes["left"] = -1, -1, boxes["left"]
    nodes["rows"], nodes["weight"] = np.maximum(sums[:, 0], _NO_ROWS), sums[:, 1]
    left, means = boxes["left"][splits], sums[:, 2:] / sums[:, 1:2]
    distances = np.square(means[left] - means[left + 1]).sum(axis=1)
    nodes["gain"][splits] = distances * sums[left, 1] * sums[left + 1, 1] / sums[splits, 1]
    votes = Votes(values[boxes["top"][leaves], boxes["start"][leaves]], np.zeros(len(leaves), np.int32))
    return Tree(nodes, _write_tests(term.axes, boxes, nodes), np.empty((count, 0)), leaves, votes)


def _write_tests(axes: Sequence[Axis], boxes: Array, nodes: Array) -> Array:
    """Write each split's column, and its threshold or set. Returns the sets of categories.

    Missing values are in an axis's last bin, so they always go right.
    """
    width = max((len(axis.groups) // 8 + 1 for axis in axes if axis.groups is not None), default=0)
    sets = np.zeros((0, width), np.uint8)
    for number, axis in enumerate(axes):
        own = np.flatnonzero(boxes["axis"] == number)
        cuts = boxes["cut"][own]
        nodes["column"][own] = axis.feature
        if axis.groups is None:
            nodes["threshold"][own] = np.append(np.asarray(axis.edges), np.inf)[cuts - 1]
            continue
        # The set is the categories in bins low:cut. Splits that have the same range share one.
        lows = boxes["top" if number == 0 else "start"][own]
        tests, places = np.unique(lows * axis.size + cuts, return_inverse=True)
        lows, cuts = np.divmod(tests[:, None], axis.size)
        goes_left = np.zeros((len(tests), 8 * width), bool)
        goes_left[:, : len(axis.groups)] = (lows <= axis.groups) & (axis.groups < cuts)
        nodes["category_set"][own] = len(sets) + places
        sets = np.concatenate([sets, np.packbits(goes_left, axis=1, bitorder="little")])
    return sets


@kernel
def split_table(values: Array, rows: Array, weights: Array, boxes: Array, sums: Array) -> int:
    """Halve the table until each box has one value. Returns the number of boxes, with parents before children.

    `sums` starts as zeros, and gets each box's rows, weight, and weighted sum of each score.
    """
    boxes[0].top, boxes[0].bottom, boxes[0].start, boxes[0].stop = 0, values.shape[0], 0, values.shape[1]
    at, count = 0, 1
    while at < count:
        box = boxes[at]
        for a in range(box.top, box.bottom):
            for b in range(box.start, box.stop):
                sums[at, 0] += rows[a, b]
                sums[at, 1] += weights[a, b]
                for k in range(values.shape[2]):
                    sums[at, 2 + k] += weights[a, b] * values[a, b, k]
        _choose_cut(box, values)
        if box.axis >= 0:
            box.left, left, right = count, boxes[count], boxes[count + 1]
            left.top, left.bottom, left.start, left.stop = box.top, box.bottom, box.start, box.stop
            right.top, right.bottom, right.start, right.stop = box.top, box.bottom, box.start, box.stop
            if box.axis == 0:
                left.bottom, right.top = box.cut, box.cut
            else:
                left.stop, right.start = box.cut, box.cut
            count += 2
        at += 1
    return count


@inner
def _choose_cut(box: Record, values: Array) -> None:
    """Cut a box where its values change, as near the middle as possible, and along the first axis if they do there."""
    box.axis, nearest = -1, 1 << 40
    for a in range(box.top + 1, box.bottom):
        distance = abs(2 * a - box.top - box.bottom)
        for b in range(box.start, box.stop):
            for k in range(values.shape[2]):
                if distance < nearest and values[a, b, k] != values[a - 1, b, k]:
                    box.axis, box.cut, nearest = 0, a, distance
    if box.axis == 0:
        return
    for b in range(box.start + 1, box.stop):
        distance = abs(2 * b - box.start - box.stop)
        for k in range(values.shape[2]):
            if distance < nearest and values[box.top, b, k] != values[box.top, b - 1, k]:
                box.axis, box.cut, nearest = 1, b, distance
