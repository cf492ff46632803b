"""`fit` on one machine: the library's work, with progress shown and the scored rows put into words."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import polars as pl

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.mending import mend
from stumpwise.boosting.problem import Problem
from stumpwise.cli.checkpoints import Checkpoints, fingerprint
from stumpwise.cli.errors import note
from stumpwise.cli.inputs import FileRows, read_all, table_schema
from stumpwise.cli.outcome import Choice, Correction, Outcome, Test
from stumpwise.cli.parameters import NAMES, as_options
from stumpwise.cli.preparing import Prepared, prepare_request
from stumpwise.cli.progress import showing_progress, wants_to_keep
from stumpwise.cli.reading import InputSummary
from stumpwise.cli.request import Request
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.parameters import PARAMETERS
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.inspection.formatting import counted, number, plain
from stumpwise.io.cells import as_text
from stumpwise.runtime.types import Array
from stumpwise.training.cross_validation import Observer, Procedure, Stage, TestSplits, fit_and_test, outer_splits
from stumpwise.training.fit import AnySettings, Partitions, Result, common_settings, fit
from stumpwise.training.leakage import overlap, seen_in
from stumpwise.tuning.search import Search

Announce = Callable[[InputSummary], None]  # is told how the data was read, before training starts

_TITLES: dict[Stage, str] = {
    "final": "On all rows",
    "refit": "Training on all rows",
    "threshold": "Choosing a threshold",
    "other view": "Scoring another way",
}
_AS_SEPARATE = "if identical rows are separate cases, which new rows will repeat"
_AS_DUPLICATES = "if identical rows are duplicates, which new rows will not repeat"


class Terminal(Observer):
    """Shows each fit's progress, keeps its checkpoints, and asks what to do at Ctrl-C."""

    def __init__(self, request: Request, checkpoints: Checkpoints | None) -> None:
        self._request, self._checkpoints, self._folds = request, checkpoints, count(1)

    def fit(self, stage: Stage, settings: AnySettings, rows: Problem | Partitions, previous: Model | None) -> Result:
        title, limit = "Training", None
        if searches := isinstance(settings, Search):
            title, limit = "Trying settings", settings.time_limit
            if self._request.choices.order and isinstance(rows, Problem) and not rows.splitter.forward():
                note("Warning: --order: the training rows have no later time to choose settings on")
        title = f"Fold {next(self._folds)} of {self._request.cv}" if stage == "fold" else _TITLES.get(stage, title)
        with showing_progress(title, self._request.verbose, in_percent=searches, limit=limit) as progress:
            train = partial(fit, settings, rows, previous=previous, progress=progress)
            if self._checkpoints and isinstance(settings, Settings):
                return Result(self._checkpoints.next_model(train), settings)
            return train()

    def keeps_model(self, stage: Stage) -> bool:
        first = "the model that was trained without the test rows"
        return wants_to_keep(first if stage == "refit" else "the best model so far")


def _checkpoints(request: Request, prepared: Prepared) -> Checkpoints | None:
    if not request.checkpoint:
        return None
    assert isinstance(prepared.settings, Settings)
    splitting = [request.cv or prepared.held_share, request.choices.group, request.choices.order, request.threshold_by]
    run = fingerprint(prepared.settings, prepared.problem, prepared.previous, splitting)
    return Checkpoints(request.checkpoint, run, table_schema(prepared.untrained))


def _choice(result: Result, seed: int | None) -> Choice | None:
    if not result.selection:
        return None
    chosen = result.selection.params
    stated = {name: value for name in NAMES if (value := getattr(result.settings, name)) != PARAMETERS[name].default}
    return Choice(plain_parameters(chosen), as_options(chosen | stated | {"seed": seed, "search": False}))


def _span(times: pl.Series) -> str:
    """The first and last, in words."""
    ends = times.sort()[[0, -1]]
    words = [number(end) if isinstance(end, float) else str(end).removesuffix(" 00:00:00") for end in ends]
    return " to ".join(dict.fromkeys(words))


def _source(request: Request, prepared: Prepared, plan: TestSplits, seed: int) -> str:
    """Where the scored rows came from."""
    times, held = prepared.times, plan.splits[0][1]
    if times is not None:
        if request.cv:
            return f"in {request.cv} periods of {plain(times.name)}, each scored by a model of the earlier rows"
        return f"held out (the latest: {plain(times.name)} {_span(times[held])})"
    how = f"whole groups, seed {seed}" if request.choices.group else f"seed {seed}"
    if request.cv:
        return f"in {request.cv} folds ({how})"
    share = f"{len(held) / len(prepared.rows.y):.0%}" if request.choices.group else f"{plan.fraction * 100:g}%"
    return f"held out ({share}, {how})"


def _part_titles(request: Request, prepared: Prepared, plan: TestSplits) -> list[str]:
    if prepared.times is not None:
        return [_span(prepared.times[rows]) for rows in plan.parts]
    return [f"{'fold' if request.cv else 'part'} {k + 1}" for k in range(len(plan.parts))]


