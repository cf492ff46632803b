"""Trying trees' settings in turn, and dropping the hopeless."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem
from stumpwise.tuning.candidates import Candidate, leaf_count
from stumpwise.tuning.folds import BinnedFolds
from stumpwise.tuning.trials import OutOfFold, Point, Race, Trial, Unscorable

_GROWTH = 1.3  # of the rounds between scorings; the curve is flat near its best
_FEWEST_ROUNDS = 8  # a smaller model that wins has mostly been lucky
_LEAST_TRIED = 20  # rounds, before a candidate may be called finished
_PROGRESS = 0.002  # the least relative gain that is worth going on for
_STEADY_ROWS = 5000  # with this many scored, one step without progress is no accident
_HOPE = 2.0  # a candidate is dropped if this many times its latest gain would not bring it level
TIED = 0.002
_CLEARLY = 0.5  # a relative loss of this over the root of the rows scored is more than chance


class Leader(NamedTuple):
    trial: Trial
    point: Point


def _ladder(limit: int) -> Iterator[int]:
    rounds = 1
    while rounds < limit:
        yield rounds
        rounds = rounds + 3 + (rounds > 1) if rounds < 10 else round(_GROWTH * rounds)
    yield limit


def _verdict(points: Sequence[Point], bar: float, scored: int) -> str | None:
    """Why a trial should end here, if it should. `bar` is the others' best score, and `scored` counts the rows."""
    if len(points) < 5:
        return None
    patience, progress = 1 if scored >= _STEADY_ROWS else 2, max(_PROGRESS, _CLEARLY / 3 / math.sqrt(scored))
    # A scorer such as accuracy moves in jumps, so the loss says whether there is progress.
    losses = [point.scores.loss for point in points]
    earlier, lately = min(losses[:-patience]), min(losses[-patience:])
    best, gain = max(point.score for point in points), max(points[-1].score - points[-3].score, 0.0)
    if best + _HOPE * gain < bar - 2 * TIED * abs(bar):
        return "dropped"
    return "finished" if points[-1].rounds >= _LEAST_TRIED and lately >= earlier * (1 - progress) else None


@dataclass
class Races:
    settings: Settings
    problem: Problem
    folds: BinnedFolds
    held: OutOfFold
    seed: int
    fixed_rounds: int  # the number that the user set, or 0
    deadline: float
    trials: list[Trial] = field(default_factory=list)
    refusal: Unscorable | None = None

    def __post_init__(self) -> None:
        self._refit_share = len(self.problem.data.y) / sum(len(training) for training, _ in self.folds.splits)

    def _eligible(self, trial: Trial, point: Point) -> bool:
        last = point is trial.points[-1]
        if self.fixed_rounds:  # the temperature and score of fewer rounds say nothing of the number that the user set
            return last and trial.outcome == "finished"
        return last or point.rounds >= _FEWEST_ROUNDS

    def leader(self, among: Sequence[Trial] = ()) -> Leader | None:
        """The simplest of those that tie for the best score: the smallest trees, then the fewest."""
        found = [Leader(trial, point) for trial in among or self.trials for point in trial.points]
        if not (found := [pair for pair in found if self._eligible(*pair)]):
            return None
        best = max(point.score for _, point in found)
        tied = [pair for pair in found if pair.point.score >= best - TIED * abs(best)]
        return min(tied, key=lambda pair: (leaf_count(pair.trial.candidate), pair.point.rounds, -pair.point.score))

    def _doubt(self, score: float) -> float:
        return 0.0 if self.fixed_rounds else _CLEARLY / math.sqrt(len(self.held.y)) * abs(score)

    def unless_clearly_worse(self, chosen: Leader, trial: Trial) -> Leader:
        """A trial at a lower rate stands unless it does clearly worse."""
        other, score = self.leader([trial]), chosen.point.score
        return other if other and other.point.score > score - self._doubt(score) else chosen

    def refit_seconds(self, point: Point) -> float:
        return point.seconds * self._refit_share

    def has_time(self, needed: float = 0.0) -> bool:
        """Whether that many seconds leave enough to train the best so far on every row."""
        if self.deadline == math.inf or not (chosen := self.leader()):
            return True
        return time.monotonic() + needed + self.refit_seconds(chosen.point) < self.deadline

    def attempt(
        self, candidate: Candidate, most: int, tick: Callable[[], None], least: int = 0, rival: Trial | None = None
    ) -> Trial:
        """Given a `least` number of rounds, it is neither dropped nor ended before them.

        Given a `rival`, it is dropped unless it stays clearly ahead of that, round for round.
        """
        chosen, trial = self.leader(), Trial(candidate)
        if not self.has_time():
            return trial
        bar = chosen.point.score if chosen and not least else -math.inf
        settings = replace(self.settings, **candidate)
        race = Race(trial, settings, self.problem.classes, self.folds(settings), self.held, self.seed)
        self.trials.append(trial)
        try:
            trial.outcome = self._run(race, trial.points, self.fixed_rounds or most, least, bar, tick, rival)
        except Unscorable as refusal:  # such as Poisson deviance, of a negative prediction
            trial.outcome, self.refusal = "could not be scored", refusal
        return trial

    def _leads(self, points: list[Point], rival: Trial) -> bool:
        best, other = (max(own[: len(points)], key=lambda point: point.score) for own in (points, rival.points))
        return points[-1].rounds < _FEWEST_ROUNDS or best.score > other.score + self._doubt(other.score)

    def _run(
        self, race: Race, points: list[Point], most: int, least: int, bar: float, tick: Callable[[], None],
        rival: Trial | None,
    ) -> str:  # fmt: skip
        for rounds in _ladder(most):
            more = points[-1].seconds * (rounds / points[-1].rounds - 1) if points else 0.0
            if points and not self.has_time(more * (1 + self._refit_share)):
                return "out of time"
            if (point := race.advance(rounds, tick)) is None:
                break
            points.append(point)
            verdict = "dropped" if rival and not self._leads(points, rival) else _verdict(points, bar, len(self.held.y))
            if verdict == "dropped" or (verdict and not self.fixed_rounds and rounds >= least):
                return verdict
        return "finished"
