"""The one fit. The type of the settings chooses the kind of model, and the place of the rows the back end."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stumpwise.additive import blend
from stumpwise.additive.card import FEWEST_ROWS
from stumpwise.additive.fit_terms import train_additive
from stumpwise.additive.settings import AdditiveSettings, CardSettings
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting import problem as problems
from stumpwise.boosting.problem import Problem, with_blanks
from stumpwise.boosting.train import Checkpoint, Progress, train
from stumpwise.data.matrix import refuse_cudf
from stumpwise.models.model import Model
from stumpwise.models.thresholds import check_threshold, with_threshold
from stumpwise.parameters import conflict
from stumpwise.runtime.types import Array
from stumpwise.training.search import Searcher, SearchSettings, Selection

AnySettings = Settings | SearchSettings | AdditiveSettings | CardSettings


class Partitions(NamedTuple):
    """Rows that stay on a Dask cluster, as delayed `Part`s."""

    training: Sequence[Any]
    validation: Sequence[Any] = ()


class Result(NamedTuple):
    model: Model
    settings: (
        Settings | AdditiveSettings | CardSettings
    )  # with all that was chosen, so that they train it again on other rows
    selection: Selection | None = None  # of a search
    interrupted: bool = False  # it is the best model that there was at Ctrl-C, which no settings repeat


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search, once there is a model. Its trees are those of one fold."""

    def __init__(self, best_so_far: Callable[[], Result]) -> None:
        super().__init__()
        self.best_so_far = best_so_far


def common_settings(settings: AnySettings) -> Settings:
    """What every kind of model has, such as the task, the seed and the kinds of the columns."""
    if isinstance(settings, SearchSettings):
        return settings.settings
    if isinstance(settings, CardSettings):
        return settings.smooth().settings()
    return settings.settings() if isinstance(settings, AdditiveSettings) else settings


def prepare(
    settings: AnySettings, X: Any, y: Any, sample_weight: Any = None, *, previous: Model | None = None,
    classes: Array | None = None, text_features: Sequence[str] | None = None, **options: Any,
) -> Problem:  # fmt: skip
    """The rows as `fit` takes them. `options` are those of `boosting.problem.make_problem`.

    The reader of a file already knows its `text_features`, and its `classes`. Then `y` holds positions among those,
    which are read far faster than text.
    """
    refuse_cudf(X, y, sample_weight, *(options.get("validation") or ()))
    common, encode = common_settings(settings), problems.make_problem
    if text_features is not None:
        common = replace(common, text_features=text_features)
    if classes is not None:
        common, previous = _numbered(classes, common, previous)
    if common.device == "cuda":
        if options.get("read"):
            raise conflict("estimator", "device='cuda'", "only the built-in trees are trained there")
        from stumpwise.backends import cuda  # importing it touches CUDA

        encode = cuda.prepare
    fewest_blanks = FEWEST_ROWS if isinstance(settings, CardSettings) else 1
    problem = encode(common, X, y, sample_weight, previous=previous, fewest_blanks=fewest_blanks, **options)
    if isinstance(settings, AdditiveSettings | CardSettings):
        problem = with_blanks(problem, fewest_blanks)
    if common.threshold is not None:
        check_threshold(common.task.refined(problem.data.y), len(problem.classes))
    return problem if classes is None else replace(problem, classes=classes[problem.classes])


def _numbered(classes: Array, settings: Settings, previous: Model | None) -> tuple[Settings, Model | None]:
    """With each class called by its position."""
    if isinstance(weights := settings.class_weight, dict):
        settings = replace(settings, class_weight=dict(enumerate(weights.get(c, 1.0) for c in classes.tolist())))
    return settings, previous and replace(previous, link=replace(previous.link, classes=np.arange(len(classes))))


def fit(
    settings: AnySettings, rows: Problem | Partitions, *, previous: Model | None = None, resume: Model | None = None,
    progress: Progress | None = None, checkpoint: Checkpoint | None = None, **options: Any,
) -> Result:  # fmt: skip
    """Train a model, and record in it how.

    The rest is for `Settings` alone. `previous` is a finished model to add rounds to, and `resume` one that the
    `checkpoint` of this same fit was given. `options` are the `own` learner and `hooks` of `boosting.train.train`.
    """
    if not isinstance(settings, Settings):
        assert isinstance(rows, Problem)
        if isinstance(settings, SearchSettings):
            return _searched(settings, rows, progress)
        if isinstance(settings, AdditiveSettings):
            return Result(with_threshold(train_additive(settings, rows), settings.threshold), settings)
        from stumpwise.additive.fit_card import train_card  # it imports scipy.optimize, which is slow

        return Result(train_card(settings, rows), settings)

    def save(so_far: Callable[[], Model]) -> None:
        assert checkpoint
        checkpoint(lambda: _described(with_threshold(so_far(), settings.threshold), settings, previous))

    options |= {"previous": resume or previous, "progress": progress, "checkpoint": checkpoint and save}
    # A finished model has its terms already, and the rounds that are added to it count in full.
    own = replace(settings, additive_share=0.0) if previous else settings
    if isinstance(rows, Partitions):
        from stumpwise.backends.dask.cluster import train_on_cluster

        model = train_on_cluster(own, rows.training, validation=rows.validation, **options)
    elif own.device == "cuda":
        from stumpwise.backends import cuda

        model = cuda.train(own, rows, **options)
    elif own.additive_share and len(rows.classes) != 1:
        rows = rows.splittable()
        terms = blend.fit_terms(own, rows)
        model = blend.finished(own, rows, terms, train(own, rows, **options) if own.additive_share < 1 else None)
    else:
        model = train(own, rows, **options)
    return Result(_described(model, settings, previous), settings)


def _described(model: Model, settings: Settings, previous: Model | None) -> Model:
    if previous:
        model = replace(model, method=previous.method, costs=previous.costs)
    return replace(model, parameters=settings.saved())


def _searched(search: SearchSettings, problem: Problem, progress: Progress | None) -> Result:
    """The search fits the terms on every row, so only the final trees are left to grow."""
    problem = problem.splittable()
    searcher = Searcher(search, problem, progress)

    def so_far() -> Result:
        result = _assembled(searcher.selection(slower=False), problem, searcher.quick_trees())
        return result._replace(selection=None, interrupted=True)

    try:
        chosen = searcher.run()
        trees = train(chosen.settings, problem, progress=searcher.meter.last_stage()) if chosen.has_trees else None
        return _assembled(chosen, problem, trees)
    except KeyboardInterrupt:
        if not searcher.has_leader:
            raise
        raise Interrupted(so_far) from None


def _assembled(selection: Selection, problem: Problem, trees: Model | None) -> Result:
    if trees and selection.has_trees:
        selection, trees = selection.calibrated(trees, problem.data)
    model = blend.finished(selection.settings, problem, selection.terms, trees) if selection.terms else trees
    assert model
    return Result(replace(model, method="search", parameters=selection.settings.saved()), selection.settings, selection)