def _planned(request: Request, prepared: Prepared, seed: int) -> TestSplits | None:
    n_rows, size, grouped = len(prepared.rows.y), request.test_size, bool(request.choices.group)
    if not (plan := outer_splits(prepared.problem, prepared.held_share, request.cv, seed, grouped)):
        if size:
            raise ValueError(f"--test-size {size:g} of these {n_rows:,} rows holds out none; raise it, or give 0")
        return None
    if request.previous:
        note("Warning: if the model that is continued has seen the held-out rows, their score is too good")
    if request.choices.order and (known := n_rows - len(plan.splits[0][0]) - sum(map(len, plan.parts))):
        group = " or its group" if grouped else ""
        note(f"Not scored: {counted(known, 'later row')}, which repeat an earlier row{group}.")
    return plan


def _trained(request: Request, prepared: Prepared, outcome: Outcome) -> Outcome:
    observer, rows = Terminal(request, _checkpoints(request, prepared)), prepared.rows
    threshold_by = request.threshold_by and (request.scoring or "cost")
    procedure = Procedure(prepared.settings, prepared.previous, prepared.untrained.costs, threshold_by, observer)
    plan = _planned(request, prepared, procedure.seed)
    final, tested, other = fit_and_test(procedure, prepared.problem, plan, both_views=not request.test)
    outcome = replace(outcome, model=final.model, choice=_choice(final, request.seed), interrupted=final.interrupted)
    if not plan:
        return outcome
    source, last = _source(request, prepared, plan, procedure.seed), tested[-1]
    if other:
        supposing = _AS_SEPARATE if other.separate else _AS_DUPLICATES
        outcome = replace(outcome, other_test=Test(other.tested.model, rows.take(other.tested.held), supposing))
    models = [own.model for own in tested] if request.cv else [last.model] * len(plan.parts)
    parts = list(map(Test, models, map(rows.take, plan.parts), _part_titles(request, prepared, plan)))
    test = Test(last.model, rows.take(last.held), source, prepared.places_in_file(last.training))
    if request.cv:
        outcome, test = (
            replace(outcome, folds_source=source),
            test._replace(source=f"in the last of {request.cv} folds"),
        )
    return replace(outcome, test=test, scored=parts or [test], source=source, parts=parts if len(parts) > 1 else ())


def _mended(prepared: Prepared, cases: FileRows, outcome: Outcome) -> Outcome:
    assert prepared.previous
    given = Dataset(cases.X, cases.y, np.ones(len(cases.y)))
    mended = mend(prepared.previous, prepared.problem.data, given, common_settings(prepared.settings).n_jobs)
    model = replace(mended.model, costs=prepared.untrained.costs or mended.model.costs)
    return replace(outcome, model=model, correction=Correction(mended, cases))


def read_test(request: Request, model: Model, group_names: pl.Series | None = None) -> FileRows | None:
    """The rows of --test. Given the training rows' `group_names`, the test's are kept too."""
    if not request.test:
        return None
    return read_all(
        model,
        request.test,
        reading=request.reading,
        labelled=True,
        drop_unlabelled=request.choices.drop_unlabelled,
        drop_unknown=request.drop_unknown or bool(request.choices.classes),
        keep=[] if group_names is None else [group_names.name],
        keep_option="--group",
    )


def with_test_file(
    outcome: Outcome, path: str, rows: FileRows, seen: Array, groups: pl.Series | None = None
) -> Outcome:
    """`seen` is from `seen_in`, and `groups` are the training rows'."""
    in_groups = None
    if groups is not None and rows.kept is not None:
        in_groups = as_text(rows.kept.to_series()).is_in(groups.unique().implode()).fill_null(False).to_numpy()
    (known, doubtful), rows = overlap(rows.X, seen, in_groups), rows._replace(kept=None)
    outcome = replace(outcome, test=None, scored=(), source="", seen=int(known.sum()))
    if not known.all():
        test = Test(outcome.model, rows.take(~known) if known.any() else rows, f"of {path}")
        outcome = replace(outcome, test=test, scored=[test], source=test.source)
    if doubtful.any():
        supposing = f"if the {doubtful.sum():,} with all the values of a training row are duplicates"
        outcome = replace(outcome, other_test=Test(outcome.model, rows.take(~(known | doubtful)), supposing))
    return outcome


def fit_here(request: Request, announce: Announce) -> Outcome:
    prepared = prepare_request(request)
    announce(prepared.reading)
    given = read_test(request, prepared.untrained, prepared.group_names)
    started, (training, weights) = time.perf_counter(), prepared.as_in_file()
    outcome = Outcome(
        prepared.reading, prepared.untrained, prepared.previous, training=training, weights=weights,
        grouped=bool(request.choices.group), threshold_aim=request.threshold_aim,
    )  # fmt: skip
    outcome = _mended(prepared, prepared.cases, outcome) if prepared.cases else _trained(request, prepared, outcome)
    outcome = replace(outcome, seconds=time.perf_counter() - started)
    if not (request.test and given):
        return outcome
    seen = np.max([seen_in(rows, given) for rows in (prepared.rows, prepared.cases) if rows], axis=0)
    return with_test_file(outcome, request.test, given, seen, prepared.group_names)
