"""The additive part of a model: a table of scores for a column, or for a pair of columns."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from stumpwise.core.schema import Schema
from stumpwise.runtime.types import Array


@dataclass(frozen=True, eq=False)
class Axis:
    """The bins of one of the schema's features. One more bin, the last, is for blanks and for new categories.

    For numbers, times (in seconds) and words, bin k holds the values above edges[k - 1], up to and including edges[k].
    For categories, groups[code] is the bin of the category with that code. Ordered ones are fitted as numbers,
    with edges between their codes, and then listed.
    """

    feature: int
    edges: Array | None = None  # finite and ascending
    groups: Array | None = None

    @property
    def size(self) -> int:
        """The number of bins, the last included."""
        if self.groups is not None:
            return int(self.groups.max(initial=-1)) + 2
        assert self.edges is not None
        return len(self.edges) + 2

    def bins(self, values: Array) -> Array:
        """The bin of each value in the feature's column of an encoded matrix."""
        if self.groups is not None:
            # Categories that a warm start added come after those that the term knows.
            return np.append(self.groups, self.size - 1)[np.fmin(values, len(self.groups)).astype(np.intp)]
        assert self.edges is not None
        return np.where(np.isnan(values), self.size - 1, np.searchsorted(self.edges, values))

    def listed(self, schema: Schema) -> Self:
        """With groups, if its edges lie between the codes of categories."""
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
        """Of its values over the training rows, added over the scores."""
        shares, values = self.weights.ravel() / (self.weights.sum() or 1), self.values.reshape(self.rows.size, -1)
        return float((shares[:, None] * np.square(values - (shares[:, None] * values).sum(axis=0))).sum())

    def listed(self, schema: Schema) -> Self:
        return replace(self, axes=tuple(axis.listed(schema) for axis in self.axes))

    def scaled(self, factor: float) -> Self:
        return replace(self, values=self.values * factor, spread=self.spread * abs(factor))
