"""`stumpwise fit` on one machine: read the file, have the library train and test, and gather the outcome.

Start at `fit_locally`. Which models are trained is decided by `training.cross_validation.fit_and_test`, which asks
`TerminalObserver.fit` for each of them. That is where the command calls `training.fit.fit_model`.
"""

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
from stumpwise.cli.fit_request import FitRequest, settings_for, with_loss_for_rates
from stumpwise.cli.fit_summary import Correction, FitOutcome, InputSummary, SearchChoice, TestSet, target_text
from stumpwise.cli.metrics_text import class_costs
from stumpwise.cli.model_rows import FileRows, read_all
from stumpwise.cli.options import PARAMETER_NAMES, as_options
from stumpwise.data.calendar import PARTS
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import is_sparse
from stumpwise.data.parsing import as_text
from stumpwise.data.schema import Schema
from stumpwise.export.model_file import from_document, read_document, save_model, to_document
from stumpwise.inspection.formatting import count_of, format_number, printable
from stumpwise.io.batches import file_schema_of, with_file_format
from stumpwise.io.cells import normalised_name
from stumpwise.io.model_files import load_model_or_card
from stumpwise.io.open_file import errors_naming_file
from stumpwise.io.options import Choices, FileSchema
from stumpwise.io.targets import class_places, classes_as_text, classes_of, encode_file_targets, label_indicators
from stumpwise.io.training_table import TrainingTable, read_training
from stumpwise.models.model import Model
from stumpwise.models.tasks import REGRESSION
from stumpwise.parameters import PARAMETERS, plain_parameters
from stumpwise.runtime.types import Array
from stumpwise.training.cross_validation import (
    FitObserver,
    FitStage,
    OuterSplits,
    TrainingProcedure,
    ValidatedFit,
    fit_and_test,
    outer_splits,
)
from stumpwise.training.fit import AnySettings, FitResult, Partitions, common_settings, fit_model, prepare_problem
from stumpwise.training.leakage import find_overlap, match_training_rows
from stumpwise.training.mend import mend
from stumpwise.training.search import SearchSettings
from stumpwise.training.warm_start import UnrepresentativeRows, check_warm_start_rows, model_for_warm_start
from stumpwise.tree.term_trees import model_of_terms

Announce = Callable[[InputSummary], None]  # is told how the data was read, before training starts

_MOST_NAMED_INDICES = 100_000  # of a LIBSVM file; beyond it, names would outweigh the model


@dataclass(frozen=True)
class PreparedFit:
    """All that training needs, read and checked."""

    input_summary: InputSummary
    settings: AnySettings
    previous: Model | None  # of --continue or --refit
    problem: Problem
    rows: FileRows  # the problem's rows, with their numbers in the file
    untrained: Model  # the schema, classes and costs: enough to read a test file, and meet its faults before training
    cases: FileRows | None  # of --mend
    times: pl.Series | None  # of the problem's rows, with --order
    group_names: pl.Series | None  # of the same rows, with --group
    test_share: float  # of the rows, to hold out

    def file_rows(self) -> tuple[FileRows, Array]:
        """The rows as the file has them, and their weights.

        These differ from the problem's if the weights are counts, since each row is then repeated to be split.
        """
        firsts, weights = _first_repeats(self.problem), self.problem.data.weights
        rows = self.rows if len(firsts) == len(weights) else self.rows.take(firsts)
        return rows, np.add.reduceat(weights, firsts)

    def positions_in_file(self, rows: Array) -> Array:
        """Where some of the problem's rows are among those of `file_rows`."""
        return np.searchsorted(_first_repeats(self.problem), rows, "right") - 1


def _first_repeats(problem: Problem) -> Array:
    """For each of the file's rows, the first of the problem's rows that stand for it."""
    return np.flatnonzero(np.diff(problem.given_rows, prepend=-1))


