"""Racing a search's candidates: boosting each on the folds, and dropping it as soon as it cannot win.

A boosted model contains all its shorter versions, so one run gives a candidate's whole validation curve. The
candidates run in turn, on folds that are binned once for them all. For each:

1. The folds are boosted side by side, up to the same number of rounds: 1, 4, 8, 12, and then 30% more each time.
2. The new trees' votes are added to the held-out rows' scores. Those are pooled over the folds, given their best
   temperature, and scored. That is one `CurvePoint` of the candidate's `Trial`.
3. The trial is dropped if twice its latest gain would not bring it level with the best so far. It is finished when its
   loss has stopped falling, and cut short if more rounds would leave no time for the final fit.

Scores within 0.2% of the best are tied. Among those the smallest trees win, and then the fewest rounds.

The file has the race first, then its trials, their scoring and the folds. `search.py` tells the stages of the search,
and what it was designed on.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stumpwise.additive.blend import blend_folds
from stumpwise.additive.design import Folds, folds_from_numbers
from stumpwise.algorithms.base import Algorithm
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.loop import Run, TreeSource, make_link, threads_for
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.boosting.train import assemble
from stumpwise.data.dataset import Dataset
from stumpwise.data.splitter import Split
from stumpwise.models.model import Link, Model, Round
from stumpwise.models.temperature import fit_temperature
from stumpwise.models.thresholds import with_threshold
from stumpwise.runtime.jobs import Jobs
from stumpwise.runtime.types import Array
from stumpwise.training.candidates import Candidate, leaf_count, telling_rows
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import RunningScores

Scorer = Callable[[Model, Array], float]  # of a model on the rows with these numbers; higher is better

TIE_TOLERANCE = 0.002  # relative to the best score; a smaller fall in the loss is not worth going on for either
_CHANCE = 0.5  # on n scored rows, a relative difference of up to this over the root of n is put down to chance
_ROUND_GROWTH = 1.3  # between scorings, which can be far apart because the curve is flat near its best
_FEWEST_ROUNDS = 8  # a smaller model that wins has mostly been lucky
_FEWEST_POINTS = 5  # before a trial's curve is judged
_ROUNDS_BEFORE_FINISHING = 20
_ROWS_FOR_NO_PATIENCE = 5000  # with this many scored, one step without a gain is no accident
_VERY_RARE = 50  # rows for each telling one, as when a class has 1% of them
_OPTIMISM = 2.0  # a trial is dropped if this many times its latest gain would not bring it level

_ENOUGH_SCORED = 1000  # rows; up to twice as many if a class is rare, and fewer if the classes are many
_FEWEST_SCORED_OF_RARE = 50  # rows outside the commonest class. With five, trees that memorise them can win by luck
_MOST_SCORED_IN_FOLD = 50_000
MOST_ADDITIVE_FOLDS = 20  # the additive model fits a bag for each, or a whole model


@dataclass
class Race:
    """The trials of one search, and the rules for ending and ranking them."""

    settings: Settings
    problem: Problem
    folds: BinnedFolds
    scored: ScoredRows
    seed: int
    fixed_rounds: int  # the number that the user set, or 0
    deadline: float  # on the clock of `time.monotonic`, and infinite without a time limit
    final_rows: int  # which may be more than the problem's
    trials: list[Trial] = field(default_factory=list)
    scoring_error: Unscorable | None = None  # the latest, to raise if no candidate can be scored

    def __post_init__(self) -> None:
        # The time of a fit on every row, as a multiple of the time on all the folds together.
        self._refit_cost = self.final_rows / sum(len(training) for training, _ in self.folds.splits)
        # A very rare class's few rows make the curve as noisy as a tiny table's, and it may then fall for long by luck.
        rarity = len(self.problem.data.y) / telling_rows(self.problem)
        self._n_telling = math.ceil(len(self.scored.y) / (rarity if rarity > _VERY_RARE else 1))
        # A part of a table tells only roughly what suits the whole, so small gains are not worth racing for.
        self._tolerance = TIE_TOLERANCE * math.sqrt(self.final_rows / len(self.problem.data.y))

    def try_candidate(
        self, candidate: Candidate, most_rounds: int, tick: Callable[[], None], least_rounds: int = 0,
        rival: Trial | None = None,
    ) -> Trial:  # fmt: skip
        """Run and record a trial, if there is time. `tick` is called after each round on each fold.

        Given `least_rounds`, it is never dropped for trailing the leader, and is not finished before so many rounds.
        Given a `rival`, it is dropped unless it stays clearly ahead of that, round for round.
        """
        leader, trial = self.leader(), Trial(candidate)
        if not self.has_time():
            return trial
        to_beat = leader.point.score if leader and not least_rounds else -math.inf
        settings = replace(self.settings, **candidate)
        runner = _TrialRunner(trial, settings, self.problem.classes, self.folds, self.scored, self.seed)
        self.trials.append(trial)
        limit = self.fixed_rounds or most_rounds
        try:
            trial.outcome = self._run_trial(runner, trial.points, limit, least_rounds, to_beat, tick, rival)
        except Unscorable as error:  # such as Poisson deviance, of a negative prediction
            trial.outcome, self.scoring_error = "could not be scored", error
        return trial

    def _run_trial(
        self, runner: _TrialRunner, points: list[CurvePoint], limit: int, least_rounds: int, to_beat: float,
        tick: Callable[[], None], rival: Trial | None,
    ) -> str:  # fmt: skip
        """Append to `points` until the trial ends, and return its outcome."""
        for rounds in _rounds_to_score(limit):
            if points:
                # The next rounds take time now, and again in the final fit if they win.
                seconds = points[-1].seconds * (rounds / points[-1].rounds - 1)
                if not self.has_time(seconds * (1 + self._refit_cost)):
                    return "out of time"
            point = runner.advance(rounds, tick)
            if point is None:
                break
            points.append(point)
            if (rival and not self._stays_ahead(points, rival)) or _cannot_catch_up(points, to_beat):
                return "dropped"
            may_finish = not self.fixed_rounds and rounds >= least_rounds
            if may_finish and _has_converged(points, self._n_telling, self._tolerance):
                break
        return "finished"

    def leader(self, among: Sequence[Trial] = ()) -> Leader | None:
        """The simplest of those that tie for the best score: the smallest trees, then the fewest rounds.

        By default all trials take part. None if no point can be chosen yet.
        """
        trials = among or self.trials
        entries = [Leader(trial, point) for trial in trials for point in trial.points if self._eligible(trial, point)]
        if not entries:
            return None
        best = max(entry.point.score for entry in entries)
        tied = [entry for entry in entries if entry.point.score >= best - self._tolerance * abs(best)]
        return min(tied, key=lambda entry: (leaf_count(entry.trial.candidate), entry.point.rounds, -entry.point.score))

    def prefer_unless_worse(self, trial: Trial, fallback: Leader) -> Leader:
        """The trial's best point, unless `fallback` beats it by more than chance."""
        preferred, score = self.leader([trial]), fallback.point.score
        if preferred and preferred.point.score > score - self._chance_margin(score):
            return preferred
        return fallback

    def refit_seconds(self, point: CurvePoint) -> float:
        """About how long the point's settings would take on every row."""
        return point.seconds * self._refit_cost

    def has_time(self, seconds: float = 0.0) -> bool:
        """Whether so many more seconds leave enough to train the leader on every row.

        There is always time until there is a leader. So with fixed rounds, one candidate runs them all.
        """
        if self.deadline == math.inf:
            return True
        leader = self.leader()
        return not leader or time.monotonic() + seconds + self.refit_seconds(leader.point) < self.deadline

    def _eligible(self, trial: Trial, point: CurvePoint) -> bool:
        is_last = point is trial.points[-1]
        if self.fixed_rounds:  # the temperature and score of fewer rounds say nothing of the number that the user set
            return is_last and trial.outcome == "finished"
        return is_last or point.rounds >= _FEWEST_ROUNDS

    def _chance_margin(self, score: float) -> float:
        """How far from this score another must be to differ clearly. With fixed rounds, any difference counts."""
        return 0.0 if self.fixed_rounds else _CHANCE / math.sqrt(len(self.scored.y)) * abs(score)

    def _stays_ahead(self, points: list[CurvePoint], rival: Trial) -> bool:
        """Whether a trial is too young to judge, or clearly better than the rival was after as many rounds."""
        best = max(point.score for point in points)
        rival_best = max(point.score for point in rival.points[: len(points)])
        return points[-1].rounds < _FEWEST_ROUNDS or best > rival_best + self._chance_margin(rival_best)


