"""What the boosting loop asks of an algorithm."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from stumpwise.core.model import WeakLearner


class Round(NamedTuple):
    learners: Sequence[WeakLearner]  # none if the round's hypothesis is rejected
    weight: float
    error: float
    stop: str | None = None  # why no round can follow


class Algorithm(Protocol):
    def find(self, number: int, attempt: int) -> None:
        """Fit a hypothesis to the weighted rows."""

    def weigh(self) -> Round:
        """Decide how that hypothesis votes."""

    def reweight(self) -> None:
        """Shift weight to the rows that it got wrong."""

    def resume(self, rounds: Iterable[Round], X: Any) -> bool:
        """Weigh the rows as if these earlier rounds had been run on them. Return whether more rounds could help."""
