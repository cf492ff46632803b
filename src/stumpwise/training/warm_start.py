"""Going on from a finished model: Python's `warm_start`, `--continue` and `--mend`, on one machine or a cluster."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stumpwise import algorithms
from stumpwise.additive.blend import for_later_trees
from stumpwise.additive.settings import AdditiveSettings
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import FEW_CATEGORIES, Problem, out_of_fold
from stumpwise.boosting.train import train
from stumpwise.data.dataset import Dataset
from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.models.thresholds import with_threshold
from stumpwise.parameters import Mention, ParameterError, PythonOnly, conflict
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.term_trees import lowered

# MERGED boosting.continuing: Whether some rows are fit to add rounds on. New rounds answer to those rows alone, and may
# undo all the rest.


_COMPARED_TREES = 10
_COMPARABLE = 0.5  # times as many rows as the old ones
_NEARLY_ALL = 0.8
_CHANCE = 3  # standard deviations of a count
_NOTICEABLE = 10  # rows, whose absence is no accident
_LEAST_RIGHT = 0.7  # of the rows that the model's own probabilities expect it to get right
_NEAR, _LEAST_NEAR = 0.25, 0.03  # bell-shaped errors have 13% within a quarter of the median error
_FEWEST_TO_TRY = 30  # rows
_FEWEST_TO_CLEAR = 500  # rows; on fewer, a trial cannot rule out a loss of one point
_FOLDS, _FOLDS_IF_FEW, _FEW = 3, 10, 2000  # few rows do more harm if a third of them is held out
_CAUTION = 1.5  # standard errors
_MOST_LOST = 0.01  # of accuracy or R²


def wrong_rows(task: Task, choices: Array, y: Array) -> Array:
    """For regression, those that are off by more than rounding."""
    if not task.has_classes:
        return np.abs(choices - y) > 1e-9 * np.maximum(np.abs(y).max(), np.abs(choices).max())
    return (choices != y).reshape(len(y), -1).any(axis=1)


def rows_trained_on(model: Model) -> float:
    """As far as its terms and trees tell; 0 if nothing does."""
    if not isinstance(model.learners, Forest):
        return model.n_rows
    roots = model.learners.nodes["rows"][model.learners.starts[:-1]] / model.parameters.get("subsample", 1)
    return float(max([roots.max(initial=0), *(term.rows.sum() for term in model.terms)]))


def summed_upwards(tree: Tree, counts: Array) -> Array:
    """Fill in each split's entry as the sum of its children's."""
    splits = np.flatnonzero(tree.nodes["column"] >= 0)[::-1]
    for node, left in zip(splits.tolist(), tree.nodes["left"][splits].tolist(), strict=True):
        counts[node] = counts[left] + counts[left + 1]
    return counts


def _node_counts(model: Model, tree: Tree, data: Dataset) -> tuple[Array, Array]:
    """How many old rows and how many of these reach each node, the root first.

    Nodes below a split on many categories are left out: in training, other rows' targets decided each row's side.
    """
    nodes, categories = tree.nodes, model.schema.categories
    new, steady = summed_upwards(tree, np.bincount(tree.apply(data.X), minlength=len(nodes))), np.ones(len(nodes), bool)
    for k, (column, left) in enumerate(nodes[["column", "left"]].tolist()):
        if column >= 0:
            steady[left : left + 2] = steady[k] and len(categories.get(column, ())) <= FEW_CATEGORIES
    return nodes["rows"][steady].round(6), new[steady]  # an empty cell of an additive term holds a trace of a row


def _draws_rows(model: Model) -> bool:
    """Whether its trees grew on rows drawn by weight, and so count a hard row many times."""
    return algorithms.of(model.link).resamples(model.parameters.get("resample", "auto"))


def _covers(model: Model, tree: Tree, data: Dataset) -> bool:
    """Whether the rows that this tree grew on can all be among these."""
    old, new = _node_counts(model, tree, data)
    share = model.parameters.get("subsample", 1)
    fewest = (old[0] - (_CHANCE + 1) * np.sqrt(old[0] * (1 - share))) / share
    return bool(len(data.y) >= fewest and (new >= (old > 0 if _draws_rows(model) else old)).all())


def _includes_old_rows(model: Model, data: Dataset) -> bool:
    """Those of the first rounds or of the last, which differ if the model was continued or mended."""
    if not isinstance(model.learners, Forest):
        return len(data.y) >= rows_trained_on(model)
    forest = lowered(model)
    old, new = _node_counts(model, forest[-1], data)
    if len(old) > 1 and np.array_equal(old, new):  # however few rounds were added on them
        return True
    numbers = range(len(forest))
    ends = (numbers[:_COMPARED_TREES], numbers[-_COMPARED_TREES:])
    return any(all(_covers(model, forest[number], data) for number in end) for end in ends)


def _share_unrepresented(model: Model, data: Dataset) -> float:
    """The largest share of the old rows that these fail to stand for in any node, beyond chance."""
    if not isinstance(model.learners, Forest):
        return 0.0
    forest, most = lowered(model), 0.0
    # The first tree to split on each column, since the rows may come from one corner of any; and some all along.
    firsts = np.sort(np.unique(forest.nodes["column"], return_index=True)[1])[: _COMPARED_TREES**2]
    along = np.linspace(0, len(forest) - 1, 2 * _COMPARED_TREES).astype(int)
    numbers = np.union1d(np.searchsorted(forest.starts, firsts, "right") - 1, along).tolist()
    for number in [0] if _draws_rows(model) else numbers:  # only the first draw is even
        old, new = _node_counts(model, forest[number], data)
        shares = old / old[0]
        chance = np.sqrt(shares * (1 - shares) * (1 / old[0] + 1 / new[0]))
        most = max(most, (shares - new / min(old[0], new[0]) - _CHANCE * chance).max())
    return most


def _lacks_a_class(model: Model, data: Dataset, raw_scores: Array) -> bool:
    """One that the model often predicts for these rows, and that new rounds would teach it to forget."""
    if not model.link.task.one_class_each:
        return False
    predicted = np.bincount(model.link.choices(raw_scores), minlength=len(model.link.classes))
    return bool((np.delete(predicted, np.unique(data.y)) >= _NOTICEABLE).any())


def _mostly_mistakes(model: Model, data: Dataset, raw_scores: Array, included: bool) -> bool:
    link, choices = model.link, model.link.choices(raw_scores)
    # Where the old rows are among them, it is enough that those are mostly right.
    judged = min(1.0, rows_trained_on(model) / len(data.y) or 1.0) if included else 1.0
    if included and judged >= _NEARLY_ALL:  # the old rows again, whatever their errors
        return False
    if not link.task.has_classes:
        errors = np.abs(choices - data.y)
        return bool((errors <= _NEAR * np.median(errors)).mean() < _LEAST_NEAR * judged)
    if not link.calibrated:
        return False
    chances = link.probabilities(raw_scores)
    expected = np.maximum(chances, 1 - chances).prod(axis=1) if link.task.many_labels else chances.max(axis=1)
    right = ~wrong_rows(link.task, choices, data.y)
    return bool(right @ data.weights < _LEAST_RIGHT * judged * (expected @ data.weights))


def _lost_in_trial(settings: Settings, problem: Problem, previous: Model) -> tuple[float, float]:
    """The accuracy or R² that going on costs and its standard error, by cross-validation on the new rows."""
    link = previous.link
    settings = replace(settings, random_state=0)  # so as not to use up the caller's generator
    if link.task.has_classes:
        settings = replace(settings, calibration="training")

    def continued(part: Problem, held: Dataset) -> Array:
        model = train(settings, replace(part, validation=problem.validation), previous=previous)
        return Predictor(model).raw_scores(held.X, settings.n_jobs)

    problem = problem.splittable()
    splits = problem.splitter.splits(_FOLDS_IF_FEW if len(problem.data.y) <= _FEW else _FOLDS, 0)
    rows, after = out_of_fold(problem, splits, continued, np.inf)
    data = problem.data.take(rows)
    before = Predictor(previous).raw_scores(data.X, settings.n_jobs)
    before, after = (link.task.errors(link.choices(scores), data.y) for scores in (before, after))
    lost = (1.0 * after - before).reshape(len(data.y), -1).mean(axis=1) * data.weights / data.weights.mean()
    if not link.task.has_classes:
        lost /= data.y.var() or 1.0
    return float(lost.mean()), float(lost.std() / np.sqrt(len(lost)))


def _why_other_rows_fail(settings: Settings, problem: Problem, previous: Model) -> str | None:
    """A batch of comparable size is refused on evidence of loss. A smaller one is taken on evidence of none."""
    n_rows = len(problem.data.y)
    size = n_rows / (rows_trained_on(previous) or 1)
    comparable, can_try = size >= _COMPARABLE, isinstance(previous.learners, Forest)
    if not comparable and (n_rows < _FEWEST_TO_CLEAR or not can_try):
        return f"these {n_rows:,} rows stand for only {size:.0%} of those that the model was trained on"
    # A trial on rows from one corner would see nothing amiss.
    if (absent := _share_unrepresented(previous, problem.data)) > 1 - (_COMPARABLE if comparable else _NEARLY_ALL):
        return f"these {n_rows:,} rows have none like {absent:.0%} of those that the model was trained on"
    if n_rows < _FEWEST_TO_TRY or not can_try:
        return None
    lost, error = _lost_in_trial(settings, problem, previous)
    if (lost - error if comparable else lost + _CAUTION * error) <= _MOST_LOST:
        return None
    measure = "accuracy" if previous.link.task.has_classes else "R²"
    trial = f"a trial on them does not keep the {measure} (it changes by {-lost:+.3f} ± {error:.3f})"
    return f"these {n_rows:,} rows lack the old ones, and {trial}"


def why_unprotected(settings: Settings, problem: Problem, previous: Model) -> str | None:
    """Why more rounds on these rows would damage the model on others, if they would."""
    if problem.counts is not None:  # the model may have counted the cases of a table of counts
        problem = problem.splittable()
    data, n_rows = problem.data, len(problem.data.y)
    previous = with_threshold(previous, None)  # the signs of damage are those of a model that seeks accuracy
    raw_scores = Predictor(previous).raw_scores(data.X, settings.n_jobs)
    if previous.link.task.many_labels != (data.y.ndim == 2) or data.y.shape[1:] not in ((), raw_scores.shape[1:]):
        return None  # training refuses these in words of its own
    included = n_rows >= _COMPARABLE * rows_trained_on(previous) and _includes_old_rows(previous, data)
    if _mostly_mistakes(previous, data, raw_scores, included):
        return f"the model gets far more of these {n_rows:,} rows wrong than it usually does"
    if _lacks_a_class(previous, data, raw_scores):
        return f"these {n_rows:,} rows lack a class that the model often predicts"
    return None if included else _why_other_rows_fail(settings, problem, previous)


# MERGED training.warm_start: Going on from a finished model: Python's `warm_start`, `--continue` and `--mend`, on one
# machine or a cluster.


MORE_ROUNDS = 50
_WARM_START = Mention("warm_start")


class UnrepresentativeRows(ParameterError):
    """New rounds answer to the new rows alone, and these do not stand for the old ones."""


def starting_model(model: Model) -> Model:
    """The model as one that trees can join. An additive one becomes a blend that has no trees yet."""
    if model.card:
        raise conflict(_WARM_START, "a scorecard", "it holds only points, so fit it anew")
    if model.method != "additive":
        return model
    options, n_classes = replace(AdditiveSettings.of(model), threshold=model.link.threshold), len(model.link.classes)
    if options.directions(model.schema, n_classes).any():
        raise conflict(_WARM_START, "a monotonic model", "trees would not keep to its directions, so fit it anew")
    settings = replace(options.settings(), additive_share=1.0, **for_later_trees(n_classes))
    return replace(model, method="boosting", parameters=settings.saved())


def inherited_settings(previous: Model, given: Mapping[str, Any]) -> Settings:
    """The model's own, as its loaded estimator shows them, except for those `given` and where it was trained."""
    fresh = {"n_estimators": previous.n_rounds + MORE_ROUNDS, "n_jobs": None, "device": "cpu", "warm_start": False}
    settings = replace(Settings.of(previous), **{**fresh, **given})
    if settings.n_estimators <= previous.n_rounds:
        reason = f" counts all rounds, and the model already has {previous.n_rounds:,}"
        raise ParameterError(Mention("n_estimators"), reason)
    return settings


def check_rows(settings: Settings, problem: Problem, previous: Model) -> None:
    """Refuse rows on which more rounds would make the model forget the others."""
    if reason := why_unprotected(settings, problem, previous):
        advice = (
            " Give the old rows together with the new, or to correct a few cases, call mend(X, y, X_old=..., y_old=...)"
        )
        raise UnrepresentativeRows(_WARM_START, f" would damage the model on other rows: {reason}.", PythonOnly(advice))
