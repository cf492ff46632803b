"""Making the probabilities of rare classes add up to their share of new rows.

Stopping early, shrinking and averaging log odds all move that sum, and the usual remedy, an intercept that makes it
right on the training rows, fails here: a model flatters the few rows of a rare class, which leaves too little for the
rest. But it hardly flatters the many other rows, and if z are true log odds, then for any function w

    sum over the class of w(z)  =  sum over the other rows of exp(z) w(z).

The usual intercept solves this for w = 1 / (1 + exp(z)). With 1 / (1 + exp(z - c)) instead, a row of the class counts
in full until its log odds near c, however it is flattered. c grows with the class's rarity, from 0 for equal classes.
"""

from dataclasses import replace

import numpy as np

from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.targets import effective_weights
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

# c, as a share of the rarity. On nine tables thinned to 0.1% to 1%, 0.3 left up to 15% too little and 0.5 up to 13% too much.
_REACH = 0.35
_DOUBT = 1.0  # rows added to both sums, which settles them where the classes are separated
_MOST_ROWS = 100_000  # shared among the classes
_STEPS = 4


def rarities(data: Dataset, n_classes: int) -> Array:
    """The log of how many times commoner the commonest class is than each."""
    sizes = np.bincount(data.y, effective_weights(data.weights), n_classes).clip(1)
    return np.log(sizes.max() / sizes)


class _Sample:
    """Log probabilities of training rows: all those of a rare class, and some of a common one."""

    def __init__(self, model: Model, data: Dataset, n_jobs: int | None) -> None:
        self._link, weights, count = model.link, effective_weights(data.weights), len(model.link.classes)
        chances = np.minimum(1, _MOST_ROWS / count / np.bincount(data.y, minlength=count).clip(1))[data.y]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        self._raw_scores = Predictor(model).raw_scores(data.X if len(rows) == len(chances) else data.X[rows], n_jobs)
        self.rarity = rarities(data, count)
        self._own = data.y[rows, None] == np.arange(count)
        self._weights = (weights[rows] / chances[rows])[:, None] / (1 + self._odds(1.0) * np.exp(-_REACH * self.rarity))

    def _odds(self, factor: float) -> Array:
        return 1 / np.expm1(-self._link.log_probabilities(self._raw_scores * factor).clip(-500, -1e-15))

    def shifts(self, factor: float = 1.0) -> Array:
        """What each class's log odds lack, with the temperature times `factor`. The commonest lacks nothing."""
        found, expected = self._weights * self._own, self._weights * ~self._own * self._odds(factor)
        shifts = np.log((found.sum(axis=0) + _DOUBT) / (expected.sum(axis=0) + _DOUBT))
        return shifts * (np.arange(len(shifts)) != self.rarity.argmin())


def _applies(model: Model) -> bool:
    return model.link.task.one_class_each and model.link.calibrated


def with_matched_base(model: Model, data: Dataset, n_jobs: int | None) -> Model:
    """By its base scores."""
    if not _applies(model):
        return model
    link, shifts = model.link, _Sample(model, data, n_jobs).shifts()
    shifts = np.diff(shifts) if len(link.base) == 1 else shifts
    return replace(model, link=replace(link, base=link.base + shifts / link.temperature))


def matched_temperature(model: Model, data: Dataset, n_jobs: int | None) -> float:
    """For boosted trees, which have no base. Their scores of a rare class are all far below zero, so a factor on them
    acts as a shift; among equal classes it would not, and the temperature stays as it is.
    """
    sample, factor = _Sample(model, data, n_jobs), 1.0
    for _ in range(_STEPS):
        factor *= np.exp(
            -(sample.shifts(factor) @ sample.rarity + np.log(factor)) / (sample.rarity @ sample.rarity + 1)
        )
    return float(model.link.temperature * factor)
