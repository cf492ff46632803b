"""How firmly each row is classified, and the rows that the model fits worst."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stumpwise.explain import wording
from stumpwise.explain.rules import alphas
from stumpwise.kernels.layout import Array
from stumpwise.model import Forest, Model


def _greatest_lead(model: Model) -> Array | float:
    """The lead that a class, or each label, would have if every learner backed it as strongly as it can."""
    head, forest = model.head, model.members
    if head.combine == "vote":
        return len(head.classes) - 1 / 3  # all its contests, and the two thirds of a win that break ties
    apart = head.task == "multilabel" or len(head.base) == 1
    if not isinstance(forest, Forest):
        alpha = alphas(model)  # SAMME.R's log probabilities end at machine epsilon
        most = (
            alpha if alpha is not None else model.weights * -np.log(np.finfo(float).eps) * max(0.5, len(head.base) - 1)
        )
        outputs = [member.first_output for member in forest]
    elif forest.values.shape[1] > 1 and apart:
        return np.abs(head.base) + np.maximum.reduceat(np.abs(forest.values), forest.starts[:-1]).sum(axis=0)
    else:
        leads = np.ptp(forest.values, axis=1) if forest.values.shape[1] > 1 else np.abs(forest.values[:, 0])
        most, outputs = np.maximum.reduceat(leads, forest.starts[:-1]), forest.nodes["output"][forest.starts[1:] - 1]
    return np.abs(head.base) + np.bincount(outputs, most, len(head.base)) if apart else np.ptp(head.base) + most.sum()


def margins(model: Model, tallies: Array, y: Array) -> Array:
    """The right answer's lead over the best wrong one, from -1 to 1; for many labels, a column for each."""
    if model.head.task == "regression":
        raise ValueError("margins are about classes. For regression, look at the residuals or the hardest rows")
    if y.ndim == 2 or tallies.shape[1] == 1:
        leads = np.where(y.reshape(tallies.shape), tallies, -tallies).reshape(y.shape)
        leads = np.abs(leads) if len(model.head.classes) == 1 and y.ndim == 1 else leads
    else:
        rows, others = np.arange(len(y)), tallies.copy()
        others[rows, y] = -np.inf
        leads = tallies[rows, y] - others.max(axis=1)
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
        return wording.aligned(self.table(row_names, noun), "><<>")

    def __repr__(self) -> str:
        return self.text()


def spelled_answers(model: Model, choices: Array) -> list[str]:
    if model.head.task == "regression":
        return [wording.number(value) for value in choices.tolist()]
    names = wording.class_names(model)
    if choices.ndim == 2:
        return [f"{{{wording.listing([names[k] for k in np.flatnonzero(row)])}}}" for row in choices]
    return [names[k] for k in choices]


def hardest_rows(model: Model, tallies: Array, y: Array, count: int = 10) -> HardRows:
    """The rows of lowest margin, which boosting ends up weighing most; for regression, those of greatest error."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    regression = model.head.task == "regression"
    values = tallies[:, 0] - y if regression else margins(model, tallies, y).reshape(len(y), -1).min(axis=1)
    ease = -np.abs(values) if regression else values
    last = min(count, len(y)) - 1
    near = np.flatnonzero(ease <= np.partition(ease, last)[last])
    rows = near[np.argsort(ease[near], kind="stable")[:count]]
    actual, predicted = (spelled_answers(model, part) for part in (y[rows], model.head.choices(tallies[rows])))
    return HardRows(rows, actual, predicted, values[rows], "error" if regression else "margin")
