"""The course of a fit: hold rows out, choose settings, train, score, and train again on all the rows."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from stumpwise.backends.devices import train
from stumpwise.boosting.mending import mend
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.tuning import SearchResult, search
from stumpwise.cli.checkpoints import Checkpoints, fingerprint
from stumpwise.cli.errors import note
from stumpwise.cli.inputs import FileRows
from stumpwise.cli.outcome import Choice, Correction, Outcome, Test
from stumpwise.cli.parameters import NAMES, as_options
from stumpwise.cli.preparing import Prepared, Recipe, prepare_request
from stumpwise.cli.progress import showing_progress
from stumpwise.cli.reading import InputSummary
from stumpwise.cli.request import Request
from stumpwise.cli.testing import read_test, seen_in, unseen_test
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.parameters import PARAMETERS
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.core.splits import hold_out
from stumpwise.runtime.types import Array

Announce = Callable[[InputSummary], None]  # is told how the data was read, before training starts


class Fits:
    """Trains a command's one or two models, showing progress and keeping checkpoints."""

    def __init__(self, request: Request, recipe: Recipe, mark: Callable[[], int]) -> None:
        """`mark` gives a checksum of all that decides the models."""
        self._request = request
        self._recipe = recipe
        self._checkpoints = Checkpoints(request.checkpoint, mark(), recipe.described) if request.checkpoint else None

    def __call__(self, train_on_rows: Callable[..., Model], title: str) -> Model:
        with showing_progress(title, self._request.verbose) as progress:
            run = partial(train_on_rows, previous=self._recipe.previous, progress=progress)
            return self._recipe.described(self._checkpoints.next_model(run) if self._checkpoints else run())


def _searched(request: Request, recipe: Recipe, problem: Problem) -> SearchResult:
    with showing_progress("Trying settings", request.verbose) as progress:
        fixed = request.parameters.keys()
        return search(recipe.settings, problem, fixed, time_limit=request.time_limit, progress=progress)


def _choice(result: SearchResult, seed: int | None) -> Choice:
    settings = vars(result.settings)
    stated = {name: settings[name] for name in NAMES if settings[name] != PARAMETERS[name].default}
    options = as_options(result.best_params | stated | {"seed": seed, "search": False})
    return Choice(plain_parameters(result.best_params), options)


def _held_out(request: Request, prepared: Prepared) -> tuple[Array | None, str]:
    """A mask of the rows to score on, if there are any, and how they were chosen."""
    problem, seed = prepared.problem, prepared.recipe.settings.random_state
    if not (size := request.held_share(len(problem.data.y))):
        return None, ""
    if request.previous:
        note("Warning: if the model that is continued has seen the held-out rows, their score is too good")
    held = hold_out(problem.data, size, seed)
    if not held.any() and request.test_size:
        raise ValueError(f"--test-size {size:g} of these {len(held):,} rows holds out none; raise it, or give 0")
    return held if held.any() else None, f"held out ({size * 100:g}%, seed {seed})"


def _trained(request: Request, prepared: Prepared) -> tuple[Model, Test | None, Choice | None]:
    """Only the first of its one or two models chooses settings."""
    recipe, problem = prepared.recipe, prepared.problem
    held, source = _held_out(request, prepared)
    rest = problem if held is None else problem.take(np.flatnonzero(~held))
    result = None if request.no_search_because else _searched(request, recipe, rest)
    if result:
        recipe = replace(recipe, settings=result.settings)
    fits = Fits(request, recipe, partial(fingerprint, recipe.settings, problem, recipe.previous, len(rest.data.y)))
    choice = _choice(result, request.seed) if result else None
    train_on: Callable[..., Model] = partial(train, recipe.settings)
    if request.additive.option:
        from stumpwise.cli.additive_fitting import additive_trainer  # it imports scipy.optimize, which is slow

        train_on = additive_trainer(request, prepared)
    first = recipe.described(result.model) if result else fits(partial(train_on, rest), "Training")
    if held is None:
        return first, None, choice
    model = fits(partial(train_on, problem), "Training on all rows")
    return model, Test(first, prepared.rows.take(held), source), choice


def _mended(prepared: Prepared, cases: FileRows) -> tuple[Model, Correction]:
    recipe, previous = prepared.recipe, prepared.recipe.previous
    assert previous is not None
    given = Dataset(cases.X, cases.y, np.ones(len(cases.y)))
    mended = mend(previous, prepared.problem.data, given, recipe.settings.n_jobs)
    return replace(recipe.described(mended.model), parameters=previous.parameters), Correction(mended, cases)


def fit_here(request: Request, announce: Announce) -> Outcome:
    prepared = prepare_request(request)
    announce(prepared.reading)
    given = read_test(request, prepared.untrained)
    started, test, choice, correction, seen = time.perf_counter(), None, None, None, 0
    if prepared.cases:
        model, correction = _mended(prepared, prepared.cases)
    else:
        model, test, choice = _trained(request, prepared)
    seconds = time.perf_counter() - started
    if given:
        known = [seen_in(model, rows, given) for rows in (prepared.rows, prepared.cases) if rows]
        test, seen = unseen_test(request, model, given, known)
    return Outcome(
        prepared.reading, model, prepared.recipe.previous, seconds, test, seen,
        prepared.rows, prepared.problem.data.weights, choice, correction,
    )  # fmt: skip
