"""The boosting algorithms, with a file and a class for each. Each file opens with its formulas.

`base` says what the loop asks of an algorithm. Most are of two families: `exponential` reweights the rows, as AdaBoost
does, and `residual` fits regression trees to what is left. `gentle` and `quantile` are a short example of each. To
add one, subclass a family and name the class in `REGISTRY`. They are imported only when asked for, so that `--help`
stays instant.
"""

import functools
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stumpwise.algorithms.base import Algorithm
    from stumpwise.models.model import Link
    from stumpwise.models.tasks import Task

# Each one's name, module and class. The first that can do a task is that task's default.
REGISTRY = {
    "SAMME": "samme.Samme",
    "R2": "r2.R2",
    "SAMME.R": "samme_r.SammeR",
    "real": "real.Real",
    "gentle": "gentle.Gentle",
    "logit": "logit.Logit",
    "squared": "squared.Squared",
    "quantile": "quantile.Quantile",
    "absolute": "absolute.Absolute",
    "huber": "huber.Huber",
    "poisson": "poisson.Poisson",
    "gamma": "gamma.Gamma",
    "tweedie": "tweedie.Tweedie",
}


@functools.cache
def named(name: str) -> "type[Algorithm]":
    """The class of the algorithm with this name."""
    module, _, kind = REGISTRY[name].partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), kind)


def of(link: "Link") -> "type[Algorithm]":
    """The algorithm that trains a model with this link."""
    return named(link.algorithm.name)


def for_task(task: "Task") -> "list[type[Algorithm]]":
    return [kind for kind in map(named, REGISTRY) if task in kind.tasks]


def default(task: "Task") -> "type[Algorithm]":
    return next(kind for kind in map(named, REGISTRY) if task in kind.tasks)
