"""The parameters of additive models and of scorecards, and their checks."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np

from stumpwise.additive.card import Card
from stumpwise.additive.given_bins import BINS, CODES, plain_bins
from stumpwise.algorithms.settings import Settings, column_position
from stumpwise.boosting.problem import Problem
from stumpwise.data import calendar
from stumpwise.data.schema import Schema
from stumpwise.models.model import Model
from stumpwise.models.tasks import CLASSIFICATION, Task
from stumpwise.models.terms import MOST_POINTS, PointScale
from stumpwise.parameters import (
    MOST_BINS,
    NONE,
    Check,
    Mention,
    ParameterError,
    among,
    check_value,
    conflict,
    is_listed,
    number,
    plain_parameters,
    restored_parameters,
    whole,
)
from stumpwise.runtime.types import Array

# Each `loss` of an additive regressor, and the algorithm that boosts trees under it.
LOSSES = {"squared_error": "squared", "poisson": "poisson", "gamma": "gamma", "tweedie": "tweedie"}
# The parameters that mean the same to the two parts of a blend.
SHARED_WITH_TREES = ("monotonic_cst", "categorical_features", "text_features", "power", "random_state", "n_jobs")

_PAIRS = Check(
    lambda value: is_listed(value) and all(is_listed(pair) and len(pair) == 2 for pair in value),
    "a list of pairs of columns",
    list,
)


@dataclass(frozen=True)
class AdditiveSettings:
    """The estimators' parameters of the same names. Making one checks all that can be checked without the table."""

    task: Task = CLASSIFICATION
    interactions: Any = "auto"
    monotonic_cst: Any = None
    max_bins: int = 1023
    categorical_features: Any = None
    text_features: Any = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    threshold: float | None = None
    loss: str = "squared_error"  # for regression
    power: float = 1.5
    special_codes: Any = None

    def __post_init__(self) -> None:
        check_value("interactions", self.interactions, among("auto"), whole(0), _PAIRS)
        check_value("loss", self.loss, among(*LOSSES))
        if self.task.has_classes and self.loss != AdditiveSettings.loss:
            raise conflict(Mention("loss", self.loss), self.task.name, "it is for regression")
        if self.loss != "tweedie" and self.power != AdditiveSettings.power:
            raise conflict(Mention("power"), Mention("loss", self.loss), "it is for 'tweedie'")
        check_value("max_bins", self.max_bins, whole(2, MOST_BINS))
        check_value("special_codes", self.special_codes, CODES, NONE)
        self.settings()  # which checks the rest

    @property
    def automatic(self) -> bool:
        """Whether the number of pairs is left open."""
        return isinstance(self.interactions, str)

    def settings(self) -> Settings:
        """The boosting settings that say how to read the table, and which algorithm the model's link names."""
        shared = (*SHARED_WITH_TREES, "max_bins", "threshold")
        algorithm = "logit" if self.task.has_classes else LOSSES[self.loss]
        return Settings(task=self.task, algorithm=algorithm, **{name: getattr(self, name) for name in shared})

    def parameters(self) -> dict[str, Any]:
        """The parameters that a model keeps. Its link has the task and the threshold."""
        left_out = ("task", "threshold", "loss", "power") if self.task.has_classes else ("task", "threshold")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def plain(self) -> dict[str, Any]:
        return plain_parameters(self.parameters())

    @classmethod
    def of(cls, model: Model) -> Self:
        """The settings that an additive model was trained with."""
        given = restored_parameters(model.parameters)
        if isinstance(given.get("interactions"), list):
            given["interactions"] = list(map(tuple, given["interactions"]))
        return cls(model.link.task, **given)

    def named_pairs(self, schema: Schema) -> list[tuple[int, int]] | None:
        """The pairs of features that `interactions` lists, or None if it is not a list."""
        if isinstance(self.interactions, str | Integral):
            return None
        pairs = []
        parts = {
            schema.name(j) + calendar.suffix(part): feature
            for feature, (j, part) in enumerate(schema.derived, schema.n_columns)
            if j in schema.calendar and schema.name(j) + calendar.suffix(part) not in (schema.names or ())
        }
        for pair in self.interactions:
            first, second = sorted(
                parts.get(str(name)) or column_position(name, schema, "interactions") for name in pair
            )
            if first == second:
                title = schema.title(schema.source(first)[0])
                raise ParameterError(Mention("interactions"), f" pairs the column {title!r} with itself")
            for j in {first, second} & schema.words.keys():
                raise conflict(
                    Mention("interactions"), f"the text column {schema.title(j)!r}", "each word has its own term"
                )
            pairs.append((first, second))
        return list(dict.fromkeys(pairs))