def _rounds_to_score(limit: int) -> Iterator[int]:
    """1, 4, 8, 12, 16, 21, 27 and so on, and last the limit."""
    rounds = 1
    while rounds < limit:
        yield rounds
        if rounds == 1:
            rounds = 4
        elif rounds < 10:
            rounds += 4
        else:
            rounds = round(_ROUND_GROWTH * rounds)
    yield limit


def _cannot_catch_up(points: Sequence[CurvePoint], to_beat: float) -> bool:
    """Whether even an optimistic guess at a trial's final score falls short of the best of the others."""
    if len(points) < _FEWEST_POINTS:
        return False
    best, latest_gain = max(point.score for point in points), max(points[-1].score - points[-3].score, 0.0)
    return best + _OPTIMISM * latest_gain < to_beat - 2 * TIE_TOLERANCE * abs(to_beat)


def _has_converged(points: Sequence[CurvePoint], n_scored: int, tolerance: float) -> bool:
    """Whether a trial's loss has stopped falling. Its score would not show that, since accuracy moves in jumps."""
    if len(points) < _FEWEST_POINTS or points[-1].rounds < _ROUNDS_BEFORE_FINISHING:
        return False
    # On few rows the curve is noisy, so a gain must be greater to count, and may take two steps to come.
    patience = 1 if n_scored >= _ROWS_FOR_NO_PATIENCE else 2
    least_gain = max(tolerance, _CHANCE / 3 / math.sqrt(n_scored))
    losses = [point.scores.loss for point in points]
    return min(losses[-patience:]) >= min(losses[:-patience]) * (1 - least_gain)


