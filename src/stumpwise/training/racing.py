"""Trying trees' settings in turn, and dropping the hopeless."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stumpwise.additive.blend import folds_for
from stumpwise.additive.design import Folds, arranged
from stumpwise.algorithms.base import Algorithm
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.loop import Run, TreeSource, make_link
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.boosting.train import assemble
from stumpwise.data.dataset import Dataset
from stumpwise.data.splitter import Split
from stumpwise.models.model import Link, Model, Round
from stumpwise.models.temperature import fit_temperature
from stumpwise.models.thresholds import with_threshold
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.training.candidates import Candidate, leaf_count
from stumpwise.tree.predictor import Predictor

# MERGED tuning.folds: The rows that candidates are trained and scored on.


_ENOUGH_HELD = 2000  # rows, for two classes; with more classes each row tells more
_MOST_HELD = 50_000
_MOST_BAGS = 20


class Fold(NamedTuple):
    train: Dataset
    trees: TreeSource  # binned once for all candidates
    rows: Array
    held: Dataset
    encoder: TargetEncoder

    @classmethod
    def of(cls, settings: Settings, problem: Problem, split: Split, threads: ThreadPool) -> "Fold":
        part = problem.take(split[0])
        encoder = TargetEncoder(part, settings)
        train, held = encoder.training_rows(part.data), encoder.other_rows(problem.data.take(split[1]))
        return cls(train, encoder.trees(train.X, settings, threads), split[1], held, encoder)


class BinnedFolds:
    """The folds as the latest candidate needed them. Only another way of splitting categories bins them anew."""

    def __init__(self, problem: Problem, splits: Sequence[Split], threads: ThreadPool) -> None:
        self._problem, self.splits, self._threads = problem, splits, threads
        self._made: dict[str, list[Fold]] = {}

    def __call__(self, settings: Settings) -> list[Fold]:
        if (way := settings.category_splits) not in self._made:
            self.clear()
            self._made[way] = [Fold.of(settings, self._problem, split, self._threads) for split in self.splits]
        return self._made[way]

    def clear(self) -> None:
        self._made.clear()


def default_splits(problem: Problem, seed: int) -> tuple[list[Split], Folds]:
    """The first of the additive model's folds: as many as hold enough rows."""
    folds, everyone = folds_for(problem, seed), np.arange(len(problem.data.y))
    if folds.count == 1:
        return [(everyone, everyone)], folds
    wanted = _ENOUGH_HELD / math.sqrt(max(1.0, len(problem.classes) / 2))
    held = [folds.rows(k) for k in range(folds.count) if folds.starts[k] < wanted]
    return [(np.delete(everyone, rows), rows[:: math.ceil(len(rows) / _MOST_HELD)]) for rows in held], folds


def as_folds(problem: Problem, splits: Sequence[Split]) -> Folds | None:
    """None unless each row is scored once, by a model of all the other folds.

    Any other splits, such as those in time order, forbid something that the additive model's bags would do.
    """
    everyone, folds = np.arange(len(problem.data.y)), np.zeros(len(problem.data.y), np.intp)
    if len(splits) > _MOST_BAGS or not np.array_equal(np.sort(np.concatenate([held for _, held in splits])), everyone):
        return None
    for number, (train, held) in enumerate(splits):
        if not np.array_equal(np.sort(np.append(train, held)), everyone):
            return None
        folds[held] = number
    return arranged(problem.splitter, folds)


# MERGED tuning.trials: Scoring models out of fold, and one candidate boosted on every fold in step.


Scorer = Callable[[Model, Array], float]  # of a model on some rows; higher is better


class Unscorable(ValueError):
    """The scorer refused a model, or gave it NaN."""


class Scores(NamedTuple):
    score: float  # the scorer's, or else minus the loss
    loss: float  # log loss, or the regression algorithm's own
    by_fold: list[float]


