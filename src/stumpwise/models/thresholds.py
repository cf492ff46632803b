"""Decision thresholds: the probability from which the second of two classes is predicted.

`choose_threshold` finds the one with the least cost, or the best metric, on held-out rows. `with_threshold` puts it in
a model's link, so everything that gives a label obeys it. Exact probabilities would have the least cost at

    cost of a false positive / (cost of a false positive + cost of a false negative).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.parameters import PARAMETERS, Mention, among, check_value, conflict
from stumpwise.runtime.types import Array

_TIED = 1e-12  # thresholds whose scores differ by less than this share of their range are equally good


class Costs(NamedTuple):
    """The costs of missing a row of the second class, and of taking a row of the first for one."""

    false_negative: float
    false_positive: float


class Outcomes(NamedTuple):
    """The weight of the true and false positives and negatives, at each of some thresholds."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array

    def cost(self, costs: Costs) -> Array:
        """The mean cost for a row."""
        return (costs.false_negative * self.fn + costs.false_positive * self.fp) / sum(self)


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros(len(whole)), where=whole > 0)


def _matthews(o: Outcomes) -> Array:
    return _ratio(o.tp * o.tn - o.fp * o.fn, np.sqrt((o.tp + o.fp) * (o.tp + o.fn) * (o.tn + o.fp) * (o.tn + o.fn)))


# By scikit-learn's names and definitions. Precision and recall are absent: either alone is best at an extreme.
METRICS: dict[str, Callable[[Outcomes], Array]] = {
    "accuracy": lambda o: (o.tp + o.tn) / sum(o),
    "balanced_accuracy": lambda o: (_ratio(o.tp, o.tp + o.fn) + _ratio(o.tn, o.tn + o.fp)) / 2,
    "f1": lambda o: _ratio(2 * o.tp, 2 * o.tp + o.fp + o.fn),
    "jaccard": lambda o: _ratio(o.tp, o.tp + o.fp + o.fn),
    "matthews_corrcoef": _matthews,
}


def check_threshold(task: Task, n_classes: int) -> None:
    """Refuse a problem that one threshold cannot decide."""
    if task.one_class_each and n_classes <= 2:
        return
    if task.one_class_each:
        problem = f"{n_classes} classes"
    elif task.many_labels:
        problem = "many labels"
    else:
        problem = task.name
    raise conflict(Mention("threshold"), problem, "it decides between two classes")


def with_threshold(model: Model, threshold: float | None) -> Model:
    """The model with other labels and the same probabilities. None gives the likelier class again."""
    check_value("threshold", threshold, *PARAMETERS["threshold"].checks)
    if threshold is not None:
        check_threshold(model.link.task, len(model.link.classes))
        threshold = float(threshold)
    stated = {"threshold": threshold} if "threshold" in model.parameters else {}
    link = replace(model.link, threshold=threshold if len(model.link.classes) == 2 else None)
    return replace(model, link=link, parameters=model.parameters | stated)


def outcomes(positive: Array, probabilities: Array, thresholds: Array, weights: Array | None = None) -> Outcomes:
    """The outcomes at each threshold. `positive` marks the second class, whose `probabilities` these are."""
    order = np.argsort(probabilities)
    positive = positive[order].astype(bool)
    weights = np.ones(len(order)) if weights is None else weights[order]
    below = np.searchsorted(probabilities[order], thresholds)
    ones, zeros = (np.append(0, np.cumsum(weights * rows)) for rows in (positive, ~positive))
    return Outcomes(tp=ones[-1] - ones[below], fp=zeros[-1] - zeros[below], fn=ones[below], tn=zeros[below])


def choose_threshold(
    positive: Array,
    probabilities: Array,
    weights: Array | None = None,
    *,
    costs: Costs | None = None,
    metric: str | None = None,
) -> float:
    """The threshold with the least cost, or the best metric, on rows that the model was not trained on.

    Among equals it is the nearest to where exact probabilities would put it for those costs, or else to a half.
    """
    if (costs is None) == (metric is None):
        raise ValueError("a threshold is chosen by costs or by a metric, so give one of them")
    if costs is not None and not all(0 < cost < math.inf for cost in costs):
        raise ValueError(f"costs must be numbers above 0, not {costs.false_negative:g} and {costs.false_positive:g}")
    edges = np.unique(np.append(probabilities, [0.0, 1.0]))  # thresholds between two neighbours decide alike
    lows, highs = edges[:-1], np.minimum(edges[1:], np.nextafter(1.0, 0))
    lows, highs = lows[lows < highs], highs[lows < highs]
    found = outcomes(positive, probabilities, highs, weights)
    if not (found.tp + found.fn).all() or not (found.fp + found.tn).all():
        raise ValueError("a threshold cannot be chosen on rows that lack one of the two classes")
    if costs is not None:
        scores, ideal = -found.cost(costs), costs.false_positive / sum(costs)
    else:
        check_value("metric", metric, among(*METRICS))
        scores, ideal = METRICS[str(metric)](found), 0.5
    best = np.flatnonzero(scores >= scores.max() - _TIED * np.ptp(scores))
    place = best[np.abs(np.clip(ideal, lows[best], highs[best]) - ideal).argmin()]
    return _shortest_decimal(float(lows[place]), float(highs[place]), ideal)


def constant_costs(costs: Array, y: Array) -> Array:
    """For each class, the mean cost of predicting it for every row."""
    at_stake = costs[y]
    return (at_stake.sum() - np.bincount(y, at_stake, len(costs))) / len(y)


def _shortest_decimal(low: float, high: float, ideal: float) -> float:
    """A number above `low` and up to `high` that is short to write, and so can be typed as it is shown."""
    aim = ideal if low < ideal <= high else max((low + high) / 2, math.nextafter(low, 1))
    roundings = (float(f"{aim:.{digits}g}") for digits in count(2))
    return next(value for value in roundings if low < value <= high)
