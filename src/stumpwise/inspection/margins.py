"""How firmly each row is classified, and the rows that the model fits worst."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stumpwise.core.model import Model
from stumpwise.inspection import formatting
from stumpwise.inspection.rules import alphas
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest


def _greatest_lead(model: Model) -> Array | float:
    """The lead that a class, or each label, would have if every learner backed it as strongly as it can."""
    link, forest = model.link, model.learners
    if link.combine == "vote":
        return len(link.classes) - 1 / 3  # all its contests, and the two thirds of a win that break ties
    apart = link.task.many_labels or len(link.base) == 1
    if not isinstance(forest, Forest):
        alpha = alphas(model)  # SAMME.R's log probabilities end at machine epsilon
        most = (
            alpha if alpha is not None else model.weights * -np.log(np.finfo(float).eps) * max(0.5, len(link.base) - 1)
        )
        outputs = [learner.first_output for learner in forest]
    elif forest.values.shape[1] > 1 and apart:
        return np.abs(link.base) + np.maximum.reduceat(np.abs(forest.values), forest.starts[:-1]).sum(axis=0)
    else:
        leads = np.ptp(forest.values, axis=1) if forest.values.shape[1] > 1 else np.abs(forest.values[:, 0])
        most, outputs = np.maximum.reduceat(leads, forest.starts[:-1]), forest.nodes["output"][forest.starts[1:] - 1]
    return np.abs(link.base) + np.bincount(outputs, most, len(link.base)) if apart else np.ptp(link.base) + most.sum()


def margins(model: Model, raw_scores: Array, y: Array) -> Array:
    """The right answer's lead over the best wrong one, from -1 to 1; for many labels, a column for each."""
    if not model.link.task.has_classes:
        raise ValueError("margins are about classes. For regression, look at the residuals or the hardest rows")
    if y.ndim == 2 or raw_scores.shape[1] == 1:
        leads = np.where(y.reshape(raw_scores.shape), raw_scores, -raw_scores).reshape(y.shape)
        leads = np.abs(leads) if len(model.link.classes) == 1 and y.ndim == 1 else leads
    else:
        rows, others = np.arange(len(y)), raw_scores.copy()
        others[rows, y] = -np.inf
        leads = raw_scores[rows, y] - others.max(axis=1)
    return np.clip(leads / np.maximum(_greatest_lead(model), 1e-300), -1, 1)


@dataclass(frozen=True, repr=False)
class HardRows:
    """The hardest first."""

    rows: Array  # positions in X
    actual: list[str]
    predicted: list[str]
    values: Array  # each row's margin (its lowest, for many labels), or for regression its error
    measure: str  # "margin" or "error"

    def table(self, row_names: Any = None, noun: str = "row") -> list[list[str]]:
        """A heading, then the rows, which go by their positions unless `row_names` are given."""
        names = self.rows if row_names is None else np.asarray(row_names)[self.rows]
        values = [format(value, "+z.4f" if self.measure == "margin" else "+z.6g") for value in self.values]
        rows = zip(map(str, names), self.actual, self.predicted, values, strict=True)
        return [[noun, "actual", "predicted", self.measure], *map(list, rows)]

    def text(self, row_names: Any = None, noun: str = "row") -> str:
        return formatting.aligned(self.table(row_names, noun), "><<>")

    def __repr__(self) -> str:
        return self.text()


def spelled_answers(model: Model, choices: Array) -> list[str]:
    if not model.link.task.has_classes:
        return [formatting.number(value) for value in choices.tolist()]
    names = formatting.class_names(model)
    if choices.ndim == 2:
        return [f"{{{formatting.listing([names[k] for k in np.flatnonzero(row)])}}}" for row in choices]
    return [names[k] for k in choices]


def hardest_rows(model: Model, raw_scores: Array, y: Array, count: int = 10) -> HardRows:
    """The rows of lowest margin, which boosting ends up weighing most; for regression, those of greatest error."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    regression = not model.link.task.has_classes
    values = raw_scores[:, 0] - y if regression else margins(model, raw_scores, y).reshape(len(y), -1).min(axis=1)
    ease = -np.abs(values) if regression else values
    last = min(count, len(y)) - 1
    near = np.flatnonzero(ease <= np.partition(ease, last)[last])
    rows = near[np.argsort(ease[near], kind="stable")[:count]]
    actual, predicted = (spelled_answers(model, part) for part in (y[rows], model.link.choices(raw_scores[rows])))
    return HardRows(rows, actual, predicted, values[rows], "error" if regression else "margin")
