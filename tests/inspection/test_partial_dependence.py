import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from explained_models import SUMS, booster, kind_name, mixed
from scipy.sparse import csr_array, issparse
from sklearn.inspection import partial_dependence
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostRegressorCV, AdditiveClassifier
from stumpwise.inspection import partial_dependence as dependence
from stumpwise.inspection.partial_dependence import curves, variance_explained
from stumpwise.tree.predictor import Predictor

BLENDS = [
    ("two", {"algorithm": "logit", "additive_share": 0.5}),
    ("many", {"algorithm": "logit", "additive_share": 0.5}),
    ("amount", {"algorithm": "squared", "additive_share": 0.5}),
]


def fitted(estimator, X, y):
    model = estimator.fit(X, y).model_
    return model, model.schema.encode(X)


def scores(model, X):
    logits = Predictor(model).raw_scores(X) * model.link.temperature
    many_classes = model.link.task.one_class_each and logits.shape[1] > 1
    return logits - logits.mean(axis=1, keepdims=True) if many_classes else logits


def one_value_a_bin(axis):
    inner = np.arange(axis.size - 1) if axis.edges is None else np.append(axis.edges, np.inf)
    return np.append(inner, np.nan)


def slow_dependence(model, X, values):
    """The mean scores, with the features that are the keys of `values` set to them."""
    X = np.array(X.toarray() if issparse(X) else X, float)
    X[:, list(values)] = list(values.values())
    return scores(model, X).mean(axis=0)


def columns(found):
    return {term.features[0]: term for term in found.terms if len(term.axes) == 1}


def pairs(found):
    return {term.features: term for term in found.terms if len(term.axes) == 2}


def check_curves(model, X):
    found, dense = curves(model, X), X.toarray() if issparse(X) else X
    np.testing.assert_allclose(found.base, scores(model, X).mean(axis=0), atol=1e-9)
    for j, term in columns(found).items():
        (axis,) = term.axes
        bins, grid = axis.bins(dense[:, j]), one_value_a_bin(axis)
        if model.schema.kind(j) == "word":
            grid = [0, 1]
        expected = np.array([slow_dependence(model, X, {j: value}) for value in grid])
        np.testing.assert_allclose(term.values[: len(grid)], expected - expected[bins].mean(axis=0), atol=1e-9)
        np.testing.assert_array_equal(term.rows, np.bincount(bins, minlength=axis.size))
    assert columns(found) and (np.diff([term.variance for term in found.terms]) <= 0).all()
    return found


def distance(found, truth):
    """Between two sets of curves, whatever their levels, in the second's standard deviations."""
    ours, theirs = columns(found), columns(truth)
    squares = sum(replace(term, values=term.values - ours[j].values).variance for j, term in theirs.items())
    return np.sqrt(squares / sum(term.variance for term in theirs.values()))


@pytest.mark.parametrize(("task", "options"), SUMS + BLENDS, ids=kind_name)
def test_a_curve_is_the_mean_score_with_its_column_set_to_each_value(task, options):
    model, X = fitted(booster(task, max_depth=4, **options), *mixed(task))
    exact, estimated = check_curves(model, X), curves(model)
    assert all(np.isnan(term.spread).all() for term in exact.terms)
    np.testing.assert_allclose(estimated.base, exact.base, atol=1e-9)
    assert distance(estimated, exact) < 0.2
    for term in estimated.terms:
        assert term.rows.sum() == len(X) and term.rows.min() >= 0
        np.testing.assert_allclose(np.tensordot(term.weights, term.values, len(term.axes)), 0, atol=1e-9)


def few_values(task, n=600):
    random = np.random.default_rng(1)
    a, b, c = random.integers(5, size=(3, n))
    b = np.where(random.random(n) < 0.4, a, b)
    X = pd.DataFrame({"a": a, "b": np.where(c == 0, np.nan, b), "shop": random.choice(list("wxyz"), n)})
    y = (a - 2) * (b - 2) + a * (X.shop == "x") + random.normal(0, 0.3, n)
    return X, {"amount": y, "two": y > 1, "many": np.digitize(y, [0, 2])}[task]