class OutOfFold:
    """The rows that are scored, fold after fold."""

    def __init__(self, problem: Problem, rows: Sequence[Array], scorer: Scorer | None, threshold: float | None) -> None:
        self.rows, self._scorer, self._threshold = rows, scorer, threshold
        self.y, self.weights = (part[np.concatenate(rows)] for part in (problem.data.y, problem.data.weights))
        self._folds = np.repeat(np.arange(len(rows)), list(map(len, rows)))

    def temperature(self, link: Link, raw_scores: Array, guess: float) -> float:
        """The best, to three digits, since people will type it."""
        if not link.calibrated:
            return 1.0
        evidence = len(link.classes) if link.task.one_class_each else 1  # as for side models
        return float(f"{fit_temperature(raw_scores, self.y, self.weights, guess, evidence=evidence)[0]:.3g}")

    def losses(self, algorithm: Algorithm, logits: Array) -> Array:
        """Each fold's part of the mean loss."""
        return np.bincount(self._folds, algorithm.losses(logits, self.y) * self.weights) / self.weights.sum()

    def surely_lower(self, algorithm: Algorithm, logits: Array, others: Array) -> bool:
        """Whether a loss is lower than another by two standard errors of the rows' differences."""
        gains = (algorithm.losses(others, self.y) - algorithm.losses(logits, self.y)) * self.weights
        return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))

    def scores(self, algorithm: Algorithm, logits: Array, model_of: Callable[[int], Model]) -> Scores:
        """`logits` come from the folds' models, which only a scorer needs."""
        losses = self.losses(algorithm, logits)
        loss = float(losses.sum())
        if not self._scorer:
            return Scores(-loss, loss, (-losses * self.weights.sum() / np.bincount(self._folds, self.weights)).tolist())
        scores = [self._scorer(with_threshold(model_of(k), self._threshold), rows) for k, rows in enumerate(self.rows)]
        if np.isnan(scores).any():
            raise Unscorable("scoring gave NaN on a fold, which may be too small or lack a class")
        return Scores(float(np.mean(scores)), loss, scores)


class Point(NamedTuple):
    """How some settings do out of fold."""

    params: Candidate
    rounds: int
    scores: Scores
    seconds: float
    temperature: float = 1.0
    logits: Array = np.empty(0)

    @property
    def score(self) -> float:
        return self.scores.score


class _FoldRun(NamedTuple):
    """What one fold's model is made from. It keeps none of the run's working arrays."""

    encoder: TargetEncoder
    link: Link
    rounds: list[Round]

    def encoded(self, rounds: slice) -> Model:
        return assemble(self.encoder.schema, self.link, [self.rounds[rounds]], "n_estimators")


@dataclass
class Trial:
    candidate: Candidate
    points: list[Point] = field(default_factory=list)
    outcome: str = "running"
    grown: list[_FoldRun] = field(default_factory=list)

    def model(self, fold: int, rounds: int, temperature: float) -> Model:
        model = self.grown[fold].encoder.to_sets(self.grown[fold].encoded(slice(rounds)))
        return replace(model, link=replace(model.link, temperature=temperature))


class Race:
    """The runs behind a trial."""

    def __init__(
        self, trial: Trial, settings: Settings, classes: Array, folds: Sequence[Fold], held: OutOfFold, seed: int
    ) -> None:
        """`settings` have the trial's candidate in them."""
        self._trial, self._settings, self._folds, self._held = trial, settings, folds, held
        self._runs: list[Run] = []
        for k, fold in enumerate(folds):
            link = make_link(settings, classes, fold.train)
            self._runs.append(Run(settings, link, fold.train, fold.trees, np.random.RandomState(seed + k)))
            trial.grown.append(_FoldRun(fold.encoder, link, self._runs[-1].rounds))
        self._raw_scores = [
            np.tile(run.link.base, (len(fold.rows), 1)) for run, fold in zip(self._runs, folds, strict=True)
        ]
        self._started, self._temperature = time.monotonic(), 0.0

    def advance(self, rounds: int, tick: Callable[[], None]) -> Point | None:
        """Boost every fold up to that many rounds, and score them. Return None if no fold could go on."""
        before = [len(run.rounds) for run in self._runs]
        for k, run in enumerate(self._runs):
            run.advance(rounds, lambda _: tick())
            if len(run.rounds) > before[k]:
                self._catch_up(k, before[k])
        after = [len(run.rounds) for run in self._runs]
        return self._point(max(after)) if after != before and min(after) else None

    def _catch_up(self, k: int, scored: int) -> None:
        grown, X, n_jobs = self._trial.grown[k], self._folds[k].held.X, self._settings.n_jobs
        if grown.link.combine == "sum":
            self._raw_scores[k] += Predictor(grown.encoded(slice(scored, None))).raw_scores(X, n_jobs) - grown.link.base
        else:
            self._raw_scores[k] = Predictor(grown.encoded(slice(None))).raw_scores(X, n_jobs)

    def _point(self, rounds: int) -> Point:
        algorithm, given = self._runs[0].algorithm, self._settings.calibration
        raw_scores = np.concatenate(self._raw_scores)
        params = self._trial.candidate | {"n_estimators": rounds}
        if isinstance(given, str):
            given = self._held.temperature(algorithm.link, raw_scores, self._temperature)
            if algorithm.link.calibrated:  # the score is that of this very temperature
                params["calibration"] = given
        self._temperature, logits = given, raw_scores * given
        scores = self._held.scores(algorithm, logits, lambda k: self._trial.model(k, rounds, self._temperature))
        return Point(params, rounds, scores, time.monotonic() - self._started, given, logits)


# MERGED tuning.racing: Trying trees' settings in turn, and dropping the hopeless.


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
