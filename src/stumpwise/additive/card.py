"""Scorecards as lenders write them: additive models of two classes, with a few bins a column and whole points.

A `Card` is the view in points, with totals and reasons. It converts to and from the ordinary `Model` that predicts,
saves and exports it, whose terms are the same points in log odds.

Reasons follow the second method in the commentary to Regulation B, 12 CFR 1002, comment 9(b)(2)-5. They are the columns
in which a row's points fall furthest below the average points of all applicants, for whom the training rows stand.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from stumpwise import algorithms
from stumpwise.data import calendar
from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import Matrix, feature_values
from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Model
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.models.terms import Axis, Points, PointScale, Term
from stumpwise.parameters import Mention, ParameterError, check_value, whole
from stumpwise.runtime.types import Array
from stumpwise.tree.term_trees import model_of_terms

FEWEST_ROWS = 20  # from which a bin's points may be learned
_FURTHEST_CUTOFF = 25.0  # in log odds from even; much further, a probability no longer tells one total from the next


def point_columns(n_reasons: int) -> list[str]:
    """The names of the columns that a card adds to a table of predictions."""
    return ["points", *(f"reason_{k + 1}" for k in range(n_reasons))]


def check_reasons(count: int) -> int:
    check_value("the number of reasons", count, whole(1, 100))
    return count


def counted_term(axis: Axis, data: Dataset) -> Term:
    """A term of zeros that holds the rows and weights in each of an axis's bins."""
    bins, nothing = axis.bins(feature_values(data.X, axis.feature)), np.zeros((axis.size, 1))
    counts = [np.bincount(bins, weights, axis.size) for weights in (None, data.weights, data.weights * data.y)]
    return Term((axis,), nothing, nothing, *counts)


