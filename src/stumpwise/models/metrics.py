"""How good predictions are, by scikit-learn's definitions. Every row counts the same, unless it has an exposure.

`classification`, `many_labels` and `regression` give plain data for JSON, in which a measure that is undefined is None.
Under `baseline` are the measures of the best constant prediction for these rows. Log losses are written 0 - x rather
than -x, so that a loss of zero is not printed as -0.0.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stumpwise.runtime.types import Array


def confusion(y: Array, predicted: Array, n_classes: int) -> Array:
    """Counts of rows, by true class down and predicted class across."""
    pairs = y.astype(np.int64) * n_classes + predicted
    return np.bincount(pairs, minlength=n_classes**2).reshape(n_classes, n_classes)


def roc_points(positive: Array, scores: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """False and true positive rates at each distinct score, from (0, 0) to (1, 1). Both kinds of row must occur."""
    order = np.argsort(-scores)
    ranked = scores[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    true = np.cumsum((positive if weights is None else positive * weights)[order])[ends]
    false = (ends + 1 if weights is None else weights[order].cumsum()[ends]) - true
    return np.append(0, false / false[-1]), np.append(0, true / true[-1])


def auc(positive: Array, scores: Array) -> float | None:
    """The area under the ROC curve, or None if the rows are all of one kind."""
    if positive.all() or not positive.any():
        return None
    false, true = roc_points(positive, scores)
    return float(np.trapezoid(true, false))


def gini_and_ks(positive: Array, scores: Array, weights: Array | None = None) -> dict[str, float | None]:
    """Lenders' measures: 2 AUC - 1, and Kolmogorov and Smirnov's widest gap between the two classes' distributions."""
    if positive.all() or not positive.any():
        return {"gini": None, "ks": None}
    false, true = roc_points(positive, scores, weights)
    return {"gini": float(2 * np.trapezoid(true, false) - 1), "ks": float(np.abs(true - false).max())}


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return _ratio(sum(defined), len(defined))


def _one_class(label: str, positive: Array, chosen: Array, scores: Array) -> dict[str, Any]:
    hits, support, claimed = (int(np.count_nonzero(rows)) for rows in (positive & chosen, positive, chosen))
    return {
        "label": label,
        "precision": _ratio(hits, claimed),
        "recall": _ratio(hits, support),
        "f1": _ratio(2 * hits, support + claimed),
        "support": support,
        "auc": auc(positive, scores),
    }


def counts(y: Array, predicted: Array) -> dict[str, Any]:
    """How many rows are right and wrong. With many labels, a row is right only if all its labels are."""
    right = int((y == predicted).reshape(len(y), -1).all(axis=1).sum())
    return {"rows": len(y), "right": right, "wrong": len(y) - right, "accuracy": right / len(y)}


def _summary(y: Array, predicted: Array, classes: list[dict[str, Any]]) -> dict[str, Any]:
    return counts(y, predicted) | {
        "macro_f1": _mean([entry["f1"] for entry in classes]),
        "auc": _mean([entry["auc"] for entry in classes]),
        "classes": classes,
    }


def _commonest_class(y: Array, labels: Sequence[str]) -> dict[str, Any]:
    shares = np.bincount(y) / len(y)
    log_loss = float(0 - np.log(shares[y]).mean())
    return {"answer": labels[int(shares.argmax())], "accuracy": float(shares.max()), "log_loss": log_loss}


def _commonest_labels(y: Array, labels: Sequence[str]) -> dict[str, Any]:
    sets, sizes = np.unique(y, axis=0, return_counts=True)
    shares = y.mean(axis=0)
    return {
        "answer": "{" + ", ".join(labels[k] for k in np.flatnonzero(sets[sizes.argmax()]).tolist()) + "}",
        "accuracy": float(sizes.max() / len(y)),
        "log_loss": float(0 - np.log(np.where(y, shares, 1 - shares)).mean()),
    }


