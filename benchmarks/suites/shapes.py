"""Shapes of data and interfaces that nothing was tuned on, and how time grows with each size."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from benchmarks import peers
from benchmarks.harness import THREADS, peak_growth, ratio, seconds, warm_time
from benchmarks.suites.command_line import ONCE, process, stumpwise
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
    "40 categories, 100,000 × 20": (100_000, 20, 2, 40),
    "80% missing, 100,000 × 30": (100_000, 30, 2, 0, 0.8),
    "sparse, 50,000 × 5,000 at 1%": (50_000, 5000, 2, 0, 0, 0.01),
}


READ = """
import pickle, sys, lightgbm, pandas
X = pandas.read_csv(sys.argv[1])
y = X.pop("target")
X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
"""
SCRIPT_FIT = f"""{READ}
model = lightgbm.LGBMClassifier(n_estimators=100, max_depth=3, num_leaves=8, n_jobs={THREADS}, verbose=-1)
pickle.dump(model.fit(X, y), open(sys.argv[2], "wb"))
"""
SCRIPT_PREDICT = f"""{READ}
pandas.Series(pickle.load(open(sys.argv[2], "rb")).predict(X)).to_csv(sys.argv[3], index=False)
"""


def _compared(X, y, depth):
    ours = AdaBoostClassifier(n_estimators=100, max_depth=depth)
    fitting = warm_time(lambda: ours.fit(X, y), 1)[0] * 100 / len(ours)
    boosters = peers.gbdt_times(X, y, 100, depth, names=peers.GBDT[:2])
    models = [ours, *(model for _, model in boosters.values())]
    predicting, *theirs = (warm_time(lambda: model.predict_proba(X), 0.3)[0] for model in models)
    return {
        "fit": seconds(fitting),
        "fit against peer": ratio(next(iter(boosters.values()))[0], fitting),
        "predict_proba": seconds(predicting),
        "against peer": ratio(min(theirs), predicting * 100 / len(ours)),
    }


def beside_peers():
    """100 rounds of SAMME with exact splits, beside the faster of LightGBM and XGBoost, which bin."""
    for name, shape in SHAPES.items():
        X, y = rows(*shape)
        for depth in (1, 5):
            yield {"data": name, "depth": depth} | _compared(X, y, depth)


def _frames():
    for name, shape in SHAPES.items():
        X, y = rows(*shape)
        if not sparse.issparse(X):
            yield name, X if hasattr(X, "columns") else pd.DataFrame(X).add_prefix("x"), y


def data_frames():
    """The same with depth 3, from pandas data frames."""
    for name, X, y in _frames():
        yield {"data": name} | _compared(X, y, 3)


def csv_files():
    """The same from CSV files, as whole processes, beside a pandas and LightGBM script."""
    with tempfile.TemporaryDirectory() as folder:
        table, ours, theirs, output = (Path(folder, name) for name in ("table", "ours", "theirs", "output"))
        for name, X, y in _frames():
            words = {column: "v" + X[column].astype(str) for column in X.select_dtypes("category")}
            pl.from_pandas(X.assign(**words, target=y)).write_csv(table)
            options = "--no-search --n-estimators 100 --max-depth 3"
            options += " --test-size 0 --task classification --model"
            stumpwise("fit", table, *options.split(), ours, budget=ONCE)  # which may compile
            fitting = stumpwise("fit", table, *options.split(), ours, budget=3)[0]
            script = process("-c", SCRIPT_FIT, table, theirs, budget=3)[0]
            predicting = stumpwise("predict", ours, table, "--output", output, budget=3)[0]
            yield {
                "data": name,
                "fit": seconds(fitting),
                "fit against script": ratio(script, fitting),
                "predict": seconds(predicting),
                "against script": ratio(process("-c", SCRIPT_PREDICT, table, theirs, output, budget=3)[0], predicting),
            }


def growth():
    """A fit of depth 3 at ten times one size, from 20,000 × 20 and 50 rounds: its time, and its memory beyond X."""
    base = {"n_rows": 20_000, "n_columns": 20}

    def cost(rounds=50, **shape):
        X, y = rows(**base | shape)
        taken = warm_time(lambda: AdaBoostClassifier(n_estimators=rounds, max_depth=3).fit(X, y), 1)[0]
        setup = f"""
from benchmarks.suites.shapes import AdaBoostClassifier, rows
(X, y), size = rows(**{base | shape}), 1
AdaBoostClassifier(n_estimators=2, max_depth=3).fit(X, y)
"""
        work = f"AdaBoostClassifier(n_estimators={rounds}, max_depth=3).fit(X, y)"
        return np.array([taken, peak_growth(setup, work)])

    for name, size in (base | {"rounds": 50, "n_classes": 5, "categories": 50}).items():
        time, memory = cost(**{name: 10 * size}) / cost(**{name: size})
        yield {"size": f"{name} from {size:,}", "time": f"{time:.1f}x", "memory": f"{memory:.1f}x"}


TABLES = [beside_peers, data_frames, csv_files, growth]
