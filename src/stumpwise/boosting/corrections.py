"""Correction trees: they vote in a few regions and abstain everywhere else, in the form of the model that they join."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import Matrix
from stumpwise.core.model import Link, Model, Votes
from stumpwise.core.schema import Schema
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.layout import NODE
from stumpwise.tree.predictor import Predictor

_ODDS = 2.0  # on its right answer, that a vote gives the case that needs it most
_ABSTAINING_ERROR = 0.5  # recorded as its round's: on nearly every row it says no more than a coin does


class Condition(NamedTuple):
    column: int
    threshold: float
    missing_left: bool
    categories: Array | None = None  # for each code, whether it goes left; then the threshold is not used

    def goes_left(self, values: Array) -> Array:
        missing = np.isnan(values)
        if self.categories is None:
            return np.where(missing, self.missing_left, values <= self.threshold)
        return np.where(missing, self.missing_left, self.categories[np.where(missing, 0, values).astype(np.intp)])


class Draft:
    """A tree that is built a split at a time. Node 0 is the root, and a right child follows the left."""

    def __init__(self) -> None:
        self.splits: dict[int, tuple[Condition, int]] = {}  # a node's test and left child, parents first
        self.votes: dict[int, Array] = {}  # of the leaves that do not abstain, with an entry for each score

    @property
    def size(self) -> int:
        return 1 + 2 * len(self.splits)

    def split(self, node: int, test: Condition) -> tuple[int, int]:
        left = self.size
        self.splits[node] = test, left
        return left, left + 1

    def graft(self, node: int, tree: Tree) -> Array:
        """Put a copy of a tree in a leaf's place. Return where each of its nodes went."""
        places = np.full(len(tree.nodes), node)
        for index in np.flatnonzero(tree.nodes["column"] >= 0):
            own = tree.nodes[index]
            test = Condition(int(own["column"]), float(own["threshold"]), bool(own["missing_left"]))
            if own["category_set"] >= 0:
                test = test._replace(categories=np.unpackbits(tree.sets[own["category_set"]], bitorder="little") > 0)
            places[own["left"] : own["left"] + 2] = self.split(int(places[index]), test)
        return places

    def pruned(self, votes: dict[int, Array]) -> "Draft":
        """With these votes, and only the splits that lead to one."""
        leads = set(votes)
        for node, (_, left) in reversed(self.splits.items()):
            if left in leads or left + 1 in leads:
                leads.add(node)
        draft, places = Draft(), {0: 0}
        for node, (test, left) in self.splits.items():
            if node in leads:
                places[left], places[left + 1] = draft.split(places[node], test)
        draft.votes = {places[node]: vote for node, vote in votes.items()}
        return draft

    def shape(self, schema: Schema) -> Tree:
        """As a tree with neither counts nor votes."""
        nodes = np.zeros(self.size, NODE)
        nodes["column"] = nodes["category_set"] = -1
        n_bits = 8 * math.ceil(max(map(len, schema.categories.values()), default=0) / 8)
        sets: list[Array] = []
        for index, (test, left) in self.splits.items():
            node = nodes[index]
            node["column"], node["left"] = test.column, left
            node["threshold"], node["missing_left"] = test.threshold, test.missing_left
            if test.categories is not None:
                node["category_set"] = len(sets)
                sets.append(np.append(test.categories, np.full(n_bits, test.missing_left))[:n_bits])
        packed = np.packbits(np.array(sets, bool).reshape(len(sets), n_bits), axis=1, bitorder="little")
        leaves = np.flatnonzero(nodes["column"] < 0)
        silent = Votes(np.zeros((len(leaves), 1)), np.zeros(len(leaves), np.intp))
        return Tree(nodes, packed, np.empty((len(nodes), 0)), leaves, silent)


def summed_scores(model: Model, X: Matrix, n_jobs: int | None) -> Array:
    """The raw scores, which for one-vs-one are those of the pairs."""
    if model.link.combine == "vote":
        model = replace(model, link=replace(model.link, multi_class="ovr"))
    return Predictor(model).raw_scores(X, n_jobs)


def _signs(link: Link, y: Array) -> Array:
    """For each row and score, the sign that speaks for the row's answer, or 0."""
    if link.combine == "vote":
        first, second = np.array(list(link.pairs())).T
        return 1.0 * (y[:, None] == second) - (y[:, None] == first)
    return link.task.signed_targets(y, len(link.base)).T


def shared_vote(link: Link, scores: Array, y: Array) -> Array:
    """The least vote that gives all these rows their commonest answer. For regression, their median error's cure."""
    if not link.task.has_classes:
        return np.median(y[:, None] if link.combine == "median" else y[:, None] - scores, axis=0)
    lead = math.log(_ODDS) / link.temperature
    answer = y.mean(axis=0) > 0.5 if link.task.many_labels else np.bincount(y).argmax()
    signs = _signs(link, np.array([answer]))[0]
    if link.task.one_class_each and len(signs) > 1 and link.combine == "sum":
        behind = scores[:, signs < 0].max(axis=1) - scores[:, answer]
        return (signs > 0) * max(behind.max() + lead, 0.0)
    return signs * np.maximum(lead - (signs * (scores - link.cut)).min(axis=0), 0)


