"""Warm starts: adding rounds to a finished model, and refusing rows on which that would damage it.

New rounds fit only the rows that they are given, and may undo the model everywhere else. So those rows must stand for
the old ones. A held-out trial cannot decide that alone, since it too sees only the new rows: on adult it showed a gain
for a batch of mistakes, and for a batch of one class, that cost 0.67 and 0.59 of accuracy. The old rows are gone, but
the trees remember how many reached each node, and the new rows can be compared with those counts.

`_why_rounds_would_harm` goes through the stages:

1. A batch is refused if the model gets far more of it wrong than it expects to, or if it lacks a class that the model
   often predicts for it.
2. A batch that includes the old rows is taken. It must have at least as many rows in every node as they had.
3. Any other batch is refused if it comes from one corner of the data, and so leaves well-filled nodes nearly empty.
4. The rest are tried by cross-validation. A batch of at least half the old size is refused if it clearly loses more
   than 0.01 of accuracy or R². A smaller one needs 500 rows, and a trial that rules out such a loss.

A learner of the user's own keeps no counts and gets no trial, so beyond stage 1 only the batch's size is judged. To
correct a few cases, there is `mend.py`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stumpwise import algorithms
from stumpwise.additive.blend import parameters_for_added_trees
from stumpwise.additive.settings import AdditiveSettings
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import FEW_CATEGORIES, Problem, out_of_fold
from stumpwise.boosting.train import train
from stumpwise.data.dataset import Dataset
from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.models.thresholds import with_threshold
from stumpwise.parameters import Mention, ParameterError, PythonOnly, conflict, restored_parameters
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.term_trees import whole_forest

_ADDED_ROUNDS = 50  # by `stumpwise fit --continue`, unless a total is given
_WARM_START = Mention("warm_start")

_COMPARABLE_SIZE = 0.5  # times as many rows as the old ones
_NEARLY_ALL = 0.8

# Signs of a batch that was picked.
_LEAST_RIGHT = 0.7  # of the rows that the model's own probabilities expect it to get right
# In regression, bell-shaped errors have 13% within a quarter of the median error. A batch of mistakes has hardly any.
_SMALL_ERROR, _LEAST_SMALL_ERRORS = 0.25, 0.03
_NOTICEABLE_ROWS = 10  # predicted to be of a class, whose absence is then no accident

# Comparing counts in nodes.
_COMPARED_TREES = 10
_CHANCE = 3  # standard deviations of a count

# The trial.
_FEWEST_TO_TRY = 30  # rows
_FEWEST_TO_CLEAR = 500  # rows; on fewer, a trial cannot rule out a loss of `_MOST_LOST`
_FOLDS, _FOLDS_IF_FEW, _FEW_ROWS = 3, 10, 2000  # holding out a third of a few rows would overstate the harm
_CAUTION = 1.5  # standard errors that are added to a small batch's loss
_MOST_LOST = 0.01  # of accuracy or R²


class UnrepresentativeRows(ParameterError):
    """The rows of a warm start do not stand for those that the model was trained on."""


def model_for_warm_start(model: Model) -> Model:
    """The model as one that trees can be added to. An additive one becomes a blend that has no trees yet."""
    if model.card:
        raise conflict(_WARM_START, "a scorecard", "it holds only points, so refit it")
    if model.method != "additive":
        return model
    options, n_classes = replace(AdditiveSettings.of(model), threshold=model.link.threshold), len(model.link.classes)
    settings = replace(options.settings(), additive_share=1.0, **parameters_for_added_trees(n_classes))
    settings = replace(settings, nonnegative=model.link.nonnegative or model.link.algorithm.log_link)
    return replace(model, method="boosting", parameters=settings.saved())


def directions_of(model: Model) -> Array:
    """The monotone constraints that a model was trained under, by feature."""
    stated = Settings.for_task(
        model.link.task.stated, {"monotonic_cst": restored_parameters(model.parameters).get("monotonic_cst")}
    )
    return stated.directions(model.schema, model.link.task, len(model.link.classes))


def check_directions_kept(settings: Settings, previous: Model) -> None:
    """Refuse a constraint that the rounds so far were not held to, since more rounds cannot make it hold."""
    wanted = settings.directions(previous.schema, previous.link.task, len(previous.link.classes))
    for j in np.flatnonzero(wanted * (wanted != directions_of(previous))).tolist():
        reason = f"the model was not held to that direction of {previous.schema.title(j)!r}, so fit it anew"
        raise conflict(_WARM_START, Mention("monotonic_cst"), reason)


def inherited_settings(previous: Model, given: Mapping[str, Any]) -> Settings:
    """The settings to continue a model with: its own, except for those `given`, its rounds and its hardware."""
    fresh = {"n_estimators": previous.n_rounds + _ADDED_ROUNDS, "n_jobs": None, "device": "cpu", "warm_start": False}
    settings = replace(Settings.of(previous), **{**fresh, **given})
    if settings.n_estimators <= previous.n_rounds:
        reason = f" counts all rounds, and the model already has {previous.n_rounds:,}"
        raise ParameterError(Mention("n_estimators"), reason)
    return settings


def check_warm_start_rows(settings: Settings, problem: Problem, previous: Model) -> None:
    """Refuse rows on which more rounds would make the model forget the others."""
    if reason := _why_rounds_would_harm(settings, problem, previous):
        advice = (
            " Give the old rows together with the new, or to correct a few cases, call mend(X, y, X_old=..., y_old=...)"
        )
        raise UnrepresentativeRows(_WARM_START, f" would damage the model on other rows: {reason}.", PythonOnly(advice))


def rows_trained_on(model: Model) -> float:
    """How many rows the model has seen, as far as its terms and trees tell; 0 if nothing does."""
    if not isinstance(model.learners, Forest):
        return model.n_rows
    roots = model.learners.nodes["rows"][model.learners.starts[:-1]] / model.parameters.get("subsample", 1)
    return float(max([roots.max(initial=0), *(term.rows.sum() for term in model.terms)]))


def wrong_rows(task: Task, predictions: Array, y: Array) -> Array:
    """A mask of the rows with a wrong class or any wrong label; for regression, those off by more than rounding."""
    if not task.has_classes:
        return np.abs(predictions - y) > 1e-9 * np.maximum(np.abs(y).max(), np.abs(predictions).max())
    return (predictions != y).reshape(len(y), -1).any(axis=1)


def fill_split_counts(tree: Tree, counts: Array) -> None:
    """Given the leaves' entries in `counts`, set each split's to the sum of its children's."""
    splits = np.flatnonzero(tree.nodes["column"] >= 0)[::-1]  # children come after their parent
    for node, left in zip(splits.tolist(), tree.nodes["left"][splits].tolist(), strict=True):
        counts[node] = counts[left] + counts[left + 1]


