"""Small made-up tables, and every kind of model on them."""

import numpy as np
import pandas as pd

from stumpwise import AdaBoostClassifier, AdaBoostRegressor

ALGORITHMS = ("SAMME", "SAMME.R", "real", "gentle", "logit", "squared")
KINDS = [
    *(("two", {"algorithm": name}) for name in ALGORITHMS),
    *(("many", {"algorithm": name}) for name in ALGORITHMS),
    *(("labels", {"algorithm": name}) for name in ALGORITHMS if name != "SAMME.R"),
    *(("many", {"algorithm": name, "multi_class": "ovr"}) for name in ("SAMME", "real", "logit", "squared")),
    *(("many", {"algorithm": name, "multi_class": "ovo"}) for name in ("SAMME", "gentle", "squared")),
    ("labels", {"multi_class": "ovr"}),
    ("amount", {"algorithm": "R2"}),
    ("amount", {"algorithm": "squared"}),
]
SUMS = [(task, o) for task, o in KINDS if o.get("algorithm") != "R2" and o.get("multi_class") != "ovo"]


def kind_name(value):
    return "-".join(map(str, value.values())) if isinstance(value, dict) else str(value)


def ten_points():
    return pd.DataFrame({"x": np.arange(10.0)}), np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])


def mixed(task, n=240, seed=0):
    """Numbers, gaps and categories, with two classes, many classes, many labels or an amount."""
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, n)).round(2)
    colour = random.choice(["red", "green", "blue", "grey"], n)
    signal = a + b * (a > 0) + np.isin(colour, ["red", "blue"]) + random.normal(0, 0.5, n)
    X = pd.DataFrame({"a": a, "b": np.where(random.random(n) < 0.15, np.nan, b), "colour": colour, "noise": noise})
    targets = {
        "two": np.where(signal > 0.5, "yes", "no"),
        "many": np.array(["low", "mid", "top"])[np.digitize(signal, [0, 1.2])],
        "labels": np.column_stack([signal > 0.5, a + noise > 0, b > 0.3]).astype(int),
        "amount": signal,
    }
    return X, targets[task]


def booster(task, **options):
    kind = AdaBoostRegressor if task == "amount" else AdaBoostClassifier
    return kind(**{"n_estimators": 8, "random_state": 0} | options)


def scores_of(model, X):
    """The plain sum of the learners' votes."""
    plain, scores = model.model_, np.tile(model.model_.link.base, (len(X), 1))
    for member in plain.learners:
        member.votes(plain.schema.encode(X)).add_to(scores)
    return scores
