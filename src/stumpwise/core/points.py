"""How a scorecard's points stand for log odds."""

import math
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.core.checks import number, whole
from stumpwise.core.parameters import check_value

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


class Points(NamedTuple):
    """What makes a model's terms a card."""

    scale: PointScale
    bad: int  # the place of the class that loses points
    by_name: bool = False  # a card's file lists only the columns with points, in any order, so positions mean nothing
