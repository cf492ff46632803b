"""Millions of rows, where drawing a few of them for each round pays: `subsample`, and the search."""

import functools

from sklearn.metrics import log_loss

from benchmarks import data
from benchmarks.harness import best_time, ratio, seconds
from benchmarks.suites import tuned
from stumpwise import AdaBoostClassifier

TABLES_OF_A_MILLION = {
    "clustered": lambda: data.synthetic(1_000_000),
    "smooth": lambda: data.as_classes(data.smooth(1_000_000)),
}
TALLER_TABLES = {
    "clustered 5,000,000 × 20": lambda: data.synthetic(5_000_000, 20),
    "interacting 5,000,000 × 20": lambda: data.interacting(5_000_000),
}
SUBSAMPLED = {
    "logit, 31 leaves, 255 bins": {"algorithm": "logit", "max_leaf_nodes": 31, "max_bins": 255, "learning_rate": 0.1},
    "SAMME, depth 5, exact": {"max_depth": 5},
    "SAMME, depth 5, 255 bins": {"max_depth": 5, "max_bins": 255},
    "gentle, depth 5, 255 bins": {"algorithm": "gentle", "max_depth": 5, "max_bins": 255, "learning_rate": 0.5},
}


@functools.cache
def lightgbm(make):
    return tuned.run("LightGBM", *make())


def subsamples():
    """100 rounds on 1,000,000 × 50 with subsample=0.1, beside the same fit on all rows and LightGBM's defaults."""
    for name, make in TABLES_OF_A_MILLION.items():
        X, X_test, y, y_test = make()
        for title, settings in SUBSAMPLED.items():
            found = []
            for share in (0.1, 1.0):
                model = AdaBoostClassifier(n_estimators=100, subsample=share, random_state=0, **settings)
                model.fit(X[:30_000], y[:30_000])
                taken, _ = best_time(lambda: model.fit(X, y), 4)
                found.append((taken, log_loss(y_test, model.predict_proba(X_test))))
            (taken, loss), (whole, whole_loss) = found
            yield {
                "work": f"{name}, {title}",
                "time": seconds(taken),
                "against all rows": ratio(whole, taken),
                "log loss over theirs": f"{loss / whole_loss:.3f}",
                "against LightGBM": ratio(lightgbm(make).seconds, taken),
            }


def searches():
    """The search beside LightGBM's defaults: log loss; time to fit."""
    tuned.warm_up("stumpwise")
    for title, make in ({f"{k} 1,000,000 × 50": v for k, v in TABLES_OF_A_MILLION.items()} | TALLER_TABLES).items():
        ours, theirs = tuned.run("stumpwise", *make()), lightgbm(make)
        yield {
            "table": title,
            "stumpwise": f"{ours.loss:.4f}; {seconds(ours.seconds)}",
            "LightGBM": f"{theirs.loss:.4f}; {seconds(theirs.seconds)}",
            "ratios": f"{ours.loss / theirs.loss:.3f}; {ours.seconds / theirs.seconds:.2f}",
        }


TABLES = [subsamples, searches]
