"""Real tables, read in place, and made-up ones."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import train_test_split

from benchmarks.harness import Absent

DATA = Path(os.environ.get("STUMPWISE_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data").resolve()
USUAL_TRAINING_ROWS = {
    "letter": 16000,
    "satimage": 4435,
    "pendigits": 7494,
    "adult": 32561,
    "golub_leukemia": 38,
    "emotions": 391,
    "yeast": 1500,
}


def data_path(name):
    if not (DATA / name).exists():
        raise Absent(f"needs {name} in the folder that STUMPWISE_DATA names; see docs/data.md")
    return DATA / name


def table(name):
    """A data frame with strings as categories, and its target or its matrix of labels."""
    packed = f"tables/{name}.csv.gz"
    path = data_path(packed if (DATA / packed).exists() else f"tables/{name}.csv")
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
    targets = [column for column in frame if column == "target" or column.startswith("label_")]
    X = frame.drop(columns=targets)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    return X, frame[targets].to_numpy().squeeze()


def numbered(labels):
    return np.unique(labels, return_inverse=True)[1]


def one_hot(X):
    return pd.get_dummies(X).to_numpy(np.float32)


def split(X, y, name="", seed=0):
    """X, X_test, y, y_test: the table's usual split if it has one, or else 70/30."""
    if name in USUAL_TRAINING_ROWS:
        return train_test_split(X, y, train_size=USUAL_TRAINING_ROWS[name], shuffle=False)
    classes = y.ndim == 1 and y.dtype.kind != "f"
    return train_test_split(X, y, test_size=0.3, random_state=seed, stratify=y if classes else None)


@functools.lru_cache(maxsize=1)
def synthetic(n_rows, n_columns=50, n_classes=2, seed=1):
    """scikit-learn's make_classification as float32, with 20,000 more rows to test on."""
    options = {"n_informative": n_columns * 2 // 5, "n_redundant": n_columns // 5, "flip_y": 0.05}
    X, y = make_classification(n_rows + 20_000, n_columns, n_classes=n_classes, random_state=seed, **options)
    X = X.astype(np.float32, order="C")
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def friedman(n_rows, n_columns=50, seed=1):
    X, y = make_friedman1(n_rows + 20_000, n_columns, noise=1.0, random_state=seed)
    X = X.astype(np.float32)
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


@functools.lru_cache(maxsize=1)
def smooth(n_rows, n_columns=50, seed=1):
    """Skewed, correlated float32 columns, and a smooth, noisy signal: sines, many weak linear terms and a product.

    Stumps split near the middle here, so boosting skips far fewer rows than on `synthetic`. The target is a number.
    """
    random, n = np.random.default_rng(seed), n_rows + 20_000
    factors = random.standard_normal((n, 4), np.float32) @ random.standard_normal((4, n_columns), np.float32)
    X = 0.3 * factors + 0.8 * random.standard_normal((n, n_columns), np.float32)
    waves = min(8, n_columns)
    y = np.sin(X[:, :waves] * random.uniform(0.5, 2, waves) + random.uniform(0, 6, waves)).sum(axis=1)
    y += X @ random.normal(0, 1 / n_columns**0.5, n_columns) + 0.7 * X[:, 0] * X[:, 1] + random.normal(0, 1.5, n)
    X[:, ::2] = np.exp(X[:, ::2])
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def interacting(n_rows, n_columns=20, seed=0):
    """Two classes whose log odds are mostly products of two or three columns, with 50,000 more rows to test on."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows + 50_000, n_columns), np.float32)
    a, b, c, d, e, f, g, h, i, j, k = X.T[:11]
    log_odds = 2 * a * b + 2 * np.sin(2 * c) * d + 1.5 * np.sign(e) * f * (g > 0) + h * i * j + 0.5 * k
    y = (log_odds + random.logistic(size=len(X)) > 0).astype(int)
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def as_classes(split):
    """Whether the target is above its median."""
    X, X_test, y, y_test = split
    return X, X_test, *((part > np.median(y)).astype(int) for part in (y, y_test))
