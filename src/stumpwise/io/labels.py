"""Labels as a file spells them, and as a model holds them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from stumpwise.core.model import Link
from stumpwise.io.cells import as_truth, cell_error
from stumpwise.io.names import listing
from stumpwise.runtime.types import Array


def label_key(label: str) -> Any:
    """What two spellings of one label share: 1, +1 and 1.0 are one number. With leading zeros it is a code."""
    if re.fullmatch(r"[-+]?(?!0\d|\d{16})(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", label):
        return float(label)
    return label.lower() if label.lower() in ("true", "false") else label


def spellings(classes: Array) -> list[str]:
    return [label.decode("latin-1") if isinstance(label, bytes) else str(label) for label in classes.tolist()]


def classes_of(labels: pl.Series) -> tuple[Array, list[str]]:
    """The distinct labels in order, as integers or truth values if they all are; and their spellings."""
    names = sorted(labels.unique())
    if list(map(label_key, names)) == ["false", "true"]:
        return np.array([False, True]), names
    values = {name: value for name in names if isinstance(value := label_key(name), float) and value.is_integer()}
    if len(set(values.values())) < len(names) or max(map(abs, values.values())) > 2**53:
        return np.array(names, object), names
    return np.array(sorted(values.values()), np.int64), sorted(names, key=float)


def class_places(labels: pl.Series, classes: Array) -> pl.Series:
    """Each label's place among the classes, or null."""
    names = spellings(classes)
    exact, alike = ({key(name): k for k, name in enumerate(names)} for key in (str, label_key))
    places = {label: exact.get(label, alike.get(label_key(label))) for label in labels.unique()}
    return labels.replace_strict(places, return_dtype=pl.UInt16)


def indicators(targets: pl.DataFrame, rows: pl.Series) -> Array:
    """Which of many labels each row has."""
    problem = "is not 0 or 1, as it must be where there are several targets"
    return np.column_stack([as_truth(column, rows, problem).to_numpy() for column in targets.iter_columns()])


def right_answers(link: Link, targets: pl.DataFrame, rows: pl.Series, advice: str = "") -> Array:
    """Class numbers, a boolean matrix of labels, or values. A label that the model never saw is an error."""
    if link.task.many_labels:
        return indicators(targets, rows)
    column = targets.to_series()
    if not link.task.has_classes:
        return column.to_numpy()
    places = class_places(column, link.classes)
    if places.has_nulls():
        problem = f"is a label that the model never saw; it knows {listing(spellings(link.classes))}"
        raise cell_error(column, places.is_null(), rows, problem + advice)
    return places.to_numpy()


def by_class(values: Mapping[str, float], classes: Array, option: str) -> dict[Any, float]:
    """An option's values, under the classes that its labels spell."""
    places = class_places(pl.Series(list(values)), classes)
    if places.has_nulls():
        unknown = list(values)[places.is_null().arg_true()[0]]
        raise ValueError(f"{option}: there is no class {unknown!r}; the classes are {listing(classes.tolist())}")
    return dict(zip(classes[places.to_numpy()].tolist(), values.values(), strict=True))
