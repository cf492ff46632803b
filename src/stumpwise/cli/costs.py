"""What mistakes cost, and the threshold that weighs them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stumpwise.cli.inputs import answer_names
from stumpwise.core.model import Model
from stumpwise.inspection.costs import constant_costs, costs_of
from stumpwise.inspection.formatting import listing, plain
from stumpwise.io.labels import by_class
from stumpwise.runtime.types import Array


def stated_costs(given: Mapping[str, float] | None, model: Model) -> tuple[float, ...]:
    """A mistake on a row of a class that is not named costs 1. With none given, they are the model's."""
    if not given:
        return model.costs
    if not model.link.task.one_class_each:
        raise ValueError(f"--cost needs one class for each row, and this is {model.link.task.name}")
    if not all(0 < cost < math.inf for cost in given.values()):
        raise ValueError("--cost takes numbers above 0")
    costs = by_class(given, model.link.classes, "--cost")
    return tuple(costs.get(label, 1.0) for label in model.link.classes.tolist())


def with_cost(score: dict[str, Any], model: Model, y: Array, choices: Array, likeliest: Array) -> dict[str, Any]:
    """The score with the mean cost of a row, if the model has costs. `likeliest` are its choices with no threshold."""
    if (costs := costs_of(model)) is None:
        return score
    at_stake, names = costs[y], answer_names(model)
    by_answer = constant_costs(costs, y)
    return score | {
        "cost": float(np.mean(at_stake * (choices != y))),
        "cost_without_threshold": float(np.mean(at_stake * (likeliest != y))),
        "costs": dict(zip(names, costs.tolist(), strict=True)),
        "baseline": score["baseline"] | {"cost": float(by_answer.min()), "cheapest": names[int(by_answer.argmin())]},
    }


def cost_text(score: Mapping[str, Any]) -> str:
    costs = listing([f"{cost:g} on {plain(label)}" for label, cost in score["costs"].items()], 4)
    others = [f"{score['baseline']['cost']:.4g} for always answering {plain(score['baseline']['cheapest'])}"]
    if score["cost_without_threshold"] != score["cost"]:
        others.insert(0, f"{score['cost_without_threshold']:.4g} without the threshold")
    return f"cost {score['cost']:.4g} a row, against {' and '.join(others)} (a mistake costs {costs})"


def threshold_text(model: Model) -> str:
    """Empty if it has none."""
    if (threshold := model.link.threshold) is None:
        return ""
    return f"It answers {plain(answer_names(model)[1])} where the probability of that is {threshold:.10g} or more."
