"""`fit` on one machine: the library's work, with progress shown and the scored rows put into words."""

import json
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

from stumpwise import algorithms
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.loop import make_link
from stumpwise.boosting.problem import Problem
from stumpwise.cli.console import note, showing_progress, wants_to_keep
from stumpwise.cli.fit_request import Request, settings_for
from stumpwise.cli.fit_summary import Choice, Correction, InputSummary, Outcome, Test, target_text
from stumpwise.cli.metrics_text import stated_costs
from stumpwise.cli.options import NAMES, as_options
from stumpwise.cli.tables import FileRows, read_all
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import is_sparse
from stumpwise.data.parsing import as_text
from stumpwise.data.schema import Schema
from stumpwise.export.model_file import from_document, load_model, save_model, to_document
from stumpwise.inspection.formatting import counted, number, plain
from stumpwise.io.batches import table_schema, with_file
from stumpwise.io.cells import fold
from stumpwise.io.model_files import load_model_or_card
from stumpwise.io.open_file import blaming
from stumpwise.io.options import Choices, FileSchema
from stumpwise.io.targets import class_places, classes_of, indicators, right_answers, spellings
from stumpwise.io.training_table import TrainingTable, read_training
from stumpwise.models.model import Model
from stumpwise.models.tasks import REGRESSION
from stumpwise.parameters import PARAMETERS, plain_parameters
from stumpwise.runtime.types import Array
from stumpwise.training.cross_validation import Observer, Procedure, Stage, TestSplits, fit_and_test, outer_splits
from stumpwise.training.fit import AnySettings, Partitions, Result, common_settings, fit, prepare
from stumpwise.training.leakage import overlap, seen_in
from stumpwise.training.mend import mend
from stumpwise.training.search import SearchSettings
from stumpwise.training.warm_start import UnrepresentativeRows, check_rows, starting_model
from stumpwise.tree.term_trees import model_of_terms

# MERGED cli.checkpoints: --checkpoint: a file from which a killed fit goes on.


LEAST_INTERVAL = 1.0  # seconds
SAVING_SHARE = 0.05  # the most of the time that saving may take


def fingerprint(settings: Settings, problem: Problem, previous: Model | None, stated: object) -> int:
    """A checksum of everything that decides the model. `stated` is plain data that says how the rows are split."""
    X, y, weights = problem.data
    facts = [asdict(replace(settings, n_jobs=None)), problem.schema.names, problem.classes.tolist(), stated]
    checksum = zlib.crc32(json.dumps([*facts, previous and previous.weights.tolist()], default=str).encode())
    for array in (y, weights, *((X.data, X.indices, X.indptr) if is_sparse(X) else (X,))):
        checksum = zlib.crc32(np.ravel(array, "K").data, checksum)
    return checksum


class Checkpoints:
    """The file is the model so far, as an ordinary model file. An extra entry holds any model finished before it."""

    def __init__(self, path: str, run: int, file: FileSchema) -> None:
        """`run` is a checksum of all that decides the models, and `file` says how their rows were read."""
        self._file = file
        self._path, self._run, self._due = Path(path), run, time.monotonic() + LEAST_INTERVAL
        self._finished: list[dict[str, object]] = []
        self._unfinished: Model | None = None
        self._stage = 0
        if self._path.exists():
            self._read()

    def _read(self) -> None:
        try:
            model = load_model(self._path)
            state = json.loads(self._path.read_bytes())["checkpoint"]
            run, self._finished = state["run"], state["finished"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"--checkpoint: {self._path} exists and is not a checkpoint; choose another name"
            ) from None
        if run != self._run:
            raise ValueError(
                f"--checkpoint: {self._path} is from a fit with other data or settings; delete it to start anew"
            )
        self._unfinished = model

    def _save(self, so_far: Callable[[], Model]) -> None:
        if (started := time.monotonic()) >= self._due:
            state = {"run": self._run, "finished": self._finished}
            model = so_far()
            save_model(replace(model, schema=with_file(model.schema, self._file)), self._path, checkpoint=state)
            self._due = time.monotonic() + max(LEAST_INTERVAL, (time.monotonic() - started) / SAVING_SHARE)

    def next_model(self, fit: Callable[..., Result]) -> Model:
        """The run's next model, trained only as far as the file has not got. `fit` has its settings and rows."""
        self._stage += 1
        if self._stage <= len(self._finished):
            return from_document(self._finished[self._stage - 1])
        if self._unfinished:
            note(f"Resuming from {self._path}, which has {len(self._unfinished.weights):,} learners")
        model = fit(checkpoint=self._save, resume=self._unfinished).model
        self._unfinished = None
        self._finished.append(to_document(model))
        return model