def _why_rounds_would_harm(settings: Settings, problem: Problem, previous: Model) -> str | None:
    """Why more rounds on these rows would damage the model on others, or None if they would not."""
    if problem.counts is not None:  # the model may have counted the cases of a table of counts, so do the same
        problem = problem.splittable()
    data, n_rows = problem.data, len(problem.data.y)
    previous = with_threshold(previous, None)  # the signs of damage are those of a model that seeks accuracy
    raw_scores = Predictor(previous).raw_scores(data.X, settings.n_jobs)
    if previous.link.task.many_labels != (data.y.ndim == 2) or data.y.shape[1:] not in ((), raw_scores.shape[1:]):
        return None  # the targets do not fit the model, which training refuses in words of its own
    has_old_rows = n_rows >= _COMPARABLE_SIZE * rows_trained_on(previous) and _includes_old_rows(previous, data)
    if _mostly_mistakes(previous, data, raw_scores, has_old_rows):
        return f"the model gets far more of these {n_rows:,} rows wrong than it usually does"
    if _lacks_a_class(previous, data, raw_scores):
        return f"these {n_rows:,} rows lack a class that the model often predicts"
    return None if has_old_rows else _why_other_rows_fail(settings, problem, previous)


def _why_other_rows_fail(settings: Settings, problem: Problem, previous: Model) -> str | None:
    """Stages 3 and 4. A batch of comparable size is refused on evidence of loss; a smaller one must prove harmless."""
    n_rows = len(problem.data.y)
    size = n_rows / (rows_trained_on(previous) or 1)
    comparable, can_try = size >= _COMPARABLE_SIZE, isinstance(previous.learners, Forest)
    if not comparable and (n_rows < _FEWEST_TO_CLEAR or not can_try):
        return f"these {n_rows:,} rows stand for only {size:.0%} of those that the model was trained on"
    # This comes first because a trial on rows from one corner would see nothing amiss.
    absent = _share_unrepresented(previous, problem.data)
    least_represented = _COMPARABLE_SIZE if comparable else _NEARLY_ALL
    if absent > 1 - least_represented:
        return f"these {n_rows:,} rows have none like {absent:.0%} of those that the model was trained on"
    if n_rows < _FEWEST_TO_TRY or not can_try:
        return None
    lost, error = _lost_in_trial(settings, problem, previous)
    bound = lost - error if comparable else lost + _CAUTION * error
    if bound <= _MOST_LOST:
        return None
    measure = "accuracy" if previous.link.task.has_classes else "R²"
    trial = f"a trial on them does not keep the {measure} (it changes by {-lost:+.3f} ± {error:.3f})"
    return f"these {n_rows:,} rows lack the old ones, and {trial}"