def with_cutoff(model: Model, cutoff: int | None) -> Model:
    """The card with other predictions and the same points. None gives the likelier class again."""
    assert model.card
    card = replace(Card.of(model), cutoff=None if cutoff is None else int(cutoff))
    link = replace(model.link, threshold=card.threshold)
    return replace(model, link=link, card=model.card._replace(cutoff=card.cutoff))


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
    cutoff: int | None = None  # the least total that is approved, which is to be given the good class

    @classmethod
    def of(cls, model: Model) -> Self:
        if not model.card:
            raise ValueError("only a scorecard has points and reasons; fit a ScorecardClassifier, or use fit --card")
        scale, bad, _, cutoff = model.card
        point = _point_in_log_odds(scale, bad)
        # Adding 0.0 turns -0.0 into 0.0, here and below.
        columns = [replace(term, values=np.rint(term.values / point) + 0.0) for term in model.terms]
        start = round(model.link.base[0] / point + scale.even)
        return cls(model.schema, model.link.classes, bad, scale, start, columns, cutoff)

    @property
    def point(self) -> float:
        """What one point adds to the log odds of the second class."""
        return _point_in_log_odds(self.scale, self.bad)

    @property
    def weighted(self) -> bool:
        """Whether its training rows had weights."""
        return any((term.weights != term.rows)[term.weights > 0].any() for term in self.columns)

    @property
    def threshold(self) -> float | None:
        """The cut-off as a probability of the second class. It lies half a point under, clear of any rounding."""
        if self.cutoff is None:
            return None
        log_odds = self.point * (self.cutoff - 0.5 - self.scale.even)
        if abs(log_odds) > _FURTHEST_CUTOFF:
            raise ParameterError(
                Mention("cutoff", self.cutoff),
                f" is off the scale, on which the odds are even at {self.scale.even:.0f}",
            )
        return 1 / (1 + math.exp(-log_odds))

    @property
    def least_approved(self) -> int:
        """The cut-off; or without one, the least total at which the good class is predicted for being the likelier."""
        if self.cutoff is not None:
            return self.cutoff
        return math.ceil(self.scale.even) if self.bad else math.floor(self.scale.even) + 1

    def to_model(self, by_name: bool = False) -> Model:
        base = np.array([self.point * (self.start - self.scale.even)])
        link = Link(CLASSIFICATION, algorithms.named("logit"), "native", self.classes, base, threshold=self.threshold)
        terms = [replace(term, values=term.values * self.point + 0.0) for term in self.columns]
        points = Points(self.scale, self.bad, by_name, self.cutoff)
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

    def recounted(self, data: Dataset) -> Self:
        """The same points, with the counts of these rows."""
        columns = [replace(counted_term(term.axes[0], data), values=term.values) for term in self.columns]
        return replace(self, columns=columns)

    def _goods_and_bads(self, term: Term) -> tuple[Array, Array]:
        assert term.positives is not None
        by_class = (term.weights - term.positives).clip(min=0), term.positives
        return by_class[1 - self.bad], by_class[self.bad]

    def bad_rates(self, term: Term) -> Array:
        """The bad class's share of each bin's training weight, or NaN where it had none."""
        bads = self._goods_and_bads(term)[1]
        return np.divide(bads, term.weights, out=np.full(len(bads), np.nan), where=term.weights > 0)

    def evidence(self, term: Term) -> tuple[Array, Array]:
        """Each bin's weight of evidence, and its part of the column's information value.

        With g and b the bin's shares of all the good and of all the bad rows, they are ln(g / b) and (g - b) ln(g / b).
        A bin that lacks either class has NaN and 0.
        """
        goods, bads = (own / (own.sum() or 1) for own in self._goods_and_bads(term))
        woe = np.log(np.divide(goods, bads, out=np.full(len(bads), np.nan), where=(goods > 0) & (bads > 0)))
        return woe, np.nan_to_num((goods - bads) * woe)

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
    def averages(self) -> Array:
        """Each column's average points, in whole hundredths, so that Python and SQL rank reasons exactly alike."""
        means = [np.average(term.values[:, 0], weights=_applicants(term)) for term in self.columns]
        return np.rint(100 * np.array(means)).astype(np.int64)

    @property
    def best(self) -> Array:
        """The most points that each column gives to an ordinary value: not a missing one, nor a special code."""
        return np.array([term.values[self._ordinary_bins(term.axes[0])].max() for term in self.columns], np.int64)

    def _ordinary_bins(self, axis: Axis) -> Array | slice:
        if axis.groups is None:
            return slice(axis.n_ordinary)
        known = [value != BLANK_CATEGORY for value in self.schema.categories[axis.feature][: len(axis.groups)]]
        return axis.groups[known] if any(known) else axis.groups

    def shortfalls(self, points: Array) -> Array:
        """How far each row is below each column's average. It is -inf where no ordinary value would do better."""
        return np.where(points < self.best, self.averages - 100 * points, -np.inf)

    def reasons(self, points: Array, count: int) -> Array:
        """For each row, the names of the `count` columns in which it is furthest below the average, and then None.

        Ties go by the card's order. Under a high cut-off, a row may be declined though no column is below its average.
        It is still owed a reason, and gets the column that is least above.
        """
        check_reasons(count)
        short = self.shortfalls(points)
        order = np.argsort(-short, axis=1, kind="stable")[:, :count]
        ranked = np.take_along_axis(short, order, axis=1)
        is_reason = ranked > 0
        is_reason[:, 0] |= (self.totals(points) < self.least_approved) & np.isfinite(ranked[:, 0])
        places = np.full((len(points), count), -1)  # which picks the None after the names
        places[:, : order.shape[1]] = np.where(is_reason, order, -1)
        return np.array([*self.names, None], object)[places]


def _applicants(term: Term) -> Array:
    """The weight of each bin in a column's average. A card's file may lack bad rates, and so weights; or even rows."""
    if term.weights.any() and term.weights[term.rows > 0].all():
        return term.weights
    return term.rows if term.rows.any() else np.ones(len(term.rows))
