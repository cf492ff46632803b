"""Coarse classing: the few bins and columns whose sum comes closest to a smooth model's probabilities.

Bins that are cut to fit the labels follow their noise. These follow an additive model, which has smoothed it away.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from stumpwise.runtime.types import Array

_TINY = 1e-9  # of curvature, in a cell that the sample has no rows of
_LONGEST_STEP = 3.0  # in log odds: a Newton step overshoots in a cell that is nearly pure
_LEAST_GAIN = 0.1  # in log likelihood, that is worth a line
_LEAST_SHARE = 5e-5  # or of all the gain so far
# Each column's points are drawn to its mean as if by so much more curvature. On few rows, the smooth model is surer of
# them than of new ones, and a card that matched it would be surer still.
_PRIOR = 6.0
_POLISHING = 8  # sweeps


@dataclass
class BinnedColumn:
    """A column cut finely into ordered cells. One more cell, the last, is for blanks."""

    codes: Array  # each row's cell
    sizes: Array  # each cell's share of all the training rows
    direction: int  # 1 if the risk may only rise from cell to cell, -1 if it may only fall, or else 0
    n_bins: int = 0  # without that of blanks; 0 while it is not on the card
    values: Array = field(init=False)  # the log odds that each cell adds

    def __post_init__(self) -> None:
        self.values = np.zeros(len(self.sizes))


class Limits(NamedTuple):
    lines: int
    bins: int
    size: float


class Binning(NamedTuple):
    values: Array  # for each cell
    gain: float  # over having no points for the column


def binnings(targets: Array, weights: Array, column: BinnedColumn, limits: Limits) -> list[Binning]:
    """The steps that fit the cells' targets best by least squares, for 0 bins, 1, 2 and so on within the limits."""
    level = weights @ targets / weights.sum()
    targets, found = targets - level, [Binning(np.zeros(len(targets)), 0.0)]
    blank_gain, ordered = weights[-1] * targets[-1] ** 2, targets[:-1]
    if column.direction:
        ordered = isotonic_regression(ordered, weights=weights[:-1], increasing=column.direction > 0).x
    sums, mass, sizes = (_spans(part) for part in (weights[:-1] * ordered, weights[:-1], column.sizes[:-1]))
    means = sums / np.maximum(mass, _TINY / 2)
    gains = np.where(sizes >= limits.size * (1 - 1e-9), sums * means, -np.inf)
    gains[0, -1] = sums[0, -1] * means[0, -1]  # one bin is never too small
    best, starts = gains[0], [np.zeros(len(gains), np.intp)]
    while len(found) <= limits.bins and best[-1] > -np.inf:
        values, stop = targets.copy(), len(ordered)
        for chosen in reversed(starts):
            values[chosen[stop] : stop], stop = means[chosen[stop], stop], chosen[stop]
        found.append(Binning(values + level, (best[-1] + blank_gain) / 2))
        options = best[:, None] + gains
        best = options.max(axis=0)
        starts.append(options.argmax(axis=0))
    return found


def _spans(values: Array) -> Array:
    """At [i, j], the sum of values[i:j]; it is not positive unless i < j."""
    running = np.append(0, values.cumsum())
    return running - running[:, None]


def _lines(n_bins: int) -> int:
    return n_bins + 1 if n_bins else 0


class BinSearch:
    """Forward selection of one bin or column at a time. Between additions, every column is cut afresh."""

    def __init__(self, columns: list[BinnedColumn], risks: Array, weights: Array, limits: Limits) -> None:
        """`weights` add up to the number of training rows."""
        self._columns, self._risks, self._weights, self._limits = columns, risks, weights, limits
        self._scores = np.full(len(risks), logit(np.average(risks, weights=weights)))
        self._linearise()

    def run(self) -> None:
        gained = 0.0
        while True:
            rate, number, n_bins = max(self._offers(), default=(0.0, 0, 0))
            if rate < max(_LEAST_GAIN, _LEAST_SHARE * gained):
                break
            column = self._columns[number]
            gained += rate * (_lines(n_bins) - _lines(column.n_bins))
            column.n_bins = n_bins
            self._refit(column)
            self._sweep()
        for _ in range(_POLISHING):
            self._sweep()

    def _sweep(self) -> None:
        for column in self._columns:
            if column.n_bins:
                self._refit(column)

    def _offers(self) -> list[tuple[float, int, int]]:
        """Each addition that there is room for: its gain for each line, its column, and that column's new bins."""
        room, offers = self._limits.lines - sum(_lines(column.n_bins) for column in self._columns), []
        for number, column in enumerate(self._columns):
            found, now = self._binnings(column, column.n_bins + 2), column.n_bins
            for n_bins in range(now + 1, len(found)):
                if (cost := _lines(n_bins) - _lines(now)) <= room:
                    offers.append(((found[n_bins].gain - found[now].gain) / cost, number, n_bins))
        return offers

    def _binnings(self, column: BinnedColumn, most: int) -> list[Binning]:
        size = len(column.sizes)
        prior = _PRIOR * column.sizes
        curvatures = np.bincount(column.codes, self._curvatures, size) + prior + _TINY
        pulls = prior * (column.values - column.sizes @ column.values)
        steps = (np.bincount(column.codes, self._residuals, size) - pulls) / curvatures
        limits = self._limits._replace(bins=min(most, self._limits.bins))
        return binnings(column.values + steps.clip(-_LONGEST_STEP, _LONGEST_STEP), curvatures, column, limits)

    def _refit(self, column: BinnedColumn) -> None:
        values = self._binnings(column, column.n_bins)[-1].values
        self._scores += (values - column.values).take(column.codes)
        column.values = values
        self._linearise()

    def _linearise(self) -> None:
        chances = expit(self._scores)
        self._residuals = self._weights * (self._risks - chances)
        self._curvatures = self._weights * chances * (1 - chances)
