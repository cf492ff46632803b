"""Additive models beside interpret's Explainable Boosting Machine, and on large and wide tables."""

import time
from statistics import geometric_mean

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks import data
from benchmarks.harness import THREADS, Absent, best_time, peak_growth, ratio, seconds, warm_time
from stumpwise import AdditiveClassifier, AdditiveRegressor

CLASSES = ("credit_data", "telco_churn", "lending_club", "hpc_jobs", "adult", "give_me_some_credit", "flights")
NUMBERS = ("ames", "deliveries", "doctor_contacts", "diamonds", "movielens")


def explainable_boosting_machine(regression, **parameters):
    try:
        from interpret import glassbox
    except ImportError:
        raise Absent("needs interpret-core") from None
    kind = glassbox.ExplainableBoostingRegressor if regression else glassbox.ExplainableBoostingClassifier
    return kind(n_jobs=THREADS, **parameters)


def loss(model, X, y):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X))
    return root_mean_squared_error(y, model.predict(X))


def count_pairs(model):
    return sum(len(features) == 2 for features in model.term_features_)


def beside_ebm(left_out=(), **parameters):
    losses, speeds = [], []
    for name in (name for name in CLASSES + NUMBERS if name not in left_out):
        (X, y), regression = data.table(name), name in NUMBERS
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0, stratify=None if regression else y)
        ours = (AdditiveRegressor if regression else AdditiveClassifier)(random_state=0, **parameters)
        theirs, taken = explainable_boosting_machine(regression, **parameters), warm_time(lambda: ours.fit(X, y))[0]
        started = time.perf_counter()
        theirs.fit(X, y)
        speeds.append((time.perf_counter() - started) / taken)
        losses.append(loss(ours, X_test, y_test) / loss(theirs, X_test, y_test))
        yield {
            "table": name,
            "our loss": f"{loss(ours, X_test, y_test):,.5g}",
            "over EBM's": f"{losses[-1]:.3f}",
            "pairs, ours and EBM's": f"{count_pairs(ours)}, {count_pairs(theirs)}",
            "our time": seconds(taken),
            "speed": ratio(speeds[-1], 1),
        }
    summary = ["geometric mean", "", f"{geometric_mean(losses):.3f}", "", "", ratio(geometric_mean(speeds), 1)]
    yield dict(enumerate(summary))


def without_pairs():
    """Test log loss or RMSE on a 70/30 split, and time to fit, beside EBM with interactions=0."""
    yield from beside_ebm(interactions=0)


def with_pairs():
    """The same, with both sides' defaults. EBM would take over twenty minutes on each of the other two tables."""
    yield from beside_ebm(left_out=("flights", "movielens"))


def memory(rows, parameters):
    """The bytes that fitting adds, over those of X. `rows` is code that makes X and y."""
    setup = f"""
from benchmarks.suites.additive import AdditiveClassifier, data, wide_rows
X, _, y, _ = {rows}
size = X.nbytes
AdditiveClassifier(interactions=1).fit(X[:5000, :20], y[:5000])
"""
    return peak_growth(setup, f"AdditiveClassifier(**{parameters}).fit(X, y)")


def large():
    """1,000,000 x 50, as float32: no pairs, beside 200 LightGBM stumps."""
    from benchmarks import peers

    X, X_test, y, y_test = data.synthetic(1_000_000)
    taken, ours = warm_time(lambda: AdditiveClassifier(interactions=0, random_state=0).fit(X, y), 5)
    slower, theirs = best_time(lambda: peers.gbdt("LightGBM", rounds=200, depth=1).fit(X, y), 15)
    yield {
        "our time": seconds(taken),
        "LightGBM's": seconds(slower),
        "speed": ratio(slower, taken),
        "our log loss": f"{loss(ours, X_test, y_test):.4f}",
        "its log loss": f"{loss(theirs, X_test, y_test):.4f}",
        "memory over X's": f"{memory('data.synthetic(1_000_000)', {'interactions': 0}):.2f}",
    }


def wide_rows(n_rows, n_columns):
    """Four columns matter, two of them also as a pair. There are 2,000 more rows to test on."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows + 2000, n_columns))
    y = 3 * X[:, -1] + 2 * np.abs(X[:, -2]) + X[:, -3] * (1 + X[:, -4]) + X[:, -4] > random.logistic(1.6, size=len(X))
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def wide():
    """With the defaults, so with pairs. Chance has a log loss of 0.69."""
    for shape in (100, 7000), (10_000, 1000):
        X, X_test, y, y_test = wide_rows(*shape)
        taken, model = warm_time(lambda: AdditiveClassifier(random_state=0).fit(X, y))
        yield {
            "table": "{:,} x {:,}".format(*shape),
            "time": seconds(taken),
            "log loss": f"{loss(model, X_test, y_test):.3f}",
            "pairs": count_pairs(model),
            "memory": f"{memory(f'wide_rows{shape}', {}) * X.nbytes / 1e6:,.0f} MB",
            "X's": f"{X.nbytes / 1e6:,.0f} MB",
        }


TABLES = [without_pairs, with_pairs, large, wide]
