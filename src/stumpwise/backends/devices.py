"""Preparing and training on the device that the settings name."""

from typing import Any

from stumpwise.additive import blending
from stumpwise.boosting import problem
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.core.checks import conflict
from stumpwise.core.matrix import refuse_cudf
from stumpwise.core.model import Model


def prepare(settings: Settings, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Problem:
    """The arguments are those of `boosting.problem.prepare`."""
    refuse_cudf(X, y, sample_weight, *(options.get("validation") or ()))
    if settings.device == "cpu":
        return problem.prepare(settings, X, y, sample_weight, **options)
    if options.get("read"):
        raise conflict("estimator", "device='cuda'", "only the built-in trees are trained there")
    from stumpwise.backends import cuda  # importing it touches CUDA

    return cuda.prepare(settings, X, y, sample_weight, **options)


def train(settings: Settings, prepared: Problem, **options: Any) -> Model:
    """The arguments are those of `boosting.training.train`."""
    if settings.device == "cpu":
        return blending.train(settings, prepared, **options)
    from stumpwise.backends import cuda

    return cuda.train(settings, prepared, **options)