# MERGED cli.preparing: From a training table and the user's options to settings and a problem for the library.


_MOST_NAMED_INDICES = 100_000  # of a LIBSVM file; beyond it, names would outweigh the model


@dataclass(frozen=True)
class Prepared:
    reading: InputSummary
    settings: AnySettings
    previous: Model | None
    problem: Problem
    rows: FileRows  # the problem's
    untrained: Model  # enough to read a test file by, so that its faults are met before training; it has the costs
    cases: FileRows | None  # to mend
    times: pl.Series | None  # of those rows, with --order
    group_names: pl.Series | None  # and with --group
    held_share: float

    def as_in_file(self) -> tuple[FileRows, Array]:
        """The rows and their weights, with a table of counts gathered up again."""
        firsts, weights = _firsts(self.problem), self.problem.data.weights
        return self.rows if len(firsts) == len(weights) else self.rows.take(firsts), np.add.reduceat(weights, firsts)

    def places_in_file(self, rows: Array) -> Array:
        """Of some of the problem's rows, among those of `as_in_file`."""
        return np.searchsorted(_firsts(self.problem), rows, "right") - 1


def _firsts(problem: Problem) -> Array:
    """The first of the problem's rows for each of the file's."""
    return np.flatnonzero(np.diff(problem.given_rows, prepend=-1))


def _only_for_regression(parameters: dict[str, object]) -> bool:
    if "algorithm" in parameters and algorithms.named(str(parameters["algorithm"])).tasks == (REGRESSION,):
        return True
    return any(PARAMETERS[name].only == REGRESSION.name for name in parameters)


def previous_model(request: Request) -> Model | None:
    return starting_model(load_model_or_card(request.previous)) if request.previous else None


def _check_rows(request: Request, settings: AnySettings, problem: Problem, previous: Model) -> None:
    try:
        check_rows(common_settings(settings), problem, previous)
    except UnrepresentativeRows as error:
        command = f"fit OLD_ROWS --continue {request.previous} --mend {request.data}"
        advice = f" Put the old rows in DATA too, or to correct a few cases: {command}"
        raise UnrepresentativeRows(*error.parts, advice) from None


def prepare_request(request: Request) -> Prepared:
    previous, choices = previous_model(request), request.choices
    if choices.task is None and _only_for_regression(request.parameters):
        choices = replace(choices, task=REGRESSION)
    table = read_training(request.data, choices, request.reading, table_schema(previous) if previous else None)
    with blaming(request.data):
        y, classes, labels = _targets(table, previous)
    file = replace(table.schema, class_spellings=labels) if labels else table.schema
    settings = settings_for(request, file, classes, previous)
    problem, cases = _problem(settings, table, y, classes, previous), None
    if previous and request.mend:
        schema, cases = _read_cases(request, request.mend, file, replace(previous, schema=problem.schema))
        problem = replace(problem, schema=schema)
    elif previous:
        _check_rows(request, settings, problem, previous)
    problem = replace(problem, schema=with_file(problem.schema, file))
    previous, held_share = (
        previous and replace(previous, schema=problem.schema),
        request.held_share(len(_firsts(problem))),
    )
    if request.cv or held_share or request.threshold_by:
        problem = problem.splittable()
    _warn_of_near_spellings(problem, table.targets.columns[0])
    untrained = model_of_terms(problem.schema, make_link(common_settings(settings), problem.classes, problem.data), [])
    if request.threshold_by and not (untrained.link.task.one_class_each and len(problem.classes) == 2):
        raise ValueError(f"{request.threshold_by} chooses a threshold, so it needs a target of two classes")
    untrained = replace(untrained, costs=stated_costs(request.cost, untrained))
    reading, rows = _reading(request.data, table, problem, untrained), _file_rows(table, problem)
    times, groups = (own if own is None else own[problem.given_rows] for own in (table.times, table.group_names))
    return Prepared(reading, settings, previous, problem, rows, untrained, cases, times, groups, held_share)