def fit_locally(request: FitRequest, announce: Announce) -> FitOutcome:
    """Do all that `request` asks for, short of scoring and saving."""
    prepared = _prepare_fit(request)
    announce(prepared.input_summary)
    test_rows = read_test(request, prepared.untrained, prepared.group_names)

    started = time.perf_counter()
    training, weights = prepared.file_rows()
    outcome = FitOutcome(
        prepared.input_summary,
        prepared.untrained,
        prepared.previous,
        training=training,
        weights=weights,
        grouped=bool(request.choices.group),
        threshold_aim=request.threshold_aim,
    )
    if prepared.cases:
        outcome = _mend_cases(prepared, prepared.cases, outcome)
    else:
        outcome = _train_and_test(request, prepared, outcome)
    outcome = replace(outcome, seconds=time.perf_counter() - started)

    if not (request.test and test_rows):
        return outcome
    seen = np.max([match_training_rows(rows, test_rows) for rows in (prepared.rows, prepared.cases) if rows], axis=0)
    return with_test_file(outcome, request.test, test_rows, seen, prepared.group_names)


# From the file and the options to the library's settings and problem


def _prepare_fit(request: FitRequest) -> PreparedFit:
    previous, choices = previous_model(request), request.choices
    if choices.task is None and _only_for_regression(request.parameters):
        choices = replace(choices, task=REGRESSION)
    # A model that is continued says how to read the file.
    table = read_training(request.data, choices, request.reading, file_schema_of(previous) if previous else None)
    with errors_naming_file(request.data):
        y, classes, class_spellings = _read_targets(table, previous)
    file = replace(table.schema, class_spellings=class_spellings) if class_spellings else table.schema

    if file.exposure and not (previous or {"algorithm", "loss"} & request.parameters.keys()):
        request = with_loss_for_rates(request, Dataset(None, y, np.asarray(table.weights)))
    settings = settings_for(request, file, classes, previous)
    problem = _make_problem(settings, table, y, classes, previous)
    cases = None
    if previous and request.mend:
        schema, cases = _read_cases(request, request.mend, file, replace(previous, schema=problem.schema))
        problem = replace(problem, schema=schema)
    elif previous and request.previous:
        _check_new_rows(request, settings, problem, previous)
    # The model records the file's format, so that other commands read their files the same way.
    problem = replace(problem, schema=with_file_format(problem.schema, file))
    if previous:  # the new rows may have brought new categories
        previous = replace(previous, schema=problem.schema)

    test_share = request.test_share(len(_first_repeats(problem)))
    if request.cv or test_share or request.threshold_option:
        problem = problem.splittable()
    _warn_of_near_spellings(problem, table.targets.columns[0])
    untrained = _untrained_model(request, settings, problem)
    return PreparedFit(
        _summarise_input(request.data, table, problem, untrained),
        settings,
        previous,
        problem,
        _numbered_rows(table, problem),
        untrained,
        cases,
        times=None if table.times is None else table.times[problem.given_rows],
        group_names=None if table.group_names is None else table.group_names[problem.given_rows],
        test_share=test_share,
    )


def previous_model(request: FitRequest) -> Model | None:
    """The model of --continue, in a form that rounds can be added to; or the card of --refit."""
    if path := request.additive.refit:
        if not (model := load_model_or_card(path)).card:
            raise ValueError(f"--refit takes a scorecard, and {path} is another kind of model")
        return model
    return model_for_warm_start(load_model_or_card(request.previous)) if request.previous else None


def _only_for_regression(parameters: dict[str, object]) -> bool:
    """Whether a parameter settles the task, which a target of a few whole numbers would leave in doubt."""
    if "algorithm" in parameters and algorithms.named(str(parameters["algorithm"])).tasks == (REGRESSION,):
        return True
    return any(PARAMETERS[name].only == REGRESSION.name for name in parameters)


def _read_targets(table: TrainingTable, previous: Model | None) -> tuple[Array, Array | None, dict[str, str]]:
    """Return y, the classes if y holds positions among them, and the file's spellings that differ from Python's."""
    column = table.targets.to_series()
    if previous:
        y = encode_file_targets(previous.link, table.targets, table.rows)
        return y, previous.link.classes if previous.link.task.one_class_each else None, {}
    if not table.schema.task.has_classes:
        return column.to_numpy(), None, {}
    if table.targets.width > 1:
        return label_indicators(table.targets, table.rows), None, {}
    classes, labels = classes_of(column)
    if len(classes) == 1:
        raise ValueError(f"every row of the target {column.name!r} is {labels[0]!r}, so there is nothing to learn")
    in_file = {usual: label for usual, label in zip(classes_as_text(classes), labels, strict=True) if usual != label}
    return class_places(column, classes).to_numpy(), classes, in_file


