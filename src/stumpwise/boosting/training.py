"""From checked rows and settings to a finished model."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from stumpwise.algorithms.base import Source
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.runs import make_link
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.trainer import Checkpoint, Progress, Trainer, threads_for
from stumpwise.core.checks import conflict
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Link, Model
from stumpwise.core.sampling import SEED_LIMIT, hold_out
from stumpwise.core.temperature import fit_temperature
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

_CALIBRATION_CELLS = 1 << 22  # rows times scores; more would cost memory and time, and hardly move one number
_CALIBRATION_ROWS = 500  # however many scores there are


class Placement:
    """Where rows are put before they are boosted. As it stands, they stay where they are."""

    def training_rows(self, settings: Settings, data: Dataset, categorical: Array) -> Dataset:
        return data

    def held_rows(self, data: Dataset) -> Dataset:
        return data


IN_PLACE = Placement()


def early_stopping_rows(settings: Settings, data: Dataset, random: np.random.RandomState) -> Array:
    """A mask of those that are held out."""
    # Going on from a model must hold out the same rows again, and only a whole number would draw them again.
    seed = random.randint(SEED_LIMIT) * isinstance(settings.random_state, Integral)
    return hold_out(settings.task.refined(data.y).strata(data.y), settings.validation_fraction, seed)


def train(
    settings: Settings,
    problem: Problem,
    *,
    previous: Model | None = None,
    own: Source | None = None,
    progress: Progress | None = None,
    temperature: float | None = None,
    checkpoint: Checkpoint | None = None,
    placement: Placement = IN_PLACE,
) -> Model:
    """Boost, then calibrate unless a `temperature` is given."""
    random, data, validation = settings.random(), problem.data, problem.validation
    if settings.early_stopping and validation is None:
        held = early_stopping_rows(settings, data, random)
        if not held.any():
            raise ValueError(f"validation_fraction={settings.validation_fraction} of {len(held)} rows holds out none")
        data, validation = data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held))
    data = placement.training_rows(settings, data, problem.schema.categorical)
    validation = validation and placement.held_rows(validation)
    link = make_link(settings, problem.classes, data)
    if previous:
        link = _continued(previous, link, settings)
    n_rows = len(data.y) + problem.n_weightless
    with ThreadPool(1) if own else threads_for(data.X, settings.n_jobs, max(1, len(link.base) // 4)) as threads:
        trainer = Trainer(settings, problem.schema, link, own, threads, random, progress, previous, checkpoint)
        model = (
            trainer.native(data, validation, n_rows)
            if link.multi_class == "native"
            else trainer.reduced(data, validation)
        )
    del trainer  # the bins are done with, and calibration needs room of its own
    if not link.calibrated:
        return model
    if temperature is None:
        temperature = calibrate(model, validation or data, settings.n_jobs)
    return replace(model, link=replace(model.link, temperature=temperature))


def calibrate(model: Model, data: Dataset, n_jobs: int | None = None) -> float:
    """The model's temperature on these rows."""
    X, y, weights = data.thinned(max(_CALIBRATION_ROWS, _CALIBRATION_CELLS // len(model.link.base)))
    return fit_temperature(Predictor(model).raw_scores(X, n_jobs), y, weights, allreduce=data.allreduce)[0]


def _continued(previous: Model, link: Link, settings: Settings) -> Link:
    old = previous.link
    stated = {"task": (link.task.name, old.task.name), "algorithm": (link.algorithm.name, old.algorithm.name)}
    for name, (new, had) in (stated | {"multi_class": (link.multi_class, old.multi_class)}).items():
        if new != had:
            raise conflict("warm_start", f"{name}={new!r}", f"the model has {had!r}")
    if len(old.base) != len(link.base):
        raise conflict("warm_start", f"{len(link.base)} labels", f"the model has {len(old.base)}")
    if settings.n_estimators < previous.n_rounds:
        reason = f"it counts all rounds, and the model already has {previous.n_rounds}"
        raise conflict("warm_start", f"n_estimators={settings.n_estimators}", reason)
    return old
