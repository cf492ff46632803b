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
from stumpwise.boosting.trainer import assemble
from stumpwise.boosting.tuning.candidates import Candidate
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.sampling import hold_out, uniforms
from stumpwise.core.tasks import Task
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

Split = tuple[Array, Array]  # rows to train on, and rows to score
Scorer = Callable[[Model, Array], float]  # of a model on some rows; higher is better

_MOST_HELD = 50_000


class Fold(NamedTuple):
    train: Dataset
    trees: Trees  # binned once for all candidates
    rows: Array
    held: Dataset


def default_splits(data: Dataset, task: Task, n_classes: int, seed: int) -> list[Split]:
    """Stratified folds, fewer as rows and classes grow; in the end one held-out part."""
    n_rows, groups = len(data.y), task.strata(data.y)
    size = n_rows * max(1.0, n_classes / 3)
    if size > 12_000 and (held := hold_out(groups, min(0.2, _MOST_HELD / n_rows), seed)).any():
        return [(np.flatnonzero(~held), np.flatnonzero(held))]
    count, fold = min(n_rows, 5 if size <= 4000 else 3), np.empty(n_rows, np.intp)
    fold[np.argsort(groups + uniforms(seed, -1, n_rows) / 2)] = np.arange(n_rows) % count
    if count == 1:
        return [(fold, fold)]
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]


class Point(NamedTuple):
    """How a candidate does out of fold after some rounds."""

    rounds: int
    score: float  # the scorer's, or else minus the loss
    loss: float  # log loss at the best temperature, or mean squared error
    temperature: float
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
        self._schema, self._folds, self._scorer, self._n_jobs = problem.schema, folds, scorer, settings.n_jobs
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

    def _model(self, run: Run, first: int = 0) -> Model:
        return assemble(self._schema, run.link, [run.rounds[first:]], "n_estimators")

    def advance(self, rounds: int) -> Point | None:
        """Boost every fold up to that many rounds, and score them. Return None if no fold could go on."""
        before = [len(run.rounds) for run in self._runs]
        for run, fold, raw_scores, first in zip(self._runs, self._folds, self._raw_scores, before, strict=True):
            run.advance(rounds)
            if len(run.rounds) > first and run.link.combine == "sum":
                raw_scores += Predictor(self._model(run, first)).raw_scores(fold.held.X, self._n_jobs) - run.link.base
            elif len(run.rounds) > first:
                raw_scores[:] = Predictor(self._model(run)).raw_scores(fold.held.X, self._n_jobs)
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
            models = [self._model(run) for run in self._runs]
            models = [
                replace(model, link=replace(model.link, temperature=self._loss.temperature or 1.0)) for model in models
            ]
            scores = [self._scorer(model, fold.rows) for model, fold in zip(models, self._folds, strict=True)]
            score = np.mean(scores)
            if np.isnan(score):
                raise ValueError("scoring gave NaN on a fold, which may be too small or lack a class")
        return Point(
            rounds, float(score), float(loss), self._loss.temperature or 1.0, scores, time.monotonic() - self._started
        )