@pytest.mark.parametrize(("task", "options"), [("many", {}), ("many", {"algorithm": "gentle"}), *BLENDS], ids=kind_name)
def test_a_pair_is_the_dependence_on_both_columns_less_their_curves(task, options):
    model, X = fitted(booster(task, max_depth=4, **options), *few_values(task))
    assert any(len(term.axes) == 2 for term in model.terms) == ("additive_share" in options)
    found = check_curves(model, X)
    assert (0, 1) in pairs(found)
    for (j, k), term in pairs(found).items():
        cells = itertools.product(*map(one_value_a_bin, term.axes))
        both = np.reshape([slow_dependence(model, X, {j: a, k: b}) for a, b in cells], term.values.shape)
        pure = both - columns(found)[j].values[:, None] - columns(found)[k].values
        bins = term.axes[0].bins(X[:, j]), term.axes[1].bins(X[:, k])
        np.testing.assert_allclose(term.values, pure - pure[bins].mean(axis=0), atol=1e-9)
        assert term.rows[bins].min() > 0 and term.rows.sum() == len(X)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_coarse_cell_has_the_mean_of_its_finer_ones(share, monkeypatch):
    X, y = few_values("amount")
    model, X = fitted(booster("amount", algorithm="squared", max_depth=4, additive_share=share), X, y)
    fine = curves(model, X)
    monkeypatch.setattr(dependence, "_PAIR_BINS", 3)
    for features, term in pairs(curves(model, X)).items():
        detail = pairs(fine)[features]
        sums, totals = np.zeros((2, *term.rows.shape))
        places = np.ix_(*(axis.bins(one_value_a_bin(own)) for axis, own in zip(term.axes, detail.axes, strict=True)))
        weights = np.outer(detail.rows.sum(axis=1), detail.rows.sum(axis=0))
        np.add.at(sums, places, weights * detail.values[..., 0])
        np.add.at(totals, places, weights)
        assert max(term.rows.shape) <= 4
        assert np.ptp(sums[totals > 0] / totals[totals > 0] - term.values[totals > 0, 0]) < 1e-9


@pytest.mark.parametrize(("task", "method"), [("amount", "auto"), ("two", "decision_function")])
def test_it_is_scikit_learns_partial_dependence(task, method):
    X, y = mixed(task)
    estimator = booster(task, algorithm="squared", max_depth=3, n_estimators=20)
    model, encoded = fitted(estimator, X, y)
    theirs = partial_dependence(estimator, X, ["a"], response_method=method, grid_resolution=20)
    term = columns(curves(model, encoded))[0]
    ours = term.values[term.axes[0].bins(theirs["grid_values"][0]), 0] / model.link.temperature
    assert np.ptp(ours) > 0.5 and np.ptp(ours - theirs["average"][0]) < 1e-9


def test_words_times_and_sparse_columns_have_curves():
    random = np.random.default_rng(0)
    words = random.choice(["free", "cash", "see", "you", "prize", "soon"], (300, 3))
    X = pd.DataFrame({"note": map(" ".join, words), "day": pd.to_datetime(random.integers(9, size=300), unit="D")})
    y = X.note.str.contains("free") * (1.0 + X.note.str.contains("cash")) + (X.day > "1970-01-04")
    options = {"algorithm": "squared", "max_depth": 3}
    for share in (0, 0.5):
        model, encoded = fitted(booster("amount", text_features=["note"], additive_share=share, **options), X, y)
        found = check_curves(model, encoded)
        assert distance(curves(model), found) < 0.1 and variance_explained(model, found, encoded)[1] > 0.99
    X = csr_array(random.integers(-2, 3, (200, 5)) * (random.random((200, 5)) < 0.4), dtype=float)
    y = (X[:, [0]] * X[:, [1]] + X[:, [2]]).toarray()[:, 0]
    check_curves(*fitted(booster("amount", categorical_features=[2], **options), X, y))


@pytest.mark.parametrize("splits", ["means", "sets"])
def test_many_categories_and_ordered_ones(splits):
    random = np.random.default_rng(0)
    shop, size = random.integers(60, size=1500), random.integers(20, size=1500)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "size": pd.Categorical(size, ordered=True)})
    estimator = booster("amount", algorithm="squared", max_depth=4, category_splits=splits)
    (pair,) = pairs(check_curves(*fitted(estimator, X, shop % 7 * size))).values()
    assert pair.rows.shape == (13, 13) and (np.diff(pair.axes[1].groups) >= 0).all()


