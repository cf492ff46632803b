"""From a training table and the user's options to settings and a problem for the engine."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from stumpwise import algorithms, io
from stumpwise.backends.devices import prepare
from stumpwise.boosting.continuing import why_unprotected
from stumpwise.boosting.problem import Problem, with_blanks
from stumpwise.boosting.runs import make_link
from stumpwise.boosting.settings import Settings
from stumpwise.cards.card import FEWEST_ROWS
from stumpwise.cli.costs import stated_costs
from stumpwise.cli.errors import note
from stumpwise.cli.inputs import FileRows, load_model, table_schema
from stumpwise.cli.reading import InputSummary, target_text
from stumpwise.cli.request import Request
from stumpwise.core.model import Method, Model
from stumpwise.core.parameters import PARAMETERS
from stumpwise.core.schema import Schema
from stumpwise.core.tasks import REGRESSION, Task
from stumpwise.core.thresholds import with_threshold
from stumpwise.io.labels import by_class, class_places, classes_of, indicators, right_answers, spellings
from stumpwise.io.models import file_format, with_file
from stumpwise.io.names import fold
from stumpwise.io.opening import blaming
from stumpwise.runtime.types import Array
from stumpwise.tuning import starting_settings

MORE_ROUNDS = 50  # what --continue adds unless told otherwise
_MOST_NAMED_INDICES = 100_000  # of a LIBSVM file; beyond it, names would outweigh the model


@dataclass(frozen=True)
class Recipe:
    """All that goes into a model besides its rows."""

    settings: Settings
    previous: Model | None
    file: io.FileSchema
    costs: tuple[float, ...]
    method: Method = "boosting"

    def described(self, model: Model) -> Model:
        """The model with what `stumpwise.load` and the other commands need to know of it."""
        model = replace(model, schema=with_file(model.schema, self.file), costs=self.costs)
        if self.settings.threshold is not None:
            model = with_threshold(model, self.settings.threshold)
        if model.method in ("additive", "card"):
            return model
        return replace(model, parameters=self.settings.saved(), method=self.method)


@dataclass(frozen=True)
class Prepared:
    reading: InputSummary
    recipe: Recipe
    problem: Problem
    rows: FileRows  # the problem's
    untrained: Model  # enough to read a test file by, so that a fault in that file is met before training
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


def prepare_request(request: Request) -> Prepared:
    previous, choices = load_model(request.previous) if request.previous else None, request.choices
    if previous and previous.method in ("additive", "card"):
        raise ValueError(
            f"--continue cannot add rounds or corrections to {request.previous}: it is additive; fit it anew"
        )
    if choices.task is None and _only_for_regression(request.parameters):
        choices = replace(choices, task=REGRESSION)
    table = io.read_training(request.data, choices, request.reading, table_schema(previous) if previous else None)
    with blaming(request.data):
        y, classes, labels = _answers(table, previous)
    file = replace(table.schema, class_spellings=labels) if labels else table.schema
    settings = settings_for(request, table.schema.task, classes, previous)
    fewest_blanks = FEWEST_ROWS if request.additive.card else 1
    problem, cases = _problem(settings, table, y, classes, previous, fewest_blanks), None
    if previous and request.mend:
        schema, cases = _read_cases(request, request.mend, table.schema, replace(previous, schema=problem.schema))
        problem = replace(problem, schema=schema)
    elif previous and (reason := why_unprotected(settings, problem, previous)):
        raise ValueError(
            f"--continue would damage the model on other rows: {reason}. Put the old rows in DATA too, or to correct "
            f"a few cases: fit OLD_ROWS --continue {request.previous} --mend {request.data}"
        )
    if request.additive.option:
        problem = with_blanks(problem, fewest_blanks)
    held_share = request.held_share(len(_firsts(problem)))
    if request.cv or held_share or request.threshold_by:
        problem = problem.splittable()
    _warn_of_near_twins(problem, table.targets.columns[0])
    link, nothing = make_link(settings, problem.classes, problem.data), np.empty(0)
    untrained = Model(replace(problem.schema, file=file_format(file)), link, (), nothing, nothing, nothing, "")
    if request.threshold_by and not (link.task.one_class_each and len(link.classes) == 2):
        raise ValueError(f"{request.threshold_by} chooses a threshold, so it needs a target of two classes")
    costs = stated_costs(request.cost, untrained) or (previous.costs if previous else ())
    method: Method = previous.method if previous else "boosting" if request.no_search_because else "search"
    recipe = Recipe(settings, previous and replace(previous, schema=problem.schema), file, costs, method)
    reading = _reading(request.data, table, problem, untrained)
    times, groups = (own if own is None else own[problem.given_rows] for own in (table.times, table.group_names))
    return Prepared(reading, recipe, problem, _file_rows(table, problem), untrained, cases, times, groups, held_share)


def _file_rows(table: io.TrainingTable, problem: Problem) -> FileRows:
    return FileRows(problem.data.X, problem.data.y, table.rows.to_numpy()[problem.given_rows])


def _read_cases(request: Request, path: str, like: io.FileSchema, model: Model) -> tuple[Schema, FileRows]:
    """The rows of --mend, and the model's schema with any category that they bring."""
    choices = io.Choices(classes=request.choices.classes, drop_unlabelled=request.choices.drop_unlabelled)
    table = io.read_training(path, choices, request.reading, like)
    with blaming(path):
        y, classes, _ = _answers(table, model)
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