def _make_problem(
    settings: AnySettings, table: TrainingTable, y: Array, classes: Array | None, previous: Model | None
) -> Problem:
    """Encode the table with `training.fit.prepare_problem`, as an estimator does with its X."""
    text = [name for name, kind in table.schema.features.items() if kind == "text"]
    times = None if table.times is None else table.times.to_physical().to_numpy()
    as_read = {*table.kept, *table.schema.units, *([] if table.times is None else [table.times.name])}
    measured = [j for j, name in enumerate(table.schema.features) if name in as_read]
    problem = prepare_problem(
        settings, table.features, y, table.weights, previous=previous, classes=classes, text_features=text,
        measured=measured, groups=table.groups, times=times,
    )  # fmt: skip
    if not previous and 0 < table.schema.sparse_width <= _MOST_NAMED_INDICES:  # name them by the file's own indices
        problem = replace(problem, schema=replace(problem.schema, names=tuple(table.schema.feature_names)))
    return problem


def _numbered_rows(table: TrainingTable, problem: Problem) -> FileRows:
    X, y, weights = problem.data
    return FileRows(X, y, table.rows.to_numpy()[problem.given_rows], None, weights if table.schema.exposure else None)


def _read_cases(request: FitRequest, path: str, like: FileSchema, model: Model) -> tuple[Schema, FileRows]:
    """Read the rows of --mend. The schema is the model's, with any category that they bring."""
    choices = Choices(classes=request.choices.classes, drop_unlabelled=request.choices.drop_unlabelled)
    table = read_training(path, choices, request.reading, like)
    with errors_naming_file(path):
        y, classes, _ = _read_targets(table, model)
    problem = _make_problem(Settings.for_task(like.task, {}), table, y, classes, model)
    return problem.schema, _numbered_rows(table, problem)


def _check_new_rows(request: FitRequest, settings: AnySettings, problem: Problem, previous: Model) -> None:
    """Refuse rows that would damage a continued model, and say which command to give instead."""
    try:
        check_warm_start_rows(common_settings(settings), problem, previous)
    except UnrepresentativeRows as error:
        command = f"fit OLD_ROWS --continue {request.previous} --mend {request.data}"
        advice = f" Put the old rows in DATA too, or to correct a few cases: {command}"
        raise UnrepresentativeRows(*error.parts, advice) from None


def _warn_of_near_spellings(problem: Problem, target: str) -> None:
    """Warn, once for each column, of values that differ only as "Yes" and "yes" do, which is usually a slip.

    Single letters, such as a and A, are usually codes, and are left alone.
    """
    columns = {problem.schema.name(j): values for j, values in problem.schema.categories.items()}
    for name, values in (columns | {target: problem.classes.tolist()}).items():
        first_spellings: dict[str, str] = {}
        for value in values:
            if not isinstance(value, str) or len(value) <= 1:
                continue
            first = first_spellings.setdefault(normalised_name(value).rstrip("."), value)
            if first != value:
                note(f"Warning: column {name!r} has both {first!r} and {value!r}, which count as different")
                break


def _untrained_model(request: FitRequest, settings: AnySettings, problem: Problem) -> Model:
    """A model with no terms or trees, by whose task and classes --cost and --scoring are checked."""
    model = model_of_terms(problem.schema, make_link(common_settings(settings), problem.classes, problem.data), [])
    if request.threshold_option and not (model.link.task.one_class_each and len(problem.classes) == 2):
        raise ValueError(f"{request.threshold_option} chooses a threshold, so it needs a target of two classes")
    return replace(model, costs=class_costs(request.cost, model))


def _summarise_input(source: str, table: TrainingTable, problem: Problem, model: Model) -> InputSummary:
    schema, splitter = problem.schema, problem.known_splitter
    group_sizes = np.unique(splitter.keys, return_counts=True)[1] if splitter else np.empty(0)
    return InputSummary(
        "standard input" if source == "-" else source,
        len(table.rows),
        schema.n_columns,
        table.how,
        table.columns,
        target_text(
            model,
            " per ".join(table.schema.labelling[:2] if table.schema.exposure else table.targets.columns[:1]),
            problem.data.y[_first_repeats(problem)],
        ),
        words={schema.name(j): len(found) for j, found in schema.words.items()},
        calendars={schema.name(j): [PARTS[part].title for part in parts] for j, parts in schema.calendar.items()},
        numbered=[schema.name(j) for j in sorted(schema.numbered)],
        grouped_by=table.grouped_by,
        n_together=int(group_sizes[group_sizes > 1].sum()),
        ordered_by=None if table.times is None else table.times.name,
    )


