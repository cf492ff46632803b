"""The CV estimators beside other libraries' defaults.

Every figure is ours over theirs. A fit that two tables need is run once. STUMPWISE_SPLITS lists the seeds of the 70/30
splits, "0,1,2" by default, and STUMPWISE_PEERS the libraries to compare with.
"""

import functools
import os
import time
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import data, harness, peers
from stumpwise import AdaBoostClassifierCV, AdaBoostRegressorCV

REGRESSION = ("ames", "california_housing", "concrete", "deliveries", "diamonds", "doctor_contacts", "movielens")
DESIGN = ("telco_churn", "hpc_jobs", "ames", "diamonds", "flights")  # the search's rules were chosen on these
UNSEEN = ("credit_data", "lending_club", "deliveries", "doctor_contacts", "movielens")  # and not on these
OLDER = (
    "sonar", "oil_spill", "german_credit", "concrete", "spambase", "higgs_7500", "mammography", "california_housing",
    "bank_marketing", "adult",
)  # fmt: skip
MANY_CLASSES = ("glass", "soybean", "satimage", "pendigits", "covertype_20k", "letter")
SPLITS = [int(seed) for seed in os.environ.get("STUMPWISE_SPLITS", "0,1,2").split(",")]
PEERS = os.environ.get("STUMPWISE_PEERS", "CatBoost,ChimeraBoost,LightGBM").split(",")
PATIENCE = 10  # seconds for CatBoost, where only its time is wanted; on soybean it would take many minutes


class Result(NamedTuple):
    loss: float  # log loss or RMSE
    seconds: float
    predicting: float


def default(library, regression):
    if library == "stumpwise":
        return (AdaBoostRegressorCV if regression else AdaBoostClassifierCV)(random_state=0)
    return peers.ChimeraBoost(regression) if library == "ChimeraBoost" else peers.gbdt(library, regression)


def split(name, seed):
    X, y = data.table(name)
    return data.split(X, y.astype(float) if name in REGRESSION else data.numbered(y), seed=seed)


def timed_fit(model, X, y):
    started = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - started


def run(library, X, X_test, y, y_test):
    regression = y.dtype.kind == "f"
    model = default(library, regression)
    seconds, predict = timed_fit(model, X, y), model.predict if regression else model.predict_proba
    predicting, answers = harness.best_time(lambda: predict(X_test), budget=0.3, most=3)
    loss = root_mean_squared_error(y_test, answers) if regression else log_loss(y_test, answers, labels=np.unique(y))
    return Result(loss, seconds, predicting)


@functools.cache
def warm_up(library):
    """Compile, or load what was compiled, before the clock starts."""
    for name in ("telco_churn", "hpc_jobs", "california_housing") if library in ("stumpwise", "ChimeraBoost") else ():
        X, X_test, y, y_test = split(name, 0)
        run(library, X[:3000], X_test, y[:3000], y_test)


@functools.cache
def result(library, name, seed):
    warm_up(library)
    return run(library, *split(name, seed))


def mean_result(library, name):
    losses, *times = np.array([result(library, name, seed) for seed in SPLITS]).T
    return Result(gmean(losses), *np.mean(times, axis=1))


def side_by_side(names):
    """A row for each table; then geometric means of the loss with the worst in brackets, and ratios of total times."""
    for name in names:
        ours = mean_result("stumpwise", name)
        row = {
            "table": name,
            "stumpwise": f"{ours.loss:,.5g}; {ours.seconds:.2f} s; {harness.seconds(ours.predicting)}",
        }
        for peer in PEERS:
            loss, fitting, predicting = np.divide(ours, mean_result(peer, name))
            row[peer] = f"{loss:.3f}; {fitting:.2f}; {predicting:.1f}"
        yield row
    yield overall("all", names)


def overall(title, names):
    ours = np.array([mean_result("stumpwise", name) for name in names])
    row = {"table": title, "stumpwise": f"{ours[:, 1].sum():.1f} s"}
    for peer in PEERS:
        theirs = np.array([mean_result(peer, name) for name in names])
        losses, (_, fitting, predicting) = ours[:, 0] / theirs[:, 0], ours.sum(axis=0) / theirs.sum(axis=0)
        row[peer] = f"{gmean(losses):.3f} ({losses.max():.3f}); {fitting:.2f}; {predicting:.1f}"
    return row


def business_design():
    """Business tables that the search was designed on: loss; time to fit; time to predict."""
    yield from side_by_side(DESIGN)


def business_unseen():
    """Business tables that it was not: loss; time to fit; time to predict."""
    yield from side_by_side(UNSEEN)


def business_total():
    """All ten business tables: loss (the worst table's); time to fit; time to predict."""
    yield overall("ten business tables", DESIGN + UNSEEN)


def older_tables():
    """Other tables of two classes or amounts, which it was also designed on: loss; time to fit; time to predict."""
    yield from side_by_side(OLDER)


def many_class_losses():
    """Tables of many classes: loss; time to fit; time to predict. Soybean would take two peers minutes a fit."""
    yield from side_by_side([name for name in MANY_CLASSES if name != "soybean"])


def many_class_times():
    """Seconds to fit tables of many classes, on the first split. CatBoost's are scaled up if it is stopped early."""
    for name in MANY_CLASSES:
        (X, _, y, _), model = split(name, SPLITS[0]), default("CatBoost", False)
        model.patience = PATIENCE
        theirs = timed_fit(model, X, y) * model.model.get_all_params()["iterations"] / model.model.tree_count_
        ours = result("stumpwise", name, SPLITS[0]).seconds
        yield {
            "table": name,
            "stumpwise": harness.seconds(ours),
            "CatBoost": "about " * model.stopped + harness.seconds(theirs),
            "ratio": f"{ours / theirs:.2f}",
        }


def clusters(n_rows=20_000, n_columns=20, n_classes=100):
    random = np.random.default_rng(0)
    centres, y = random.normal(size=(n_classes, n_columns)), random.integers(0, n_classes, n_rows + 10_000)
    X = centres[y] + random.normal(size=(len(y), n_columns))
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def wide(n_rows=2000, n_columns=5000):
    """Fifty columns matter."""
    X, X_test, y, y_test = data.synthetic(n_rows)
    noise = np.random.default_rng(0).standard_normal((2, n_rows, n_columns - X.shape[1]), np.float32)
    return np.hstack([X, noise[0]]), np.hstack([X_test[:n_rows], noise[1]]), y, y_test[:n_rows]


SHAPES = {
    "20,000 x 20, 100 classes": clusters,
    "2,000 x 5,000": wide,
    "1,000,000 x 20": lambda: data.synthetic(1_000_000, 20),
}


def large_shapes():
    """Made-up tables that strain a search, beside LightGBM's defaults: log loss; seconds to fit."""
    warm_up("stumpwise")
    for title, make in SHAPES.items():
        rows = make()
        ours, theirs = run("stumpwise", *rows), run("LightGBM", *rows)
        yield {
            "shape": title,
            "stumpwise": f"{ours.loss:.4f}; {harness.seconds(ours.seconds)}",
            "LightGBM": f"{theirs.loss:.4f}; {harness.seconds(theirs.seconds)}",
            "ratios": f"{ours.loss / theirs.loss:.3f}; {ours.seconds / theirs.seconds:.1f}",
        }


TABLES = [
    business_design,
    business_unseen,
    business_total,
    older_tables,
    many_class_losses,
    many_class_times,
    large_shapes,
]
