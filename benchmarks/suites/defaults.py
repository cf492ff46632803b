"""Whether models are right by default: many categories, probabilities, deep trees and wrong targets."""

import itertools
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from sklearn import ensemble
from sklearn.metrics import log_loss, mean_absolute_error, mean_pinball_loss
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

from benchmarks import data
from benchmarks.harness import THREADS, best_time, ratio, seconds, warm_time
from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdaBoostRegressor, AdaBoostRegressorCV, algorithms
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION

CLASSIFIERS = [kind.name for kind in algorithms.for_task(CLASSIFICATION)]
DEPTHS = {"1": 1, "3": 3, "5": 5, "unlimited": 10_000}
CLASSED = [
    "sonar",
    "glass",
    "soybean",
    "oil_spill",
    "german_credit",
    "hpc_jobs",
    "credit_data",
    "spambase",
    "sms_spam",
    "satimage",
    "telco_churn",
    "higgs_7500",
    "lending_club",
    "pendigits",
    "mammography",
    "letter",
    "covertype_20k",
    "bank_marketing",
    "adult",
    "flights",
    "give_me_some_credit",
]
THINNED = [
    *itertools.product(["give_me_some_credit", "flights", "adult", "bank_marketing"], [0.001, 0.01]),
    *itertools.product(["lending_club", "mammography", "telco_churn"], [0.003, 0.01]),
    ("higgs_7500", 0.01),
    ("spambase", 0.01),
]
NUMERIC = ["sonar", "glass", "oil_spill", "spambase", "satimage", "higgs_7500", "pendigits", "mammography"]


def _split(name, seed=0):
    X, y = data.table(name)
    X = X.astype(str) if name == "sms_spam" else X
    return data.split(X, data.numbered(y), seed=seed)


def _cost_of_noise(model, X, y, count):
    costs = []
    for seed in range(5):
        noisy = X.assign(zip=pd.Categorical(np.random.default_rng(seed).integers(0, count, len(X))))
        scores = [model.fit(A, a).score(B, b) for A, B, a, b in (data.split(T, y, seed=seed) for T in (X, noisy))]
        costs.append(scores[0] - scores[1])
    return np.mean(costs)


def noise():
    """The most accuracy or R² lost to a column of 50, 500 or n random categories, over every algorithm and depths 1
    and 5. Each cost is the mean of five 70/30 splits."""
    for name, n_rows in (("german_credit", 1000), ("adult", 6000), ("hpc_jobs", 4331), ("concrete", 1030)):
        X, y = (part[:n_rows] for part in data.table(name))
        task, kind = (REGRESSION, AdaBoostRegressor) if name == "concrete" else (CLASSIFICATION, AdaBoostClassifier)
        quick = {"calibration": "training"} if task.has_classes else {}
        models = [
            kind(algorithm=algorithm.name, max_depth=depth, random_state=0, **quick)
            for algorithm in algorithms.for_task(task)
            for depth in (1, 5)
        ]
        worst = {count: max(_cost_of_noise(model, X, y, count) for model in models) for count in (50, 500, n_rows)}
        yield {"table": name} | {
            title: f"{cost:.4f}" for title, cost in zip(("50", "500", "n"), worst.values(), strict=True)
        }


def flights():
    """Test log loss of AdaBoostClassifierCV on flights, which has 3,808 tail numbers."""
    X, X_test, y, y_test = _split("flights")
    yield {"log loss": f"{log_loss(y_test, AdaBoostClassifierCV(random_state=0).fit(X, y).predict_proba(X_test)):.4f}"}


def _by_category(effect, n_rows, count, seed):
    """Training and test rows, in which each category has a level and a slope or a season of its own."""
    random, size = np.random.default_rng(seed), n_rows + 8000
    codes, day, x = random.integers(count, size=size), random.integers(365, size=size), random.normal(size=size)
    level, slope, phase = np.array([*random.normal(size=(2, count)), random.uniform(0, 6.3, count)])[:, codes]
    y = level + (slope * x if effect == "slope" else 2 * np.sin(day / 58 + phase)) + 0.5 * random.normal(size=size)
    X = pd.DataFrame({"shop": pd.Categorical(codes), "day": day, "x": x})
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def categories():
    """The search's squared error over default LightGBM's, by the number of categories, each of which has a slope or a
    season of its own. Means of three draws."""
    import lightgbm

    models = AdaBoostRegressorCV(random_state=0), lightgbm.LGBMRegressor(n_jobs=THREADS, verbose=-1)
    for effect, n_rows in itertools.product(("slope", "season"), (4000, 20_000)):
        row = {"each has a": effect, "rows": f"{n_rows:,}"}
        for count in (10, 12, 13, 25, 40, 41, 100, 300, 1000):
            draws = [_by_category(effect, n_rows, count, seed) for seed in range(10, 13)]
            errors = [[np.mean((model.fit(A, a).predict(B) - b) ** 2) for model in models] for A, B, a, b in draws]
            row[f"{count:,}"] = f"{np.divide(*np.mean(errors, axis=0)):.2f}"
        yield row


def _thinned(name, share, seed):
    X, y = data.table(name)
    y = (y == pd.Series(y).value_counts().idxmin()) * 1
    kept = (y == 0) | (np.random.default_rng(seed).random(len(y)) < share * (1 - y.mean()) / y.mean())
    return train_test_split(X[kept], y[kept], test_size=0.4, stratify=y[kept], random_state=seed)


