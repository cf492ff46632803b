"""Showing a fit to the user's scorer and callbacks, round by round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stumpwise.boosting.problem import Problem
from stumpwise.boosting.runs import Run
from stumpwise.core.checks import conflict
from stumpwise.core.model import Link, Model, Round
from stumpwise.runtime.types import Array


class HeldOut(NamedTuple):
    """What the rounds so far say of the validation rows. Only `model` costs anything."""

    rows: Array  # their positions in the table that the user gave
    y: Array  # as the model has it
    link: Link
    raw_scores: Array
    total: float  # of the learners' weights
    model: Callable[[], Model]


class Hooks(NamedTuple):
    scorer: Callable[[HeldOut], float] | None = None
    # Gets the run, and a way to make its model as of this round. True stops the run.
    callback: Callable[[Run, Callable[[], Model]], bool] | None = None

    def check(self, link: Link, has_validation: bool) -> None:
        if link.multi_class != "native":
            name = "scoring" if self.scorer else "callbacks"
            raise conflict(name, f"multi_class={link.multi_class!r}", "each two-class problem is boosted by itself")
        if self.scorer and not has_validation:
            raise ValueError("scoring needs held-out rows: set early_stopping=True, or give fit X_val and y_val")


@dataclass
class Monitor:
    """The hooks of one run."""

    hooks: Hooks
    problem: Problem
    threshold: float | None
    finish: Callable[[Sequence[Round]], Model]
    _rounds: list[Round] = field(default_factory=list)  # the run's own list is cut back to its best round

    def _maker(self, rounds: Sequence[Round]) -> Callable[[], Model]:
        self._rounds += rounds[len(self._rounds) :]
        count = len(rounds)
        return lambda: self.finish(self._rounds[:count])

    def score(self, rounds: Sequence[Round], link: Link, raw_scores: Array) -> float:
        assert self.hooks.scorer
        rows, validation = self.problem.held_rows, self.problem.validation
        assert rows is not None
        assert validation is not None
        link = replace(link, threshold=self.threshold) if len(link.classes) == 2 else link
        total = sum(step.weight * len(step.learners) for step in rounds)
        return self.hooks.scorer(HeldOut(rows, validation.y, link, raw_scores, total, self._maker(rounds)))

    def after_round(self, run: Run) -> str | None:
        return "callback" if self.hooks.callback and self.hooks.callback(run, self._maker(run.rounds)) else None
