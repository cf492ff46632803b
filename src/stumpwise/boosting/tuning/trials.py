"""One candidate, boosted on every fold in step and scored as it goes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stumpwise.boosting.evaluator import ValidationLoss
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.runs import Run, Trees, make_link
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.boosting.trainer import assemble, trees_for
from stumpwise.boosting.tuning.candidates import Candidate
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.splits import hold_out, stratified_folds
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

Split = tuple[Array, Array]  # rows to train on, and rows to score
Scorer = Callable[[Model, Array], float]  # of a model on some rows; higher is better

_MOST_HELD = 50_000


class Unscorable(ValueError):
    """The scorer refused a model, or gave it NaN."""


class Fold(NamedTuple):
    train: Dataset
    trees: Trees  # binned once for all candidates
    rows: Array
    held: Dataset
    encoder: TargetEncoder

    @classmethod
    def of(cls, settings: Settings, problem: Problem, split: Split, threads: ThreadPool) -> "Fold":
        part = problem.take(split[0])
        encoder = TargetEncoder(part, settings.n_jobs)
        train, held = encoder.training_rows(part.data), encoder.other_rows(problem.data.take(split[1]))
        return cls(train, trees_for(train.X, encoder.schema, settings, threads), split[1], held, encoder)

    def model(self, run: Run, first: int = 0) -> Model:
        """Of encoded rows, from a run's rounds since `first`."""
        return assemble(self.encoder.schema, run.link, [run.rounds[first:]], "n_estimators")


def default_splits(problem: Problem, seed: int) -> list[Split]:
    """Stratified folds, fewer as rows and classes grow; in the end one held-out part."""
    n_rows = len(problem.data.y)
    size = n_rows * max(1.0, len(problem.classes) / 3)
    if size > 12_000 and (held := hold_out(problem.data, min(0.2, _MOST_HELD / n_rows), seed)).any():
        return [(np.flatnonzero(~held), np.flatnonzero(held))]
    folds = stratified_folds(problem.data, 5 if size <= 4000 else 3, seed)
    if not folds.any():
        return [(np.arange(n_rows), np.arange(n_rows))]
    return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(folds.max() + 1)]


class Point(NamedTuple):
    """How a candidate does out of fold after some rounds."""

    rounds: int
    score: float  # the scorer's, or else minus the loss
    loss: float  # log loss at the best temperature, or mean squared error
    by_fold: list[float]
    seconds: float


@dataclass
class Trial:
    candidate: Candidate
    points: list[Point] = field(default_factory=list)
    outcome: str = "running"


class Race:
    """The runs behind a trial."""

    def __init__(
        self, settings: Settings, problem: Problem, folds: Sequence[Fold], seed: int, scorer: Scorer | None
    ) -> None:
        self._folds, self._scorer, self._n_jobs = folds, scorer, settings.n_jobs
        self._runs = [
            Run(
                settings,
                make_link(settings, problem.classes, fold.train),
                fold.train,
                fold.trees,
                np.random.RandomState(seed + k),
            )
            for k, fold in enumerate(folds)
        ]
        self._raw_scores = [
            np.tile(run.link.base, (len(fold.rows), 1)) for run, fold in zip(self._runs, folds, strict=True)
        ]
        y, self._weights = (np.concatenate([fold.held[part] for fold in folds]) for part in (1, 2))
        self._loss = ValidationLoss(self._runs[0].algorithm, Dataset(None, y, self._weights))
        self._started = time.monotonic()

    def advance(self, rounds: int) -> Point | None:
        """Boost every fold up to that many rounds, and score them. Return None if no fold could go on."""
        before = [len(run.rounds) for run in self._runs]
        for run, fold, raw_scores, first in zip(self._runs, self._folds, self._raw_scores, before, strict=True):
            run.advance(rounds)
            if len(run.rounds) > first and run.link.combine == "sum":
                raw_scores += Predictor(fold.model(run, first)).raw_scores(fold.held.X, self._n_jobs) - run.link.base
            elif len(run.rounds) > first:
                raw_scores[:] = Predictor(fold.model(run)).raw_scores(fold.held.X, self._n_jobs)
        after = [len(run.rounds) for run in self._runs]
        return self._point(max(after)) if after != before and min(after) else None

    def _point(self, rounds: int) -> Point:
        losses = self._loss.by_row(np.concatenate(self._raw_scores)) * self._weights
        by_fold = np.split(
            np.stack([losses, self._weights]), np.cumsum([len(f.rows) for f in self._folds[:-1]], dtype=int), 1
        )
        scores = [-float(part.sum() / weights.sum()) for part, weights in by_fold]
        loss = losses.sum() / self._weights.sum()
        score = -loss
        if self._scorer:
            models = [fold.encoder.to_sets(fold.model(run)) for run, fold in zip(self._runs, self._folds, strict=True)]
            models = [
                replace(model, link=replace(model.link, temperature=self._loss.temperature or 1.0)) for model in models
            ]
            scores = [self._scorer(model, fold.rows) for model, fold in zip(models, self._folds, strict=True)]
            score = np.mean(scores)
            if np.isnan(score):
                raise Unscorable("scoring gave NaN on a fold, which may be too small or lack a class")
        return Point(rounds, float(score), float(loss), scores, time.monotonic() - self._started)