def _lost_in_trial(settings: Settings, problem: Problem, previous: Model) -> tuple[float, float]:
    """The accuracy or R² that the new rounds cost, and its standard error, by cross-validation on the new rows."""
    link = previous.link
    settings = replace(settings, random_state=0)  # so as not to use up the caller's generator
    if link.task.has_classes:  # only labels are compared, so calibration needs no fits of its own
        settings = replace(settings, calibration="training")

    def continue_and_predict(part: Problem, held: Dataset) -> Array:
        model = train(settings, replace(part, validation=problem.validation), previous=previous)
        return Predictor(model).raw_scores(held.X, settings.n_jobs)

    problem = problem.splittable()
    splits = problem.splitter.splits(_FOLDS_IF_FEW if len(problem.data.y) <= _FEW_ROWS else _FOLDS, 0)
    rows, scores_after = out_of_fold(problem, splits, continue_and_predict, np.inf)
    data = problem.data.take(rows)
    scores_before = Predictor(previous).raw_scores(data.X, settings.n_jobs)
    before = link.task.errors(link.choices(scores_before), data.y)
    after = link.task.errors(link.choices(scores_after), data.y).astype(np.float64)
    lost = (after - before).reshape(len(data.y), -1).mean(axis=1) * data.weights / data.weights.mean()
    if not link.task.has_classes:  # from squared error to R²
        lost /= data.y.var() or 1.0
    return float(lost.mean()), float(lost.std() / np.sqrt(len(lost)))


# Signs of a batch that was picked.


def _mostly_mistakes(model: Model, data: Dataset, raw_scores: Array, has_old_rows: bool) -> bool:
    """Whether the model does so much worse on these rows than it should that they were picked for being wrong."""
    link, predictions = model.link, model.link.choices(raw_scores)
    judged = 1.0  # the share of the rows that are held to the usual standard
    if has_old_rows:  # then it is enough that those are mostly right
        judged = min(1.0, rows_trained_on(model) / len(data.y) or 1.0)
        if judged >= _NEARLY_ALL:  # the old rows again, whatever their errors
            return False
    if not link.task.has_classes:
        errors = np.abs(predictions - data.y)
        return bool((errors <= _SMALL_ERROR * np.median(errors)).mean() < _LEAST_SMALL_ERRORS * judged)
    if not link.calibrated:
        return False
    # Calibrated probabilities say how often the model should be right on rows like these.
    chances = link.probabilities(raw_scores)
    expected = np.maximum(chances, 1 - chances).prod(axis=1) if link.task.many_labels else chances.max(axis=1)
    right = ~wrong_rows(link.task, predictions, data.y)
    return bool(right @ data.weights < _LEAST_RIGHT * judged * (expected @ data.weights))


