"""The sweep and the search for pairs, against plain linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression

from stumpwise.additive import pairs, solver
from stumpwise.additive.design import make_design
from stumpwise.additive.solver import Shrinkage
from stumpwise.models.terms import Axis, Term

ROWS, FLOOR = 300, 0.02
SPANS = np.array([[120, ROWS], [0, 70]])
OWN = np.r_[0:70, 120:ROWS]
AXES = [Axis(0, np.linspace(-1, 1, 9)), Axis(1, groups=np.arange(6)), Axis(2, np.zeros(1), special=((-7,), (96, 98)))]


def on_axes(X, axes, order):
    codes = np.array([axis.bins(X[order, axis.feature]) for axis in axes], np.uint16)
    return make_design(axes, codes, [len(order)] * len(axes))


def made(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=ROWS), random.integers(6, size=ROWS), random.normal(size=ROWS)])
    X[:, 2] += X[:, 0]
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] / 3 + random.normal(size=ROWS)
    X[random.random(X.shape) < 0.1] = np.nan
    X[::4, 2] = random.choice([-7, 96, 98], ROWS // 4)
    return X, y, random.random(ROWS) / ROWS


def ridge(features, variances, residuals, weights):
    """The fitted values of features whose coefficients have these prior variances, beside a free constant."""
    features = np.column_stack([np.ones(len(features)), features * np.sqrt(variances)])
    penalty = np.diag([0.0] + [1.0] * len(variances))
    return features @ np.linalg.solve(features.T * weights @ features + penalty, features.T @ (weights * residuals))


def pull_and_balance(features, residuals, weights):
    centred = features - np.average(features, axis=0, weights=weights)
    return (weights * residuals) @ centred, weights @ centred**2


def slow_curve(bins, axis, residuals, weights, rate, best):
    def fitted(stumps, share, own):
        pull, balance = pull_and_balance(stumps, residuals[own], weights[own])
        balance = balance + FLOOR * weights.sum()
        eagerness = np.sqrt(np.minimum(pull**2 / balance / best, 1))
        return ridge(stumps, share * rate * eagerness / balance, residuals[own], weights[own])

    count = axis.n_ordinary
    present, step = bins < count, fitted(bins[:, None] == np.arange(count, axis.size), 0.3, slice(None))
    curve = fitted(bins[present, None] > np.arange(count - 1), 1 / (count - 1), present)
    step[present] += curve - np.average(curve, weights=weights[present])
    return step


def slow_categories(bins, axis, residuals, weights, rate, best):
    marks = bins[:, None] == np.arange(size := axis.size)
    pull, balance = pull_and_balance(marks, residuals, weights)
    balance = balance.sum() + FLOOR * weights.sum()
    return ridge(marks, np.full(size, rate * min(pull @ pull / balance / best, 1) / balance), residuals, weights)


def swept(design, y, weights, rate, best):
    values, scores = np.zeros(design.n_cells), np.zeros(len(y))
    space = solver.new_buffers(weights * y, weights, design.n_cells)
    solver.sweep(design, SPANS, Shrinkage(rate, best, 0.0, FLOOR), values, scores, space)
    again = np.zeros(len(y))
    solver.add_terms(design, values, SPANS, again)
    assert_allclose(again, scores, atol=1e-12)
    assert not np.delete(scores, OWN).any()
    return values, scores[OWN]


@pytest.mark.parametrize(("seed", "rate", "best"), [(0, 0.1, 1e-300), (1, 3.0, 0.05), (2, 500.0, 1.0)])
def test_a_sweep_is_one_ridge_regression_after_another(seed, rate, best):
    X, y, weights = made(seed)
    expected = np.zeros(len(OWN))
    for axis in AXES:
        slow = slow_curve if axis.groups is None else slow_categories
        expected += slow(axis.bins(X[OWN, axis.feature]), axis, y[OWN] - expected, weights[OWN], rate, best)
    assert_allclose(swept(on_axes(X, AXES, np.arange(ROWS)), y, weights, rate, best)[1], expected, atol=1e-10)


@pytest.mark.parametrize("direction", [-1, 1])
def test_a_constrained_step_is_the_isotonic_regression_of_the_free_one(direction):
    X, y, weights = made(3)
    design = on_axes(X, AXES[:1], np.arange(ROWS))
    free, _ = swept(design, y, weights, 100.0, 1e-300)
    design.slots["direction"] = direction
    held = np.bincount(design.codes[OWN], weights[OWN])[:-1]
    expected = [*isotonic_regression(free[:-1], weights=held, increasing=direction > 0).x, free[-1]]
    assert_allclose(swept(design, y, weights, 100.0, 1e-300)[0], expected, atol=1e-8)


def test_a_pairs_step_is_a_ridge_regression_on_products_where_its_columns_are_independent():
    axes, rate = [Axis(0, np.arange(4) + 0.5), Axis(1, groups=np.arange(5))], 7.0
    X = np.random.default_rng(0).integers(5, size=(ROWS, 2)).astype(float)
    X[OWN] = np.indices((5, 5)).reshape(2, -1).T.repeat(10, axis=0)
    y, weights, shares = made(4)[1], np.full(ROWS, 1 / len(OWN)), np.array([1, 1, 1, 1, 1, 0.0])
    mains = [Term((axis,), np.zeros((6, 1)), np.zeros((6, 1)), shares, shares) for axis in axes]
    _, design = pairs.lay_out(mains, on_axes(X, axes, np.arange(ROWS)), [(0, 1)], ROWS)
    stumps, marks = X[OWN, :1] > np.arange(4), X[OWN, 1:] == np.arange(5)
    stumps, marks = (stumps - stumps.mean(axis=0)) / np.sqrt(stumps.var(axis=0) + 0.1), marks - 0.2
    products = (stumps[:, :, None] * marks[:, None]).reshape(len(OWN), -1)
    variances = np.full(20, rate / stumps.var(axis=0).sum() / marks.var(axis=0).sum())
    expected = ridge(products, variances, y[OWN], weights[OWN])
    assert_allclose(swept(design, y, weights, rate, 1e-300)[1], expected, atol=1e-6)


def test_a_pairs_gain_counts_only_products_across_folds():
    random, starts = np.random.default_rng(0), np.array([0, 90, 200, ROWS])
    codes, gradients = random.integers(4, size=(2, ROWS), dtype=np.uint16), random.normal(size=ROWS)
    curvatures, found = random.random(ROWS), np.zeros((1, 4, 2))
    solver.pair_gains(codes, gradients, curvatures, starts, np.array([[0, 1]]), np.empty((3, 4, 4, 2)), found)
    cells, folds = codes[0] * 4 + codes[1], np.searchsorted(starts, np.arange(ROWS), "right")
    for left_out, (gain, _) in enumerate(found[0], 1):
        own, count = folds != left_out, 3 - (left_out <= 3)
        counted = (cells[:, None] == cells) & (folds[:, None] != folds) & own & own[:, None]
        holds = np.bincount(cells, curvatures * own)[cells] + curvatures.sum() / 16
        assert_allclose(gain, count / (count - 1) * (np.outer(gradients / holds, gradients) * counted).sum())


def test_the_quadratic_has_the_log_losss_gradient_and_bounds_a_rows_step():
    scores, rivals = np.random.default_rng(0).normal(size=(2, ROWS)) * 5
    labels, weights = np.arange(ROWS) % 2 == 0, made(0)[2]
    space, losses = solver.new_buffers(np.empty(ROWS), np.empty(ROWS), 1), np.empty(ROWS)
    solver.linearise(scores, rivals, labels, weights, 0, space)
    chances = 1 / (1 + np.exp(rivals - scores))
    assert_allclose(space.targets - space.curvatures * scores, weights * (labels - chances), atol=1e-15)
    assert_allclose(space.curvatures / weights, np.maximum(chances * (1 - chances), abs(labels - chances) / 4), 1e-6)
    solver.log_losses(scores, labels, 0.1, losses)
    margins = np.where(labels, scores, -scores)
    assert_allclose(losses, 0.9 * np.logaddexp(0, -margins) + 0.1 * np.logaddexp(0, margins), atol=1e-14)