def test_the_planted_pair_leads_although_its_columns_do_nothing_alone():
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 20))
    y = X[:, 2:8].sum(axis=1) + 3 * np.sign(X[:, 0]) * np.sign(X[:, 1])
    model, X = fitted(booster("amount", algorithm="squared", max_depth=5, n_estimators=100, learning_rate=0.2), X, y)
    for found in (curves(model), curves(model, X)):
        alone, together = variance_explained(model, found, X)
        assert found.terms[0].features == (0, 1) and alone < 0.5 and together > 0.9


def test_stumps_have_no_pairs_and_need_no_rows():
    X, y = mixed("two")
    model, X = fitted(booster("two", n_estimators=30), X[["a", "noise"]], y)
    found, exact = curves(model), curves(model, X)
    assert not pairs(found) and variance_explained(model, found, X) == pytest.approx((1, 1))
    for j, term in columns(exact).items():
        np.testing.assert_array_equal(columns(found)[j].rows, term.rows)
        np.testing.assert_allclose(columns(found)[j].values, term.values, atol=1e-12)


def test_the_share_accounted_for_is_of_the_variance_of_the_scores():
    model, X = fitted(booster("many", algorithm="logit", max_depth=3), *few_values("many"))
    found, left, expected = curves(model, X), scores(model, X), []
    for terms in (columns(found), pairs(found)):
        for term in terms.values():
            left -= term.values[tuple(axis.bins(X[:, axis.feature]) for axis in term.axes)]
        expected.append(1 - left.var(axis=0).sum() / scores(model, X).var(axis=0).sum())
    assert variance_explained(model, found, X) == pytest.approx(expected) and expected[0] < expected[1] < 1


def test_a_model_without_trees_is_its_own_terms():
    model, X = fitted(AdditiveClassifier(random_state=0), *few_values("two"))
    found = curves(replace(model, link=replace(model.link, temperature=2.0)), X[:50])
    assert len(found.terms) == len(model.terms)
    for term, own in zip(found.terms, sorted(model.terms, key=lambda term: -term.variance), strict=True):
        assert (term.values == 2 * own.values).all() and (term.spread == 2 * own.spread).all() and term.rows is own.rows


def test_a_column_that_no_tree_tests_keeps_its_standard_error():
    X = np.random.default_rng(0).normal(size=(500, 2))
    estimator = booster("amount", algorithm="squared", max_depth=1, n_estimators=1, additive_share=0.5)
    model, X = fitted(estimator, X, X @ [3, 1])
    model = replace(model, terms=model.terms[:2])
    found = columns(check_curves(model, X))
    assert np.isnan(found[0].spread).all() and (found[1].spread == model.terms[1].spread).all()


def test_a_model_that_splits_nothing_has_no_curves():
    model, X = fitted(booster("amount", algorithm="squared"), np.ones((5, 1)), np.arange(5.0))
    for found in (curves(model), curves(model, X)):
        assert found.base == pytest.approx(2) and not found.terms and variance_explained(model, found, X) == (1, 1)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("amount", {"algorithm": "R2"}, "median"),
        ("many", {"multi_class": "ovo"}, "counts wins"),
        ("two", {"estimator": GaussianNB()}, "GaussianNB"),
    ],
)
def test_other_models_are_refused(task, options, message):
    X, y = mixed(task)
    with pytest.raises(ValueError, match=message):
        curves(booster(task, **options).fit(X[["a"]], y).model_)


@pytest.mark.parametrize(("share", "most"), [(0, 0.06), (0.5, 0.03)])
def test_without_rows_the_curves_of_correlated_columns_are_near_those_over_the_rows(share, most):
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 1)) + random.normal(0, 0.5, (4000, 4))
    y = np.exp(X[:, 0] / 2) * (X[:, 1] > 0) + X[:, 2] + random.normal(0, 0.3, 4000)
    options = {"max_depth": 5, "n_estimators": 60, "learning_rate": 0.1, "max_features": 2, "additive_share": share}
    model, X = fitted(booster("amount", algorithm="squared", **options), X, y)
    assert distance(curves(model), curves(model, X)) < most


def test_without_rows_the_searched_model_of_ames_is_near_too(table):
    model, X = fitted(AdaBoostRegressorCV(random_state=0), *table("ames.csv.gz"))
    exact = curves(model, X)
    assert (
        distance(curves(model), exact) < 0.05
        and 0.85 < variance_explained(model, exact, X)[0] < variance_explained(model, exact, X)[1]
    )
