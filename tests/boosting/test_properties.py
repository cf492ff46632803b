"""What must hold for every combination of algorithm, input and option."""

import functools
import pickle

import numpy as np
import pytest
import synthetic_tables
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, load
from stumpwise.algorithms import weight_kernels as kernels
from stumpwise.boosting import calibration
from stumpwise.models.temperature import fit_temperature


def case(seed, n=300, drawn=False):
    """A random estimator's maker, and rows for it. Rows or columns are drawn only if that is allowed."""
    random = np.random.default_rng(seed)

    def any_of(*options):
        return options[random.integers(len(options))]

    classes = any_of(2, 2, 5, "labels", "values")
    settings = {"n_estimators": 8, "random_state": 0, "learning_rate": any_of(0.3, 1.0)}
    settings |= any_of({"max_depth": 1}, {"max_depth": 2}, {"max_depth": 4}, {"max_leaf_nodes": 6})
    settings |= any_of({}, {"categorical_features": [5]})
    if classes == "values":
        settings |= {"algorithm": any_of("R2", "squared"), "resample": False}
    else:
        settings["algorithm"] = any_of("SAMME", "real", "gentle", "logit", "squared")
        settings["multi_class"] = any_of("native", "native", "ovr", "ovo" if classes == 5 else "native")
        if settings["algorithm"] in ("SAMME", "real", "gentle"):
            settings |= any_of({}, {}, {"max_weight": 3})
    if drawn:
        settings |= any_of({}, {"subsample": 0.6}, {"resample": True}, {"max_features": 1}, {"max_features": 0.7})
        settings |= any_of({}, {"max_bins": 16}, {"max_bins": 400}, {"min_samples_leaf": 7})
    kind = AdaBoostRegressor if classes == "values" else AdaBoostClassifier
    return lambda **more: kind(**settings | more), *synthetic_tables.rows(seed, n, classes)


def assert_same(first, second, X, X_second=None):
    found = synthetic_tables.scores(second, X if X_second is None else X_second)
    assert_allclose(found, synthetic_tables.scores(first, X), rtol=1e-7, atol=1e-7)


seeds = pytest.mark.parametrize("seed", range(40))


@seeds
def test_the_order_of_rows_does_not_matter(seed):
    make, X, y, w = case(seed)
    order = np.random.default_rng(seed).permutation(len(y))
    assert_same(make().fit(X, y, w), make().fit(X[order], y[order], w[order]), X)


@seeds
def test_monotone_rescaling_does_not_matter(seed):
    make, X, y, w = case(seed)
    other = np.column_stack([X[:, 0] * 1e-9, X[:, 1] + 1.7e6, np.log(X[:, 2]), X[:, 3] ** 3, X[:, 4] - 1, X[:, 5]])
    assert_same(make().fit(X, y, w), make().fit(other, y, w), X, other)