# Training


def _train_and_test(request: FitRequest, prepared: PreparedFit, outcome: FitOutcome) -> FitOutcome:
    """Add to `outcome` the final model, and the held-out rows with the models that have not seen them."""
    observer = TerminalObserver(request, _open_checkpoints(request, prepared))
    threshold_by = (request.scoring or "cost") if request.threshold_option else None
    procedure = TrainingProcedure(
        prepared.settings, prepared.previous, prepared.untrained.costs, threshold_by, observer
    )
    plan = _plan_splits(request, prepared, procedure.seed)
    validation = fit_and_test(procedure, prepared.problem, plan, both_views=not request.test)
    final = validation.final
    choice = _search_choice(final, request.seed)
    outcome = replace(outcome, model=final.model, choice=choice, interrupted=final.interrupted)
    if not plan:
        return outcome
    return _with_held_out_rows(outcome, request, prepared, plan, validation, procedure.seed)


_PROGRESS_TITLES: dict[FitStage, str] = {
    "final": "On all rows",
    "refit": "Training on all rows",
    "threshold": "Choosing a threshold",
    "other view": "Scoring another way",
}


class TerminalObserver(FitObserver):
    """Runs each of a command's fits: it shows the progress, keeps the checkpoints, and asks what to do at Ctrl-C."""

    def __init__(self, request: FitRequest, checkpoints: "Checkpoints | None") -> None:
        self._request, self._checkpoints, self._folds = request, checkpoints, count(1)

    def fit(
        self, stage: FitStage, settings: AnySettings, rows: Problem | Partitions, previous: Model | None
    ) -> FitResult:
        title, limit = "Training", None
        if searches := isinstance(settings, SearchSettings):
            title, limit = "Trying settings", settings.time_limit
            if self._request.choices.order and isinstance(rows, Problem) and not rows.splitter.forward():
                note("Warning: --order: the training rows have no later time to choose settings on")
        if stage == "fold":
            title = f"Fold {next(self._folds)} of {self._request.cv}"
        else:
            title = _PROGRESS_TITLES.get(stage, title)
        with showing_progress(title, self._request.verbose, in_percent=searches, limit=limit) as progress:
            train = partial(fit_model, settings, rows, previous=previous, progress=progress)
            if self._checkpoints and isinstance(settings, Settings):
                return FitResult(self._checkpoints.next_model(train), settings)
            return train()

    def keeps_model(self, stage: FitStage) -> bool:
        if stage == "refit":
            return wants_to_keep("the model that was trained without the test rows")
        return wants_to_keep("the best model so far")


def _plan_splits(request: FitRequest, prepared: PreparedFit, seed: int) -> OuterSplits | None:
    """Choose the rows to hold out, and warn where the score will not be all that it seems. None if there are none."""
    n_rows, grouped = len(prepared.rows.y), bool(request.choices.group)
    plan = outer_splits(prepared.problem, prepared.test_share, request.cv, seed, grouped)
    if not plan:
        if size := request.test_size:
            raise ValueError(f"--test-size {size:g} of these {n_rows:,} rows holds out none; raise it, or give 0")
        return None
    if request.earlier_model:
        note("Warning: if the earlier model has seen the held-out rows, their score is too good")
    if request.choices.order:
        n_unscored = n_rows - len(plan.splits[0][0]) - sum(map(len, plan.parts))
        if n_unscored:
            group = " or its group" if grouped else ""
            note(f"Not scored: {count_of(n_unscored, 'later row')}, which repeat an earlier row{group}.")
    return plan


def _search_choice(result: FitResult, seed: int | None) -> SearchChoice | None:
    """What the search chose, if there was one, and the options that give the same model without it."""
    if not result.selection:
        return None
    chosen = result.selection.params
    values = {name: getattr(result.settings, name) for name in PARAMETER_NAMES}
    changed = {name: value for name, value in values.items() if value != PARAMETERS[name].default}
    if signs := result.settings.monotonic_cst:
        changed["monotonic_cst"] = signs
    return SearchChoice(plain_parameters(chosen), as_options(chosen | changed | {"seed": seed, "search": False}))


