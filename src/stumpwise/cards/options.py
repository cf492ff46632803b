"""The parameters of a scorecard."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from stumpwise import additive
from stumpwise.boosting.problem import Problem
from stumpwise.cards.card import Card
from stumpwise.core.checks import conflict, number, whole
from stumpwise.core.model import Model
from stumpwise.core.parameters import check_value
from stumpwise.core.points import PointScale


@dataclass(frozen=True)
class CardOptions:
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
        self.scale()
        self.smooth()

    def scale(self) -> PointScale:
        return PointScale(self.base_score, self.odds, self.points_to_double)

    def smooth(self) -> additive.Options:
        """Of the model that the bins follow."""
        shared = ("monotonic_cst", "categorical_features", "random_state", "n_jobs")
        return additive.Options(interactions=0, **{name: getattr(self, name) for name in shared})

    def parameters(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @classmethod
    def of(cls, model: Model) -> Self:
        """Those that a card was trained with, as far as it knows them."""
        card = Card.of(model)
        given: dict[str, Any] = {**model.parameters, **card.scale.plain()}
        if (signs := given.get("monotonic_cst")) and isinstance(signs[0], list):
            given["monotonic_cst"] = dict(signs)
        return cls(**given | {"bad": card.classes.tolist()[card.bad]})

    def bad_place(self, problem: Problem) -> int:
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
