"""The costs that a model's threshold was chosen by."""

import numpy as np

from stumpwise.core.model import Model
from stumpwise.runtime.types import Array


def costs_of(model: Model) -> Array | None:
    """For each class, the cost of a mistake on one of its rows."""
    return np.array(model.costs) if model.costs else None


def constant_costs(costs: Array, y: Array) -> Array:
    """For each class, the mean cost of giving it as every row's answer."""
    at_stake = costs[y]
    return (at_stake.sum() - np.bincount(y, at_stake, len(costs))) / len(y)
