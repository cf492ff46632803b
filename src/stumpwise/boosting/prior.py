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

# c, as a share of the rarity. On real tables thinned to 1% or less, 0.5 gave up to 13% too much, and 1 up to 24%.
_REACH = 0.3
_DOUBT = 1.0  # rows added to both sums, which settles them where the classes are separated
_MOST_ROWS = 100_000  # shared among the classes
_COMMON = 0.1  # of the commonest class's size
_STEPS = 4


def rarities(data: Dataset, n_classes: int) -> Array:
    """The log of how many times commoner the commonest class is than each."""
    sizes = np.bincount(data.y, effective_weights(data.weights), n_classes).clip(1)
    return np.log(sizes.max() / sizes)


def rareness(rarity: Array) -> Array:
    """From 1 for a very rare class down to 0, where the other rows are few enough to be flattered too."""
    return np.maximum(0, 1 - (np.exp(-rarity) / _COMMON) ** 2)


class _Sample:
    """Scores of training rows: all those of a rare class, and some of a common one."""

    def __init__(self, model: Model, data: Dataset, rarity: Array, n_jobs: int | None) -> None:
        self._link, self._rare, count = model.link, rareness(rarity), len(rarity)
        chances = np.minimum(1, _MOST_ROWS / count / np.bincount(data.y, minlength=count).clip(1))[data.y]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        self._raw_scores = Predictor(model).raw_scores(data.X if len(rows) == len(chances) else data.X[rows], n_jobs)
        self._own = data.y[rows, None] == np.arange(count)
        weights = (effective_weights(data.weights) / chances)[rows, None]
        self._weights = weights / (1 + self._odds(1.0) * np.exp(-_REACH * rarity))

    def _odds(self, factor: float) -> Array:
        return 1 / np.expm1(-self._link.log_probabilities(self._raw_scores * factor).clip(-500, -1e-15))

    def shifts(self, factor: float = 1.0) -> Array:
        """What each class's log odds lack, with the temperature times `factor`."""
        found, expected = self._weights * self._own, self._weights * ~self._own * self._odds(factor)
        return self._rare * np.log((found.sum(axis=0) + _DOUBT) / (expected.sum(axis=0) + _DOUBT))


def with_matched_base(model: Model, data: Dataset, n_jobs: int | None) -> Model:
    """By its base scores. A model with no rare class comes back as it is."""
    link = model.link
    if not (link.task.one_class_each and rareness(rarity := rarities(data, len(link.classes))).any()):
        return model
    shifts = _Sample(model, data, rarity, n_jobs).shifts()
    shifts = np.diff(shifts) if len(link.base) == 1 else shifts
    return replace(model, link=replace(link, base=link.base + shifts / link.temperature))


def matched_temperature(model: Model, data: Dataset, n_jobs: int | None) -> float:
    """For boosted trees, which have no base.

    A rare class's log odds are about minus its rarity, so a factor on them acts as a shift.
    """
    link = model.link
    if not (link.task.one_class_each and (shares := rareness(rarity := rarities(data, len(link.classes)))).any()):
        return link.temperature
    sample, factor = _Sample(model, data, rarity, n_jobs), 1.0
    for _ in range(_STEPS):  # towards the least squares of the shifts, and of the factor's log for each other class
        pull = (1 - shares).sum()
        factor *= np.exp(-(sample.shifts(factor) @ rarity + pull * np.log(factor)) / (shares @ rarity**2 + pull))
    return float(link.temperature * factor)
