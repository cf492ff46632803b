"""Whether some rows are fit to add rounds on. New rounds answer to those rows alone, and may undo all the rest."""

from dataclasses import replace

import numpy as np

from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.training import train
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.tasks import Task
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

ROWS_NOTE = "training_rows"  # in the notes of a model whose learners do not count their rows

_COMPARED_TREES = 20
_COMPARABLE = 0.5  # of the old rows, that must have a counterpart among the new
_INCLUDED = 0.9  # with this share matched, the old rows may be among the new
_NOTICEABLE = 10  # rows, whose absence is no accident
_LEAST_RIGHT = 0.7  # of the rows that the model's own probabilities expect it to get right
_NEAR, _LEAST_NEAR = 0.25, 0.03  # bell-shaped errors have 13% within a quarter of the median error
_FEWEST_TO_TRY = 500  # rows; on fewer, a trial cannot tell a loss of one point from chance
_FOLDS = 3
_CAUTION = 1.5  # standard errors
_MOST_LOST = 0.01  # of accuracy or R²


def wrong_rows(task: Task, choices: Array, y: Array) -> Array:
    """For regression, those that are off by more than rounding."""
    if not task.has_classes:
        return np.abs(choices - y) > 1e-9 * np.maximum(np.abs(y).max(), np.abs(choices).max())
    return (choices != y).reshape(len(y), -1).any(axis=1)


def rows_trained_on(model: Model) -> float:
    """As far as its trees tell; 0 if nothing does."""
    if not isinstance(model.learners, Forest):
        return model.notes.get(ROWS_NOTE, 0)
    most = model.learners.nodes["rows"][model.learners.starts[:-1]].max()
    return float(most / model.parameters.get("subsample", 1))


def _overlap(model: Model, data: Dataset) -> tuple[float, float]:
    """The share of the old rows that have a row of their own among these, in the same leaf; and the share that would
    have, were these as many."""
    forest, n_rows = model.learners, len(data.y)
    if not isinstance(forest, Forest):
        return min(1.0, n_rows / (rows_trained_on(model) or 1)), 1.0
    matched = alike = 1.0
    for number in np.unique(np.linspace(0, len(forest) - 1, _COMPARED_TREES).astype(int)).tolist():
        tree = forest[number]
        old = tree.nodes["rows"][tree.leaves]
        new = np.bincount(tree.find_leaves(data.X), minlength=len(old))
        matched = min(matched, np.minimum(old, new).sum() / old.sum())
        expected = old * n_rows / old.sum()
        alike = min(alike, 1 - np.maximum(expected - new, 0)[expected >= _NOTICEABLE].sum() / n_rows)
    return matched, alike


def _lacks_a_class(model: Model, data: Dataset, raw_scores: Array) -> bool:
    """One that the model often predicts for these rows, and that new rounds would teach it to forget."""
    if not model.link.task.one_class_each:
        return False
    predicted = np.bincount(model.link.choices(raw_scores), minlength=len(model.link.classes))
    return bool((np.delete(predicted, np.unique(data.y)) >= _NOTICEABLE).any())


def _mostly_mistakes(model: Model, data: Dataset, raw_scores: Array, matched: float) -> bool:
    link, choices = model.link, model.link.choices(raw_scores)
    # Where the old rows are among them, it is enough that those are mostly right.
    judged = min(1.0, rows_trained_on(model) / len(data.y) or 1.0) if matched >= _INCLUDED else 1.0
    if not link.task.has_classes:
        if matched >= _INCLUDED and judged >= _INCLUDED**2:  # the old rows again, whatever their errors' shape
            return False
        errors = np.abs(choices - data.y)
        return bool((errors <= _NEAR * np.median(errors)).mean() < _LEAST_NEAR * judged)
    if not link.calibrated:
        return False
    chances = link.probabilities(raw_scores)
    expected = np.maximum(chances, 1 - chances).prod(axis=1) if link.task.many_labels else chances.max(axis=1)
    right = ~wrong_rows(link.task, choices, data.y)
    return bool(right @ data.weights < _LEAST_RIGHT * judged * (expected @ data.weights))


def _lost_in_trial(settings: Settings, problem: Problem, previous: Model, raw_scores: Array) -> float:
    """The accuracy or R² that going on may cost, by cross-validation on the new rows."""
    data, link = problem.data, previous.link
    settings = replace(settings, random_state=0)  # so as not to use up the caller's generator
    if link.task.has_classes:
        settings = replace(settings, calibration="training")
    folds, after = np.random.default_rng(0).permutation(len(data.y)) % _FOLDS, np.empty_like(raw_scores)
    for fold in range(_FOLDS):
        rest = Problem(
            problem.schema, problem.classes, data.take(np.flatnonzero(folds != fold)), None, problem.validation
        )
        held = np.flatnonzero(folds == fold)
        after[held] = Predictor(train(settings, rest, previous=previous)).raw_scores(data.X[held], settings.n_jobs)
    before, after = (link.task.errors(link.choices(scores), data.y) for scores in (raw_scores, after))
    lost = (1.0 * after - before).reshape(len(data.y), -1).mean(axis=1) * data.weights / data.weights.mean()
    most = float(lost.mean() + _CAUTION * lost.std() / np.sqrt(len(lost)))
    return most if link.task.has_classes else most / (data.y.var() or 1.0)


def why_unprotected(settings: Settings, problem: Problem, previous: Model) -> str | None:
    """Why more rounds on these rows would damage the model on others, if they would."""
    data, n_rows = problem.data, len(problem.data.y)
    raw_scores = Predictor(previous).raw_scores(data.X, settings.n_jobs)
    if previous.link.task.many_labels != (data.y.ndim == 2) or data.y.shape[1:] not in ((), raw_scores.shape[1:]):
        return None  # training refuses these in words of its own
    matched, alike = _overlap(previous, data)
    if _mostly_mistakes(previous, data, raw_scores, matched):
        return f"the model gets far more of these {n_rows:,} rows wrong than it usually does"
    if _lacks_a_class(previous, data, raw_scores):
        return f"these {n_rows:,} rows lack a class that the model often predicts"
    if matched >= _COMPARABLE:
        return None
    standing = f"these {n_rows:,} rows stand for only {matched:.0%} of those that the model was trained on"
    # A trial on rows from one corner would see nothing amiss.
    if n_rows < _FEWEST_TO_TRY or alike < _INCLUDED**2 or not isinstance(previous.learners, Forest):
        return standing
    if (lost := _lost_in_trial(settings, problem, previous, raw_scores)) > _MOST_LOST:
        measure = "accuracy" if previous.link.task.has_classes else "R²"
        return f"{standing}, and a trial on them shows that {measure} may fall by {lost:.3f}"
    return None
