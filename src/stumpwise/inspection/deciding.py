"""What acting on a classifier's scores would catch and miss: precision, recall and lift, by threshold."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.cards.card import Card
from stumpwise.core import metrics
from stumpwise.core.thresholds import Outcomes, outcomes
from stumpwise.inspection import charts
from stumpwise.inspection.charts import Chart, Series
from stumpwise.inspection.costs import costs_of
from stumpwise.inspection.samples import LabelledRows
from stumpwise.runtime.types import Array

_RARE = 0.4  # of the rows: below this, it is the first of two classes that is looked for
_TAILS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05)
_THRESHOLDS = (*_TAILS, *(k / 10 for k in range(1, 10)), *(round(1 - tail, 3) for tail in _TAILS))
_MOST_CALLED = 0.9  # of the rows: a threshold that calls more decides next to nothing


class Choice(NamedTuple):
    """What a threshold does, to the class that is looked for."""

    threshold: float  # as the model takes it: on the probability of the second class
    own: bool  # the one that the model predicts by
    called: float  # the share of rows that are given the class
    precision: float | None
    recall: float
    lift: float | None
    false_alarms: int
    missed: int
    accuracy: float
    cost: float | None  # for a row, if the model holds costs


def sought_class(sample: LabelledRows) -> int | None:
    """Of two classes, the one that people look for: a card's bad class, or a rare one, or else the second."""
    link = sample.model.link
    if not link.task.one_class_each or len(link.classes) != 2:
        return None
    return Card.of(sample.model).bad if sample.model.card else int(np.mean(sample.y == 0) >= _RARE)


def threshold_table(sample: LabelledRows, sought: int) -> list[Choice]:
    """Round thresholds that decide differently, and the model's own. It is empty unless both classes have rows."""
    link, n_rows, n_sought = sample.model.link, len(sample.y), np.count_nonzero(sample.y == sought)
    if n_sought in (0, n_rows):
        return []
    own = 0.5 if link.threshold is None else link.threshold
    thresholds = [own, *sorted(set(_THRESHOLDS) - {own}, key=lambda threshold: abs(threshold - own))]
    # By raw scores, as `predict` decides, since a probability of a half may be on either side.
    cuts = [link.cut, *(replace(link, threshold=threshold).cut for threshold in thresholds[1:])]
    found = outcomes(sample.y == 1, sample.raw_scores[:, 0], np.nextafter(cuts, np.inf))
    found = found if sought else Outcomes(tp=found.tn, fp=found.fn, fn=found.fp, tn=found.tp)
    costs = costs_of(sample.model)
    choices: dict[float, Choice] = {}
    for threshold, tp, fp, fn, tn in zip(thresholds, *found, strict=True):
        if threshold != own and (tp + fp in choices or not 0 < tp + fp <= _MOST_CALLED * n_rows):
            continue
        precision = tp / (tp + fp) if tp + fp else None
        choices[tp + fp] = Choice(
            threshold=threshold,
            own=threshold == own,
            called=(tp + fp) / n_rows,
            precision=precision,
            recall=tp / n_sought,
            lift=None if precision is None else precision * n_rows / n_sought,
            false_alarms=int(fp),
            missed=int(fn),
            accuracy=(tp + tn) / n_rows,
            cost=None if costs is None else (costs[sought] * fn + costs[1 - sought] * fp) / n_rows,
        )
    return sorted(choices.values(), key=lambda choice: choice.called)


class Gains(NamedTuple):
    """Going down the rows from the likeliest, at each distinct score."""

    name: str
    base_rate: float
    called: Array  # the share of the rows so far, from 0
    recall: Array

    def lift(self, called: Array) -> Array:
        """Rows that tie are taken in no order, so their gain is spread evenly."""
        return np.interp(called, self.called, self.recall) / called


def gains(sample: LabelledRows, sought: int | None) -> list[Gains]:
    found = []
    for name, positive, logs in charts.curves(sample, sought):
        (false, true), rate = metrics.roc_points(positive, logs), float(positive.mean())
        found.append(Gains(name, rate, rate * true + (1 - rate) * false, true))
    return found


def precision_chart(curves: list[Gains], own: Choice | None) -> Chart:
    series = []
    for name, rate, called, recall in curves:
        precision = rate * recall[1:] / called[1:]
        at = np.unique(np.searchsorted(recall[1:], np.linspace(0, 1, charts.POINTS)[1:]))
        # In steps, since straight lines between far points would promise more than any threshold gives.
        x, y = np.append(0, recall[1:][at]).repeat(2)[1:-1], precision[at].repeat(2)
        series.append(Series(f"{name} (average precision {np.diff(recall) @ precision:.3f})", x, y))
    if own and own.precision is not None:
        series.append(Series("its answers", np.array([own.recall]), np.array([own.precision]), "marked"))
    if len(curves) == 1:
        series.append(Series("chance", np.array([0.0, 1.0]), np.full(2, curves[0].base_rate), "dashed"))
    return Chart("Precision and recall", "recall", "precision", series, "share", shares=True)


def lift_chart(curves: list[Gains]) -> Chart:
    called = np.arange(1, 101) / 100
    series = [Series(curve.name, called, curve.lift(called)) for curve in curves]
    chance = Series("chance", np.array([0.0, 1.0]), np.ones(2), "dashed")
    return Chart("Lift", "rows taken, the likeliest first", "lift", [*series, chance], "share")
