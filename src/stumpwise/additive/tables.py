"""An additive model's terms, and the plain data that the model keeps them as."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.runtime.types import Array

NOTE = "additive"  # the entry of `Model.notes`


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
        blank = np.isnan(values)
        if self.groups is not None:
            return np.append(self.groups, self.size - 1)[np.where(blank, -1, values).astype(np.intp)]
        assert self.edges is not None
        return np.where(blank, self.size - 1, np.searchsorted(self.edges, values))

    def listed(self, schema: Schema) -> Self:
        """With groups, if its edges lie between the codes of categories."""
        if self.edges is None or self.feature not in schema.categories:
            return self
        return type(self)(self.feature, groups=self.bins(np.arange(len(schema.categories[self.feature]))))

    def plain(self) -> dict[str, Any]:
        lists = {name: array.tolist() for name in ("edges", "groups") if (array := getattr(self, name)) is not None}
        return {"feature": self.feature, **lists}

    @classmethod
    def from_plain(cls, entry: dict[str, Any]) -> Self:
        if "groups" in entry:
            return cls(int(entry["feature"]), groups=np.array(entry["groups"], np.intp))
        return cls(int(entry["feature"]), edges=np.array(entry["edges"], np.float64))


@dataclass(frozen=True, eq=False)
class Term:
    """A column's table, with one axis, or a pair's, with two. A row's raw scores are the base plus a cell of each.

    Raw scores are log odds of the second class, a logit for each of more classes, or the predicted value.
    """

    axes: tuple[Axis, ...]
    values: Array  # (bins[, bins], scores)
    spread: Array  # likewise: their standard error, from the spread between folds
    rows: Array  # (bins[, bins]): the training rows
    weights: Array  # and their sample weight, which equals `rows` if none was given
    positives: Array | None = None  # for two classes: the part of `weights` that is of the second class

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

    def plain(self) -> dict[str, Any]:
        arrays = {"values": self.values, "spread": self.spread, "rows": self.rows, "positives": self.positives}
        if not np.array_equal(self.weights, self.rows):
            arrays["weights"] = self.weights
        lists = {name: array.ravel().tolist() for name, array in arrays.items() if array is not None}
        return {"axes": [axis.plain() for axis in self.axes], **lists}

    @classmethod
    def from_plain(cls, entry: dict[str, Any]) -> Self:
        axes = tuple(map(Axis.from_plain, entry["axes"]))
        shape = tuple(axis.size for axis in axes)

        def table(name: str, *more: int) -> Array:
            return np.array(entry[name], np.float64).reshape(*shape, *more)

        weights = table("weights" if "weights" in entry else "rows")
        positives = table("positives") if "positives" in entry else None
        return cls(axes, table("values", -1), table("spread", -1), table("rows").astype(np.int64), weights, positives)


def is_additive(model: Model) -> bool:
    return NOTE in model.notes


def terms(model: Model) -> list[Term]:
    """The columns' terms in the columns' order, then the pairs'. With `model.link.base` they are the whole model."""
    if not is_additive(model):
        raise ValueError("only an additive model has terms; fit an AdditiveClassifier or an AdditiveRegressor")
    try:
        return [Term.from_plain(entry) for entry in model.notes[NOTE]["terms"]]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the model's terms are damaged ({error!r})") from None
