"""The parameters of additive models and of scorecards, and their checks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np

from stumpwise.additive.card import Card
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem
from stumpwise.data.schema import Schema
from stumpwise.data.table_adapters import chosen_columns
from stumpwise.models.model import Model
from stumpwise.models.tasks import CLASSIFICATION, Task
from stumpwise.models.terms import PointScale
from stumpwise.parameters import (
    MOST_BINS,
    Check,
    Mention,
    ParameterError,
    among,
    check_value,
    conflict,
    number,
    plain_parameters,
    whole,
)
from stumpwise.runtime.types import Array


def _is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def _signs(given: Any) -> Iterable[Any]:
    return given.values() if isinstance(given, Mapping) else given


def _is_sign(value: Any) -> bool:
    return np.ndim(value) == 0 and value in (-1, 0, 1)


_PAIRS = Check(
    lambda value: _is_listed(value) and all(_is_listed(pair) and len(pair) == 2 for pair in value),
    "a list of pairs of columns",
    list,
)
_SIGNS = Check(
    lambda value: (isinstance(value, Mapping) or _is_listed(value)) and all(map(_is_sign, _signs(value))),
    "a list or dict of -1, 0 and 1",
    list,
)


def _saved_parameters(model: Model) -> dict[str, Any]:
    """A model's parameters, with `monotonic_cst` a dict again if it was saved as a list of pairs."""
    parameters = dict(model.parameters)
    signs = parameters.get("monotonic_cst")
    if signs and isinstance(signs[0], list):
        parameters["monotonic_cst"] = dict(signs)
    return parameters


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

    def __post_init__(self) -> None:
        check_value("interactions", self.interactions, among("auto"), whole(0), _PAIRS)
        check_value("monotonic_cst", self.monotonic_cst, _SIGNS, among(None))
        check_value("max_bins", self.max_bins, whole(2, MOST_BINS))
        self.settings()  # which checks the rest

    @property
    def automatic(self) -> bool:
        """Whether the number of pairs is left open."""
        return isinstance(self.interactions, str)

    def settings(self) -> Settings:
        """The boosting settings that say how to read the table, and which algorithm the model's link names."""
        shared = ("max_bins", "categorical_features", "text_features", "random_state", "n_jobs", "threshold")
        algorithm = "logit" if self.task.has_classes else "squared"
        return Settings(task=self.task, algorithm=algorithm, **{name: getattr(self, name) for name in shared})

    def parameters(self) -> dict[str, Any]:
        """The parameters that a model keeps. Its link has the task and the threshold."""
        return {name: value for name, value in vars(self).items() if name not in ("task", "threshold")}

    def plain(self) -> dict[str, Any]:
        return plain_parameters(self.parameters())

    @classmethod
    def of(cls, model: Model) -> Self:
        """The settings that an additive model was trained with."""
        given = _saved_parameters(model)
        if isinstance(given.get("interactions"), list):
            given["interactions"] = list(map(tuple, given["interactions"]))
        return cls(model.link.task, **given)

    def directions(self, schema: Schema, n_classes: int) -> Array:
        """For each feature: 1 if scores may only rise with it, -1 if they may only fall, or else 0."""
        given, signs = self.monotonic_cst, np.zeros(schema.n_features, np.int64)
        if isinstance(given, Mapping):
            for column, sign in given.items():
                signs[_position(column, schema, "monotonic_cst")] = sign
        elif given is not None:
            if len(given) != schema.n_columns:
                raise ValueError(f"monotonic_cst has {len(given)} entries, but X has {schema.n_columns} columns")
            signs[: schema.n_columns] = given
        for j in np.flatnonzero(signs).tolist():
            if schema.kind(j) in ("category", "text") and j not in schema.ordered:
                reason = "it has no order, as an ordered Categorical or an Enum has"
                raise conflict(Mention("monotonic_cst"), f"the {schema.kind(j)} column {schema.title(j)!r}", reason)
        if signs.any() and n_classes > 2:
            raise conflict(Mention("monotonic_cst"), f"{n_classes} classes", "it needs one score, as two classes have")
        return signs

    def named_pairs(self, schema: Schema) -> list[tuple[int, int]] | None:
        """The pairs of features that `interactions` lists, or None if it is not a list."""
        if isinstance(self.interactions, str | Integral):
            return None
        pairs = []
        for pair in self.interactions:
            first, second = sorted(_position(column, schema, "interactions") for column in pair)
            if first == second:
                raise ParameterError(Mention("interactions"), f" pairs the column {schema.title(first)!r} with itself")
            for j in {first, second} & schema.words.keys():
                raise conflict(
                    Mention("interactions"), f"the text column {schema.title(j)!r}", "each word has its own term"
                )
            pairs.append((first, second))
        return list(dict.fromkeys(pairs))


def _position(column: Any, schema: Schema, parameter: str) -> int:
    if isinstance(column, bool | np.bool_):
        raise ValueError(f"{parameter} takes columns by name or position, not {column!r}")
    return chosen_columns([column], parameter, schema.n_columns, schema.names or schema.keys).pop()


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

    def __post_init__(self) -> None:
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
        shared = ("monotonic_cst", "categorical_features", "random_state", "n_jobs")
        return AdditiveSettings(interactions=0, **{name: getattr(self, name) for name in shared})

    def parameters(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @classmethod
    def of(cls, model: Model) -> Self:
        """The settings that a card was trained with, as far as it knows them."""
        card = Card.of(model)
        given: dict[str, Any] = _saved_parameters(model) | card.scale.plain()
        return cls(**given | {"bad": card.classes.tolist()[card.bad]})

    def bad_position(self, problem: Problem) -> int:
        """The position of the bad class among the problem's classes, which must be two."""
        classes = problem.classes.tolist()
        if problem.data.y.ndim > 1:
            raise conflict("a scorecard", "many labels (a 2-D y)", "fit one for each label")
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported: a card needs two classes, not {len(classes)} class(es)"
            )
        if np.ndim(self.bad) or self.bad not in classes:
            given = "" if self.bad is None else f", not {self.bad!r}"
            raise ValueError(f"bad must name the class that loses points: {classes[0]!r} or {classes[1]!r}{given}")
        return classes.index(self.bad)
