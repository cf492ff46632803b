"""Fits beside the fastest gradient booster with the same rounds and depth, on data that does not favour AdaBoost."""

import numpy as np

from benchmarks import data, peers
from benchmarks.harness import best_time, error, ratio, seconds, warm_time
from stumpwise import AdaBoostClassifier, AdaBoostRegressor

VARIANTS = {
    "exact": {},
    "binned": {"max_bins": 255},
    "gentle": {"max_bins": 255, "algorithm": "gentle"},
    "logit": {"max_bins": 255, "algorithm": "logit"},
    "squared": {"max_bins": 255, "algorithm": "squared"},
}


def fits(work, split, rounds, depth, variants):
    """Those that take a step of their loss do so at the peers' rate of 0.1, unless they grow stumps."""
    X, X_test, y, y_test = split
    name, (theirs, peer) = next(iter(peers.gbdt_times(X, y, rounds, depth).items()))
    for variant in variants:
        settings = VARIANTS[variant] | {"n_estimators": rounds, "max_depth": depth}
        if "algorithm" in settings and depth > 1:
            settings["learning_rate"] = 0.1
        ours, model = warm_time(lambda: AdaBoostClassifier(**settings).fit(X, y))
        quick, _ = best_time(lambda: AdaBoostClassifier(calibration="training", **settings).fit(X, y), budget=1)
        yield {
            "work": f"{work}, {rounds} {f'of depth {depth}' if depth > 1 else 'stumps'}, {variant}",
            "stumpwise (test error)": f"{seconds(ours)} ({error(model, X_test, y_test)})",
            "without out-of-fold fits": seconds(quick),
            "fastest GBDT": f"{name} {seconds(theirs)} ({error(peer, X_test, y_test)})",
            "against GBDT": ratio(theirs, ours),
        }


def smooth_classes(n_rows, n_columns):
    return data.as_classes(data.smooth(n_rows, n_columns))


def made_up():
    """Skewed, correlated columns with a smooth, noisy signal. All but exact have 255 bins."""
    yield from fits("smooth 2,000,000 × 6", smooth_classes(2_000_000, 6), 50, 5, ("exact", "binned", "logit"))
    yield from fits("smooth 200,000 × 50", smooth_classes(200_000, 50), 100, 8, ("exact", "binned", "logit"))
    yield from fits("smooth 1,000,000 × 50", smooth_classes(1_000_000, 50), 200, 1, VARIANTS)


def real_split(name, n_rows, n_columns=None, n_classes=None):
    X, y = data.table(name)
    X, y = data.one_hot(X)[:, :n_columns], data.numbered(y > np.median(y) if y.dtype.kind == "f" else y)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(y < (n_classes or np.inf)))
    return X[rows[:n_rows]], X[rows[n_rows:]], y[rows[:n_rows]], y[rows[n_rows:]]


def real():
    """Rows drawn from real tables. california_housing's classes are its cheaper and dearer halves."""
    yield from fits(
        "satimage, 850 × 18, 4 classes", real_split("satimage", 850, 18, 4), 200, 6, ("exact", "gentle", "logit")
    )
    for name, shape in (
        ("california_housing", (19_000, 8)),
        ("give_me_some_credit", (19_000, 10)),
        ("higgs_7500", (5000, 28)),
    ):
        yield from fits(
            f"{name}, {shape[0]:,} × {shape[1]}", real_split(name, *shape), 200, 6, ("exact", "binned", "logit")
        )


def growth():
    """50 exact trees on 10 columns, as the rows grow tenfold. n log n would take 11.8 times as long."""
    for name, model in (
        ("R2", AdaBoostRegressor()),
        ("SAMME", AdaBoostClassifier(max_depth=3)),
    ):
        X, _, y, _ = data.smooth(3_000_000, 10) if name == "R2" else smooth_classes(3_000_000, 10)
        model.set_params(random_state=0)
        few, many = warm_time(lambda: model.fit(X[:300_000], y[:300_000]))[0], best_time(lambda: model.fit(X, y))[0]
        yield {
            "algorithm": name,
            "300,000 rows": seconds(few),
            "3,000,000 rows": seconds(many),
            "factor": ratio(many, few),
        }


TABLES = [made_up, real, growth]