# One candidate's trial.


class CurvePoint(NamedTuple):
    """How a candidate does out of fold after some rounds. It becomes a row of `cv_results_`."""

    params: Candidate  # the candidate, with its rounds and temperature
    rounds: int
    scores: FoldScores
    seconds: float  # since the trial began, for all the folds together
    temperature: float = 1.0
    logits: Array = np.empty(0)  # the scored rows' raw scores times the temperature

    @property
    def score(self) -> float:
        return self.scores.score


@dataclass
class Trial:
    """A candidate's validation curve, and the trees behind it."""

    candidate: Candidate
    points: list[CurvePoint] = field(default_factory=list)
    outcome: str = "running"  # why it ended, as `cv_results_` shows it
    trees: list[_FoldTrees] = field(default_factory=list)  # for each fold

    @property
    def link(self) -> Link:
        """The first fold's. The others' differ only in their base scores."""
        return self.trees[0].link

    def gains_by_feature(self, n_features: int) -> Array:
        """What the first fold's splits gain on each of the problem's features. Encoded categories get nothing."""
        forest = self.trees[0].encoded_model(slice(None)).learners
        assert isinstance(forest, Forest)
        return np.bincount(forest.nodes["column"] + 1, forest.nodes["gain"], n_features + 1)[1 : n_features + 1]

    def model(self, fold: int, rounds: int, temperature: float) -> Model:
        """A fold's first rounds, as a model that reads the problem's own rows."""
        trees = self.trees[fold]
        model = trees.encoder.to_sets(trees.encoded_model(slice(rounds)))
        return replace(model, link=replace(model.link, temperature=temperature))


class Leader(NamedTuple):
    """The best point, and the trial that it belongs to."""

    trial: Trial
    point: CurvePoint


class _FoldTrees(NamedTuple):
    """What one fold's model is made from. It keeps none of the run's working arrays, so it can outlive the run."""

    encoder: TargetEncoder
    link: Link
    rounds: list[Round]  # the run's own list, which grows with it

    def encoded_model(self, rounds: slice) -> Model:
        """Some of the rounds, as a model that reads the rows as the encoder gives them."""
        return assemble(self.encoder.schema, self.link, [self.rounds[rounds]], "n_estimators")


