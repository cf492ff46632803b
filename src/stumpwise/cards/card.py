"""A card's points, and the ordinary model that predicts what they say."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from stumpwise import additive, algorithms
from stumpwise.additive import Term
from stumpwise.cards import NOTE, is_card
from stumpwise.core.checks import number, whole
from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.core.model import Link, Model
from stumpwise.core.parameters import check_value
from stumpwise.core.schema import Schema
from stumpwise.core.tasks import CLASSIFICATION, REGRESSION
from stumpwise.runtime.types import Array

FEWEST_ROWS = 20  # that a bin's points are learned from
MOST_POINTS = 1_000_000
_GRID = 2.0**-40  # on it, log odds add up exactly, so rounding never settles a total at even odds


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


def feature_values(X: Matrix, feature: int) -> Array:
    return X[:, [feature]].toarray()[:, 0] if is_sparse(X) else X[:, feature]


def check_reasons(count: int) -> int:
    check_value("the number of reasons", count, whole(1, 100))
    return count


def _toward_second_class(scale: PointScale, bad: int) -> float:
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
        if not is_card(model):
            raise ValueError("only a scorecard has points and reasons; fit a ScorecardClassifier, or use fit --card")
        try:
            note = model.notes[NOTE]
            scale, bad, start = PointScale(**note["scale"]), (0, 1).index(note["bad"]), int(note["start"])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the model's card is damaged ({error!r})") from None
        point = _toward_second_class(scale, bad)
        columns = [replace(term, values=np.rint(term.values / point) + 0.0) for term in additive.terms(model)]
        return cls(model.schema, model.link.classes, bad, scale, start, columns)

    @property
    def point(self) -> float:
        """What one point adds to the log odds of the second class."""
        return _toward_second_class(self.scale, self.bad)

    def to_model(self, **details: object) -> Model:
        """`details` are plain data to keep with it."""
        base = np.array([self.point * (self.start - self.scale.even)])
        link = Link(CLASSIFICATION, algorithms.named("logit"), "native", self.classes, base)
        terms = [replace(term, values=term.values * self.point + 0.0) for term in self.columns]
        model = additive.to_model(additive.Options(interactions=0), self.schema, link, terms)
        note = {"bad": self.bad, "scale": self.scale.plain(), "start": self.start, **details}
        return replace(model, notes=model.notes | {NOTE: note})

    def total_as_model(self) -> Model:
        """A regression whose prediction is the total."""
        link = Link(REGRESSION, algorithms.named("squared"), "native", np.empty(0), np.array([float(self.start)]))
        return additive.to_model(additive.Options(REGRESSION, interactions=0), self.schema, link, self.columns)

    @property
    def names(self) -> list[str]:
        return [self.schema.name(term.features[0]) for term in self.columns]

    def bad_rates(self, term: Term) -> Array:
        """For each bin; NaN where it had no rows."""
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
        """Each row's columns that fall furthest short of their best, the earlier on a tie; then None."""
        check_reasons(count)
        lost = self.shortfalls(points)
        order = np.argsort(-lost, axis=1, kind="stable")[:, :count]
        places = np.full((len(points), count), -1)
        places[:, : order.shape[1]] = np.where(np.take_along_axis(lost, order, axis=1) > 0, order, -1)
        return np.array([*self.names, None], object)[places]
