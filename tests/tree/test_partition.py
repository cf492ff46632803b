"""Splits are written into the root by hand, and its children are held to masks of the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tree.engine import LAYOUTS, TASKS, Root, make_problem, own_bins

from stumpwise.data.sampling import Sample
from stumpwise.tree import partition

layouts = pytest.mark.parametrize("layout", LAYOUTS)


def split_at(root, column, threshold, missing_left=False):
    """Return which rows should go left."""
    node, work, bins = root.tree.nodes[0], root.tree.work[0], own_bins(root.table, column)
    node["threshold"], node["missing_left"] = threshold, missing_left
    work["cut"] = cut = np.searchsorted(bins["low"], threshold, side="right") - 1
    work["inside"] = threshold < bins["high"][cut]
    route(root, column)
    values = root.problem.X[:, column]
    return np.where(np.isnan(values), missing_left, values <= threshold)


def route(root, column):
    tree = root.tree
    tree.nodes[0]["column"], tree.nodes[0]["left"], tree.work["depth"][1:3] = column, 1, 1
    root.spec["n_chosen"] = 1
    root.run(partition.route, partition.SPLIT)


def assert_children(root, left, present=True):
    problem, order = root.problem, root.workers[0].rows.order
    for child, mask in ((1, left & present), (2, ~left & present)):
        node, work = root.tree.nodes[child], root.tree.work[child]
        if work["listed"]:
            assert_array_equal(order[work["start"] : work["stop"]], np.flatnonzero(mask))
        assert node["rows"] == mask.sum()
        assert node["weight"] == pytest.approx(problem.weights[mask].sum())
        assert_allclose(root.tree.sums[child], root.row_cells()[mask].sum(axis=0), atol=1e-14)
        if problem.targets is not None:
            targets, weights = problem.targets[mask], problem.weights[mask]
            assert work["mean"] == pytest.approx(np.average(targets, weights=weights))
            assert work["variance"] == pytest.approx(np.cov(targets, aweights=weights, ddof=0))


@layouts
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("max_depth", [1, 3])
@pytest.mark.parametrize(
    "split",
    [(1, -0.5), (1, 0.5), (0, -0.3), (0, 0.7), (2, 0.4, False), (2, -0.4, True), (2, np.inf, False)],
    ids=str,
)
def test_each_row_goes_to_its_side_in_order(task, layout, max_depth, split):
    root = Root(make_problem(task, 700, layout), max_depth=max_depth)
    assert_children(root, split_at(root, *split))
    listed = root.tree.work["listed"][1:3]
    assert listed.all() if max_depth > 1 else listed.any()


@layouts
@pytest.mark.parametrize("max_depth", [1, 3])
def test_a_set_of_categories_goes_left(layout, max_depth):
    root = Root(make_problem("five classes", 700, layout), max_depth=max_depth)
    root.tree.sets[0] = 0b0100110
    route(root, 4)
    assert_children(root, np.isin(root.problem.X[:, 4], [1, 2, 5]))


@layouts
def test_the_threshold_moves_halfway_between_the_nodes_own_values(layout):
    problem = make_problem("two classes", 700, layout)
    problem.X[:, 1] = problem.X[:, 1].clip(-1, 3)
    present = ~np.isin(problem.X[:, 1], [1, 2])
    root = Root(problem, sample=Sample(np.flatnonzero(present).astype(np.uint32)))
    assert_children(root, split_at(root, 1, 0.5), present)
    assert root.tree.nodes[0]["threshold"] == 1.5


def test_a_child_too_light_to_find_by_subtraction_is_summed():
    problem = make_problem("two classes", 700)
    problem.weights[problem.X[:, 1] > -2] *= 1e-20
    root = Root(problem, max_depth=1)
    left = split_at(root, 1, -1.5)
    assert_allclose(root.tree.sums[2], root.row_cells()[~left].sum(axis=0), rtol=1e-12)


@pytest.mark.parametrize("threshold, heavier_left", [(-1.5, False), (1.5, True)])
def test_missing_values_that_were_never_seen_will_go_to_the_heavier_side(threshold, heavier_left):
    root = Root(make_problem("two classes", 700))
    split_at(root, 1, threshold, missing_left=not heavier_left)
    assert root.tree.nodes[0]["missing_left"] == heavier_left


def test_a_split_that_separates_nothing_is_dropped():
    root = Root(make_problem("two classes", 100))
    split_at(root, 0, np.inf)
    assert root.tree.nodes[0]["column"] == -1