def _mend_cases(prepared: PreparedFit, cases: FileRows, outcome: FitOutcome) -> FitOutcome:
    """--mend trains no rounds. DATA is then the old rows, whose predictions the corrections must not spoil."""
    assert prepared.previous
    given = Dataset(cases.X, cases.y, np.ones(len(cases.y)))
    mended = mend(prepared.previous, prepared.problem.data, given, common_settings(prepared.settings).n_jobs)
    model = replace(mended.model, costs=prepared.untrained.costs or mended.model.costs)
    return replace(outcome, model=model, correction=Correction(mended, cases))


# The rows to score on: those held out, or those of --test


_AS_SEPARATE = "if identical rows are separate cases, which new rows will repeat"
_AS_DUPLICATES = "if identical rows are duplicates, which new rows will not repeat"


def _with_held_out_rows(
    outcome: FitOutcome,
    request: FitRequest,
    prepared: PreparedFit,
    plan: OuterSplits,
    validation: ValidatedFit,
    seed: int,
) -> FitOutcome:
    rows, last = prepared.rows, validation.tested[-1]
    source = _held_out_source(request, prepared, plan, seed)
    if other := validation.other_view:
        supposing = _AS_SEPARATE if other.separate else _AS_DUPLICATES
        outcome = replace(outcome, other_test=TestSet(other.tested.model, rows.take(other.tested.held), supposing))
    trained_on, weights = prepared.positions_in_file(last.training), prepared.problem.data.weights[last.held]
    test = TestSet(last.model, rows.take(last.held), source, trained_on, weights)
    if request.cv:  # each fold has its own model
        models = [fold.model for fold in validation.tested]
        outcome = replace(outcome, folds_source=source)
        test = test._replace(source=f"in the last of {request.cv} folds")
    else:  # the parts of one hold-out share theirs
        models = [last.model] * len(plan.parts)
    parts = list(map(TestSet, models, map(rows.take, plan.parts), _part_titles(request, prepared, plan)))
    return replace(outcome, test=test, scored=parts or [test], source=source, parts=parts if len(parts) > 1 else ())


def _held_out_source(request: FitRequest, prepared: PreparedFit, plan: OuterSplits, seed: int) -> str:
    """Where the scored rows came from, in words."""
    times, held = prepared.times, plan.splits[0][1]
    if times is not None:
        if request.cv:
            return f"in {request.cv} periods of {printable(times.name)}, each scored by a model of the earlier rows"
        return f"held out (the latest: {printable(times.name)} {_time_span(times[held])})"
    how = f"whole groups, seed {seed}" if request.choices.group else f"seed {seed}"
    if request.cv:
        return f"in {request.cv} folds ({how})"
    # Whole groups seldom come to the share that was asked for, so they are counted.
    share = f"{len(held) / len(prepared.rows.y):.0%}" if request.choices.group else f"{plan.fraction * 100:g}%"
    return f"held out ({share}, {how})"


def _part_titles(request: FitRequest, prepared: PreparedFit, plan: OuterSplits) -> list[str]:
    if prepared.times is not None:
        return [_time_span(prepared.times[rows]) for rows in plan.parts]
    return [f"{'fold' if request.cv else 'part'} {k + 1}" for k in range(len(plan.parts))]


def _time_span(times: pl.Series) -> str:
    """The first and the last time in words, or only one if they are the same."""
    ends = times.sort()[[0, -1]]
    words = [format_number(end) if isinstance(end, float) else str(end).removesuffix(" 00:00:00") for end in ends]
    return " to ".join(dict.fromkeys(words))


def read_test(request: FitRequest, model: Model, group_names: pl.Series | None = None) -> FileRows | None:
    """The rows of --test. Given the training rows' `group_names`, the test file's column of that name is kept too."""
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
    outcome: FitOutcome, path: str, rows: FileRows, seen: Array, groups: pl.Series | None = None
) -> FitOutcome:
    """Make the rows of --test the ones to score.

    `seen` is from `match_training_rows`, and `groups` are the training rows'.

    Rows that are certainly training rows, or belong to a training group, are counted and left out. Those that only
    might be are scored, and a second score is given without them.
    """
    in_groups = None
    if groups is not None and rows.kept is not None:
        in_groups = as_text(rows.kept.to_series()).is_in(groups.unique().implode()).fill_null(False).to_numpy()
    known, doubtful = find_overlap(rows.X, seen, in_groups)
    rows = rows._replace(kept=None)
    outcome = replace(outcome, test=None, scored=(), source="", n_seen=int(known.sum()))
    if not known.all():
        test = TestSet(outcome.model, rows.take(~known) if known.any() else rows, f"of {path}")
        outcome = replace(outcome, test=test, scored=[test], source=test.source)
    if doubtful.any():
        supposing = f"if the {doubtful.sum():,} with all the values of a training row are duplicates"
        outcome = replace(outcome, other_test=TestSet(outcome.model, rows.take(~(known | doubtful)), supposing))
    return outcome


