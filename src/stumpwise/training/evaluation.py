"""A model's measures on labelled rows, and how they vary among folds, periods or groups.

The measures are plain dicts, which the command line prints in words or as JSON. `models.metrics` has their formulas.
"""

import functools
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from stumpwise.additive.card import Card
from stumpwise.data.matrix import Matrix
from stumpwise.models import metrics
from stumpwise.models.model import Model
from stumpwise.models.thresholds import constant_costs
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

Measures = dict[str, Any]  # measures by their names

_MAIN_MEASURES = (
    "accuracy", "baseline_accuracy", "auc", "log_loss", "f1", "cost",
    "r2", "rmse", "baseline_rmse", "deviance", "baseline_deviance",
)  # fmt: skip


class RowsWithTargets(Protocol):
    """Encoded rows and their targets."""

    @property
    def X(self) -> Matrix: ...

    @property
    def y(self) -> Array: ...

    @property
    def exposures(self) -> Array | None: ...


def measure_parts(parts: Iterable[tuple[Model, RowsWithTargets]], names: Sequence[str]) -> Measures | None:
    """All the measures of the rows together, each predicted by the model of its own part. None if there are no rows.

    `names` are those of the classes, or of many labels.
    """
    predicted, exposures = [], []
    predictor_of = functools.cache(Predictor)  # the batches of a large file share one model
    for model, rows in parts:
        link, raw_scores = model.link, predictor_of(model).raw_scores(rows.X)
        predicted.append((rows.y, link.choices(raw_scores), link.task.choices(raw_scores), link.logits(raw_scores)))
        if rows.exposures is not None:
            exposures.append(rows.exposures)
    if not predicted:
        return None
    # `predictions` obey any threshold, and `likeliest` do not.
    y, predictions, likeliest, logits = map(np.concatenate, zip(*predicted, strict=True))
    measures = link.measure_choices(y, predictions, logits, names, np.concatenate(exposures) if exposures else None)
    if model.card:
        approved, is_bad = predictions != model.card.bad, y == model.card.bad
        measures |= metrics.gini_and_ks(y == 1, logits[:, 0])
        measures |= {"bad_rate": float(is_bad.mean()), "approval_rate": float(approved.mean())}
        measures["bad_rate_of_approved"] = float(is_bad[approved].mean()) if approved.any() else None
        measures["trained_with_weights"] = Card.of(model).weighted
    elif link.threshold is not None:  # it gives up accuracy to find more of one class, so say how that goes
        measures["rarer_class"] = min(reversed(measures["classes"]), key=lambda entry: entry["support"])
    if model.costs:
        costs = np.array(model.costs)
        constant = constant_costs(costs, y)  # of always predicting each class
        measures["cost"] = float(np.mean(costs[y] * (predictions != y)))
        measures["cost_without_threshold"] = float(np.mean(costs[y] * (likeliest != y)))
        measures["costs"] = dict(zip(names, model.costs, strict=True))
        measures["baseline"] |= {"cost": float(constant.min()), "cheapest": names[int(constant.argmin())]}
    return measures


def brief_measures(model: Model, rows: RowsWithTargets) -> Measures:
    """Only the counts or errors, which unlike an AUC need no sorting."""
    raw_scores = Predictor(model).raw_scores(rows.X)
    predictions = model.link.choices(raw_scores)
    if model.card:  # whose counts say little
        return metrics.counts(rows.y, predictions) | metrics.gini_and_ks(rows.y == 1, raw_scores[:, 0])
    if model.link.task.has_classes:
        return metrics.counts(rows.y, predictions)
    return metrics.regression(rows.y, predictions, rows.exposures, model.link.power)


def measure_spread(scores: Sequence[tuple[str, Measures]], whole: Measures) -> dict[str, Any]:
    """Each titled part's main measures, and their mean and standard deviation where they are defined."""
    parts = [{"part": title, "rows": part["rows"]} | _main_measures(part, whole) for title, part in scores]
    means, deviations = {}, {}
    for key in _main_measures(whole, whole):
        values = [part[key] for part in parts if part[key] is not None]
        means[key] = statistics.fmean(values) if values else None
        deviations[key] = statistics.stdev(values) if len(values) > 1 else None
    return {"parts": parts, "mean": means, "std": deviations}


def _main_measures(part: Measures, whole: Measures) -> Measures:
    """One part's row of the table. The `whole` decides the baseline's class and the class whose F1 is shown."""
    flat = part | {f"baseline_{key}": value for key, value in part["baseline"].items()}
    if "confusion" in part:  # one baseline for all parts; each part's commonest class would be known only afterwards
        supports = {entry["label"]: entry["support"] for entry in part["classes"]}
        flat["baseline_accuracy"] = supports[whole["baseline"]["answer"]] / part["rows"]
    if "rarer_class" in whole:
        flat["f1"] = next(entry["f1"] for entry in part["classes"] if entry["label"] == whole["rarer_class"]["label"])
    return {key: flat[key] for key in _MAIN_MEASURES if key in flat}