def _lacks_a_class(model: Model, data: Dataset, raw_scores: Array) -> bool:
    """Whether the rows lack a class that the model often predicts for them, which new rounds would unlearn."""
    if not model.link.task.one_class_each:
        return False
    predicted = np.bincount(model.link.choices(raw_scores), minlength=len(model.link.classes))
    return bool((np.delete(predicted, np.unique(data.y)) >= _NOTICEABLE_ROWS).any())


# Comparing the new rows with the old ones' counts in the trees' nodes.


def _includes_old_rows(model: Model, data: Dataset) -> bool:
    """Whether the rows of the first trees, or of the last, can all be among these.

    The two differ if the model was already continued or mended.
    """
    if not isinstance(model.learners, Forest):
        return len(data.y) >= rows_trained_on(model)
    forest = whole_forest(model)
    old, new = _node_counts(model, forest[-1], data)
    if len(old) > 1 and np.array_equal(old, new):  # the very rows of the last round, however few rounds they had
        return True
    numbers = range(len(forest))
    ends = (numbers[:_COMPARED_TREES], numbers[-_COMPARED_TREES:])
    return any(all(_covers(model, forest[number], data) for number in end) for end in ends)


def _covers(model: Model, tree: Tree, data: Dataset) -> bool:
    """Whether the rows that this tree grew on can all be among these."""
    old, new = _node_counts(model, tree, data)
    # Under `subsample` the root's count may be binomial. This is the smallest table that could well have given it.
    share = model.parameters.get("subsample", 1)
    fewest_rows = (old[0] - (_CHANCE + 1) * np.sqrt(old[0] * (1 - share))) / share
    # A resampled node may have counted one row many times, so it shows only that it had some row.
    fewest_in_nodes = old > 0 if _resamples(model) else old
    return bool(len(data.y) >= fewest_rows and (new >= fewest_in_nodes).all())


def _share_unrepresented(model: Model, data: Dataset) -> float:
    """The largest share of the old rows that these fail to stand for in any node, beyond chance."""
    if not isinstance(model.learners, Forest):
        return 0.0
    forest, most = whole_forest(model), 0.0
    for number in [0] if _resamples(model) else _trees_to_compare(forest):  # only the first draw takes all rows alike
        old, new = _node_counts(model, forest[number], data)
        old_shares = old / old[0]
        new_shares = new / min(old[0], new[0])  # a larger batch need only match the old counts
        standard_errors = np.sqrt(old_shares * (1 - old_shares) * (1 / old[0] + 1 / new[0]))
        most = max(most, (old_shares - new_shares - _CHANCE * standard_errors).max())
    return most


def _trees_to_compare(forest: Forest) -> list[int]:
    """The first tree to split on each column, since the rows may come from one corner of any; and some all along."""
    first_nodes = np.sort(np.unique(forest.nodes["column"], return_index=True)[1])[: _COMPARED_TREES**2]
    first_trees = np.searchsorted(forest.starts, first_nodes, "right") - 1
    evenly_spaced = np.linspace(0, len(forest) - 1, 2 * _COMPARED_TREES).astype(int)
    return np.union1d(first_trees, evenly_spaced).tolist()


def _node_counts(model: Model, tree: Tree, data: Dataset) -> tuple[Array, Array]:
    """How many old rows and how many of these reach each node, the root first.

    Nodes below a split on many categories are left out: in training, other rows' targets decided each row's side.
    """
    nodes, categories = tree.nodes, model.schema.categories
    new = np.bincount(tree.apply(data.X), minlength=len(nodes))
    fill_split_counts(tree, new)
    comparable = np.ones(len(nodes), bool)
    for node, (column, left) in enumerate(nodes[["column", "left"]].tolist()):
        if column >= 0:
            comparable[left : left + 2] = comparable[node] and len(categories.get(column, ())) <= FEW_CATEGORIES
    # The rounding is for an empty cell of an additive term, which holds a trace of a row.
    return nodes["rows"][comparable].round(6), new[comparable]


def _resamples(model: Model) -> bool:
    """Whether its trees grew on rows drawn by weight, and so count a hard row many times."""
    return algorithms.of(model.link).resamples(model.parameters.get("resample", "auto"))
