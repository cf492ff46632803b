"""The predictor against a slow, obvious walk. Trees are made by hand, so that they can have any shape."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from stumpwise.algorithms.r2 import R2
from stumpwise.algorithms.squared import Squared
from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Model, Votes
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.tree import predictor
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.structs import NODE

NUMERIC = 3  # columns; one of categories follows them
SINGLE = float(np.finfo(np.float32).max)
EDGES = np.array([-np.inf, -1e300, -SINGLE, -1e-300, -0.0, 0.0, 1e-300, 0.1, 1.0, SINGLE, 1e300, np.inf])
LAYOUTS = {"rows": np.ascontiguousarray, "columns": np.asfortranarray, "sparse": csr_array}


def random_tree(random, n_leaves, n_categories=0, width=1, output=0, chain=False):
    """Its votes are whole numbers, so that their sums are exact."""
    nodes, waiting = np.zeros(2 * n_leaves - 1, NODE), [0]
    nodes["column"] = nodes["category_set"] = -1
    for left in range(1, len(nodes), 2):
        nodes["left"][waiting.pop(-1 if chain else random.integers(len(waiting)))] = left
        waiting += [left, left + 1]
    splits = np.flatnonzero(nodes["left"])
    nodes["column"][splits] = random.integers(NUMERIC + (n_categories > 0), size=len(splits))
    nodes["threshold"] = np.where(
        random.random(len(nodes)) < 0.2, random.choice(EDGES, len(nodes)), random.normal(size=len(nodes))
    )
    nodes["missing_left"], nodes["weight"] = random.random(len(nodes)) < 0.5, 1.0
    on_sets = np.flatnonzero(nodes["column"] == NUMERIC)
    nodes["category_set"][on_sets] = np.arange(len(on_sets))
    sets = random.integers(256, size=(len(on_sets), n_categories // 8), dtype=np.uint8)
    votes = Votes(random.integers(-999, 999, (n_leaves, width)).astype(float), np.full(n_leaves, output))
    return Tree(nodes, sets, np.empty((len(nodes), 0)), np.flatnonzero(nodes["column"] < 0), votes)


def model_of(trees, n_categories=0, n_scores=1, algorithm=Squared):
    schema = Schema(NUMERIC + 1, categories={NUMERIC: tuple(range(n_categories))} if n_categories else {})
    task, classes = (REGRESSION, np.empty(0)) if n_scores == 1 else (CLASSIFICATION, np.arange(n_scores))
    link, rounds = Link(task, algorithm, "native", classes, np.zeros(n_scores)), np.arange(len(trees))
    return Model(schema, link, Forest.join(trees), rounds, np.ones(len(trees)), np.zeros(len(trees)), "n_estimators")


def random_rows(random, trees, n_rows, n_categories=0, dtype=np.float64):
    """Values on thresholds and just beside them, missing values, and categories that no set has a bit for."""
    with np.errstate(over="ignore"):
        on = np.concatenate([tree.nodes["threshold"] for tree in trees]).astype(dtype)
        X = random.choice(np.r_[on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf)], (n_rows, NUMERIC + 1))
    X[:, NUMERIC] = random.integers(n_categories + 2, size=n_rows)
    X[random.random(X.shape) < 0.1] = 0
    X[random.random(X.shape) < 0.1] = np.nan
    return X


def goes_left(tree, node, value):
    if np.isnan(value):
        return node["missing_left"]
    if node["category_set"] < 0:
        return value <= node["threshold"]
    members = np.unpackbits(tree.sets[node["category_set"]], bitorder="little")
    return members[int(value)] if value < len(members) else node["missing_left"]


def leaf_of(tree, row):
    index = 0
    while (node := tree.nodes[index])["column"] >= 0:
        index = node["left"] + (not goes_left(tree, node, float(row[node["column"]])))
    return np.searchsorted(tree.leaves, index)


def walked(trees, X, n_scores=1):
    """Each tree's votes, as (trees, rows, scores)."""
    votes = np.zeros((len(trees), len(X), n_scores))
    for own, tree in zip(votes, trees, strict=True):
        values, first = tree.leaf_votes.values, tree.first_output
        own[:, first : first + values.shape[1]] = values[[leaf_of(tree, row) for row in X]]
    return votes


