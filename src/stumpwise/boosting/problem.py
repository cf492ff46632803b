"""From a user's table to checked and encoded rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stumpwise.boosting.settings import Settings
from stumpwise.core.checks import conflict
from stumpwise.core.copies import are_counted, row_keys
from stumpwise.core.dataset import Dataset
from stumpwise.core.drift import warn_of_lost_columns
from stumpwise.core.matrix import Matrix, is_sparse, on_device
from stumpwise.core.model import Model
from stumpwise.core.names import label_names, labels_in_order
from stumpwise.core.schema import Schema, extend_schema, learn_schema
from stumpwise.core.targets import read_targets, read_weights, target_unit, with_class_weights
from stumpwise.runtime.types import Array

Reader = Callable[[Any], tuple[Schema, Matrix]]

FEW_CATEGORIES = 12  # sets of so few cannot spell out many labels


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: Array
    data: Dataset  # without the rows of zero weight
    kept: Array | None = None  # which rows those are, if not all
    validation: Dataset | None = None
    held_rows: Array | None = None  # the validation rows' positions in the user's X_val, or else X

    @property
    def n_weightless(self) -> int:
        return 0 if self.kept is None else int((~self.kept).sum())

    @cached_property
    def is_table_of_counts(self) -> bool:
        """Whether each row stands for many, so that holding one out would take a whole answer from its kind of row."""
        X, y, weights, _ = self.data
        return (isinstance(X, np.ndarray) or is_sparse(X)) and are_counted(X, y, weights)

    def keys(self, groups: Array | None = None, first: int = 0) -> Array:
        """Copies of a row, and the rows of a group, share one. `first` numbers the first row, in a part of a table."""
        X, y, *_ = self.data
        X = X.get() if on_device(X) else X
        if not (isinstance(X, np.ndarray) or is_sparse(X)):  # its values are not ours to read
            return np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
        many = [j for j, values in self.schema.categories.items() if len(values) > FEW_CATEGORIES]
        return row_keys(X, y, np.array(many, np.intp), groups, first)

    def keyed(self, groups: Array | None = None) -> "Problem":
        """Ready to be split."""
        return replace(self, data=self.data._replace(keys=self.keys(groups))) if self.data.keys is None else self

    def take(self, rows: Array) -> "Problem":
        """Some of the rows, with no validation rows."""
        return Problem(self.schema, self.classes, self.keyed().data.take(rows))


def prepare(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    validation: tuple[Any, Any, Any] | None = None,
    previous: Model | None = None,
    read: Reader | None = None,
    groups: Array | None = None,
) -> Problem:
    """`validation` is X, y and weights. `previous` is a model to continue. No split parts one of the `groups`.

    `read` takes the place of encoding, for a table that must stay as it is.
    """
    if on_device(X) and settings.device != "cuda":
        raise conflict("device='cpu'", "an X that is on a GPU", "set device='cuda', or copy X to the host")
    if read:
        schema, X = read(X)
    elif previous:
        schema, X = extend_schema(previous.schema, X)
    else:
        schema, X = learn_schema(X, settings.categorical_features, settings.text_features)
    labels = previous.schema.labels if previous else label_names(y)
    if labels:
        schema, y = replace(schema, labels=labels), labels_in_order(y, labels)
    if not previous:
        schema = replace(schema, target_unit=target_unit(y, settings.task))
    data, kept = _weighted_rows(settings, X, y, sample_weight, schema.target_unit if previous else None)
    task = settings.task.refined(data.y)
    settings.check_task(task)
    classes = previous.link.classes if previous and task.one_class_each else task.find_classes(data.y)
    problem = Problem(schema, classes, data._replace(y=task.encode(data.y, classes)), kept)
    if groups is not None:
        problem = problem.keyed(groups if kept is None else groups[kept])
    if validation is None:
        return problem
    if isinstance(factors := settings.class_weight, dict):  # y_val may lack a class that it names
        settings = replace(settings, class_weight=dict.fromkeys(classes.tolist(), 1.0) | factors)
    X_val = read(validation[0])[1] if read and not on_device(X) else schema.encode(validation[0])
    warn_of_lost_columns(schema, X_val)
    y_val = labels_in_order(validation[1], labels, "y_val")
    held, kept = _weighted_rows(settings, X_val, y_val, validation[2], schema.target_unit)
    if held.y.shape[1:] != data.y.shape[1:]:
        raise ValueError(f"y_val has shape {held.y.shape}, which does not match y's {data.y.shape}")
    held = held._replace(y=task.encode(held.y, classes, "y_val"))
    return replace(problem, validation=held, held_rows=np.arange(len(held.y)) if kept is None else np.flatnonzero(kept))


def _weighted_rows(
    settings: Settings, X: Matrix, y: Any, sample_weight: Any, unit: str | None
) -> tuple[Dataset, Array | None]:
    y, weights = read_targets(y, X.shape[0], settings.task, unit), read_weights(sample_weight, X.shape[0])
    if y.ndim == 1:
        weights = with_class_weights(weights, y, settings.class_weight)
    if weights.all():
        return Dataset(X, y, weights), None
    return Dataset(X, y, weights).take(np.flatnonzero(weights)), weights > 0
