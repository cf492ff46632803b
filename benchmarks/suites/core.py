"""Discrete AdaBoost: fitting, predicting, memory and start-up."""

import os
import tempfile

import numpy as np

from benchmarks import data, peers
from benchmarks.harness import best_time, error, peak_growth, python, ratio, seconds, warm_time
from stumpwise import AdaBoostClassifier

ROUNDS = 200


def our_times(X, y, **shape):
    """As by default, which the ratios are for; then without calibration's out-of-fold fits; and the default's model."""
    models = [AdaBoostClassifier(n_estimators=ROUNDS, **shape, **more) for more in ({}, {"calibration": "training"})]
    return *(warm_time(lambda: model.fit(X, y), budget=2)[0] for model in models), models[0]


def fits(work, split, depth, bins=(None,)):
    X, X_test, y, y_test = split
    slow, slow_model = peers.adaboost_time(X, y, ROUNDS, depth)
    slow *= len(slow_model) / ROUNDS if slow_model else 1
    boosters = peers.gbdt_times(X, y, ROUNDS, depth)
    name, (fast, fast_model) = next(iter(boosters.items()))
    for max_bins in bins:
        taken, quick, ours = our_times(X, y, max_depth=depth, max_bins=max_bins)
        slow_error = error(slow_model, peers.for_sklearn(X_test), y_test) if slow_model else "scaled"
        yield {
            "work": f"{work}, {f'{max_bins} bins' if max_bins else 'exact'}",
            "stumpwise (test error)": f"{seconds(taken)} ({error(ours, X_test, y_test)})",
            "without out-of-fold fits": seconds(quick),
            "scikit-learn": f"{seconds(slow)} ({slow_error})",
            "fastest GBDT": f"{name} {seconds(fast)} ({error(fast_model, X_test, y_test)})",
            "against scikit-learn": ratio(slow, taken),
            "against GBDT": ratio(fast, taken),
        }


def synthetic_fits():
    """200 rounds on made-up float32 rows. Where it says scaled, scikit-learn ran fewer rounds.

    Smooth rows are skewed and correlated, with a smooth, noisy signal. Clustered ones are `make_classification`'s.
    """
    for trees, depth in (("stumps", 1), ("depth 4", 4)):
        yield from fits(f"{trees}, smooth 100,000 × 50", data.as_classes(data.smooth(100_000)), depth, (None, 255))
        yield from fits(f"{trees}, clustered 100,000 × 50", data.synthetic(100_000), depth, (None, 255))
    yield from fits("stumps, clustered 1,000,000 × 50", data.synthetic(1_000_000), 1, (None, 255))


def real_fits():
    """200 rounds on the training part of real tables. The error on golub_leukemia's 72 rows is the training error."""
    names = ("sonar", "spambase", "adult", "adult one-hot", "give_me_some_credit", "golub_leukemia")
    for work, depth in (dict.fromkeys(names, 1) | {"satimage": 4, "letter": 12}).items():
        X, y = data.table(name := work.split()[0])
        split = data.split(X if work == "adult" else data.one_hot(X), data.numbered(y), name)
        if name == "golub_leukemia":  # one stump fits its 38 training rows, and ends both AdaBoosts
            yield from fits(f"stumps, {work}, 38 rows", split, depth)
            work, split = f"{work}, all 72 rows", [part for part in (data.one_hot(X), data.numbered(y)) for _ in "ab"]
        if depth == 1:
            yield from fits(f"stumps, {work}", split, depth)
            continue
        taken, quick, model = our_times(*split[::2], max_depth=depth)
        slow, slow_model = peers.adaboost_time(*split[::2], ROUNDS, depth, budget=30)
        yield {
            "work": f"depth {depth}, {work}, exact",
            "stumpwise (test error)": f"{seconds(taken)} ({error(model, *split[1::2])})",
            "without out-of-fold fits": seconds(quick),
            "scikit-learn": f"{seconds(slow)} ({error(slow_model, *split[1::2]) if slow_model else 'scaled'})",
            "fastest GBDT": "not run",
            "against scikit-learn": ratio(slow, taken),
            "against GBDT": "",
        }


def prediction():
    """Labels from 200 rounds, for a float32 array. scikit-learn's million rows are scaled from 20,000."""
    X, _, y, _ = data.synthetic(1_000_000)
    for depth in (1, 4):
        ours = AdaBoostClassifier(n_estimators=ROUNDS, max_depth=depth).fit(X[:50_000], y[:50_000])
        slow = peers.adaboost(rounds=ROUNDS, depth=depth).fit(X[:1000], y[:1000])
        boosters = {name: peers.gbdt(name, False, ROUNDS, depth).fit(X[:50_000], y[:50_000]) for name in peers.GBDT}
        for rows in (X, X[:1]):

            def predicting(model, rows=rows):
                return best_time(lambda: model.predict(rows), most=500)[0]

            ours.predict(rows)
            taken, theirs = predicting(ours), predicting(slow, rows[:20_000]) * max(1, len(rows) / 20_000)
            fast, name = min((predicting(model), name) for name, model in boosters.items())
            yield {
                "work": f"depth {depth}, {len(rows):,} row(s)",
                "stumpwise": seconds(taken),
                "scikit-learn": seconds(theirs),
                "fastest GBDT": f"{name} {seconds(fast)}",
                "against scikit-learn": ratio(theirs, taken),
                "against GBDT": ratio(fast, taken),
            }


def memory():
    """Peak memory beyond X for 200 stumps on 1,000,000 × 50 float32, as a multiple of X's size."""
    with tempfile.TemporaryDirectory() as folder:
        X, _, y, _ = data.synthetic(1_000_000)
        np.savez(f"{folder}/rows.npz", X=X, y=y)
        for max_bins in (None, 255):
            setup = f"""
import numpy, stumpwise
X, y = numpy.load({folder!r} + "/rows.npz").values()
model, size = stumpwise.AdaBoostClassifier(n_estimators={ROUNDS}, max_bins={max_bins}), X.nbytes
model.fit(X[:3000], y[:3000])"""
            yield {"max_bins": max_bins, "memory": f"{peak_growth(setup, 'model.fit(X, y)'):.2f}x"}


def start_up():
    """Importing stumpwise and a small fit, after scikit-learn's AdaBoost is imported."""
    script = """
import time, numpy, sklearn.ensemble
started = time.perf_counter()
import stumpwise
X = numpy.random.rand(500, 10)
stumpwise.AdaBoostClassifier().fit(X, X[:, 0] > X[:, 1]).predict(X)
print(time.perf_counter() - started)
"""
    with tempfile.TemporaryDirectory() as folder:
        times = [float(python(script, env=os.environ | {"NUMBA_CACHE_DIR": folder})) for _ in range(4)]
    yield {"first ever, compiling": seconds(times[0]), "later processes": seconds(min(times[1:]))}


TABLES = [synthetic_fits, real_fits, prediction, memory, start_up]
