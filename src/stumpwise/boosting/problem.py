"""From a user's table to a `Problem`: checked and encoded rows, which every kind of model is trained on.

`make_problem` makes one. `Problem.splittable` gives it the splitter from which every held-out set comes, and
`out_of_fold` predicts rows from models that have not seen them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.data.categories import BLANK_CATEGORY, MOST_CATEGORIES
from stumpwise.data.dataset import (
    Dataset,
    read_targets,
    read_weights,
    target_unit,
    weights_in_safe_range,
    with_class_weights,
)
from stumpwise.data.inference import extend_schema, learn_schema
from stumpwise.data.matrix import Matrix, feature_values, is_sparse, on_device, on_host
from stumpwise.data.schema import Schema, warn_of_mostly_missing
from stumpwise.data.splitter import DuplicateKeys, Split, Splitter, find_duplicates, weights_as_counts
from stumpwise.data.table_adapters import label_names, labels_in_order
from stumpwise.models.model import Model
from stumpwise.parameters import conflict
from stumpwise.runtime.types import Array

Result = TypeVar("Result")
Reader = Callable[[Any], tuple[Schema, Matrix]]  # stands in for the encoding of X

FEW_CATEGORIES = 12  # trees may split a column of so few by any set of them, without memorising many labels


@dataclass(frozen=True)
class Problem:
    """The rows of one fit, with their schema and classes."""

    schema: Schema
    classes: Array
    data: Dataset  # without the rows of zero weight
    positions: Array | None = None  # of those rows in the user's table, unless they are all there, once each
    validation: Dataset | None = None
    held_rows: Array | None = None  # the validation rows' positions in the user's X_val, or else X
    counts: Array | None = None  # what the sample weights would be as counts
    n_weightless: int = 0  # the rows of zero weight that were left out
    known_splitter: Splitter | None = None

    @property
    def splitter(self) -> Splitter:
        assert self.known_splitter, "call `splittable` first"
        return self.known_splitter

    @property
    def tuning_splitter(self) -> Splitter:
        """The splitter of the folds on which the search and additive models decide how closely to fit.

        With a column of dates it holds out whole stretches of time, though the user gave no order. Otherwise a held-out
        row's neighbours would give it away, and the model would learn each day's accidents, which later rows lack. On
        nine real series that took 11% off the squared error of later rows. Of several columns, the latest is taken.
        """
        if self.splitter.times is not None:
            return self.splitter
        dated = [feature_values(self.data.X, j) for j, kind in self.schema.times.items() if kind == "datetime"]
        if not (dated := [times for times in dated if np.isfinite(times).mean() > 0.5]):
            return self.splitter
        times = max(dated, key=lambda times: np.median(times[np.isfinite(times)]))
        # A row without a date goes with some row that has one.
        known = np.sort(times[np.isfinite(times)])
        return replace(self.splitter, times=np.where(np.isfinite(times), times, known[self.splitter.keys % len(known)]))

    @property
    def given_rows(self) -> Array:
        """Each row's position in the user's table."""
        return np.arange(len(self.data.y)) if self.positions is None else self.positions

    def splittable(self, groups: Array | None = None, times: Array | None = None) -> "Problem":
        """Add a splitter, which takes a pass over the table. `groups` and `times` are for the user's rows.

        A table of counts has one row for each kind of case and each of its targets. It is expanded into the cases that
        it counts, since holding out one of its rows would take all of one target from that kind of case.
        """
        if self.known_splitter:
            return self
        data, positions = self.data, self.positions
        X = on_host(data.X)
        readable = isinstance(X, np.ndarray) or is_sparse(X)  # a learner of the user's own may take anything
        keys, repeats = find_duplicates(X, data.y, self.counts) if readable else DuplicateKeys(np.arange(len(data.y)))
        if repeats is not None:
            rows = np.arange(len(repeats)).repeat(repeats)
            data, positions = data._replace(weights=data.weights / repeats).take(rows), self.given_rows[rows]
        if positions is not None:
            groups = None if groups is None else groups[positions]
            times = None if times is None else times[positions]
        splitter = Splitter.of(keys, data.y, groups, times)
        return replace(self, data=data, positions=positions, counts=None, known_splitter=splitter)

    def take(self, rows: Array) -> "Problem":
        """Some of the rows of a splittable problem, with no validation rows."""
        data, splitter = self.data.take(rows), self.splitter.take(rows)
        return Problem(self.schema, self.classes, data, self.given_rows[rows], known_splitter=splitter)


def make_problem(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    validation: tuple[Any, Any, Any] | None = None,
    previous: Model | None = None,
    read: Reader | None = None,
    groups: Array | None = None,
    times: Array | None = None,
    fewest_missing: int = 1,
) -> Problem:
    """Check and encode the rows, their targets and their weights.

    `validation` is X, y and weights. `previous` is a model to continue, whose schema and classes are kept. `read` takes
    the place of encoding, for a table that must stay as it is. `groups` and `times` are for the splitter. A column of
    many categories with `fewest_missing` missing values or more gets a category for them.
    """
    if on_device(X) and settings.device != "cuda":
        raise conflict("device='cpu'", "an X that is on a GPU", "set device='cuda', or copy X to the host")
    if read:
        schema, X = read(X)
    elif previous:
        schema, X = extend_schema(previous.schema, X)
    else:
        schema, X = learn_schema(X, settings.categorical_features, settings.text_features, settings.monotonic_columns)
    labels = previous.schema.labels if previous else label_names(y)
    if labels:
        schema, y = replace(schema, labels=labels), labels_in_order(y, labels)
    if not previous:
        schema = replace(schema, target_unit=target_unit(y, settings.task.has_classes))
    data, kept, counts = _weighted_rows(settings, X, y, sample_weight, schema.target_unit if previous else None)
    task = settings.task.refined(data.y)
    settings.check_task(task)
    classes = previous.link.classes if previous and task.one_class_each else task.find_classes(data.y)
    data = data._replace(y=task.encode(data.y, classes))
    problem = Problem(schema, classes, data, kept, counts=counts, n_weightless=X.shape[0] - len(data.y))
    if not (read or previous):  # among many categories, new ones are common, and must not pass for missing values
        problem = with_missing_as_category(problem, fewest_missing, many_categories(schema))
        schema = problem.schema
    if groups is not None or times is not None:
        problem = problem.splittable(groups, times)
    if validation is None:
        return problem

    # The validation rows are read by the training rows' schema and classes.
    if isinstance(settings.class_weight, dict):  # y_val may lack a class that it names
        settings = replace(settings, class_weight=dict.fromkeys(classes.tolist(), 1.0) | settings.class_weight)
    X_val = read(validation[0])[1] if read and not on_device(X) else schema.encode(validation[0])
    warn_of_mostly_missing(schema, X_val)
    y_val = labels_in_order(validation[1], labels, "y_val")
    held, kept, _ = _weighted_rows(settings, X_val, y_val, validation[2], schema.target_unit)
    if held.y.shape[1:] != data.y.shape[1:]:
        raise ValueError(f"y_val has shape {held.y.shape}, which does not match y's {data.y.shape}")
    held = held._replace(y=task.encode(held.y, classes, "y_val"))
    return replace(problem, validation=held, held_rows=np.arange(len(held.y)) if kept is None else kept)


def _weighted_rows(
    settings: Settings, X: Matrix, y: Any, sample_weight: Any, unit: str | None
) -> tuple[Dataset, Array | None, Array | None]:
    """The rows that have weight, their `Problem.positions` and their `Problem.counts`."""
    y = read_targets(y, X.shape[0], settings.task.has_classes, unit)
    given = weights_in_safe_range(read_weights(sample_weight, X.shape[0]))
    weights = weights_in_safe_range(with_class_weights(given, y, settings.class_weight)) if y.ndim == 1 else given
    data, kept = Dataset(X, y, weights), None
    if not data.weights.all():
        kept = np.flatnonzero(data.weights)
        data, given = data.take(kept), given[kept]
    return data, kept, weights_as_counts(given)


def many_categories(schema: Schema) -> list[int]:
    """The columns with so many categories that sets of them could memorise any labels."""
    return [j for j, values in schema.categories.items() if len(values) > FEW_CATEGORIES and j not in schema.ordered]


def with_missing_categories(schema: Schema, columns: Iterable[int]) -> Schema:
    """Give these columns a category for missing values, which a schema otherwise reads as it does new categories.

    In an ordered column they have no place, and stay missing as among numbers.
    """
    known = {j: schema.categories[j] for j in columns if j not in schema.ordered}
    added = {j: (*values, BLANK_CATEGORY) for j, values in known.items() if 0 < len(values) < MOST_CATEGORIES}
    return replace(schema, categories=schema.categories | added) if added else schema


def with_missing_as_category(problem: Problem, fewest: int = 1, columns: Iterable[int] | None = None) -> Problem:
    """Make missing values a category, in the columns of categories that have `fewest` of them or more.

    It recodes the encoded matrix in place, so use only the problem that it returns.
    """
    X, schema = problem.data.X, problem.schema
    for j in problem.schema.categories if columns is None else columns:
        if is_sparse(X):
            cells = X.data
            missing = np.isnan(cells) & (X.indices == j)
        else:
            cells = X[:, j]
            missing = np.isnan(cells)
        if missing.sum() < fewest:
            continue
        extended = with_missing_categories(schema, [j])
        if extended is not schema:
            cells[missing] = len(schema.categories[j])  # the code of the new category
            schema = extended
    return replace(problem, schema=schema)


def splittable_if_needed(problem: Problem, settings: Settings) -> Problem:
    """Make the problem splittable if categories are to be encoded out of fold, or `min_samples_leaf` needs counts.

    scikit-learn's algorithms count the rows as they are given, as scikit-learn does.
    """
    counted = problem.counts is not None and settings.min_samples_leaf and not settings.algorithm_class.discrete
    return problem.splittable() if counted or many_categories(problem.schema) else problem


def out_of_fold(
    problem: Problem, splits: Iterable[Split], predict: Callable[[Problem, Dataset], Array | None], enough: float
) -> tuple[Array, Array]:
    """Predict held-out rows from the other rows. Returns those that were scored, and their predictions.

    `predict` trains on its first argument and predicts its second, or gives None if it cannot.
    """

    def attempt(training: Array, held: Array) -> Array | None:
        return predict(problem.take(training), problem.data.take(held))

    scored, predictions = on_enough_folds(problem, splits, attempt, enough)
    return np.concatenate(scored or [np.empty(0, np.intp)]), np.concatenate(predictions or [np.empty((0, 0))])


def on_enough_folds(
    problem: Problem, splits: Iterable[Split], attempt: Callable[[Array, Array], Result | None], enough: float
) -> tuple[list[Array], list[Result]]:
    """Call `attempt` with splits' training and held-out rows. Where it gave a result, returns the latter and that.

    The splits are taken in turn until `enough` cases outside the commonest class are held out, since those are what
    limits an estimate. Duplicates count once.
    """
    data, scored, results, count = problem.data, [], [], 0
    scarce = np.ones(len(data.y), bool)
    if data.y.dtype == np.uint16:  # class numbers
        scarce = data.y != data.allreduce.sum(np.bincount(data.y, minlength=len(problem.classes))).argmax()
    for training, held in splits:
        if count >= enough:
            break
        # The workers of a cluster skip a split together: if any has no training rows, or none has held-out rows.
        if data.allreduce.max(int(not len(training))) or not data.allreduce.max(len(held)):
            continue
        found = attempt(training, held)
        if found is not None:
            scored.append(held)
            results.append(found)
            count += data.allreduce.sum(len(np.unique(problem.splitter.keys[held[scarce[held]]])))
    return scored, results