@dataclass(frozen=True)
class CardSettings:
    """ScorecardClassifier's parameters. Making one checks all that can be checked without the table."""

    bad: Any = None
    monotonic_cst: Any = None
    max_lines: int = 50
    max_bins: int = 8
    min_bin_size: float = 0.01
    base_score: int = 600
    odds: float = 50
    points_to_double: int = 20
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = None
    special_codes: Any = None
    bins: Any = None
    cutoff: int | None = None

    def __post_init__(self) -> None:
        check_value("bins", self.bins, BINS, NONE)
        check_value("cutoff", self.cutoff, whole(-MOST_POINTS, MOST_POINTS, "a whole number of points"), NONE)
        check_value("max_lines", self.max_lines, whole(3))
        check_value("max_bins", self.max_bins, whole(2))
        check_value("min_bin_size", self.min_bin_size, number(lambda x: 0 <= x <= 0.5, "a fraction from 0 to 0.5"))
        # Making these checks the rest.
        self.scale()
        self.additive_settings()

    def scale(self) -> PointScale:
        return PointScale(self.base_score, self.odds, self.points_to_double)

    def additive_settings(self) -> AdditiveSettings:
        """The settings of the additive model whose probabilities the card's bins are fitted to."""
        shared = ("monotonic_cst", "special_codes", "categorical_features", "random_state", "n_jobs")
        return AdditiveSettings(interactions=0, **{name: getattr(self, name) for name in shared})

    def parameters(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def plain(self) -> dict[str, Any]:
        """The parameters that a model keeps. Its card has the others."""
        left_out = ("bad", "cutoff", *self.scale().plain())
        kept = {name: value for name, value in self.parameters().items() if name not in left_out}
        return plain_parameters(kept | {"bins": plain_bins(self.bins)})

    def directions(self, schema: Schema) -> Array:
        """For each feature: 1 if the risk may only rise with it, -1 if it may only fall, or else 0."""
        return self.additive_settings().settings().directions(schema, CLASSIFICATION, 2)

    @classmethod
    def of(cls, model: Model) -> Self:
        """The settings that a card was trained with, as far as it knows them."""
        card = Card.of(model)
        given: dict[str, Any] = restored_parameters(model.parameters) | card.scale.plain()
        given.update(bad=card.classes.tolist()[card.bad], cutoff=card.cutoff)
        return cls(**given)

    def bad_position(self, problem: Problem) -> int:
        """The position of the bad class among the problem's classes."""
        classes = two_classes(problem)
        if np.ndim(self.bad) or self.bad not in classes:
            raise ValueError(
                f"bad must name the class that loses points: {classes[0]!r} or {classes[1]!r}, not {self.bad!r}"
            )
        return classes.index(self.bad)


def two_classes(problem: Problem) -> list[Any]:
    """The problem's classes, if a card can be fitted to them."""
    if problem.data.y.ndim > 1:
        raise conflict("a scorecard", "many labels (a 2-D y)", "fit one for each label")
    if (count := len(problem.classes)) != 2:
        raise ValueError(f"Only binary classification is supported: a card needs two classes, not {count} class(es)")
    return problem.classes.tolist()