def classification(y: Array, predicted: Array, log_probabilities: Array, labels: Sequence[str]) -> dict[str, Any]:
    """`y` and `predicted` are class numbers. `auc` is the mean of each class's against the rest."""
    scores = log_probabilities
    if len(labels) == 2:  # the log odds keep apart rows whose probabilities both round to 1
        scores = scores - scores[:, ::-1]
    classes = [_one_class(label, y == k, predicted == k, scores[:, k]) for k, label in enumerate(labels)]
    return _summary(y, predicted, classes) | {
        "balanced_accuracy": _mean([entry["recall"] for entry in classes]),
        "log_loss": float(0 - log_probabilities[np.arange(len(y)), y].mean()),
        "confusion": confusion(y, predicted, len(labels)).tolist(),
        "baseline": _commonest_class(y, labels),
    }


def many_labels(y: Array, predicted: Array, log_odds: Array, labels: Sequence[str]) -> dict[str, Any]:
    """The arrays have a column for each label."""
    y, predicted = y.astype(bool), predicted.astype(bool)
    classes = [_one_class(label, y[:, k], predicted[:, k], log_odds[:, k]) for k, label in enumerate(labels)]
    return _summary(y, predicted, classes) | {
        "hamming_loss": float((y != predicted).mean()),
        "micro_f1": _ratio(2 * (y & predicted).sum(), y.sum() + predicted.sum()),
        "log_loss": float(np.logaddexp(0, np.where(y, -log_odds, log_odds)).mean()),
        "baseline": _commonest_labels(y, labels),
    }


def deviances(y: Array, predicted: Array, power: float) -> Array:
    """Each row's Tweedie deviance, for a power from 1 to 2 and predictions above 0."""
    ratios = y / predicted
    if power == 1:
        return 2 * (y * np.log(np.where(y > 0, ratios, 1)) - y + predicted)
    if power == 2:
        return 2 * (ratios - np.log(ratios) - 1)
    low, high = 1 - power, 2 - power
    return 2 * predicted**high * (ratios**high / (low * high) - ratios / low + 1 / high)


def deviance_name(power: float) -> str:
    return {1.0: "Poisson", 2.0: "Gamma"}.get(power, f"Tweedie ({power:g})") + " deviance"


def _mean_deviance(y: Array, predicted: Array, weights: Array | None, power: float) -> float | None:
    """None if a target or a prediction is outside the distribution's range."""
    if y.min() < 0 or (power == 2 and y.min() == 0) or predicted.min() <= 0:
        return None
    return float(np.average(deviances(y, predicted, power), weights=weights))


def regression(y: Array, predicted: Array, weights: Array | None = None, power: float = 0.0) -> dict[str, Any]:
    """The means are under the `weights`, which are exposures. `power` is that of a log link's deviance, or else 0."""

    def mean(values: Array) -> float:
        return float(np.average(values, weights=weights))

    errors, centre = np.abs(predicted - y), mean(y)
    squared, variance = mean(np.square(errors)), mean(np.square(y - centre))
    baseline: dict[str, Any] = {"answer": centre, "rmse": variance**0.5, "mae": mean(np.abs(y - centre))}
    measures = {
        "rows": len(y),
        "r2": 1 - squared / variance if y.min() < y.max() and variance else None,
        "rmse": squared**0.5,
        "mae": mean(errors),
        "median_error": float(np.median(errors)),
        "max_error": float(errors.max()),
        "mean_prediction": mean(predicted),
    }
    if power:
        baseline["deviance"] = _mean_deviance(y, np.full(len(y), centre), weights, power)
        measures |= {"deviance": _mean_deviance(y, predicted, weights, power), "power": power}
    return measures | {"baseline": baseline}


def by_prediction(y: Array, predicted: Array, weights: Array | None, count: int) -> list[dict[str, Any]]:
    """The mean prediction and target, and the targets' standard deviation, in up to `count` groups of equal weight.

    The lowest predictions come first. Rows with one prediction stay together, or their order would divide them.
    """
    weights = np.ones(len(y)) if weights is None else weights
    places = np.unique(predicted, return_inverse=True)[1]
    sizes = np.bincount(places, weights)
    groups = ((sizes.cumsum() - sizes / 2) / sizes.sum() * count).astype(np.intp).clip(max=count - 1)[places]
    found = []
    for own in (groups == group for group in np.unique(groups[weights > 0])):
        actual, mean = (float(np.average(values[own], weights=weights[own])) for values in (y, predicted))
        std = float(np.average(np.square(y[own] - actual), weights=weights[own])) ** 0.5
        found.append({"rows": int(own.sum()), "predicted": mean, "actual": actual, "std": std})
    return found
