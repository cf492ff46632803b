"""From checked rows and settings to a finished model."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.base import Source
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import SideModels, calibrated_on, can_memorise
from stumpwise.boosting.monitor import Hooks, Monitor
from stumpwise.boosting.problem import Problem, as_trees_need
from stumpwise.boosting.runs import make_link
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.boosting.trainer import Checkpoint, Progress, Trainer, threads_for
from stumpwise.core.checks import Mention, ParameterError, conflict
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Link, Model, Round
from stumpwise.core.sampling import SEED_LIMIT
from stumpwise.core.splitter import Split
from stumpwise.core.thresholds import with_threshold
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array


class Placement:
    """Where rows are put before they are boosted. As it stands, they stay where they are."""

    def training_rows(self, settings: Settings, data: Dataset, categorical: Array) -> Dataset:
        return data

    def held_rows(self, data: Dataset) -> Dataset:
        return data


IN_PLACE = Placement()


def early_stopping_split(settings: Settings, problem: Problem, random: np.random.RandomState) -> Split:
    # Going on from a model must hold out the same rows again, and only a whole number would draw them again.
    seed = random.randint(SEED_LIMIT) * isinstance(settings.random_state, Integral)
    if split := problem.splitter.hold_out(settings.validation_fraction, seed):
        return split
    rows = f"{len(problem.data.y)} rows" if problem.splitter.times is None else "rows in order of time"
    raise ParameterError(
        Mention("validation_fraction", float(settings.validation_fraction)), f" of {rows} holds out none"
    )


def _with_validation(settings: Settings, problem: Problem, random: np.random.RandomState) -> Problem:
    if not settings.early_stopping or problem.validation is not None:
        return problem
    problem = problem.splittable()
    training, held = early_stopping_split(settings, problem, random)
    rest = replace(problem.take(training), n_weightless=problem.n_weightless)
    return replace(rest, validation=problem.data.take(held), held_rows=problem.given_rows[held])


class _Boosted(NamedTuple):
    """A model that is yet to be calibrated, and the rows as it reads them."""

    model: Model
    data: Dataset
    validation: Dataset | None
    encoder: TargetEncoder
    raw_scores: Array | None = None  # for `data`

    def scaled(self, settings: Settings) -> Model:
        """Finished, with a temperature from the validation rows, or else the training rows."""
        model = self.encoder.to_sets(self.model)
        if model.link.calibrated and isinstance(how := settings.calibration, str):
            # Early stopping scored each round by its temperature alone, so the model that it chose gets no offset.
            rows, offset = self.validation or self.data, how == "auto" and not self.validation
            model = replace(model, link=calibrated_on(self.model, rows, offset, settings.n_jobs, self.raw_scores))
        elif model.link.calibrated:
            model = replace(model, link=replace(model.link, temperature=float(settings.calibration), offset=0.0))
        return with_threshold(model, settings.threshold)


def _boost(
    settings: Settings, problem: Problem, random: np.random.RandomState, own: Source | None, placement: Placement,
    previous: Model | None = None, progress: Progress | None = None, checkpoint: Checkpoint | None = None,
    hooks: Hooks | None = None,
) -> _Boosted:  # fmt: skip
    encoder = TargetEncoder(problem, settings)
    data = placement.training_rows(
        settings, encoder.training_rows(problem.data, bool(previous)), encoder.schema.categorical
    )
    validation = problem.validation and encoder.other_rows(placement.held_rows(problem.validation))
    link = make_link(settings, problem.classes, data)
    if previous:
        previous = _on_boosting_scale(previous, settings)
        link, previous = _continued(previous, link, settings), encoder.to_thresholds(previous)

    def source(rows: Dataset) -> Source:
        if own:
            return own
        return encoder.trees(encoder.without_categories(rows.X) if previous else rows.X, settings, threads)

    def watch(done: int, total: int, so_far: Callable[[], Model]) -> None:
        if progress:
            progress(done, total)
        if checkpoint:
            checkpoint(lambda: encoder.to_sets(so_far()))

    def finish(rounds: Sequence[Round]) -> Model:
        return _Boosted(trainer.model_of(rounds), data, validation, encoder).scaled(settings)

    if hooks:
        hooks.check(link, validation is not None)
    monitor = Monitor(hooks, problem, settings.threshold, finish) if hooks else None
    with ThreadPool(1) if own else threads_for(data.X, settings.n_jobs, algorithms.of(link).breadth(link)) as threads:
        trainer = Trainer(
            settings, encoder.schema, link, source, random, previous, watch if progress or checkpoint else None, monitor
        )
        if link.multi_class == "native":
            model = trainer.native(data, validation, len(data.y) + problem.n_weightless)
        else:
            model = trainer.reduced(data, validation)
    return _Boosted(model, data, validation, encoder, trainer.training_scores)


def train(
    settings: Settings,
    problem: Problem,
    *,
    previous: Model | None = None,
    own: Source | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    hooks: Hooks | None = None,
    placement: Placement = IN_PLACE,
) -> Model:
    """Boost and calibrate. `own` makes the learners, if they are not the built-in trees."""
    random = settings.random()
    problem = _with_validation(settings, as_trees_need(problem, settings), random)
    boosted = _boost(settings, problem, random, own, placement, previous, progress, checkpoint, hooks)
    model, data, validation, encoder, _ = boosted
    if model.stop_reason == "diverged":
        warnings.warn(
            f"Sample weights have reached infinite values, or were diverging. The first {model.n_rounds} round(s), "
            "which had the lowest training error, are kept. Lower learning_rate.",
            stacklevel=2,
        )
    if model.stop_reason == "callback":  # nothing would stop the side models
        settings = replace(settings, n_estimators=model.n_rounds)

    def side_fit(part: Problem) -> Model:
        side = _boost(settings, part, np.random.RandomState(0), own, placement)
        return side.encoder.to_sets(side.model)

    if model.link.calibrated and settings.calibration == "auto" and validation is None and can_memorise(model, data):
        finished = with_threshold(encoder.to_sets(model), settings.threshold)
        side_models = SideModels(side_fit, placement.held_rows, settings.n_jobs)
        if link := side_models.calibrated(finished, problem):
            return replace(finished, link=link)
    return boosted.scaled(settings)


def _on_boosting_scale(model: Model, settings: Settings) -> Model:
    """The same predictions, from raw scores that rounds can be added to. Terms alone are in log odds."""
    link, temperature = model.link, settings.calibration
    if model.n_rounds or not link.calibrated:
        return model
    if isinstance(temperature, str):
        temperature = 2.0 if len(link.classes) == 2 else 1.0  # LogitBoost's one score is half the log odds
    factor = link.temperature / temperature
    terms = tuple(term.scaled(factor) for term in model.terms)
    return replace(model, terms=terms, link=replace(link, base=link.base * factor, temperature=temperature))


def _continued(previous: Model, link: Link, settings: Settings) -> Link:
    old = previous.link
    stated = {"task": (link.task.name, old.task.name), "algorithm": (link.algorithm.name, old.algorithm.name)}
    for name, (new, had) in (stated | {"multi_class": (link.multi_class, old.multi_class)}).items():
        if new != had:
            raise conflict(Mention("warm_start"), Mention(name, new), f"the model has {had!r}")
    if len(old.base) != len(link.base):
        raise conflict(Mention("warm_start"), f"{len(link.base)} labels", f"the model has {len(old.base)}")
    if settings.n_estimators < previous.n_rounds:
        reason = f"it counts all rounds, and the model already has {previous.n_rounds}"
        raise conflict(Mention("warm_start"), Mention("n_estimators", int(settings.n_estimators)), reason)
    return replace(old, threshold=None)
