"""The one fit, which the estimators and the command line both call.

It has two steps. `prepare_problem` checks the user's table and encodes it as a `Problem`. `fit_model` then chooses the
kind of model by the type of the settings:

    Settings           boosted trees: `_fit_boosting` calls `boosting.train.train`, which runs `boosting.loop.boost`
    SearchSettings     the same after `search.py` has chosen the settings, usually blended with an additive model
    AdditiveSettings   a curve for each column, by `additive.fit_terms`
    CardSettings       a points scorecard, by `additive.fit_card`

Boosting also runs on a GPU or a Dask cluster. `_fit_boosting` chooses that back end, which calls the same `train`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stumpwise.additive import blend
from stumpwise.additive.card import FEWEST_ROWS
from stumpwise.additive.fit_terms import train_additive
from stumpwise.additive.given_bins import special_by_column
from stumpwise.additive.settings import AdditiveSettings, CardSettings
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem, make_problem, with_missing_as_category
from stumpwise.boosting.train import Checkpoint, Progress, train
from stumpwise.data.matrix import refuse_cudf
from stumpwise.models.model import Model
from stumpwise.models.thresholds import check_threshold, with_threshold
from stumpwise.parameters import conflict
from stumpwise.runtime.types import Array
from stumpwise.training.numbered import numbered_columns
from stumpwise.training.search import Searcher, SearchSettings, Selection
from stumpwise.training.warm_start import check_directions_kept

AnySettings = Settings | SearchSettings | AdditiveSettings | CardSettings


class Partitions(NamedTuple):
    """Rows that stay on a Dask cluster, as delayed `Part`s."""

    training: Sequence[Any]
    validation: Sequence[Any] = ()


class FitResult(NamedTuple):
    """A trained model. Its `settings` include all that a search chose, so they train it again on other rows."""

    model: Model
    settings: Settings | AdditiveSettings | CardSettings
    selection: Selection | None = None  # what a search tried and chose
    interrupted: bool = False  # the model is the best that there was at Ctrl-C, and no settings repeat it


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C during a search that already has a model to offer. That model's trees have seen only one fold's rows."""

    def __init__(self, best_so_far: Callable[[], FitResult]) -> None:
        super().__init__()
        self.best_so_far = best_so_far


def common_settings(settings: AnySettings) -> Settings:
    """The settings that every kind of model has, such as the task, the seed and the kinds of the columns."""
    if isinstance(settings, SearchSettings):
        return settings.settings
    if isinstance(settings, CardSettings):
        return settings.additive_settings().settings()
    if isinstance(settings, AdditiveSettings):
        return settings.settings()
    return settings


def prepare_problem(
    settings: AnySettings, X: Any, y: Any, sample_weight: Any = None, *, previous: Model | None = None,
    classes: Array | None = None, text_features: Sequence[str] | None = None, measured: Sequence[int] = (),
    **options: Any,
) -> Problem:  # fmt: skip
    """Check and encode the rows for `fit_model`. `options` are those of `boosting.problem.make_problem`.

    `previous` is a model to continue, whose columns and classes are then kept. The reader of a file already knows its
    `text_features` and its `classes`. Then `y` holds positions among those classes, which are read far faster than
    text. It may know too that some columns are `measured`, and so must not be taken for names (`numbered`).
    """
    refuse_cudf(X, y, sample_weight, *(options.get("validation") or ()))
    common, encode = common_settings(settings), make_problem
    if text_features is not None:
        common = replace(common, text_features=text_features)
    if classes is not None:
        common, previous = _with_numbered_classes(classes, common, previous)
    if common.device == "cuda":
        if options.get("read"):
            raise conflict("estimator", "device='cuda'", "only the built-in trees are trained there")
        from stumpwise.backends import cuda  # importing it touches CUDA

        encode = cuda.prepare
    # So many missing values in a column of categories become a category. On a card they must be enough to earn points.
    fewest_missing = FEWEST_ROWS if isinstance(settings, CardSettings) else 1
    options |= {"previous": previous, "fewest_missing": fewest_missing}
    problem = encode(common, X, y, sample_weight, **options)
    if isinstance(settings, SearchSettings | AdditiveSettings) and common.categorical_features is None:
        directions = common.directions(problem.schema, common.task.refined(problem.data.y), len(problem.classes))
        coded = special_by_column(getattr(settings, "special_codes", None), problem.schema)
        if found := numbered_columns(problem, barred={*np.flatnonzero(directions).tolist(), *coded, *measured}):
            problem = encode(replace(common, categorical_features=found), X, y, sample_weight, **options)
            problem = replace(problem, schema=replace(problem.schema, numbered=frozenset(found)))
    # For trees, only columns of many categories get one. A card that is refitted keeps the lines that it has.
    if isinstance(settings, AdditiveSettings | CardSettings) and not previous:
        problem = with_missing_as_category(problem, fewest_missing)
    if common.threshold is not None:
        check_threshold(common.task.refined(problem.data.y), len(problem.classes))
    return problem if classes is None else replace(problem, classes=classes[problem.classes])


