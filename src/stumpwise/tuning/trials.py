"""Scoring models out of fold, and one candidate boosted on every fold in step."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stumpwise.algorithms.base import Algorithm
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.runs import Run, make_link
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.boosting.trainer import assemble
from stumpwise.core.model import Link, Model, Round
from stumpwise.core.temperature import fit_temperature
from stumpwise.core.thresholds import with_threshold
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor
from stumpwise.tuning.candidates import Candidate
from stumpwise.tuning.folds import Fold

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
