"""Pools are made by hand here, so they have this many threads however few cores there are."""

import pytest
from numpy.testing import assert_array_equal
from tree.engine import LAYOUTS, TASKS, Root, make_problem


def grown(problem, n_workers):
    root = Root(problem, max_depth=5, n_workers=n_workers)
    with root.threads:
        leaves = root.learner.grow([0]).leaves()
    assert len(root.workers) == n_workers
    return root.tree.nodes[: root.spec["n_nodes"]], leaves


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_number_of_threads_changes_no_bit_of_a_tree(task, layout):
    problem = make_problem(task, 6000, layout)
    nodes, leaves = grown(problem, 1)
    assert len(nodes) > 15
    for n_workers in (2, 3, 5):
        other_nodes, other_leaves = grown(problem, n_workers)
        assert_array_equal(other_nodes, nodes)
        assert_array_equal(other_leaves, leaves)
