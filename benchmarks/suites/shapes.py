"""Shapes of data and interfaces that nothing was tuned on, and how time grows with each size."""

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import peers
from benchmarks.harness import ratio, seconds, warm_time
from stumpwise import AdaBoostClassifier


def rows(n_rows, n_columns, n_classes=2, categories=0, missing=0.0, density=1.0):
    random = np.random.default_rng(7)
    if density < 1:
        X = sparse.random_array((n_rows, n_columns), density=density, format="csr", rng=random)
        return sparse.csr_matrix(X), (X @ random.normal(size=n_columns) > 0).astype(int)
    X = random.lognormal(size=(n_rows, n_columns))
    signal = np.sin(X[:, :20]) @ random.normal(size=min(20, n_columns)) + random.normal(size=n_rows) / 2
    y = np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes))
    X[random.random(X.shape) < missing] = np.nan
    if categories:
        X = pd.DataFrame(X.argsort(axis=0).argsort(axis=0) * categories // n_rows).add_prefix("c").astype("category")
    return X, y


SHAPES = {
    "tiny, 100 × 5": (100, 5),
    "tall, 2,000,000 × 4": (2_000_000, 4),
    "wide, 300 × 5,000": (300, 5000),
    "50 classes, 20,000 × 20": (20_000, 20, 50),
    "data frame of categories, 100,000 × 20": (100_000, 20, 2, 40),
    "80% missing, 100,000 × 30": (100_000, 30, 2, 0, 0.8),
    "sparse, 50,000 × 5,000 at 1%": (50_000, 5000, 2, 0, 0, 0.01),
}


def beside_peers():
    """100 rounds of SAMME with exact splits, beside the faster of LightGBM and XGBoost, which bin."""
    for name, shape in SHAPES.items():
        X, y = rows(*shape)
        for depth in (1, 5):
            ours = AdaBoostClassifier(n_estimators=100, max_depth=depth)
            fitting = warm_time(lambda: ours.fit(X, y), 1)[0] * 100 / len(ours)
            boosters = peers.gbdt_times(X, y, 100, depth, names=peers.GBDT[:2])
            fast = next(iter(boosters.values()))[0]
            models = [ours, *(model for _, model in boosters.values())]
            predicting, *theirs = (warm_time(lambda: model.predict_proba(X), 0.3)[0] for model in models)
            yield {
                "data": name,
                "depth": depth,
                "fit": seconds(fitting),
                "fit against peer": ratio(fast, fitting),
                "predict_proba": seconds(predicting),
                "against peer": ratio(min(theirs), predicting * 100 / len(ours)),
            }


def growth():
    """How many times longer a fit of depth 3 takes at ten times one size, from 20,000 × 20 and 50 rounds."""
    base = {"n_rows": 20_000, "n_columns": 20}

    def taken(rounds=50, **shape):
        X, y = rows(**base | shape)
        return warm_time(lambda: AdaBoostClassifier(n_estimators=rounds, max_depth=3).fit(X, y), 1)[0]

    for name, size in (base | {"rounds": 50, "n_classes": 5, "categories": 50}).items():
        yield {"size": f"{name} from {size:,}", "time": f"{taken(**{name: 10 * size}) / taken(**{name: size}):.1f}x"}


TABLES = [beside_peers, growth]