def _warn_of_near_twins(problem: Problem, target: str) -> None:
    """Yes and yes are usually a slip. Single letters, such as a and A, are usually codes."""
    columns = {problem.schema.name(j): values for j, values in problem.schema.categories.items()}
    for name, values in (columns | {target: problem.classes.tolist()}).items():
        seen: dict[str, str] = {}
        for value in (value for value in values if isinstance(value, str) and len(value) > 1):
            if (twin := seen.setdefault(fold(value).rstrip("."), value)) != value:
                note(f"Warning: column {name!r} has both {twin!r} and {value!r}, which count as different")
                break


def _answers(table: io.TrainingTable, previous: Model | None) -> tuple[Array, Array | None, dict[str, str]]:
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


def _inherited(previous: Model) -> dict[str, Any]:
    known = {name: value for name, value in vars(Settings.of(previous)).items() if name != "task"}
    if known["additive_share"] == 1:  # it had no trees, so its rate was never chosen
        known["learning_rate"] = 0.1
    return known | {
        "n_estimators": previous.n_rounds + MORE_ROUNDS,
        "n_jobs": None,
        "device": "cpu",
        "warm_start": False,
        "additive_share": 0.0,
    }


def settings_for(request: Request, task: Task, classes: Array | None, previous: Model | None) -> Settings:
    inherited = _inherited(previous) if previous else {}
    parameters: dict[str, Any] = inherited | request.parameters
    parameters["random_state"] = request.seed if request.seed is not None else inherited.get("random_state") or 0
    if isinstance(weights := request.parameters.get("class_weight"), dict) and classes is not None:
        parameters["class_weight"] = by_class(weights, classes, "--class-weight")
    settings = (Settings.for_task if request.no_search_because else starting_settings)(task, parameters)
    if previous and settings.n_estimators <= previous.n_rounds:
        raise ValueError(f"--n-estimators counts all rounds, and the model already has {previous.n_rounds:,}")
    return settings


def _problem(
    settings: Settings, table: io.TrainingTable, y: Array, classes: Array | None, previous: Model | None,
    fewest_blanks: int = 1,
) -> Problem:  # fmt: skip
    """The engine is given class numbers, which it reads far faster than text, and is told the classes afterwards."""
    if classes is not None:
        if isinstance(weights := settings.class_weight, dict):
            settings = replace(settings, class_weight=dict(enumerate(weights.get(c, 1.0) for c in classes.tolist())))
        previous = previous and replace(previous, link=replace(previous.link, classes=np.arange(len(classes))))
    text = [name for name, kind in table.schema.features.items() if kind == "text"]
    settings, times = replace(settings, text_features=text), table.times
    stated = {"groups": table.groups, "times": None if times is None else times.to_physical().to_numpy()}
    problem = prepare(
        settings, table.features, y, table.weights, previous=previous, fewest_blanks=fewest_blanks, **stated
    )
    if classes is not None:
        problem = replace(problem, classes=classes[problem.classes])
    if not previous and 0 < table.schema.sparse_width <= _MOST_NAMED_INDICES:
        problem = replace(problem, schema=replace(problem.schema, names=tuple(table.schema.feature_names)))
    return problem