def rare_classes():
    """With the rarer class thinned to a share of the rows: the sum of the search's probabilities over the test rows'
    positives, and default SAMME's log loss over the prior's. Means of ten draws."""
    for name, share in THINNED:
        found = []
        for X, X_test, y, y_test in (_thinned(name, share, seed) for seed in range(10, 20)):
            searched, plain = (
                kind(random_state=0).fit(X, y).predict_proba(X_test)[:, 1]
                for kind in (AdaBoostClassifierCV, AdaBoostClassifier)
            )
            prior = log_loss(y_test, np.full(len(y_test), y.mean()))
            found.append((y.sum(), searched.sum() / y_test.sum(), log_loss(y_test, plain) / prior))
        positives, total, loss = np.mean(found, axis=0)
        yield {
            "table": name,
            "share": f"{share:.1%}",
            "positives to train on": f"{positives:.0f}",
            "the search's sum": f"{total:.2f}",
            "SAMME's loss": f"{loss:.3f}",
        }


def _losses(model, X, y):
    """The model's log loss, and the least that any one scale on its votes could have."""
    link, raw_scores = model.model_.link, model._raw_scores(X)

    def loss(log_scale):
        return link.task.log_losses(raw_scores * np.exp(log_scale), y, len(link.classes)).mean()

    return -model.predict_log_proba(X)[np.arange(len(y)), y].mean(), minimize_scalar(loss, bounds=(-12, 5)).fun


def probabilities():
    """Test log loss, over every algorithm at depth 1, 3, 5 and unlimited: its mean ratio to that of the best scale for
    the test rows, and its worst ratio to the class prior's."""
    for name in CLASSED:
        X, X_test, y, y_test = _split(name)
        prior, found = -np.log(np.bincount(y) / len(y))[y_test].mean(), {}
        for algorithm, depth in itertools.product(CLASSIFIERS, DEPTHS):
            model = AdaBoostClassifier(algorithm=algorithm, max_depth=DEPTHS[depth], random_state=0)
            with warnings.catch_warnings(action="ignore"):
                found[f"{algorithm}, {depth}"] = _losses(model.fit(X, y), X_test, y_test)
        ours, best = np.array(list(found.values())).T
        yield {
            "table": name,
            "to the best scale": f"{(ours / best).mean():.3f}",
            "worst, to the prior": f"{ours.max() / prior:.3f} ({list(found)[ours.argmax()]})",
            "worse than the prior": f"{(ours > prior).sum()} of {len(ours)}",
            "the best scale is too": (best > prior).sum(),
        }


def calibration_time():
    """Time with calibration="auto" over that with "training"."""
    for name in ("sonar", "german_credit", "spambase", "higgs_7500", "letter", "adult"):
        X, _, y, _ = _split(name)
        row = {"table": name, "rows": f"{len(y):,}"}
        for title, depth in DEPTHS.items():
            auto, training = (
                warm_time(lambda: AdaBoostClassifier(max_depth=depth, calibration=kind).fit(X, y), 1.0)[0]
                for kind in ("auto", "training")
            )
            row[f"depth {title}"] = f"{auto / training:.2f}"
        yield row


def deep_trees():
    """Mean test error of 50 SAMME trees, over eight numeric tables and three splits; and on letter's usual split."""
    tables = [tuple(map(np.asarray, _split(name, seed))) for name in NUMERIC for seed in range(3)]
    X, y = data.table("letter")
    letter = [data.split(X.to_numpy(), y, "letter")]
    for title, splits, depth in [*(("eight tables", tables, d) for d in (3, 8, 12, 18, None)), ("letter", letter, 18)]:
        tree = DecisionTreeClassifier(max_depth=depth)
        models = AdaBoostClassifier(tree, calibration="training"), ensemble.AdaBoostClassifier(tree, random_state=0)
        ours, theirs = (np.mean([1 - model.fit(A, a).score(B, b) for A, B, a, b in splits]) for model in models)
        yield {
            "tables": title,
            "depth": depth or "unlimited",
            "stumpwise": f"{ours:.2%}",
            "scikit-learn": f"{theirs:.2%}",
        }


def robust_losses():
    """california_housing, with 1% of the training targets multiplied by ten. Both grow 500 trees of 31 leaves with 20
    rows or more, at rate 0.1, on 255 bins. The loss is absolute error, or for a quantile the pinball loss."""
    import lightgbm

    X, X_test, y, y_test = data.split(*data.table("california_housing"))
    y = np.where(np.random.default_rng(0).random(len(y)) < 0.01, 10 * y, y)
    shared = {"n_estimators": 500, "learning_rate": 0.1}
    for name, level in (("absolute", None), ("huber", None), ("quantile", 0.05), ("quantile", 0.95)):
        ours = AdaBoostRegressor(
            algorithm=name, quantile=level or 0.5, max_leaf_nodes=31, min_samples_leaf=20, max_bins=255, **shared
        )
        objective = {"objective": "quantile", "alpha": level} if level else {"objective": "l1"}
        theirs = lightgbm.LGBMRegressor(n_jobs=THREADS, verbose=-1, **objective, **shared)
        times = [warm_time(lambda: ours.fit(X, y))[0], best_time(lambda: theirs.fit(X, y), 4)[0]]
        losses = [
            mean_pinball_loss(y_test, found, alpha=level) if level else mean_absolute_error(y_test, found)
            for found in (ours.predict(X_test), theirs.predict(X_test))
        ]
        yield {
            "algorithm": f"{name} {level or ''}".strip(),
            "test loss": f"{losses[0]:,.0f}",
            "LightGBM's": f"{losses[1]:,.0f} ({objective['objective']})",
            "time": seconds(times[0]),
            "faster by": ratio(times[1], times[0]),
        }


TABLES = [noise, flights, categories, rare_classes, probabilities, calibration_time, deep_trees, robust_losses]
