"""Trying candidates in turn, dropping the hopeless, and training the best on every row."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.trainer import Progress, threads_for
from stumpwise.boosting.training import train
from stumpwise.boosting.tuning.candidates import (
    FINE_STEP,
    Candidate,
    candidates,
    leaf_count,
    slower,
)
from stumpwise.boosting.tuning.losses import ConstantScorer, suited_losses
from stumpwise.boosting.tuning.trials import Fold, Point, Race, Scorer, Split, Trial, Unscorable, default_splits
from stumpwise.core.checks import conflict
from stumpwise.core.model import Model
from stumpwise.core.sampling import SEED_LIMIT

MOST_ROUNDS = 2000
_GROWTH = 1.4  # of the rounds between scorings; the curve is flat near its best
_FEWEST_ROUNDS = 12  # a smaller model that wins has mostly been lucky
_LEAST_TRIED = 40  # rounds, before a candidate may be called finished
_PROGRESS = 0.002  # the least relative gain that is worth going on for
_STEADY_ROWS = 2000  # with this many scored, one step without progress is no accident
_HOPE = 2.0  # a candidate is dropped if this many times its latest gain would not bring it level
_TIED = 0.002
_MOST_TO_REFINE = 1000  # rounds times classes, in a winner that is tried again at a lower rate
_CLEARLY = 0.5  # a relative loss of this over the root of the rows scored is more than chance


@dataclass(frozen=True)
class SearchResult:
    model: Model
    best_params: dict[str, Any]
    settings: Settings  # with those parameters
    trials: list[Trial]
    best: Trial
    point: Point


def _ladder(limit: int) -> Iterator[int]:
    rounds = 1
    while rounds < limit:
        yield rounds
        rounds = max(3 * rounds, 4) if rounds < 10 else round(_GROWTH * rounds)
    yield limit


def _verdict(points: Sequence[Point], bar: float, scored: int) -> str | None:
    """Why a trial should end here, if it should. `bar` is the others' best score, and `scored` counts the rows."""
    if len(points) < 5:
        return None
    patience, progress = 1 if scored >= _STEADY_ROWS else 2, max(_PROGRESS, _CLEARLY / 3 / math.sqrt(scored))
    # A scorer such as accuracy moves in jumps, so the loss says whether there is progress.
    earlier, lately = min(point.loss for point in points[:-patience]), min(point.loss for point in points[-patience:])
    best, gain = max(point.score for point in points), max(points[-1].score - points[-3].score, 0.0)
    if best + _HOPE * gain < bar - 2 * _TIED * abs(bar):
        return "dropped"
    return "finished" if points[-1].rounds >= _LEAST_TRIED and lately >= earlier * (1 - progress) else None


