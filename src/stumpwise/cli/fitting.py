"""The course of a fit: hold rows out, choose settings, train, score, and train again on all the rows."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stumpwise.backends.devices import train
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.tuning import SearchResult, refit, search
from stumpwise.cli.checkpoints import Checkpoints, fingerprint
from stumpwise.cli.errors import note
from stumpwise.cli.inputs import FileRows, read_all
from stumpwise.cli.preparing import Prepared
from stumpwise.cli.progress import showing_progress
from stumpwise.cli.request import Request
from stumpwise.core.model import Model
from stumpwise.core.sampling import hold_out
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.core.tasks import Task
from stumpwise.runtime.types import Array

TEST_SIZE = 0.2
FEWEST_ROWS_TO_HOLD_OUT = 50


class Test(NamedTuple):
    model: Model  # which has not seen the rows
    rows: FileRows
    source: str  # where they came from, in words


@dataclass(frozen=True)
class Outcome:
    model: Model
    training: FileRows
    test: Test | None
    chosen: dict[str, Any] | None  # by the search, if there was one
    seconds: float

    @property
    def refitted(self) -> bool:
        return self.test is not None and self.test.model is not self.model


def _test_size(request: Request, n_rows: int) -> float:
    if request.test_size is None:
        # A model that is continued may have seen any of the rows.
        return 0 if request.test or request.previous or n_rows < FEWEST_ROWS_TO_HOLD_OUT else TEST_SIZE
    if request.test_size and request.previous:
        note("Warning: if the model that is continued has seen the held-out rows, their score is too good")
    return request.test_size


class _Fits:
    """Makes the run's one or two models. Only the first chooses settings."""

    def __init__(self, request: Request, prepared: Prepared, test_size: float) -> None:
        self._request, self._prepared, self._checkpoints = request, prepared, None
        self.result: SearchResult | None = None
        if request.checkpoint:
            run = fingerprint(prepared.settings, prepared.problem, prepared.previous, test_size)
            self._checkpoints = Checkpoints(request.checkpoint, run, prepared.described)

    def __call__(self, problem: Problem, title: str) -> Model:
        request, prepared = self._request, self._prepared
        searching = not (request.no_search_because or self.result)
        with showing_progress("Trying settings" if searching else title, request.verbose) as progress:
            if searching:
                fixed, limit = request.parameters.keys(), request.time_limit
                self.result = search(prepared.settings, problem, fixed, time_limit=limit, progress=progress)
            if self.result:
                model = self.result.model if searching else refit(self.result, problem, progress)
                return prepared.described(model, **self.result.best_params)
            run = partial(train, prepared.settings, problem, previous=prepared.previous, progress=progress)
            return prepared.described(self._checkpoints.next_model(run) if self._checkpoints else run())


def _held_out(problem: Problem, task: Task, size: float, seed: int) -> Array:
    held = hold_out(task.strata(problem.data.y), size, seed)
    if not held.any():
        raise ValueError(f"--test-size {size:g} of these {len(held):,} rows holds out none; raise it, or give 0")
    return held


def fit_model(request: Request, prepared: Prepared) -> Outcome:
    problem, seed, numbers = prepared.problem, prepared.settings.random_state, prepared.table.rows.to_numpy()
    everything = FileRows(*problem.data[:2], numbers if problem.kept is None else numbers[problem.kept])
    size, test, given = _test_size(request, len(everything.y)), None, None
    if request.test:
        given = read_all(
            prepared.untrained,
            request.test,
            request.reading,
            labelled=True,
            drop_unlabelled=request.choices.drop_unlabelled,
            drop_unknown=request.drop_unknown or bool(request.choices.classes),
        )
    trainer, started = _Fits(request, prepared, size), time.perf_counter()
    if size:
        held = _held_out(problem, prepared.untrained.link.task, size, seed)
        first = trainer(replace(problem, data=problem.data.take(np.flatnonzero(~held)), kept=None), "Training")
        test = Test(first, FileRows(*(part[held] for part in everything)), f"held out ({size * 100:g}%, seed {seed})")
    model = trainer(problem, "Training on all rows")
    if given:
        test = Test(model, given, f"of {request.test}")
    chosen = None if trainer.result is None else plain_parameters(trainer.result.best_params)
    return Outcome(model, everything, test, chosen, time.perf_counter() - started)
