"""What users call their rows."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stumpwise.core.columns import is_frame
from stumpwise.inspection import formatting
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    import pandas as pd

Ids = Mapping[str, Array]  # columns that identify rows, by name


def own_index(X: Any) -> "pd.Index | None":
    """A pandas frame's index, unless it is the default one, which only counts the rows."""
    if not hasattr(X, "iloc"):
        return None
    import pandas as pd

    return None if X.index.name is None and X.index.equals(pd.RangeIndex(len(X))) else X.index


def index_ids(index: "pd.Index | None") -> Ids:
    """A column for each level."""
    if index is None:
        return {}
    unnamed = ["index"] if index.nlevels == 1 else [f"level_{k}" for k in range(index.nlevels)]
    names = [default if name is None else str(name) for name, default in zip(index.names, unnamed, strict=True)]
    return {name: index.get_level_values(k).to_numpy() for k, name in enumerate(names)}


def _objects(column: Any) -> Array:
    """By way of a list, since NumPy would round long whole numbers to floats in a series that has gaps."""
    return np.array(column.to_list() if hasattr(column, "to_list") else column, object)


def read_ids(given: Any, n_rows: int) -> Ids:
    """From one column, or from a data frame or dict of several."""
    if is_frame(given):
        given = {name: given[name] for name in getattr(given, "column_names", given.columns)}
    if not isinstance(given, Mapping):
        given = {getattr(given, "name", None) or "id": given}
    ids = {str(name): _objects(column) for name, column in given.items()}
    for name, values in ids.items():
        if values.shape != (n_rows,):
            raise ValueError(
                f"ids must have a value for each of the {n_rows:,} rows, but {name!r} has shape {values.shape}"
            )
    return ids


def taken(ids: Ids, rows: Array) -> dict[str, Array]:
    return {name: values[rows] for name, values in ids.items()}


def renamed(ids: Ids, headings: Collection[str]) -> dict[str, Array]:
    """With names that differ from a table's other headings."""
    apart: dict[str, Array] = {}
    for name, values in ids.items():
        apart[formatting.unlike(name, [*headings, *apart])] = values
    return apart


def spelled(values: Array) -> list[str]:
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    return ["" if value is None else formatting.plain(value) for value in values]