class _TrialRunner:
    """A run of the boosting loop for each fold. They advance in step, side by side, and are scored together."""

    def __init__(
        self, trial: Trial, settings: Settings, classes: Array, folds: BinnedFolds, scored: ScoredRows,
        seed: int,
    ) -> None:  # fmt: skip
        """`settings` have the trial's candidate in them."""
        self._trial, self._settings, self._folds, self._scored = trial, settings, folds(settings), scored
        self._jobs = folds.jobs
        self._runs: list[Run] = []
        self._held_scores: list[RunningScores] = []  # of each fold's held-out rows
        for k, fold in enumerate(self._folds):
            link = make_link(settings, classes, fold.training)
            run = Run(settings, link, fold.training, fold.source, np.random.RandomState(seed + k))
            self._runs.append(run)
            self._held_scores.append(RunningScores(link, fold.held.X))
            trial.trees.append(_FoldTrees(fold.encoder, link, run.rounds))
        self._started, self._temperature = time.monotonic(), 0.0

    def advance(self, rounds: int, tick: Callable[[], None]) -> CurvePoint | None:
        """Boost every fold up to that many rounds, and score them. None if no fold could go on, or one has no round."""
        before = [len(run.rounds) for run in self._runs]

        def advance_fold(k: int) -> None:
            self._runs[k].advance(rounds, lambda _: tick())
            for step in self._runs[k].rounds[before[k] :]:
                self._held_scores[k].add_round(step)

        self._jobs.map(advance_fold, range(len(self._runs)))
        after = [len(run.rounds) for run in self._runs]
        if after == before or min(after) == 0:
            return None
        return self._score(max(after))

    def _score(self, rounds: int) -> CurvePoint:
        algorithm, raw_scores = self._runs[0].algorithm, np.concatenate([own.current() for own in self._held_scores])
        params = self._trial.candidate | {"n_estimators": rounds}
        if isinstance(self._settings.calibration, str):
            temperature = self._scored.best_temperature(algorithm.link, raw_scores, guess=self._temperature)
            if algorithm.link.calibrated:  # the score is that of this very temperature
                params["calibration"] = temperature
        else:
            temperature = self._settings.calibration
        self._temperature, logits = temperature, raw_scores * temperature
        scores = self._scored.scores(algorithm, logits, lambda fold: self._trial.model(fold, rounds, temperature))
        return CurvePoint(params, rounds, scores, time.monotonic() - self._started, temperature, logits)


# Scoring out of fold.


class Unscorable(ValueError):
    """The scorer refused a model, or gave it NaN."""


class FoldScores(NamedTuple):
    score: float  # the mean of the scorer's over the folds, or else minus the loss
    loss: float  # over all the scored rows: log loss, or the regression algorithm's own
    by_fold: list[float]  # like `score`


class ScoredRows:
    """The held-out rows of all the folds, end to end. The `logits` that its methods take are in that order."""

    def __init__(self, problem: Problem, rows: Sequence[Array], scorer: Scorer | None, threshold: float | None) -> None:
        self.rows, self.n_folds, self._scorer, self._threshold = rows, len(rows), scorer, threshold
        pooled = np.concatenate(rows)
        self.y, self.weights = problem.data.y[pooled], problem.data.weights[pooled]
        self._fold_of_row = np.repeat(np.arange(len(rows)), [len(held) for held in rows])

    def best_temperature(self, link: Link, raw_scores: Array, guess: float) -> float:
        """To three digits, since people will type it."""
        if not link.calibrated:
            return 1.0
        # As in `boosting.calibration`: out-of-fold rows need little smoothing, and Platt's adds up over many classes.
        evidence = len(link.classes) if link.task.one_class_each else 1
        temperature, _ = fit_temperature(raw_scores, self.y, self.weights, guess, evidence=evidence)
        return float(f"{temperature:.3g}")

    def losses(self, algorithm: Algorithm, logits: Array) -> Array:
        """Each fold's part of the mean loss, so that they add up to it."""
        return np.bincount(self._fold_of_row, algorithm.losses(logits, self.y) * self.weights) / self.weights.sum()

    def significantly_better(self, algorithm: Algorithm, logits: Array, others: Array) -> bool:
        """Whether `logits` have a lower loss than `others` by two standard errors of the rows' differences."""
        gains = (algorithm.losses(others, self.y) - algorithm.losses(logits, self.y)) * self.weights
        return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))

    def scores(self, algorithm: Algorithm, logits: Array, model_of_fold: Callable[[int], Model]) -> FoldScores:
        """`logits` come from the folds' models, which are built only if a user's scorer needs them."""
        losses = self.losses(algorithm, logits)
        loss = float(losses.sum())
        if not self._scorer:
            fold_weights = np.bincount(self._fold_of_row, self.weights)
            return FoldScores(-loss, loss, (-losses * self.weights.sum() / fold_weights).tolist())
        by_fold = [
            self._scorer(with_threshold(model_of_fold(fold), self._threshold), rows)
            for fold, rows in enumerate(self.rows)
        ]
        if np.isnan(by_fold).any():
            raise Unscorable("scoring gave NaN on a fold, which may be too small or lack a class")
        return FoldScores(float(np.mean(by_fold)), loss, by_fold)


