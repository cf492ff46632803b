"""Seeded tables with the awkward kinds of column."""

import numpy as np


def rows(seed, n=300, classes=2, missing=True):
    """X, y and weights. Column 3 has few values, 4 is mostly zero, and 5 can serve as categories.

    `classes` is a count, "labels" for three 0/1 columns, or "values" for regression.
    """
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 6))
    X[:, 2], X[:, 3], X[:, 5] = np.exp(3 * X[:, 2]), np.round(X[:, 3]), random.integers(0, 5, n)
    X[:, 4] *= random.random(n) < 0.2
    signal = X[:, 0] + X[:, 1] * X[:, 3] / 2 + (X[:, 2] > 1) + X[:, 4] + np.isin(X[:, 5], (1, 3))
    noisy = signal[:, None] + random.normal(size=(n, 3))
    if missing:
        X[random.random(X.shape) < [0, 0.2, 0, 0.1, 0.05, 0.1]] = np.nan
    if classes == "values":
        y = noisy[:, 0]
    elif classes == "labels":
        y = (noisy > [0, 1, 2]).astype(int)
    else:
        y = np.digitize(noisy[:, 0], np.quantile(noisy[:, 0], np.arange(1, classes) / classes))
    return X, y, random.uniform(0.5, 2, n)


def scores(model, X):
    """The sums of votes that all of a model's answers come from."""
    return model._raw_scores(X)
