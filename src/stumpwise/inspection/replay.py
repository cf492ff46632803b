"""Putting a model and rows back into the form in which it was trained on them, and checking that they are."""

import contextlib
import copy
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.base import RowState
from stumpwise.algorithms.residual import Residuals
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem, as_trees_need
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.boosting.trainer import two_class_views
from stumpwise.boosting.training import early_stopping_split
from stumpwise.core.dataset import Dataset
from stumpwise.core.duplicates import counts_among
from stumpwise.core.model import History, Link, Model
from stumpwise.inspection import formatting
from stumpwise.runtime.types import Array
from stumpwise.tree.lowering import term_trees


def checkable(settings: Settings, link: Link) -> bool:
    """Whether training recorded errors on all its rows. Trees fitted to residuals record them on their samples."""
    samples = settings.subsample < 1 or settings.sampling or settings.resample is True
    return algorithms.of(link).measures_all_rows or not samples


def starting_state(settings: Settings, run: History, data: Dataset) -> RowState:
    """Before the first round."""
    state = algorithms.of(run.link)(settings, run.link).row_state(data)
    if isinstance(state, Residuals):
        state.add(run.start)
    return state


def measure(settings: Settings, run: History, data: Dataset) -> tuple[Array, Array, bool | None]:
    """Each round's error and normaliser, and whether the errors are those that training recorded."""
    state = starting_state(settings, run, data)
    error, z = np.array([state.replay(step) for step in run.rounds]).reshape(-1, 2).T
    recorded = [step.error for step in run.rounds]
    return error, z, bool(np.allclose(error, recorded, 1e-5, 1e-9)) if checkable(settings, run.link) else None


def problems(model: Model, data: Dataset) -> Iterator[tuple[str, History, Dataset, Array]]:
    """Each run that has rounds and rows, with its name, its data and which rows those are."""
    everyone = np.arange(len(data.y))
    if model.link.multi_class == "native":
        yield "", model.runs()[0]._replace(start=term_trees(model)), data, everyone
        return
    views, numbered = (two_class_views(model.link, table) for table in (data, data._replace(X=everyone)))
    for name, run, view, places in zip(formatting.score_names(model), model.runs(), views, numbered, strict=True):
        if run.rounds and len(view.y):
            yield name, run, view, places.X


def _starts_as_trained(model: Model, data: Dataset, settings: Settings) -> bool:
    first = islice(problems(model, data), 1)
    return any(
        measure(settings, run._replace(rounds=run.rounds[:5]), view)[2] is not False for _, run, view, _ in first
    )


class Replay(NamedTuple):
    """A model and rows, in the form in which it was trained on them, if it was."""

    model: Model
    data: Dataset
    rows: Array | None  # their positions among those given, unless they are all
    as_trained: bool  # as far as the first rounds can tell
    notes: list[str]


def as_in_training(model: Model, data: Dataset, settings: Settings) -> Replay:
    given = Problem(model.schema, model.link.classes, data, counts=counts_among(data.weights))
    choices = [problem := as_trees_need(given, settings)]
    if settings.early_stopping:
        problem = problem.splittable()
        with contextlib.suppress(ValueError):  # these rows are too few to have been the model's
            training, _ = early_stopping_split(settings, problem, copy.deepcopy(settings.random()))
            choices.insert(0, problem.take(training))
    for part in choices:
        encoder = TargetEncoder(part, settings)
        encoded, encoded_data = encoder.to_thresholds(model), encoder.training_rows(part.data, keep_categories=True)
        if _starts_as_trained(encoded, encoded_data, settings):
            notes = []
            if part is not choices[-1]:
                held = len(problem.data.y) - len(part.data.y)
                notes.append(f"Early stopping held out {formatting.counted(held, 'row')}, left out here too.")
            if encoder.schema.n_features > model.schema.n_features:
                notes.append("As in training, a row of a column with many categories goes by the other rows' targets.")
            return Replay(encoded, encoded_data, part.positions, True, notes)
    return Replay(model, data, None, False, [])