def choices_after(link: Link, scores: Array, vote: Array) -> Array:
    if link.combine == "median":
        return np.full(len(scores), vote[0])
    return link.choices(link.by_class(scores + vote))


def _described(draft: Draft, model: Model, data: Dataset, score: int) -> Tree:
    """The draft's shape with the counts that explanations read. Its splits are credited with finding the cases."""
    assert isinstance(model.learners, Forest)
    tree, link, like = draft.shape(model.schema), model.link, model.learners.stats
    width = like.shape[1]
    labels = np.zeros(len(data.y), np.intp)
    if width > 1:
        labels += data.y if link.among_classes else _signs(link, data.y)[:, score] > 0
    counts = np.zeros((draft.size, max(width, 1)))
    counts[tree.leaves] = 0.001 / counts.shape[1]  # a model file has no empty leaf
    np.add.at(counts, (tree.apply(data.X), labels), 1)
    voted = np.zeros(draft.size)
    voted[list(draft.votes)] = counts[list(draft.votes)].sum(axis=1)
    for node, (_, left) in reversed(draft.splits.items()):
        counts[node] = counts[left] + counts[left + 1]
        voted[node] = voted[left] + voted[left + 1]
    rows = counts.sum(axis=1)
    spread = voted * (1 - voted / rows) * (1.0 if link.task.has_classes else data.y.var())
    tree.nodes["rows"] = tree.nodes["weight"] = rows
    for node, (_, left) in draft.splits.items():
        tree.nodes["gain"][node] = max(0.0, spread[node] - spread[left] - spread[left + 1])
    stats = counts / rows[0] if width > 1 else (spread / rows)[:, None][:, :width]
    return tree._replace(stats=stats.astype(like.dtype))


def _leaf_values(draft: Draft, tree: Tree, width: int, elsewhere: float = 0.0) -> Array:
    return np.array([draft.votes.get(leaf, np.full(width, elsewhere)) for leaf in tree.leaves.tolist()])


def _median_trees(model: Model, draft: Draft, data: Dataset) -> Iterator[tuple[Tree, float]]:
    """A median has no way to abstain. But two trees that weigh alike, one above all others and one below, cancel."""
    assert isinstance(model.learners, Forest)
    tree = _described(draft, model, data, 0)
    known = model.learners.values[model.learners.nodes["column"] < 0]
    for elsewhere in (known.min(), known.max()):
        votes = tree.leaf_votes._replace(values=_leaf_values(draft, tree, 1, elsewhere))
        yield tree._replace(leaf_votes=votes), 0.51 * model.weights.sum()  # together they outweigh the rest


def _summed_trees(model: Model, draft: Draft, data: Dataset) -> Iterator[tuple[Tree, float]]:
    """One round's trees with their weights: one tree, or one for each score if that is what the model's rounds have."""
    assert isinstance(model.learners, Forest)
    link, width = model.link, model.learners.values.shape[1]
    parts = {0: draft}
    by_score = link.multi_class != "native" or len(model.rounds) > model.n_rounds or not model.n_rounds
    if by_score:
        for k in range(len(link.base)):
            parts[k] = draft.pruned({leaf: vote[k : k + 1] for leaf, vote in draft.votes.items() if vote[k]})
    for k, part in parts.items():
        if not part.votes and link.multi_class != "native":
            continue
        tree, weight = _described(part, model, data, k), model.weights[-1] if model.n_rounds else 1.0
        values = _leaf_values(part, tree, 1 if by_score else len(link.base))
        outputs = np.full(len(values), k)
        if (per_weight := link.algorithm.alphas(link, np.ones(1))) is not None:  # all its leaves share one alpha
            alpha = np.abs(values).max()
            values, weight = np.sign(values) * alpha, alpha / per_weight[0]
        if values.shape[1] > width:
            values, outputs = values.max(axis=1, keepdims=True), values.argmax(axis=1)
        elif width > 1 and link.among_classes:
            values = values - values.mean(axis=1, keepdims=True)
        yield tree._replace(leaf_votes=Votes(values, outputs)), weight


def corrected(model: Model, draft: Draft, data: Dataset) -> Model:
    """The model with the draft's votes added. `data` is counted into the new nodes."""
    if not draft.votes:
        return model
    median = model.link.combine == "median"
    trees, weights = zip(
        *(_median_trees if median else _summed_trees)(model, draft.pruned(draft.votes), data), strict=True
    )
    rounds = model.n_rounds + (np.arange(len(trees)) if median else np.zeros(len(trees), np.int64))
    return replace(
        model,
        learners=Forest.join([*model.learners, *trees]),
        rounds=np.append(model.rounds, rounds),
        weights=np.append(model.weights, weights),
        errors=np.append(model.errors, np.full(len(trees), _ABSTAINING_ERROR)),
    )
