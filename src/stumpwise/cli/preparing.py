"""From a training table and the user's options to settings and a problem for the library."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from stumpwise import algorithms, io
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.runs import make_link
from stumpwise.cli.errors import note
from stumpwise.cli.inputs import FileRows, load_model, table_schema
from stumpwise.cli.reading import InputSummary, target_text
from stumpwise.cli.request import Request, settings_for
from stumpwise.cli.scoring import stated_costs
from stumpwise.core.model import Model
from stumpwise.core.parameters import PARAMETERS
from stumpwise.core.schema import Schema
from stumpwise.core.tasks import REGRESSION
from stumpwise.io.labels import class_places, classes_of, indicators, right_answers, spellings
from stumpwise.io.models import with_file
from stumpwise.io.names import fold
from stumpwise.io.opening import blaming
from stumpwise.runtime.types import Array
from stumpwise.training.fit import AnySettings, common_settings, prepare
from stumpwise.training.warm_start import UnrepresentativeRows, check_rows, starting_model
from stumpwise.tree.lowering import model_of_terms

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
    return starting_model(load_model(request.previous)) if request.previous else None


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
    table = io.read_training(request.data, choices, request.reading, table_schema(previous) if previous else None)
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


def _file_rows(table: io.TrainingTable, problem: Problem) -> FileRows:
    return FileRows(problem.data.X, problem.data.y, table.rows.to_numpy()[problem.given_rows])


def _read_cases(request: Request, path: str, like: io.FileSchema, model: Model) -> tuple[Schema, FileRows]:
    """The rows of --mend, and the model's schema with any category that they bring."""
    choices = io.Choices(classes=request.choices.classes, drop_unlabelled=request.choices.drop_unlabelled)
    table = io.read_training(path, choices, request.reading, like)
    with blaming(path):
        y, classes, _ = _targets(table, model)
    problem = _problem(Settings.for_task(like.task, {}), table, y, classes, model)
    return problem.schema, _file_rows(table, problem)


def _reading(source: str, table: io.TrainingTable, problem: Problem, model: Model) -> InputSummary:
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


def _targets(table: io.TrainingTable, previous: Model | None) -> tuple[Array, Array | None, dict[str, str]]:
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
    settings: AnySettings, table: io.TrainingTable, y: Array, classes: Array | None, previous: Model | None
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