class _Search:
    def __init__(
        self,
        settings: Settings,
        problem: Problem,
        folds: Sequence[Fold],
        seed: int,
        scorer: Scorer | None,
        rounds: int,
        deadline: float,
    ) -> None:
        """`rounds` is the number that the user set, or 0."""
        self._settings, self._problem, self._folds, self._seed, self._scorer = settings, problem, folds, seed, scorer
        self._rounds, self._deadline, self.trials = rounds, deadline, list[Trial]()
        self.refusal: Unscorable | None = None
        self._refit_share = len(problem.data.y) / sum(len(fold.train.y) for fold in folds)
        self._scored = sum(len(fold.rows) for fold in folds)

    def _eligible(self, trial: Trial, point: Point) -> bool:
        last = point is trial.points[-1]
        # The temperature and score of fewer rounds say nothing of the number that the user set.
        return last and trial.outcome == "finished" if self._rounds else last or point.rounds >= _FEWEST_ROUNDS

    def choice(self, among: Sequence[Trial] = ()) -> tuple[Trial, Point] | None:
        """The simplest of those that tie for the best score: the smallest trees, then the fewest."""
        found = [
            (trial, point) for trial in among or self.trials for point in trial.points if self._eligible(trial, point)
        ]
        if not found:
            return None
        best = max(point.score for _, point in found)
        tied = [(trial, point) for trial, point in found if point.score >= best - _TIED * abs(best)]
        return min(tied, key=lambda pair: (leaf_count(pair[0].candidate), pair[1].rounds, -pair[1].score))

    def refined(self) -> tuple[Trial, Point] | None:
        """The choice, or the same at a lower rate. That is steadier, so it stands unless it does clearly worse."""
        chosen, count = self.choice(), len(self.trials)
        if not chosen or not (finer := slower(chosen[0].candidate)):
            return chosen
        rounds, score = chosen[1].rounds, chosen[1].score
        if rounds * max(2, len(self._problem.classes)) <= _MOST_TO_REFINE:
            self.attempt(finer, least=min(FINE_STEP * rounds // 2, MOST_ROUNDS))
        if len(self.trials) == count or not (other := self.choice(self.trials[count:])):
            return chosen
        doubt = 0.0 if self._rounds else _CLEARLY / math.sqrt(self._scored) * abs(score)
        return other if other[1].score > score - doubt else chosen

    def _has_time(self, needed: float) -> bool:
        """Whether that many seconds leave enough to train the best so far on every row."""
        chosen = self.choice()
        return not chosen or time.monotonic() + needed + chosen[1].seconds * self._refit_share < self._deadline

    def attempt(self, candidate: Candidate, least: int = 0) -> None:
        """Given a `least` number of rounds, it is neither dropped nor ended before them."""
        if not self._has_time(0):
            return
        chosen, trial = self.choice(), Trial(candidate)
        bar = chosen[1].score if chosen and not least else -math.inf
        race = Race(replace(self._settings, **candidate), self._problem, self._folds, self._seed, self._scorer)
        self.trials.append(trial)
        for rounds in _ladder(self._rounds or MOST_ROUNDS):
            last = trial.points[-1] if trial.points else None
            if last and not self._has_time(last.seconds * (rounds / last.rounds - 1) * (1 + self._refit_share)):
                trial.outcome = "out of time"
                return
            try:
                point = race.advance(rounds)
            except Unscorable as refusal:  # such as Poisson deviance, of a negative prediction
                trial.outcome, self.refusal = "could not be scored", refusal
                return
            if point is None:
                break
            trial.points.append(point)
            verdict = _verdict(trial.points, bar, self._scored)
            if verdict == "dropped" or (verdict and not self._rounds and rounds >= least):
                trial.outcome = verdict
                return
        trial.outcome = "finished"


def _losses(settings: Settings, fixed: Collection[str], scorer: ConstantScorer | None) -> Sequence[Candidate | None]:
    if settings.task.has_classes:
        return [None]
    return [{"algorithm": settings.algorithm}] if "algorithm" in fixed else suited_losses(scorer)


def search(
    settings: Settings,
    problem: Problem,
    fixed: Collection[str],
    *,
    time_limit: float | None = None,
    progress: Progress | None = None,
    splits: Sequence[Split] | None = None,
    scorer: Scorer | None = None,
    constant_scorer: ConstantScorer | None = None,
) -> SearchResult:
    """`fixed` names the settings that are not to be searched. `progress` counts candidates.

    `constant_scorer` is the same scorer, in the form that shows which regression losses suit it.
    """
    if settings.multi_class != "native":
        raise conflict(f"multi_class={settings.multi_class!r}", "a search", "it boosts all classes together")
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a number of seconds above 0, not {time_limit!r}")
    problem = problem.keyed()
    deadline = time.monotonic() + (time_limit or math.inf)
    data = problem.data
    seed = settings.random().randint(SEED_LIMIT)
    tried = candidates(settings, problem, fixed, _losses(settings, fixed, constant_scorer))
    rounds = settings.n_estimators if "n_estimators" in fixed else 0
    report = progress or (lambda done, total: None)
    with threads_for(data.X, settings.n_jobs, 4) as threads:
        binning = replace(settings, **tried[0])
        folds = [Fold.of(binning, problem, split, threads) for split in splits or default_splits(problem, seed)]
        state = _Search(settings, problem, folds, seed, scorer, rounds, deadline)
        for number, candidate in enumerate(tried):
            report(number, len(tried) + 2)
            state.attempt(candidate)
        report(len(tried), len(tried) + 2)
        chosen, trials, refusal = state.refined(), state.trials, state.refusal
    del state, folds  # the refit needs their memory
    if chosen is None:
        raise refusal or ValueError(
            "no learner did better than chance on these folds, so there is nothing to choose from"
        )
    report(len(tried) + 1, len(tried) + 2)
    best_params: dict[str, Any] = chosen[0].candidate | ({} if rounds else {"n_estimators": chosen[1].rounds})
    settings = replace(settings, **best_params)
    return SearchResult(train(settings, problem), best_params, settings, trials, *chosen)