# --checkpoint


LEAST_INTERVAL = 1.0  # seconds between two saves
SAVING_SHARE = 0.05  # the most of the time that saving may take; a large model is saved less often


class Checkpoints:
    """A file from which the same command, run again, goes on after a kill.

    It is an ordinary model file of the model so far. One command may train several models, such as one for each fold,
    and always in the same order. So an extra entry, "checkpoint", holds those that were "finished" before this one, and
    the "run" that they belong to. A resumed fit ends in the uninterrupted model, up to ties between splits.
    """

    def __init__(self, path: str, run: int, file: FileSchema) -> None:
        """`run` is a checksum of all that decides the models, and `file` says how their rows were read."""
        self._path, self._run, self._file = Path(path), run, file
        self._due = time.monotonic() + LEAST_INTERVAL
        self._finished: list[dict[str, object]] = []
        self._unfinished: Model | None = None
        self._n_started = 0
        if self._path.exists():
            self._read()

    def next_model(self, train: Callable[..., FitResult]) -> Model:
        """The run's next model, with only the training that the file lacks. `train` has its settings and rows."""
        self._n_started += 1
        if self._n_started <= len(self._finished):
            return from_document(self._finished[self._n_started - 1])
        if self._unfinished:
            note(f"Resuming from {self._path}, which has {len(self._unfinished.weights):,} learners")
        model = train(checkpoint=self._save_if_due, resume=self._unfinished).model
        self._unfinished = None
        self._finished.append(to_document(model))
        return model

    def _read(self) -> None:
        try:
            with self._path.open("rb") as stream:
                is_json = b"{" in stream.peek(1024)[:1024]  # a large table that was named by mistake is left unread
                document = read_document(stream.read()) if is_json else {}
            run, self._finished = document["checkpoint"]["run"], document["checkpoint"]["finished"]
            model = from_document(document)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise ValueError(
                f"--checkpoint: {self._path} exists and is not a checkpoint; choose another name"
            ) from None
        if run != self._run:
            raise ValueError(
                f"--checkpoint: {self._path} is from a fit with other data or settings; delete it to start anew"
            )
        self._unfinished = model

    def _save_if_due(self, so_far: Callable[[], Model]) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        state = {"run": self._run, "finished": self._finished}
        model = so_far()
        save_model(replace(model, schema=with_file_format(model.schema, self._file)), self._path, checkpoint=state)
        self._due = time.monotonic() + max(LEAST_INTERVAL, (time.monotonic() - started) / SAVING_SHARE)


def _open_checkpoints(request: FitRequest, prepared: PreparedFit) -> Checkpoints | None:
    if not request.checkpoint:
        return None
    assert isinstance(prepared.settings, Settings)  # --checkpoint rules out a search and an additive model
    choices = request.choices
    splitting = [request.cv or prepared.test_share, choices.group, choices.order, request.threshold_option]
    run = _fingerprint(prepared.settings, prepared.problem, prepared.previous, splitting)
    return Checkpoints(request.checkpoint, run, file_schema_of(prepared.untrained))


def _fingerprint(settings: Settings, problem: Problem, previous: Model | None, splitting: object) -> int:
    """A checksum of all that decides the models, which `n_jobs` does not. `splitting` is plain data."""
    X, y, weights = problem.data
    facts = [asdict(replace(settings, n_jobs=None)), problem.schema.names, problem.classes.tolist(), splitting]
    facts.append(previous.weights.tolist() if previous else None)
    checksum = zlib.crc32(json.dumps(facts, default=str).encode())
    cells = (X.data, X.indices, X.indptr) if is_sparse(X) else (X,)
    for array in (y, weights, *cells):
        checksum = zlib.crc32(np.ravel(array, "K").data, checksum)
    return checksum