def _with_numbered_classes(classes: Array, settings: Settings, previous: Model | None) -> tuple[Settings, Model | None]:
    """The settings and the model with each class called by its position, as it is in `y`."""
    if isinstance(settings.class_weight, dict):
        weights = {number: settings.class_weight.get(label, 1.0) for number, label in enumerate(classes.tolist())}
        settings = replace(settings, class_weight=weights)
    if previous:
        previous = replace(previous, link=replace(previous.link, classes=np.arange(len(classes))))
    return settings, previous


def fit_model(
    settings: AnySettings, rows: Problem | Partitions, *, previous: Model | None = None, resume: Model | None = None,
    progress: Progress | None = None, checkpoint: Checkpoint | None = None, **options: Any,
) -> FitResult:  # fmt: skip
    """Train the kind of model that the settings describe, and record those settings in it.

    Only boosting and the search report `progress`, and only boosting takes the later arguments. `previous` is a
    finished model to add rounds to, or a card whose bins to keep. `resume` is an unfinished model that this same fit
    gave to its `checkpoint`. `options` are the `own_learner` and the `hooks` of `boosting.train.train`.
    """
    if isinstance(settings, Settings):
        return FitResult(_fit_boosting(settings, rows, previous, resume, progress, checkpoint, options), settings)
    assert isinstance(rows, Problem)
    if isinstance(settings, SearchSettings):
        return _fit_with_search(settings, rows, progress)
    if isinstance(settings, AdditiveSettings):
        return FitResult(with_threshold(train_additive(settings, rows), settings.threshold), settings)
    from stumpwise.additive.fit_card import refit_card, train_card  # it imports scipy.optimize, which is slow

    return FitResult(refit_card(settings, previous, rows.data) if previous else train_card(settings, rows), settings)


def _fit_boosting(
    settings: Settings, rows: Problem | Partitions, previous: Model | None, resume: Model | None,
    progress: Progress | None, checkpoint: Checkpoint | None, options: dict[str, Any],
) -> Model:  # fmt: skip
    """Boost with the given settings, wherever the rows are."""

    def with_settings(model: Model) -> Model:
        if previous:
            model = replace(model, method=previous.method, costs=previous.costs)
        return replace(model, parameters=settings.saved())

    def save_checkpoint(so_far: Callable[[], Model]) -> None:
        assert checkpoint
        checkpoint(lambda: with_settings(with_threshold(so_far(), settings.threshold)))

    options = options | {
        "previous": resume or previous,
        "progress": progress,
        "checkpoint": save_checkpoint if checkpoint else None,
    }
    if previous:
        check_directions_kept(settings, previous)
    # A finished blend has its terms already, and the rounds that are added to it count in full.
    effective = replace(settings, additive_share=0.0) if previous else settings
    if isinstance(rows, Partitions):
        from stumpwise.backends.dask.cluster import train_on_cluster

        model = train_on_cluster(effective, rows.training, validation=rows.validation, **options)
    elif effective.device == "cuda":
        from stumpwise.backends import cuda

        model = cuda.train(effective, rows, **options)
    elif effective.additive_share and len(rows.classes) != 1:
        model = _fit_blend(effective, rows, options)
    else:
        model = train(effective, rows, **options)
    return with_settings(model)


def _fit_blend(settings: Settings, problem: Problem, options: dict[str, Any]) -> Model:
    """Fit an additive model and boosted trees apart, and average them by `additive_share`."""
    problem = problem.splittable()
    terms = blend.fit_blend_terms(settings, problem)
    trees = train(settings, problem, **options) if settings.additive_share < 1 else None
    return blend.finish_blend(settings, problem, terms, trees)


def _fit_with_search(search: SearchSettings, problem: Problem, progress: Progress | None) -> FitResult:
    """Search, and then grow the final trees on every row. The search has already fitted any terms on every row."""
    problem = problem.splittable()
    searcher = Searcher(search, problem, progress)

    def best_so_far() -> FitResult:
        result = _search_result(searcher.selection(lower_rate=False), problem, searcher.first_fold_trees())
        return result._replace(selection=None, interrupted=True)

    try:
        selection, trees = searcher.run(), None
        if selection.has_trees:
            trees = train(selection.settings, problem, progress=searcher.meter.last_stage())
        return _search_result(selection, problem, trees)
    except KeyboardInterrupt:
        if not searcher.has_leader:
            raise
        raise SearchInterrupted(best_so_far) from None


def _search_result(selection: Selection, problem: Problem, trees: Model | None) -> FitResult:
    """Calibrate the trees, and blend them with the selection's terms if it has any."""
    if trees and selection.has_trees:
        selection, trees = selection.recalibrate(trees, problem.data)
    model = blend.finish_blend(selection.settings, problem, selection.terms, trees) if selection.terms else trees
    assert model
    return FitResult(
        replace(model, method="search", parameters=selection.settings.saved()), selection.settings, selection
    )
