"""Pools are made by hand here, so they have this many threads however few cores there are."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tree.engine import LAYOUTS, TASKS, Root, make_problem

from stumpwise.tree import learner, reweight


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


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("max_depth", [1, 3])
def test_nor_does_sharing_the_passes_over_a_node(task, layout, max_depth, monkeypatch):
    monkeypatch.setattr(learner, "_SHARED_ROWS", 400)
    monkeypatch.setattr(learner, "_BLOCK_ROWS", 1)
    monkeypatch.setattr(reweight, "_TILE", 100)
    monkeypatch.setattr(reweight, "_LEAF_ROWS", 1)
    problem, found = make_problem(task, 3000, layout), []
    for n_workers in (1, 3):
        root = Root(problem, max_depth=max_depth, n_workers=n_workers)
        with root.threads:
            tree = root.learner.grow([0])
            if task != "targets":
                root.learner.scale_weights(np.random.default_rng(0).uniform(0.5, 2, tree.summary.shape))
                tree = root.learner.grow([0])
            found.append((tree.nodes, tree.summary, tree.leaves()))
    for alone, shared in zip(*found, strict=True):
        assert_array_equal(shared, alone)