def _file_rows(table: TrainingTable, problem: Problem) -> FileRows:
    return FileRows(problem.data.X, problem.data.y, table.rows.to_numpy()[problem.given_rows])


def _read_cases(request: Request, path: str, like: FileSchema, model: Model) -> tuple[Schema, FileRows]:
    """The rows of --mend, and the model's schema with any category that they bring."""
    choices = Choices(classes=request.choices.classes, drop_unlabelled=request.choices.drop_unlabelled)
    table = read_training(path, choices, request.reading, like)
    with blaming(path):
        y, classes, _ = _targets(table, model)
    problem = _problem(Settings.for_task(like.task, {}), table, y, classes, model)
    return problem.schema, _file_rows(table, problem)


def _reading(source: str, table: TrainingTable, problem: Problem, model: Model) -> InputSummary:
    schema, splitter = problem.schema, problem.known_splitter
    sizes = np.unique(splitter.keys, return_counts=True)[1] if splitter else np.empty(0)
    return InputSummary(
        "standard input" if source == "-" else source,
        len(table.rows),
        schema.n_columns,
        table.how,
        table.columns,
        target_text(model, table.targets.columns[0], problem.data.y[_firsts(problem)]),
        {schema.name(j): len(found) for j, found in schema.words.items()},
        table.grouped_by,
        int(sizes[sizes > 1].sum()),
        None if table.times is None else table.times.name,
    )


def _warn_of_near_spellings(problem: Problem, target: str) -> None:
    """Yes and yes are usually a slip. Single letters, such as a and A, are usually codes."""
    columns = {problem.schema.name(j): values for j, values in problem.schema.categories.items()}
    for name, values in (columns | {target: problem.classes.tolist()}).items():
        seen: dict[str, str] = {}
        for value in (value for value in values if isinstance(value, str) and len(value) > 1):
            if (first := seen.setdefault(fold(value).rstrip("."), value)) != value:
                note(f"Warning: column {name!r} has both {first!r} and {value!r}, which count as different")
                break


def _targets(table: TrainingTable, previous: Model | None) -> tuple[Array, Array | None, dict[str, str]]:
    """y; and where that holds class numbers, the classes, and how the file spells any that it spells otherwise."""
    column = table.targets.to_series()
    if previous:
        y = right_answers(previous.link, table.targets, table.rows)
        return y, previous.link.classes if previous.link.task.one_class_each else None, {}
    if not table.schema.task.has_classes:
        return column.to_numpy(), None, {}
    if table.targets.width > 1:
        return indicators(table.targets, table.rows), None, {}
    classes, labels = classes_of(column)
    if len(classes) == 1:
        raise ValueError(f"every row of the target {column.name!r} is {labels[0]!r}, so there is nothing to learn")
    respelled = {own: label for own, label in zip(spellings(classes), labels, strict=True) if own != label}
    return class_places(column, classes).to_numpy(), classes, respelled


def _problem(
    settings: AnySettings, table: TrainingTable, y: Array, classes: Array | None, previous: Model | None
) -> Problem:
    text = [name for name, kind in table.schema.features.items() if kind == "text"]
    times = None if table.times is None else table.times.to_physical().to_numpy()
    problem = prepare(
        settings, table.features, y, table.weights, previous=previous, classes=classes, text_features=text,
        groups=table.groups, times=times,
    )  # fmt: skip
    if not previous and 0 < table.schema.sparse_width <= _MOST_NAMED_INDICES:
        problem = replace(problem, schema=replace(problem.schema, names=tuple(table.schema.feature_names)))
    return problem


# MERGED cli.fitting: `fit` on one machine: the library's work, with progress shown and the scored rows put into words.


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
        if searches := isinstance(settings, SearchSettings):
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