@seeds
def test_whole_weights_are_repeated_rows(seed):
    make, X, y, _ = case(seed)
    copies = np.random.default_rng(seed).integers(0, 4, len(y))
    weighted, repeated = make().fit(X, y, copies), make().fit(X.repeat(copies, axis=0), y.repeat(copies, axis=0))
    assert_same(weighted, repeated, X[copies > 0])
    assert weighted.model_.link.temperature == pytest.approx(repeated.model_.link.temperature, rel=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_threads_change_no_bit(seed, many_cores):
    make, X, y, w = case(seed, 16_000, drawn=True)
    X = csr_array(X) if seed % 4 == 0 else X
    one, *others = (make(n_jobs=n_jobs, n_estimators=4).fit(X, y, w) for n_jobs in (1, 2, 3))
    for other in others:
        assert_array_equal(other.model_.learners.nodes, one.model_.learners.nodes)
        assert_array_equal(synthetic_tables.scores(other, X), synthetic_tables.scores(one, X))
        assert other.model_.link.temperature == one.model_.link.temperature


@pytest.mark.parametrize("seed", range(25))
def test_exact_splits_are_those_of_a_bin_for_every_value(seed):
    """Large enough for the bounds, the coarse look and the sorted lists all to be used."""
    make, X, y, w = case(seed, 20_000)
    leaf = {"min_samples_leaf": (1, 300)[seed % 2], "n_estimators": 4}
    assert_same(make(**leaf).fit(X, y, w), make(max_bins=65_535, **leaf).fit(X, y, w), X)


@seeds
def test_warm_start_equals_one_run_also_after_saving(seed, tmp_path):
    make, X, y, w = case(seed, drawn=True)
    make(n_estimators=5).fit(X, y, w).save(tmp_path / "model.json")
    first = load(tmp_path / "model.json")
    before = first.model_.learners
    first.set_params(warm_start=True, n_estimators=10).fit(X, y, w)
    assert_array_equal(first.model_.learners.values[: len(before.values)], before.values)
    assert_same(make(n_estimators=10).fit(X, y, w), first, X)


@seeds
def test_every_way_to_predict_agrees(seed):
    make, X, y, w = case(seed, drawn=True)
    model = make().fit(X, y, w)
    new = np.concatenate([synthetic_tables.rows(seed + 100, 700)[0], X]).astype(np.float32)
    new[:40, 5], new[40:50, 0], new[50:60, 2] = 9, np.inf, -np.inf
    expected = synthetic_tables.scores(model, new)
    for table in (new.astype(float), np.asfortranarray(new), csr_array(new)):
        assert_array_equal(synthetic_tables.scores(model, table), expected)
    assert_array_equal(synthetic_tables.scores(pickle.loads(pickle.dumps(model)), new), expected)
    assert_array_equal(np.concatenate([synthetic_tables.scores(model, row[None]) for row in new[:70]]), expected[:70])
    assert_allclose(list(model._staged_raw_scores(new))[-1], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_deep_trees_grow_until_they_are_pure(seed):
    X, y, _ = synthetic_tables.rows(seed, 3000, 5)
    shape = ({"max_depth": 1000}, {"max_leaf_nodes": 100_000})[seed % 2]
    model = AdaBoostClassifier(**shape).fit(csr_array(X) if seed % 3 else X, y)
    assert (len(model), model.score(X, y), model.stop_reason_) == (1, 1.0, "perfect_fit")


def test_the_exponential_is_right_to_rounding():
    logs, found = np.linspace(-640, 0, 100_001), np.empty(100_001)
    kernels.exponentiate(logs, np.ones(len(logs)), np.inf, 0.0, found)
    assert_allclose(found, np.exp(logs), rtol=1e-15)


@pytest.mark.parametrize("seed", range(10))
def test_thresholds_part_neighbouring_and_extreme_values(seed):
    random = np.random.default_rng(seed)
    centres = random.choice([-np.inf, -1e308, -1, 0, 1e-310, 1, 1.7e9, np.inf], 3000)
    x = centres * (1 + random.integers(0, 200, 3000) * 2.0**-52)
    values, places = np.unique(x, return_inverse=True)
    y = random.integers(0, 2, len(values))[places]
    for table in (x[:, None], csr_array(x[:, None])):
        assert AdaBoostClassifier(max_depth=5000, n_estimators=1).fit(table, y).score(table, y) == 1


@pytest.mark.slow
def test_a_tall_table_has_the_same_splits_with_its_finer_bins():
    X, y, w = synthetic_tables.rows(0, 330_000)
    wider = np.column_stack([X, np.zeros((len(X), 4))])
    make = functools.partial(AdaBoostClassifier, n_estimators=4, max_depth=3)
    assert_same(make().fit(X, y, w), make().fit(wider, y, w), X, wider)


@pytest.mark.parametrize("classes", [2, 5])
def test_a_sample_of_the_rows_gives_nearly_the_same_probabilities(classes, monkeypatch):
    X, y, w = synthetic_tables.rows(0, 40_000, classes)
    X, y, w = (part[np.argsort(y)] for part in (X, y, w**4 / 100))
    whole = AdaBoostClassifier().fit(X, y, w).model_.link.temperature
    monkeypatch.setattr(calibration, "_MOST_CELLS", 20_000)
    sampled = AdaBoostClassifier().fit(X, y, w).model_.link.temperature
    assert sampled != whole and sampled == pytest.approx(whole, rel=0.05)


@pytest.mark.parametrize("size", [0.0, 1e-200])
def test_votes_of_nearly_nothing_get_a_temperature_that_can_be_saved(size):
    assert 0 < fit_temperature(np.array([[-size], [size]]), np.array([0, 1]), np.ones(2))[0] < 1e150
