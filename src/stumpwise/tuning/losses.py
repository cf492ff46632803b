"""Which regression losses suit a scorer. It is asked what it likes, so it need not be one that we know."""

from collections.abc import Callable

import numpy as np

from stumpwise import algorithms
from stumpwise.core.tasks import REGRESSION
from stumpwise.runtime.types import Array

ConstantScorer = Callable[[Array, float], float]  # of one prediction for all these answers; higher is better

N_PROBES = 200
_LEVELS = (np.arange(N_PROBES) + 0.5) / N_PROBES


def _favourite(score: ConstantScorer, y: Array) -> float | None:
    """The level of the quantile of sorted `y` that scores best; or None if its mean does."""
    between = np.concatenate([[y.mean()], (y[1:] + y[:-1]) / 2])
    try:
        scores = [score(y, constant) for constant in between]
    except (ValueError, AttributeError):  # a scorer of the user's own may want more of a model
        return None
    return int(np.argmax(np.nan_to_num(scores, nan=-np.inf))) / N_PROBES or None


def _estimating(*statistics: str) -> list[dict[str, object]]:
    summing = [kind for kind in algorithms.for_task(REGRESSION) if not kind.discrete]
    return [{"algorithm": kind.name} for statistic in statistics for kind in summing if kind.estimates == statistic]


def suited_losses(score: ConstantScorer | None) -> list[dict[str, object]]:
    """The settings of each, the likeliest first. Answers skewed both ways tell a mean, a quantile and others apart."""
    if score is None:
        return _estimating("mean")
    skewed = -np.log1p(-_LEVELS)
    level, again = _favourite(score, 1 + skewed), _favourite(score, 1 + skewed.max() - skewed[::-1])
    if level is None and again is None:
        return _estimating("mean")
    if level != again or level == 0.5:
        return _estimating("median", "mean")
    return [loss | {"quantile": level} for loss in _estimating("quantile")]
