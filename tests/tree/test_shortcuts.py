"""Each quick way to grow trees gives those of the plain way."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from tree.engine import make_problem

from stumpwise import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.tree import binning, learner, reweight
from stumpwise.tree import binning as binning_kernels
from stumpwise.tree import learner as side_by_side


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(name) or real(*arguments))
    return calls


def rows_of(task, layout):
    problem = make_problem(task, 1500, layout)
    X = csr_array(problem.X) if layout == "sparse" else pd.DataFrame(problem.X).astype({4: "category"})
    return X, problem.targets if problem.labels is None else problem.labels, problem.weights.reshape(1500, -1)[:, 0]


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("task", ["five classes", "three labels"])
@pytest.mark.parametrize(
    "options",
    [
        {"max_depth": 1},
        {"max_depth": 4},
        {"max_depth": 3, "subsample": 0.2},
        {"max_leaf_nodes": 6, "max_bins": 32},
        {"max_depth": 3, "subsample": 0.6, "max_features": 1, "min_samples_leaf": 4},
    ],
    ids=str,
)
def test_trees_side_by_side_are_those_grown_in_turn(task, layout, options, monkeypatch):
    model = AdaBoostClassifier(algorithm="logit", n_estimators=4, calibration="training", random_state=0, **options)
    X, y, weights = rows_of(task, layout)
    calls = counted(monkeypatch, side_by_side.SideBySide, "grow")
    together = model.fit(X, y, weights).decision_function(X)
    assert len(calls) == 4
    monkeypatch.setattr(learner, "_GROUP_CELLS", 0)
    assert_array_equal(model.fit(X, y, weights).decision_function(X), together)
    assert len(calls) == 4


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("options", [{}, {"max_bins": 32}, {"min_samples_leaf": 30, "learning_rate": 0.3}], ids=str)
def test_carried_residuals_give_the_stumps_of_fresh_ones(layout, options, monkeypatch):
    model = AdaBoostRegressor(algorithm="squared", n_estimators=100, max_depth=1, **options)
    X, y, weights = rows_of("targets", layout)
    calls = counted(monkeypatch, reweight, "shift_side")
    carried = model.fit(X, y, weights).predict(X)
    assert len(calls) > 80
    monkeypatch.setattr(learner.TreeLearner, "can_shift", False)
    assert_allclose(model.fit(X, y, weights).predict(X), carried, atol=1e-10)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_tall_table_whose_bins_are_listed_at_once_has_the_same_splits(n_jobs, monkeypatch):
    problem = make_problem("two classes", 12_000)
    model = AdaBoostClassifier(n_estimators=15, max_depth=4, calibration="training", n_jobs=n_jobs)
    plain = model.fit(problem.X, problem.labels).model_.learners.nodes
    monkeypatch.setattr(binning, "_TALL", 1)
    monkeypatch.setattr(binning, "_TALL_BINS", 100)
    calls = counted(monkeypatch, binning_kernels, "list_by_bin")
    listed = model.fit(problem.X, problem.labels).model_.learners.nodes
    assert len(calls) == 3
    assert_array_equal(listed[["column", "threshold", "rows"]], plain[["column", "threshold", "rows"]])
