"""The course of a fit: hold rows out, choose settings, train, score, and train again on all the rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stumpwise.backends.devices import train
from stumpwise.boosting.mending import mend
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.cli.checkpoints import Checkpoints, fingerprint
from stumpwise.cli.deciding import chosen_threshold
from stumpwise.cli.errors import note
from stumpwise.cli.inputs import FileRows
from stumpwise.cli.outcome import Choice, Correction, Outcome, Test
from stumpwise.cli.parameters import NAMES, as_options
from stumpwise.cli.preparing import Prepared, Recipe, prepare_request
from stumpwise.cli.progress import showing_progress, wants_to_keep
from stumpwise.cli.reading import InputSummary
from stumpwise.cli.request import Request
from stumpwise.cli.splitting import TestPlan, other_view, plan_test
from stumpwise.cli.testing import Scored, in_groups, read_test, scored_rows, seen_in
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.parameters import PARAMETERS
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.tuning import Interrupted, SearchResult, search

Announce = Callable[[InputSummary], None]  # is told how the data was read, before training starts


class Fits:
    """Trains a command's models, showing progress and keeping checkpoints."""

    def __init__(self, request: Request, recipe: Recipe, mark: Callable[[], int]) -> None:
        """`mark` gives a checksum of all that decides the models."""
        self._request = request
        self._recipe = recipe
        self._checkpoints = Checkpoints(request.checkpoint, mark(), recipe.described) if request.checkpoint else None

    def __call__(self, train_on_rows: Callable[..., Model], title: str) -> Model:
        with showing_progress(title, self._request.verbose) as progress:
            run = partial(train_on_rows, previous=self._recipe.previous, progress=progress)
            return self._recipe.described(self._checkpoints.next_model(run) if self._checkpoints else run())


def _choice(best_params: dict[str, Any], settings: Settings, seed: int | None) -> Choice:
    stated = {name: value for name in NAMES if (value := getattr(settings, name)) != PARAMETERS[name].default}
    options = as_options(best_params | stated | {"seed": seed, "search": False})
    return Choice(plain_parameters(best_params), options)


class _Fitted(NamedTuple):
    model: Model
    recipe: Recipe  # with all that was chosen, so that it can be trained again on more rows
    choice: Choice | None = None
    interrupted: bool = False


class _Fitter:
    """Trains the models of one command."""

    def __init__(self, request: Request, prepared: Prepared) -> None:
        self._request, self._recipe = request, prepared.recipe
        self._additive: Callable[..., Model] | None = None
        if request.additive.option:
            from stumpwise.cli.additive_fitting import additive_trainer  # it imports scipy.optimize, which is slow

            self._additive = additive_trainer(request, prepared)
        recipe, problem = prepared.recipe, prepared.problem
        splitting = [prepared.held_share, request.choices.group, request.choices.order, request.threshold_by]
        self._fits = Fits(request, recipe, partial(fingerprint, recipe.settings, problem, recipe.previous, splitting))

    def _searched(self, rows: Problem, title: str) -> SearchResult:
        request = self._request
        if request.choices.order and not rows.splitter.forward():
            note("Warning: --order: the training rows have no later time to choose settings on")
        limit = request.time_limit and request.time_limit / (1 + (request.cv or 0))
        with showing_progress(title, request.verbose, in_percent=True, limit=limit) as progress:
            return search(self._recipe.settings, rows, request.parameters.keys(), time_limit=limit, progress=progress)

    def as_chosen(self, recipe: Recipe, rows: Problem, title: str) -> Model:
        trainer = partial(self._additive, rows) if self._additive else partial(train, recipe.settings, rows)
        return recipe.described(self._fits(trainer, title))

    def _with_threshold(self, model: Model, recipe: Recipe, rows: Problem) -> _Fitted:
        if not self._request.threshold_by:
            return _Fitted(model, recipe)
        fit = partial(self.as_chosen, recipe, title="Choosing a threshold")
        threshold = chosen_threshold(model, rows, fit, self._request.scoring, recipe.settings.random_state)
        recipe = replace(recipe, settings=replace(recipe.settings, threshold=threshold))
        return _Fitted(recipe.described(model), recipe)

    def choosing(self, rows: Problem, title: str | None = None) -> _Fitted:
        """Choose all that is not given, and train, on these rows alone."""
        if self._request.no_search_because:
            return self._with_threshold(self.as_chosen(self._recipe, rows, title or "Training"), self._recipe, rows)
        result = self._searched(rows, title or "Trying settings")
        recipe = replace(self._recipe, settings=result.settings)
        fitted = self._with_threshold(recipe.described(result.model), recipe, rows)
        return fitted._replace(choice=_choice(result.best_params, fitted.recipe.settings, self._request.seed))

    def choosing_or_so_far(self, rows: Problem, title: str | None = None) -> _Fitted:
        """At Ctrl-C, offer the search's best model, unless it would lack the threshold that was asked for."""
        try:
            return self.choosing(rows, title)
        except Interrupted as stopped:
            if self._request.threshold_by or not wants_to_keep("the best model so far"):
                raise
            result = stopped.best_so_far()
        recipe = replace(self._recipe, settings=result.settings)
        return _Fitted(recipe.described(result.model), recipe, interrupted=True)

    def on_all_rows(self, first: _Fitted, rows: Problem) -> _Fitted:
        """At Ctrl-C, offer the first model, if it took a search to find."""
        if first.interrupted:
            return first
        try:
            return first._replace(model=self.as_chosen(first.recipe, rows, "Training on all rows"))
        except KeyboardInterrupt:
            if not (first.choice and wants_to_keep("the model that was trained without the test rows")):
                raise
            return first._replace(choice=None, interrupted=True)


