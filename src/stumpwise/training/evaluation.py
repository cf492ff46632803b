"""A model's measures on labelled rows, and how they vary among folds, periods or groups. All are plain data."""

import functools
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from stumpwise.data.matrix import Matrix
from stumpwise.models import metrics
from stumpwise.models.model import Model
from stumpwise.models.thresholds import constant_costs
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

Score = dict[str, Any]

_MAIN_MEASURES = ("accuracy", "baseline_accuracy", "auc", "log_loss", "f1", "cost", "r2", "rmse", "baseline_rmse")


class Labelled(Protocol):
    """Encoded rows and their targets."""

    @property
    def X(self) -> Matrix: ...

    @property
    def y(self) -> Array: ...


def score(parts: Iterable[tuple[Model, Labelled]], names: Sequence[str]) -> Score | None:
    """All the measures of the rows together, each predicted by the model of its own part. None if there are no rows.

    `names` are those of the classes, or of many labels.
    """
    predicted, predictor_of = [], functools.cache(Predictor)
    for model, rows in parts:
        link, raw_scores = model.link, predictor_of(model).raw_scores(rows.X)
        predicted.append((rows.y, link.choices(raw_scores), link.task.choices(raw_scores), link.logits(raw_scores)))
    if not predicted:
        return None
    y, choices, likeliest, logits = map(np.concatenate, zip(*predicted, strict=True))
    measures = link.task.measure(y, choices, logits, names)
    if link.threshold is not None:  # it gives up accuracy to find more of one class, so say how that goes
        measures["rarer_class"] = min(reversed(measures["classes"]), key=lambda entry: entry["support"])
    if model.costs:
        costs = np.array(model.costs)
        constant = constant_costs(costs, y)
        measures["cost"] = float(np.mean(costs[y] * (choices != y)))
        measures["cost_without_threshold"] = float(np.mean(costs[y] * (likeliest != y)))
        measures["costs"] = dict(zip(names, model.costs, strict=True))
        measures["baseline"] |= {"cost": float(constant.min()), "cheapest": names[int(constant.argmin())]}
    return measures


def brief_score(model: Model, rows: Labelled) -> Score:
    """Only the counts or errors, which need no sorting."""
    choices = model.link.choices(Predictor(model).raw_scores(rows.X))
    return (metrics.counts if model.link.task.has_classes else metrics.regression)(rows.y, choices)


def _main_measures(part: Score, whole: Score) -> Score:
    flat = part | {f"baseline_{key}": value for key, value in part["baseline"].items()}
    if "confusion" in part:  # one baseline for all parts; each part's commonest class would be known only afterwards
        supports = {entry["label"]: entry["support"] for entry in part["classes"]}
        flat["baseline_accuracy"] = supports[whole["baseline"]["answer"]] / part["rows"]
    if "rarer_class" in whole:
        flat["f1"] = next(entry["f1"] for entry in part["classes"] if entry["label"] == whole["rarer_class"]["label"])
    return {key: flat[key] for key in _MAIN_MEASURES if key in flat}


def spread(scores: Sequence[tuple[str, Score]], whole: Score) -> dict[str, Any]:
    """Each titled part's main measures, and their mean and standard deviation where they are defined."""
    parts = [{"part": title, "rows": own["rows"]} | _main_measures(own, whole) for title, own in scores]
    values = {key: [part[key] for part in parts if part[key] is not None] for key in _main_measures(whole, whole)}
    return {
        "parts": parts,
        "mean": {key: statistics.fmean(own) if own else None for key, own in values.items()},
        "std": {key: statistics.stdev(own) if len(own) > 1 else None for key, own in values.items()},
    }
