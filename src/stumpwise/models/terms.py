"""The additive part of a model: terms, which are tables of scores for a column or for a pair of columns.

A scorecard is a model of such terms alone, with a `PointScale` that says how its points stand for log odds:

    total points = base_score + points_to_double × log2(odds of good to bad / odds)
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from stumpwise.data.categories import in_either_precision
from stumpwise.data.schema import Schema
from stumpwise.parameters import check_value, number, whole
from stumpwise.runtime.types import Array

MOST_POINTS = 1_000_000
MOST_SPECIAL_CODES = 200  # in a column; the cells of a pair of such columns can still be numbered in 16 bits
_GRID = 2.0**-40  # a point is a multiple of this, so log odds add up exactly and rounding decides no label

SpecialCodes = tuple[tuple[float, ...], ...]  # a column's special codes, grouped by the bin that they share


@dataclass(frozen=True, eq=False)
class Axis:
    """The bins of one of the schema's features. One more bin, the last, is for missing values and new categories.

    For numbers, times (in seconds) and words, bin k holds the values above edges[k - 1], up to and including edges[k].
    For categories, groups[code] is the bin of the category with that code. Ordered ones are fitted as numbers, with
    edges between their codes, and then given groups.

    A `special` code is a number that measures nothing, such as -7 for "never late". It is taken out of the range that
    holds it. So the bins are first the ordinary ones, then those of the special codes, and then the last.
    """

    feature: int
    edges: Array | None = None  # finite and ascending
    groups: Array | None = None
    special: SpecialCodes = ()

    @property
    def n_ordinary(self) -> int:
        """The number of bins that are ranges, or groups of categories."""
        if self.groups is not None:
            return int(self.groups.max(initial=-1)) + 1
        assert self.edges is not None
        return len(self.edges) + 1

    @property
    def size(self) -> int:
        """The number of bins, the last included."""
        return self.n_ordinary + len(self.special) + 1

    def bins(self, values: Array) -> Array:
        """The bin of each value in the feature's column of an encoded matrix."""
        if self.groups is not None:
            # Categories that a warm start added come after those that the term knows.
            return np.append(self.groups, self.size - 1)[np.fmin(values, len(self.groups)).astype(np.intp)]
        assert self.edges is not None
        bins = np.where(np.isnan(values), self.size - 1, np.searchsorted(self.edges, values))
        for place, low, high in self._special_ranges():
            bins[(low < values) & (values <= high)] = place
        return bins

    def ordinary_values(self, values: Array) -> Array:
        """The values, with NaN in place of the special codes."""
        return np.where(self.bins(values) < self.n_ordinary, values, np.nan)

    def _special_ranges(self) -> Iterator[tuple[int, np.float64, np.float64]]:
        """Each code's bin, and the ends of the narrow range that holds it both as a float64 and as a float32."""
        for place, codes in enumerate(self.special, self.n_ordinary):
            for forms in map(in_either_precision, codes):
                yield place, np.nextafter(min(forms), -np.inf), np.float64(max(forms))

    def as_ranges(self) -> tuple["Axis", Array]:
        """An axis on which each special code is a range like any other, and for each of its bins, this one's."""
        if self.edges is None or not self.special:
            return self, np.arange(self.size)
        edges = np.union1d(self.edges, [end for _, *ends in self._special_ranges() for end in ends])
        return Axis(self.feature, edges), self.bins(np.append(edges, [np.inf, np.nan]))

    def with_category_groups(self, schema: Schema) -> Self:
        """The same bins as groups of categories, if its edges lie between the codes of categories."""
        if self.edges is None or self.feature not in schema.categories:
            return self
        return type(self)(self.feature, groups=self.bins(np.arange(len(schema.categories[self.feature]))))


@dataclass(frozen=True, eq=False)
class Term:
    """A column's table, with one axis, or a pair's, with two. A row's raw scores are the base plus a cell of each."""

    axes: tuple[Axis, ...]
    values: Array  # (bins[, bins], scores)
    spread: Array  # likewise: their standard error; NaN where it is not known
    rows: Array  # (bins[, bins]): the training rows
    weights: Array  # and their sample weight, which equals `rows` if none was given
    positives: Array | None = None  # for two classes: the part of `weights` that is of the second class
    counted: bool = field(default=True, kw_only=True)  # False if `rows` are too rough a guess to be shown

    @property
    def features(self) -> tuple[int, ...]:
        return tuple(axis.feature for axis in self.axes)

    @property
    def variance(self) -> float:
        """The variance of its values over the training rows, added over the scores."""
        shares, values = self.weights.ravel() / (self.weights.sum() or 1), self.values.reshape(self.rows.size, -1)
        return float((shares[:, None] * np.square(values - (shares[:, None] * values).sum(axis=0))).sum())

    def with_category_groups(self, schema: Schema) -> Self:
        return replace(self, axes=tuple(axis.with_category_groups(schema) for axis in self.axes))

    def as_ranges(self) -> "Term":
        """The same function on axes without special codes. A bin that codes cut in pieces is shared out evenly."""
        if not any(axis.special for axis in self.axes):
            return self
        axes, places = zip(*(axis.as_ranges() for axis in self.axes), strict=True)
        cells, pieces = np.ix_(*places), math.prod(np.ix_(*(np.bincount(own)[own] for own in places)))
        return Term(
            axes, self.values[cells], self.spread[cells], self.rows[cells] / pieces, self.weights[cells] / pieces
        )

    def without_special(self) -> "Term":
        """A column's term with only its ordinary bins and its last."""
        (axis,) = self.axes
        kept = np.r_[: axis.n_ordinary, -1]
        tables = (self.values, self.spread, self.rows, self.weights)
        return Term((replace(axis, special=()),), *(table[kept] for table in tables), counted=self.counted)

    def scaled(self, factor: float) -> Self:
        return replace(self, values=self.values * factor, spread=self.spread * abs(factor))


@dataclass(frozen=True)
class PointScale:
    """What a total means: at `base_score` there are `odds` good rows to each bad one."""

    base_score: int = 600
    odds: float = 50
    points_to_double: int = 20

    def __post_init__(self) -> None:
        check_value("base_score", self.base_score, whole(-MOST_POINTS, MOST_POINTS))
        check_value("odds", self.odds, number(lambda odds: 0 < odds < math.inf, "a number above 0"))
        check_value("points_to_double", self.points_to_double, whole(1, 10_000))

    @property
    def point(self) -> float:
        """One point, in log odds."""
        return round(math.log(2) / self.points_to_double / _GRID) * _GRID

    @property
    def even(self) -> float:
        """The total at which good and bad are equally likely."""
        return self.base_score - self.points_to_double * math.log2(self.odds)

    def plain(self) -> dict[str, float]:
        return {name: np.asarray(value).item() for name, value in asdict(self).items()}


class Points(NamedTuple):
    """What makes a model's terms a card."""

    scale: PointScale
    bad: int  # the place of the class that loses points
    by_name: bool = False  # a card's file lists only the columns with points, in any order, so positions mean nothing
    cutoff: int | None = None  # the least total that is given the good class; the link's threshold says the same