class _Trained(NamedTuple):
    model: Model
    choice: Choice | None = None
    test: Test | None = None
    other_test: Test | None = None
    parts: Sequence[Test] = ()
    folds_source: str | None = None
    interrupted: bool = False


def _other_test(fitter: _Fitter, fitted: _Fitted, prepared: Prepared, size: float) -> Test | None:
    if fitted.interrupted or not (view := other_view(prepared.problem)):
        return None
    if not (split := view.splitter.hold_out(size, fitted.recipe.settings.random_state)):
        return None
    rows, title = replace(prepared.problem, known_splitter=view.splitter).take(split[0]), "Scoring another way"
    try:
        model = fitter.choosing(rows, title).model if view.most else fitter.as_chosen(fitted.recipe, rows, title)
    except ValueError:  # the few kinds that are left may have nothing to learn from
        return None
    return Test(model, prepared.rows.take(split[1]), view.supposing)


def _cross_validated(fitter: _Fitter, prepared: Prepared, plan: TestPlan) -> _Trained:
    """Each fold chooses for itself, so that no choice has seen the rows that score it."""
    rows, file_rows = prepared.problem, prepared.rows
    folds = []
    for k, ((training, held), (title, _)) in enumerate(zip(plan.splits, plan.parts, strict=True), 1):
        model = fitter.choosing(rows.take(training), f"Fold {k} of {len(plan.splits)}").model
        folds.append(Test(model, file_rows.take(held), title, prepared.places_in_file(training)))
    final = fitter.choosing_or_so_far(rows, "On all rows")
    last = folds[-1]._replace(source=f"in the last of {len(folds)} folds")
    other = _other_test(fitter, final, prepared, 1 / len(folds))
    return _Trained(final.model, final.choice, last, other, folds, plan.source, final.interrupted)


def _trained(request: Request, prepared: Prepared) -> _Trained:
    fitter, rows = _Fitter(request, prepared), prepared.problem
    seed = prepared.recipe.settings.random_state
    if not (plan := plan_test(request, rows, prepared.times, prepared.held_share, seed)):
        only = fitter.choosing_or_so_far(rows)
        return _Trained(only.model, only.choice, interrupted=only.interrupted)
    if request.cv:
        return _cross_validated(fitter, prepared, plan)
    [(training, held)] = plan.splits
    first = fitter.choosing_or_so_far(rows.take(training))
    test = Test(first.model, prepared.rows.take(held), plan.source, prepared.places_in_file(training))
    parts = [Test(first.model, prepared.rows.take(own), title) for title, own in plan.parts if len(plan.parts) > 1]
    other = _other_test(fitter, first, prepared, prepared.held_share)
    final = fitter.on_all_rows(first, rows)
    return _Trained(final.model, final.choice, test, other, parts, interrupted=final.interrupted)


def _mended(prepared: Prepared, cases: FileRows) -> tuple[Model, Correction]:
    recipe, previous = prepared.recipe, prepared.recipe.previous
    assert previous is not None
    given = Dataset(cases.X, cases.y, np.ones(len(cases.y)))
    mended = mend(previous, prepared.problem.data, given, recipe.settings.n_jobs)
    return replace(recipe.described(mended.model), parameters=previous.parameters), Correction(mended, cases)


def fit_here(request: Request, announce: Announce) -> Outcome:
    prepared = prepare_request(request)
    announce(prepared.reading)
    given = read_test(request, prepared.untrained, prepared.group_names)
    started, correction = time.perf_counter(), None
    if prepared.cases:
        model, correction = _mended(prepared, prepared.cases)
        trained = _Trained(model)
    else:
        trained = _trained(request, prepared)
    model, seconds, scored = trained.model, time.perf_counter() - started, Scored(trained.test, trained.other_test)
    if given:
        seen = np.max([seen_in(rows, given) for rows in (prepared.rows, prepared.cases) if rows], axis=0)
        grouped = None if prepared.group_names is None else in_groups(prepared.group_names, given)
        scored = scored_rows(request, model, given, seen, grouped)
    return Outcome(
        prepared.reading, model, prepared.recipe.previous, seconds, *scored, *prepared.as_in_file(), trained.choice,
        correction, trained.parts, trained.folds_source, bool(request.choices.group), request.threshold_aim,
        trained.interrupted,
    )  # fmt: skip
