"""Contributions, the report, and finding wrong labels."""

import subprocess
import sys
import tempfile
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import polars as pl
import xgboost

from benchmarks.data import synthetic, table
from benchmarks.harness import THREADS, best_time, ratio, seconds
from stumpwise import AdaBoostClassifier


def _explainers(X, y, depth, rounds):
    """For each library, a function from rows to SHAP values, on a model of the same depth and length."""
    ours = AdaBoostClassifier(n_estimators=rounds, max_depth=depth).fit(X, y)
    light = lightgbm.LGBMClassifier(n_estimators=rounds, max_depth=depth, num_leaves=2**depth, verbose=-1).fit(X, y)
    extreme = xgboost.XGBClassifier(n_estimators=rounds, max_depth=depth).fit(X, y).get_booster()
    cat = catboost.CatBoostClassifier(rounds, depth=depth, verbose=0, allow_writing_files=False).fit(X, y)
    return {
        "stumpwise": ours.contributions,
        "LightGBM": lambda rows: light.predict(rows, pred_contrib=True, num_threads=THREADS),
        "XGBoost": lambda rows: extreme.predict(xgboost.DMatrix(rows), pred_contribs=True),
        "CatBoost": lambda rows: cat.get_feature_importance(catboost.Pool(rows), type="ShapValues"),
    }


def contributions(n_rows=100_000, n_explained=20_000, rounds=200):
    """Exact SHAP values of 20,000 rows of 50 columns, for 200 trees."""
    X, X_test, y, _ = synthetic(n_rows)
    rows = X_test[:n_explained]
    for depth in 1, 4, 8:
        explainers = _explainers(X, y, depth, rounds)
        times = {name: best_time(lambda: explain(rows))[0] for name, explain in explainers.items()}  # noqa: B023
        ours, *peers = times.values()
        ratios = {"against LightGBM": ratio(times["LightGBM"], ours), "against the fastest": ratio(min(peers), ours)}
        yield {"depth": depth} | {name: seconds(took) for name, took in times.items()} | ratios


def _command(*arguments):
    """The least time of three runs of the command line."""
    start = [sys.executable, "-c", "from stumpwise.cli import main; main()", *map(str, arguments)]
    return min(best_time(lambda: subprocess.run(start, check=True, capture_output=True), most=1)[0] for _ in range(3))


def report(n_rows=1_000_000):
    """What --report adds to `stumpwise fit` of 200 stumps on a CSV file of 1,000,000 rows, with no rows held out."""
    for n_columns in 10, 50:
        X, _, y, _ = synthetic(n_rows, n_columns)
        with tempfile.TemporaryDirectory() as folder:
            data, page = Path(folder, "data.csv"), Path(folder, "report.html")
            pl.DataFrame(X).with_columns(target=y).write_csv(data)
            fit = "fit", data, "--no-search", "--n-estimators", 200, "--test-size", 0
            plain, reported = _command(*fit), _command(*fit, "--report", page)
            yield {
                "columns": n_columns,
                "reading and fitting": seconds(plain),
                "with the report": seconds(reported),
                "the report's part": f"{reported / plain - 1:.0%}",
                "size": f"{page.stat().st_size / 1e6:.2f} MB",
            }


def flipped_labels(repeats=10):
    """spambase with 5% of its labels flipped (230 rows): the share of the hardest rows that are flipped ones.

    The mean of ten draws. LightGBM's rows are ranked by the probability that its default model gives their label.
    """
    X, y = table("spambase")
    X, y, count = X.to_numpy(), y == "spam", len(y) // 20

    def ours(**options):
        return lambda noisy: AdaBoostClassifier(**options).fit(X, noisy).hardest_rows(X, noisy, count).rows

    def light(noisy):
        chances = lightgbm.LGBMClassifier(verbose=-1).fit(X, noisy).booster_.predict(X)
        return np.argsort(np.where(noisy, chances, 1 - chances))

    rankers = {
        "50 stumps": ours(),
        "200 stumps": ours(n_estimators=200),
        "200 stumps, logit at rate 0.3": ours(n_estimators=200, algorithm="logit", learning_rate=0.3),
        "100 trees of depth 3": ours(n_estimators=100, max_depth=3),
        "LightGBM": light,
    }
    draws = [np.random.default_rng(seed).permutation(len(y)) < count for seed in range(repeats)]
    for name, rank in rankers.items():
        found = np.array([flipped[rank(y ^ flipped)[:count]] for flipped in draws])
        yield {"model": name} | {f"top {top}": f"{found[:, :top].mean():.1%}" for top in (50, 100, count)}


TABLES = [contributions, report, flipped_labels]