# The folds.


def default_splits(problem: Problem, seed: int) -> tuple[list[Split], Folds]:
    """The splits to race on, and the additive model's folds. The splits are the first of those folds.

    A small table scores them all, and a large one only as many as hold enough rows.
    """
    folds, all_rows = blend_folds(problem, seed), np.arange(len(problem.data.y))
    if folds.count == 1:  # the rows cannot be parted
        return [(all_rows, all_rows)], folds
    rarity = len(all_rows) / telling_rows(problem)
    wanted = _ENOUGH_SCORED * min(max(rarity / 2, 1), 2) / math.sqrt(max(1.0, len(problem.classes) / 2))
    wanted = max(wanted, 2 * _FEWEST_SCORED_OF_RARE * rarity)
    splits = []
    for fold in range(folds.count):
        if folds.starts[fold] < wanted:
            held = folds.rows(fold)
            step = math.ceil(len(held) / _MOST_SCORED_IN_FOLD)
            splits.append((np.delete(all_rows, held), held[::step]))
    return splits, folds


def as_additive_folds(problem: Problem, splits: Sequence[Split]) -> Folds | None:
    """The splits as folds for the additive model. None unless each row is scored once, by a model of all the others."""
    all_rows = np.arange(len(problem.data.y))

    def has_each_row_once(parts: Sequence[Array]) -> bool:
        return np.array_equal(np.sort(np.concatenate(parts)), all_rows)

    if len(splits) > MOST_ADDITIVE_FOLDS or not has_each_row_once([held for _, held in splits]):
        return None
    fold_of_row = np.zeros(len(all_rows), np.intp)
    for fold, (training, held) in enumerate(splits):
        if not has_each_row_once([training, held]):
            return None
        fold_of_row[held] = fold
    return folds_from_numbers(problem.splitter, fold_of_row)


class _BinnedFold(NamedTuple):
    """One split's rows, with many categories encoded by the targets of its training rows alone."""

    training: Dataset
    held: Dataset
    source: TreeSource  # grows trees on the training rows, which it has binned
    encoder: TargetEncoder


class BinnedFolds:
    """The folds, binned once for all candidates. Only another way of splitting categories bins them anew."""

    def __init__(self, problem: Problem, splits: Sequence[Split], jobs: Jobs) -> None:
        self._problem, self.splits, self.jobs = problem, splits, jobs
        self._threads = [threads_for(problem.data.X, max(1, jobs.size // len(splits)), 4, jobs) for _ in splits]
        self._cache: dict[str, list[_BinnedFold]] = {}  # by `category_splits`; it holds only the latest

    def __call__(self, settings: Settings) -> list[_BinnedFold]:
        if settings.category_splits not in self._cache:
            self.clear()
            self._cache[settings.category_splits] = self.jobs.map(partial(self._bin, settings), range(len(self.splits)))
        return self._cache[settings.category_splits]

    def clear(self) -> None:
        self._cache.clear()

    def close(self) -> None:
        """End the folds' threads, and free their memory."""
        self.clear()
        for threads in self._threads:
            threads.close()

    def _bin(self, settings: Settings, fold: int) -> _BinnedFold:
        training_rows, held_rows = self.splits[fold]
        part = self._problem.take(training_rows)
        encoder = TargetEncoder(part, settings)
        training, held = encoder.training_rows(part.data), encoder.other_rows(self._problem.data.take(held_rows))
        return _BinnedFold(training, held, encoder.trees(training.X, settings, self._threads[fold]), encoder)