def assert_predicts(model, X, expected):
    """Many rows, few rows, one row, and tree by tree: each has its own kernel."""
    fast = Predictor(model)
    for layout in LAYOUTS.values():
        assert_array_equal(fast.raw_scores(layout(X)), expected)
        assert_array_equal(fast.raw_scores(layout(X[:5])), expected[:5])
    assert_array_equal([fast.raw_scores(row[None])[0] for row in X[:40]], expected[:40])
    assert_array_equal(list(fast.staged(X))[-1], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_categories", [0, 8, 64, 72, 4000])
@pytest.mark.parametrize("leaves", [(1,), (1, 2, 2, 2, 2, 2, 2, 2), (1, 2, 5, 16, 600)], ids=str)
def test_trees_add_up_to_their_leaves_votes(leaves, n_categories, dtype):
    random = np.random.default_rng(n_categories)
    trees = [random_tree(random, count, n_categories) for count in leaves]
    X = random_rows(random, trees, 330, n_categories, dtype)
    assert_predicts(model_of(trees, n_categories), X, walked(trees, X).sum(axis=0))


@pytest.mark.parametrize("n_leaves", [2, 9])
@pytest.mark.parametrize("width", [1, 3])
def test_a_tree_votes_for_one_class_or_for_all(width, n_leaves):
    random = np.random.default_rng(0)
    trees = [random_tree(random, n_leaves, 16, width, k % 3 if width == 1 else 0) for k in range(6)]
    X = random_rows(random, trees, 300, 16)
    assert_predicts(model_of(trees, 16, n_scores=3), X, walked(trees, X, 3).sum(axis=0))


def test_a_median_is_that_of_the_trees_votes():
    random = np.random.default_rng(0)
    trees = [random_tree(random, count, 16) for count in (1, 2, 7, 30, 500)]
    X = random_rows(random, trees, 300, 16)
    assert_predicts(model_of(trees, 16, algorithm=R2), X, np.median(walked(trees, X), axis=0))


def test_a_row_reaches_the_end_of_a_long_chain():
    random = np.random.default_rng(0)
    tree = random_tree(random, 200, chain=True)
    splits = tree.nodes["column"] >= 0
    tree.nodes["column"][splits], tree.nodes["threshold"][splits] = 0, np.arange(199)
    X = np.arange(200.0)[:, None].repeat(NUMERIC + 1, axis=1)
    assert_predicts(model_of([tree]), X, tree.leaf_votes.values)


@pytest.mark.parametrize("n_leaves", [32_768, 32_769])
def test_a_tree_has_about_as_many_nodes_as_two_bytes_can_number(n_leaves):
    random = np.random.default_rng(0)
    trees = [random_tree(random, n_leaves), random_tree(random, 4)]
    X = random_rows(random, trees, 200)
    assert_predicts(model_of(trees), X, walked(trees, X).sum(axis=0))


@pytest.mark.parametrize("count", [65_534, 65_535, 65_536])
@pytest.mark.parametrize("missing_left", [False, True])
def test_a_column_has_about_as_many_thresholds_as_two_bytes_can_rank(count, missing_left):
    """Each root has its tree's greatest threshold, so that rows meet the greatest of all."""
    random = np.random.default_rng(0)
    trees, passed = [random_tree(random, size + 1) for size in (*[count // 8] * 8, count % 8)], 0
    for tree in trees:
        splits = np.flatnonzero(tree.nodes["column"] >= 0)
        tree.nodes["column"][splits], tree.nodes["threshold"][splits] = 0, passed + np.arange(len(splits))[::-1]
        tree.nodes["missing_left"], passed = missing_left, passed + len(splits)
    X = np.r_[np.nan, np.inf, -1, count - np.arange(70) / 2][:, None].repeat(NUMERIC + 1, axis=1)
    assert_predicts(model_of(trees), X, walked(trees, X).sum(axis=0))


@pytest.mark.parametrize("n_leaves", [2, 12])
@pytest.mark.parametrize("n_workers", [1, 3])
def test_rows_are_shared_among_calls_and_threads(n_workers, n_leaves, monkeypatch):
    monkeypatch.setattr(predictor, "thread_count", lambda *_: n_workers)
    monkeypatch.setattr(predictor, "_CALL_WORK", 1)
    random = np.random.default_rng(0)
    trees = [random_tree(random, n_leaves, 16) for _ in range(3)]
    X = random_rows(random, trees, 770, 16)  # the last call has fewer rows than threads
    assert_predicts(model_of(trees, 16), X, walked(trees, X).sum(axis=0))
