"""A band of two standard errors holds the true effect for most rows, and is about as wide as the error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from stumpwise import AdditiveClassifier, AdditiveRegressor
from stumpwise.additive import standard_errors
from stumpwise.additive.design import Design, make_slots

EFFECTS = np.random.default_rng(0).normal(0, 0.4, 60)
TRUTHS = (lambda x: np.sin(2 * x), lambda x: x > 0.3, lambda x: 0 * x, np.log1p, lambda x: EFFECTS[x.astype(int)])


def made_up(random, n_rows):
    """A wave, a step, noise, a skewed column and categories; and each one's true effect."""
    columns = *random.uniform(-2, 2, (3, n_rows)), random.lognormal(size=n_rows), random.integers(60, size=n_rows)
    effects = np.array([truth(x) for truth, x in zip(TRUTHS, columns, strict=True)])
    return np.column_stack(columns), effects - effects.mean(axis=1, keepdims=True)


def errors_and_bands(model, X, effects):
    terms = model.model_.terms
    cells = [term.axes[0].bins(X[:, term.features[0]]) for term in terms]
    values, bands = np.transpose(
        [(t.values[at, 0], t.spread[at, 0]) for t, at in zip(terms, cells, strict=True)], (1, 0, 2)
    )
    return values - effects, bands


@pytest.mark.parametrize("case", ["plain", "many rows", "little noise", "weights", "duplicates", "two classes"])
def test_the_band_holds_the_true_curve(case):
    random, found = np.random.default_rng(1), []
    for _ in range(3 if case == "many rows" else 8):
        X, effects = made_up(random, 100_000 if case == "many rows" else 5000)
        y = effects.sum(axis=0) + random.normal(0, 0.05 if case == "little noise" else 1, len(X))
        weights, kind = random.lognormal(size=len(X)) if case == "weights" else None, AdditiveRegressor
        if case == "duplicates":  # they are no more evidence than one row is
            X, y, effects = X.repeat(4, axis=0), y.repeat(4), effects.repeat(4, axis=1)
        if case == "two classes":
            y, kind = effects.sum(axis=0) + random.logistic(size=len(X)) > 2, AdditiveClassifier
        model = kind(interactions=0, categorical_features=[4], random_state=0).fit(X, y, sample_weight=weights)
        found.append(errors_and_bands(model, X, effects))
    errors, bands = np.concatenate(found, axis=2)
    held = (np.abs(errors) <= 2 * bands).mean(axis=1)
    assert held.min() > 0.88 and held.mean() < 0.985
    assert (np.abs(errors) <= bands / 2).mean(axis=1).max() < 0.6  # 38% of normal errors would be


def test_whole_numbers_have_no_variation_within_a_bin():
    random = np.random.default_rng(0)
    X = random.integers(8, size=(8000, 1))
    (term,) = AdditiveRegressor(random_state=0).fit(X, X[:, 0] + random.normal(size=8000)).model_.terms
    assert_allclose(term.spread[:-1], 1000**-0.5, rtol=0.5)


def test_sparse_rows_and_threads_change_nothing():
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(40_000, 3)), random.random(40_000) < 0.02])
    y = X.sum(axis=1) + random.normal(size=40_000)
    one, two, listed = (
        AdditiveRegressor(interactions=0, random_state=0, n_jobs=n_jobs).fit(rows, y).model_.terms[3].spread
        for rows, n_jobs in ((X, 1), (X, 2), (sparse.csr_array(X), 1))
    )
    assert_array_equal(one, two)
    assert listed[1] == pytest.approx(one[1], rel=0.3)


def test_a_curves_errors_are_those_of_the_posterior_found_by_inverting_a_matrix():
    random, count = np.random.default_rng(0), 12
    codes = random.integers(count + 1, size=300).astype(np.uint16)
    gradients, curvatures = random.normal(size=300), random.uniform(0.5, 1, 300)
    values, between = random.normal(size=count + 1), random.uniform(0, 0.05, count + 1)
    found, design = between.copy(), Design(make_slots([count + 1], [300]), codes)
    standard_errors.squared_errors(
        design, np.ones((1, 2), bool), gradients, curvatures, values, found, np.empty((5, 13))
    )

    g, h, dispersion = (
        np.bincount(codes, gradients),
        np.bincount(codes, curvatures),
        gradients @ gradients / curvatures.sum(),
    )
    freedom = standard_errors._LEAST_FREEDOM + standard_errors._FINER * between[:-1] @ h[:-1] / dispersion
    jumps = np.diff(np.eye(count + 1), axis=0)[:-1]  # none leads to the bin of missing values
    covariance = np.linalg.inv(np.diag(h) + jumps.T @ jumps / (2 * freedom / np.sqrt(h[:-1]).sum()) ** 2)
    said, noise = values + covariance @ g, dispersion * (np.diag(covariance) - 1 / h.sum())
    trust = 1 / (1 + noise / np.average(said**2, weights=h))
    variances = trust * noise * max(1, between @ h / (trust * noise @ h))
    assert_allclose(found, variances + (trust * said - values) ** 2)
