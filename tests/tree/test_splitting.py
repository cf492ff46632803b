"""The split search is given NumPy's histogram, and held to trying every split of the rows themselves."""

import itertools

import numpy as np
import pytest
from scipy.special import entr
from tree.engine import LAYOUTS, Root, make_problem, own_bins

from stumpwise.runtime.jit import kernel
from stumpwise.tree import category_splitting, grower, splitting

plant, choose = kernel(grower.plant), kernel(splitting.choose)
NUMERIC = range(4)
CASES = [
    *itertools.product(["two classes", "five classes"], ["gini", "entropy", "error"]),
    ("two classes", "normaliser"),
    ("three labels", "normaliser"),
    ("targets", "squared_error"),
]


def impurity(sums, criterion):
    """Times the weight, for each row of summed channels. For squared error, less a constant."""
    if criterion == "squared_error":
        return -(sums[:, 1] ** 2) / sums[:, 0]
    if criterion == "normaliser":
        return 2 * np.sqrt(sums[:, ::2] * sums[:, 1::2]).sum(axis=1)
    weight = sums.sum(axis=1)
    shares = sums / weight[:, None]
    if criterion == "entropy":
        return weight * entr(shares).sum(axis=1) / np.log(2)
    return weight * (1 - ((shares**2).sum(axis=1) if criterion == "gini" else shares.max(axis=1)))


def gains(problem, lefts, criterion, min_leaf=1):
    """Of each split, given as a mask of the rows that go left."""
    lefts, channels = np.atleast_2d(lefts), problem.channels()
    lefts = lefts[(lefts.sum(axis=1) >= min_leaf) & ((~lefts).sum(axis=1) >= min_leaf)]
    whole = impurity(channels.sum(axis=0)[None], criterion)
    return whole - impurity(lefts @ channels, criterion) - impurity(~lefts @ channels, criterion)


def threshold_splits(values, thresholds):
    below = values <= thresholds[:, None]
    return np.vstack([below, below | np.isnan(values)])


def every_split(X):
    return np.vstack([threshold_splits(X[:, j], np.unique(X[:, j])) for j in NUMERIC])


def search(root, sets=False):
    """The root's split, and which rows it sends left. Categories are tried only if `sets`."""
    plant(root.tree, root.queues, -1)
    root.histogram(0)[:] = root.expected_histogram()
    root.run(splitting.scan, splitting.AT_EDGES)
    if sets:
        root.run(category_splitting.find_sets, category_splitting.SCAN)
    if root.binned.widest:
        root.run(splitting.scan, splitting.INSIDE)
    choose(root.table, root.tree, root.workers[0].search)
    category_splitting.find_sets(root.workers[0], category_splitting.WRITE)
    node = root.tree.nodes[0]
    values = root.problem.X[:, node["column"]]
    if node["category_set"] >= 0:
        return node, np.unpackbits(root.tree.sets[0], bitorder="little")[values.astype(int)] == 1
    return node, np.where(np.isnan(values), node["missing_left"], values <= node["threshold"])


def assert_best(root, candidates, criterion, min_leaf=1, sets=False):
    node, left = search(root, sets)
    best = gains(root.problem, candidates, criterion, min_leaf).max()
    assert node["gain"] == pytest.approx(best, rel=1e-9)
    assert gains(root.problem, left, criterion, min_leaf) == pytest.approx([best], rel=1e-9)


@pytest.mark.parametrize("task, criterion", CASES)
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 7])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_exact_search_finds_the_best_of_every_threshold(task, criterion, seed, layout):
    problem = make_problem(task, 400, layout, seed)
    assert_best(Root(problem, criterion=criterion, n_workers=1 + seed % 3), every_split(problem.X), criterion)


@pytest.mark.parametrize("task, criterion", CASES)
def test_bins_so_full_that_they_get_a_coarse_look_first(task, criterion):
    problem = make_problem(task, 2500, "dense")
    problem.X[:, 1:4] = 1.0
    root = Root(problem, criterion=criterion)
    assert root.binned.widest > 48
    assert_best(root, problem.X[:, 0] <= problem.X[:, :1], criterion)


@pytest.mark.parametrize("task, criterion", CASES)
@pytest.mark.parametrize("seed", [0, 2, 7])
def test_binned_search_finds_the_best_edge(task, criterion, seed):
    root = Root(problem := make_problem(task, 400, seed=seed), criterion=criterion, max_bins=8)
    candidates = [threshold_splits(problem.X[:, j], own_bins(root.table, j)["edge"]) for j in NUMERIC]
    assert_best(root, np.vstack(candidates), criterion)


@pytest.mark.parametrize("task, criterion", CASES)
def test_no_side_has_fewer_rows_than_min_leaf(task, criterion):
    problem = make_problem(task, 400, seed=1)
    assert_best(Root(problem, criterion=criterion, min_leaf=185), every_split(problem.X), criterion, min_leaf=185)


@pytest.mark.parametrize("task, criterion", [("two classes", "gini"), ("targets", "squared_error")])
@pytest.mark.parametrize("seed", [4, 9, 14])
def test_ordering_categories_finds_the_best_of_every_set(task, criterion, seed):
    problem = make_problem(task, 400, seed=seed)
    sets = np.array(list(itertools.product([False, True], repeat=7)))
    assert_best(Root(problem, criterion=criterion), sets[:, problem.X[:, 4].astype(int)], criterion, sets=True)


@pytest.mark.parametrize("n_workers", [1, 3])
def test_a_tie_goes_to_the_lowest_column_and_the_threshold_lies_halfway(n_workers):
    problem = make_problem("two classes", 400)
    values = problem.X[:, 3] = problem.X[:, 1] = problem.X[:, 0].copy()
    problem.X[:, 0] = 0.0
    node, left = search(Root(problem, n_workers=n_workers))
    assert node["column"] == 1
    assert node["threshold"] == pytest.approx(values[left].max() / 2 + values[~left].min() / 2, rel=2**-22)


def test_constant_columns_leave_a_leaf():
    problem = make_problem("two classes", 50)
    problem.X[:] = 1.0
    assert search(Root(problem), sets=True)[0]["column"] == -1
