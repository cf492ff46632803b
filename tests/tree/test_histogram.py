import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tree.engine import LAYOUTS, TASKS, Root, make_problem

from stumpwise.data.sampling import Sample
from stumpwise.tree import histogram, partition

layouts = pytest.mark.parametrize("layout", LAYOUTS)


def fill(root, node=0, sibling=-1):
    """Make one node's histogram. Each node's slot has the node's own number."""
    root.tree.work["slot"][:3] = range(3)
    job, work = root.queues.jobs[0], root.tree.work[node]
    job["node"], job["start"], job["stop"], job["sibling"] = node, work["start"], work["stop"], sibling
    root.spec["n_jobs"] = 1
    root.run(histogram.fill, 0)


def assert_holds(root, slot, rows=slice(None)):
    assert_allclose(root.histogram(slot), root.expected_histogram(rows), rtol=1e-11, atol=1e-14)


@layouts
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("n_rows", [200, 2000], ids=["directly", "through the grid"])
@pytest.mark.parametrize("options", [{}, {"min_leaf": 5}, {"max_bins": 16}, {"max_bins": 400}], ids=str)
def test_a_cell_is_the_sum_of_its_rows(task, layout, n_rows, options):
    root = Root(make_problem(task, n_rows, layout), **options)
    root.cells[0, : -root.spec["width"]] = np.nan
    fill(root)
    assert_holds(root, 0)


@layouts
def test_only_sampled_rows_are_added(layout):
    rows = np.arange(0, 2000, 3, dtype=np.uint32)
    root = Root(make_problem("two classes", 2000, layout), sample=Sample(rows))
    fill(root)
    assert_holds(root, 0, rows)


@layouts
@pytest.mark.parametrize("task", TASKS)
def test_a_sibling_is_the_parent_less_the_child(task, layout):
    root = Root(make_problem(task, 500, layout))
    fill(root)
    child = root.tree.work[1]
    child["start"], child["stop"], child["listed"] = 100, 250, True
    root.workers[0].rows.order[:] = range(500)
    partition.route(root.workers[0], 1)
    fill(root, node=1, sibling=2)
    assert_holds(root, 1, np.r_[100:250])
    assert_holds(root, 2, np.r_[:100, 250:500])


@layouts
@pytest.mark.parametrize("task", ["two classes", "five classes"])
def test_a_carried_histogram_is_that_of_the_new_weights(task, layout):
    problem = make_problem(task, 2000, layout)
    root = Root(problem, max_depth=1)
    stump = root.learner.grow([])
    leaves = stump.leaves()
    factors = np.random.default_rng(0).uniform(0.5, 2, stump.summary.shape)
    root.learner.scale_weights(factors)
    root.learner.grow([])
    problem.weights *= factors[leaves, problem.labels]
    problem.weights /= problem.weights.sum()
    assert root.queues.jobs[0]["carried"]
    assert_holds(root, 0)


@pytest.mark.parametrize("task", TASKS)
def test_only_allowed_columns_are_filled(task):
    root = Root(make_problem(task, 500), max_features=2, min_leaf=3)
    allowed = np.array([False, True, True, False, False])
    root.workers[0].search.allowed[0], root.spec["n_batch"], root.cells[0] = allowed, 1, -7.0
    root.run(histogram.fill_allowed, 0)
    wanted = np.append(allowed[root.table.bins["column"]], False)
    assert_allclose(root.histogram(0), np.where(wanted[:, None], root.expected_histogram(), -7.0), rtol=1e-11)


@layouts
def test_the_number_of_workers_changes_no_bit(layout):
    alone, shared = (Root(make_problem("targets", 2000, layout), n_workers=count) for count in (1, 3))
    fill(alone)
    fill(shared)
    assert_array_equal(shared.histogram(0), alone.histogram(0))
