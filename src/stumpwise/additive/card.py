"""Scorecards as lenders write them: additive models of two classes, with a few bins a column and whole points.

A `Card` is the view in points, with totals and reasons. It converts to and from the ordinary `Model` that predicts,
saves and exports it, whose terms are the same points in log odds.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stumpwise import algorithms
from stumpwise.data import calendar
from stumpwise.data.matrix import Matrix, feature_values
from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Model
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.models.terms import Points, PointScale, Term
from stumpwise.parameters import check_value, whole
from stumpwise.runtime.types import Array
from stumpwise.tree.term_trees import model_of_terms

FEWEST_ROWS = 20  # from which a bin's points may be learned


def point_columns(n_reasons: int) -> list[str]:
    """The names of the columns that a card adds to a table of predictions."""
    return ["points", *(f"reason_{k + 1}" for k in range(n_reasons))]


def check_reasons(count: int) -> int:
    check_value("the number of reasons", count, whole(1, 100))
    return count


def _point_in_log_odds(scale: PointScale, bad: int) -> float:
    """What one point adds to the log odds of the second class. Points count against the bad class."""
    return -scale.point if bad else scale.point


@dataclass(frozen=True, eq=False)
class Card:
    """A row's total is `start` plus the points of one bin in each of `columns`. More points are safer."""

    schema: Schema
    classes: Array
    bad: int  # its place in `classes`
    scale: PointScale
    start: int
    columns: list[Term]  # whose values are whole points

    @classmethod
    def of(cls, model: Model) -> Self:
        if not model.card:
            raise ValueError("only a scorecard has points and reasons; fit a ScorecardClassifier, or use fit --card")
        scale, bad, _ = model.card
        point = _point_in_log_odds(scale, bad)
        # Adding 0.0 turns -0.0 into 0.0, here and below.
        columns = [replace(term, values=np.rint(term.values / point) + 0.0) for term in model.terms]
        start = round(model.link.base[0] / point + scale.even)
        return cls(model.schema, model.link.classes, bad, scale, start, columns)

    @property
    def point(self) -> float:
        """What one point adds to the log odds of the second class."""
        return _point_in_log_odds(self.scale, self.bad)

    def to_model(self, by_name: bool = False) -> Model:
        base = np.array([self.point * (self.start - self.scale.even)])
        link = Link(CLASSIFICATION, algorithms.named("logit"), "native", self.classes, base)
        terms = [replace(term, values=term.values * self.point + 0.0) for term in self.columns]
        points = Points(self.scale, self.bad, by_name)
        return replace(model_of_terms(self.schema, link, terms), method="card", card=points)

    def total_as_model(self) -> Model:
        """A regression whose prediction is the total."""
        link = Link(REGRESSION, algorithms.named("squared"), "native", np.empty(0), np.array([float(self.start)]))
        return model_of_terms(self.schema, link, self.columns)

    @property
    def names(self) -> list[str]:
        """Those of `columns`, such as "age" or "applied (weekday)"."""
        schema, features = self.schema, [term.features[0] for term in self.columns]
        return [schema.name(schema.source(j)[0]) + calendar.suffix(schema.kind(j)) for j in features]

    def bad_rates(self, term: Term) -> Array:
        """The bad class's share of each bin's training weight, or NaN where it had none."""
        assert term.positives is not None
        bad = term.positives if self.bad else term.weights - term.positives
        return np.divide(bad, term.weights, out=np.full(len(bad), np.nan), where=term.weights > 0)

    def points(self, X: Matrix) -> Array:
        """Each row's points in each of `columns`."""
        points = np.empty((X.shape[0], len(self.columns)), np.int64, order="F")
        for k, term in enumerate(self.columns):
            (axis,) = term.axes
            points[:, k] = term.values[axis.bins(feature_values(X, axis.feature)), 0]
        return points

    def totals(self, points: Array) -> Array:
        return self.start + points.sum(axis=1)

    @property
    def best(self) -> Array:
        """The most points that each of `columns` gives."""
        return np.array([term.values.max() for term in self.columns], np.int64)

    def shortfalls(self, points: Array) -> Array:
        return self.best - points

    def reasons(self, points: Array, count: int) -> Array:
        """For each row, the names of the `count` columns in which it falls furthest short of the best points.

        Ties go by the card's order. A column that cost nothing is no reason, and None takes its place.
        """
        check_reasons(count)
        lost = self.shortfalls(points)
        order = np.argsort(-lost, axis=1, kind="stable")[:, :count]
        places = np.full((len(points), count), -1)  # which picks the None after the names
        places[:, : order.shape[1]] = np.where(np.take_along_axis(lost, order, axis=1) > 0, order, -1)
        return np.array([*self.names, None], object)[places]
