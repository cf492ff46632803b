"""One interface to the columns of whatever table a user brings: arrays, lists, pandas, polars or Arrow.

`read_columns` wraps a table as `Columns`, which has an adapter for each library. An adapter reports what a column's
type says of it, as a `ColumnType`, and gives its cells as numbers or as distinct values. What the column holds is then
decided in `inference`, whose docstring lists the steps to add a kind of column. A new library needs only a new adapter
here.

The last part of the file finds columns by name.
"""

import datetime
import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any, Literal, Protocol

import numpy as np

from stumpwise.data.cells import spell
from stumpwise.runtime.types import Array

# A "category" is declared by its type. A "string" column holds text, which may spell anything.
ColumnType = Literal["number", "category", "string", "datetime", "duration"]
# A column's distinct values, and each row's place among them, or -1 if it is missing. Cells are parsed once for each
# distinct value. An array of the results ends in one more entry, which the place -1 then selects.
Distinct = tuple[list[Any], Array]

_TIME_TYPES = {"datetime": "datetime64[us]", "duration": "timedelta64[us]"}
_DTYPE_KINDS: dict[str, ColumnType] = {"f": "number", "i": "number", "u": "number", "M": "datetime", "m": "duration"}


class Columns(Protocol):
    """A table, read one column at a time by its position j."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    keys: tuple[Hashable, ...] | None  # pandas' column labels, in place of `names` if none of them is text

    def matrix(self) -> Array | None:
        """The whole table if it is plain numbers and can be had at once, else None."""

    def kind(self, j: int) -> ColumnType:
        """What the column's type says of it."""

    def numbers(self, j: int) -> Array:
        """Floats, with NaN for missing; times in seconds, since 1970 UTC if they are dates."""

    def distinct(self, j: int) -> Distinct:
        """The values as Python objects, each once, and each row's place among them."""

    def levels(self, j: int) -> list[Any]:
        """All the categories of a column whose type puts them in an order; or else none."""


def read_columns(X: Any) -> Columns:
    """The adapter for a dense table. Libraries are recognised by their attributes, so that none has to be imported."""
    if hasattr(X, "__dask_graph__"):
        raise ValueError("X is a Dask collection, which only fit and the predictions take; compute a part of it")
    if isinstance(X, np.ndarray) or not is_frame(X):
        return _ArrayColumns(X)
    if hasattr(X, "iloc"):
        return _PandasColumns(X)
    return _ArrowColumns(X) if hasattr(X, "column_names") else _PolarsColumns(X)


def is_frame(X: Any) -> bool:
    """Asked of the type, since a polars LazyFrame warns if it is asked for its columns."""
    return hasattr(type(X), "columns") or hasattr(X, "columns")


def collect_if_lazy(X: Any) -> Any:
    """A polars LazyFrame's rows, for callers that must index them; any other table as it is."""
    return X.collect() if hasattr(type(X), "collect_schema") and hasattr(type(X), "collect") else X


def is_missing(value: Any) -> bool:
    """Whether it is None or does not equal itself: NaN, NaT, or pandas' NA, whose comparisons give NA."""
    return value is None or ((value == value) is not True and (value == value) is not np.True_)


# An adapter for each library


class _ArrayColumns:
    """A NumPy array, masked or not, or anything that NumPy makes one of, such as a list of rows."""

    names: tuple[str, ...] | None = None
    keys: tuple[Hashable, ...] | None = None

    def __init__(self, X: Any) -> None:
        try:
            array = np.asarray(X)
        except ValueError:
            raise ValueError("X is ragged: its rows do not all have the same length") from None
        if array.dtype.kind in "US" and not isinstance(X, np.ndarray):
            array = np.asarray(X, dtype=object)  # or NaN would become the word "nan"
        if np.ma.is_masked(X):
            array = np.where(X.mask, np.nan, array if array.dtype.kind in "fiub" else array.astype(object))
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if array.ndim != 2:
            raise ValueError(
                f"X must have two dimensions, rows and columns, but has {array.ndim}. Reshape your data: "
                "X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row"
            )
        self._X, self.shape = array, array.shape

    def matrix(self) -> Array | None:
        return self._X if self._X.dtype.kind in "fiub" else None

    def kind(self, j: int) -> ColumnType:
        if self._X.dtype.kind in "UST":
            return "string"
        if self._X.dtype != object:
            return _DTYPE_KINDS.get(self._X.dtype.kind, "number")
        cells = self._X[:, j].tolist()
        kind = _kind_of_objects(cells)
        if kind != "category":
            return kind
        present = [cell for cell in cells if not is_missing(cell)]
        # As in a bool array, truth values are 0 and 1. Dicts and lists are left for `numbers` to refuse.
        return _kind_of_objects(cell for cell in present if not isinstance(cell, bool | np.bool_ | dict | list | set))

    def numbers(self, j: int) -> Array:
        column = self._X[:, j]
        if column.dtype.kind in "Mm":
            return _seconds(column)
        if column.dtype == object and type(column[0]) in (np.datetime64, np.timedelta64):
            return _numbers_of_objects(*self.distinct(j))  # a cast would count them in their own units
        try:
            return column.astype(np.float64)
        except TypeError:
            if any(isinstance(value, dict | list | set) for value in column):
                raise
            return _numbers_of_objects(*self.distinct(j))

    def distinct(self, j: int) -> Distinct:
        column = self._X[:, j]
        if column.dtype.kind in "fiubUS":
            values, places = np.unique(column, return_inverse=True)
            return values.tolist(), places
        return _distinct_objects(column.tolist())

    def levels(self, j: int) -> list[Any]:
        return []


class _PandasColumns:
    """A pandas frame, whose columns may be held by NumPy, by pandas' own extension types or by Arrow."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._dtypes, self.shape = frame, frame.dtypes.tolist(), frame.shape
        keys = tuple(frame.columns.tolist())
        self.names = tuple(map(str, keys)) if any(isinstance(key, str) for key in keys) else None
        self.keys = None if self.names else keys

    def _as_arrow(self, j: int) -> Columns | None:
        """A column of an `ArrowDtype` by itself. pandas lacks methods for several of Arrow's types."""
        if not hasattr(self._dtypes[j], "pyarrow_dtype"):
            return None
        import pyarrow as pa

        return _ArrowColumns(pa.table({str(self._frame.columns[j]): pa.array(self._frame.iloc[:, j].array)}))

    def matrix(self) -> Array | None:
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(self._dtypes))
        return self._frame.to_numpy() if plain else None

    def kind(self, j: int) -> ColumnType:
        dtype = self._dtypes[j]
        if hasattr(dtype, "pyarrow_dtype"):
            return _arrow_kind(dtype.pyarrow_dtype, str(self._frame.columns[j]))
        if dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if dtype == np.dtype(object):
            return _kind_of_objects(self.distinct(j)[0])
        if dtype.kind in "US" or dtype.name in ("str", "string"):
            return "string"
        return "datetime" if dtype.name.startswith("period[") else _DTYPE_KINDS.get(dtype.kind, "category")

    def numbers(self, j: int) -> Array:
        if arrow := self._as_arrow(j):
            return arrow.numbers(0)
        column = self._frame.iloc[:, j]
        if column.dtype.name.startswith("period["):  # which stands for its start
            column = column.dt.start_time
        kind = column.dtype.kind
        if kind in "fiub":
            return column.to_numpy(np.float64, na_value=np.nan)
        if kind in "Mm":
            if getattr(column.dt, "tz", None) is not None:
                column = column.dt.tz_convert(None)
            return _seconds(column.astype("datetime64[us]" if kind == "M" else "timedelta64[us]").to_numpy())
        return _numbers_of_objects(*self.distinct(j))

    def distinct(self, j: int) -> Distinct:
        if arrow := self._as_arrow(j):
            return arrow.distinct(0)
        places, values = self._frame.iloc[:, j].factorize()
        return values.tolist(), places

    def levels(self, j: int) -> list[Any]:
        if arrow := self._as_arrow(j):
            return arrow.levels(0)
        return self._dtypes[j].categories.tolist() if getattr(self._dtypes[j], "ordered", False) else []


class _PolarsColumns:
    """A polars frame, eager or lazy, or whatever else polars takes for one."""

    keys: tuple[Hashable, ...] | None = None

    def __init__(self, frame: Any) -> None:
        import polars as pl

        frame = collect_if_lazy(frame)
        self._pl = pl
        self._frame = frame if isinstance(frame, pl.DataFrame) else pl.DataFrame(frame)
        self._dtypes = self._frame.dtypes
        self.shape: tuple[int, ...] = self._frame.shape
        self.names: tuple[str, ...] | None = tuple(self._frame.columns)

    def matrix(self) -> Array | None:
        plain = self._dtypes and all(dtype.is_float() or dtype.is_integer() for dtype in self._dtypes)
        return self._frame.to_numpy() if plain else None

    def kind(self, j: int) -> ColumnType:
        pl, dtype = self._pl, self._dtypes[j]
        if dtype.is_numeric():
            return "number"
        if dtype.is_nested():
            raise _nested_column_error(self._frame.columns[j], dtype)
        if dtype in (pl.String, pl.Binary, pl.Time):  # a time of day is read from its text
            return "string"
        if dtype == pl.Object:
            return _kind_of_objects(self.distinct(j)[0])
        if dtype == pl.Duration:
            return "duration"
        return "datetime" if dtype in (pl.Date, pl.Datetime) else "category"

    def numbers(self, j: int) -> Array:
        column, kind = self._frame.to_series(j), self.kind(j)
        if kind in _TIME_TYPES and self._dtypes[j].is_temporal():
            return _frame_seconds(column.to_numpy())
        if self._dtypes[j].is_numeric():
            return column.cast(self._pl.Float64).to_numpy()
        return _numbers_of_objects(*self.distinct(j))

    def distinct(self, j: int) -> Distinct:
        column = self._frame.to_series(j)
        if column.null_count() == len(column):
            return [], np.full(len(column), -1)
        if self._dtypes[j] == self._pl.Object:
            return _distinct_objects(column.to_list())
        values = column.drop_nulls().unique(maintain_order=True)
        places = column.to_physical().replace_strict(values.to_physical(), np.arange(len(values)), default=-1)
        return values.to_list(), places.to_numpy()

    def levels(self, j: int) -> list[Any]:
        dtype = self._dtypes[j]
        return dtype.categories.to_list() if isinstance(dtype, self._pl.Enum) else []


class _ArrowColumns:
    """A table or a record batch."""

    keys: tuple[Hashable, ...] | None = None

    def __init__(self, table: Any) -> None:
        import pyarrow as pa

        self._pa = pa
        self._table = table if isinstance(table, pa.Table) else pa.table(table)
        self._dtypes, self.shape = self._table.schema.types, self._table.shape
        self.names: tuple[str, ...] | None = tuple(self._table.column_names)

    def _column(self, j: int) -> Any:
        """In a type that all of Arrow's functions take."""
        pa, column = self._pa, self._table.column(j)
        if pa.types.is_run_end_encoded(column.type):
            from pyarrow import compute

            column = compute.run_end_decode(column)
        if pa.types.is_dictionary(column.type):
            parts = [self._without_views(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
            return pa.chunked_array(parts)
        return self._without_views(column)

    def _without_views(self, column: Any) -> Any:
        pa = self._pa
        if pa.types.is_string_view(column.type):
            return column.cast(pa.large_string())
        return column.cast(pa.large_binary()) if pa.types.is_binary_view(column.type) else column

    def matrix(self) -> Array | None:
        types = self._pa.types
        if not self._dtypes or not all(types.is_floating(dtype) or types.is_integer(dtype) for dtype in self._dtypes):
            return None
        return np.stack([column.to_numpy() for column in self._table.columns]).T

    def kind(self, j: int) -> ColumnType:
        assert self.names
        return _arrow_kind(self._dtypes[j], self.names[j])

    def numbers(self, j: int) -> Array:
        kind = self.kind(j)
        if kind in _TIME_TYPES:
            return _frame_seconds(self._column(j).to_numpy())
        if kind == "number":
            return self._column(j).cast(self._pa.float64(), safe=False).to_numpy()
        return _numbers_of_objects(*self.distinct(j))

    def distinct(self, j: int) -> Distinct:
        column = self._column(j)
        if column.null_count == len(column):
            return [], np.full(len(column), -1)
        coded = column.dictionary_encode().combine_chunks()
        return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()

    def levels(self, j: int) -> list[Any]:
        if not getattr(self._dtypes[j], "ordered", False):
            return []
        return list(dict.fromkeys(v for chunk in self._table.column(j).chunks for v in chunk.dictionary.to_pylist()))


def _arrow_kind(dtype: Any, name: str) -> ColumnType:
    from pyarrow import types

    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_run_end_encoded(dtype):
        return _arrow_kind(dtype.value_type, name)
    if types.is_nested(dtype):
        raise _nested_column_error(name, dtype)
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return "datetime"
    if types.is_duration(dtype):
        return "duration"
    if types.is_dictionary(dtype):
        return "category"
    is_text = "string" in str(dtype) or "binary" in str(dtype)  # large, fixed or a view
    return "string" if is_text or types.is_time(dtype) else "category"


def _nested_column_error(name: str, dtype: object) -> ValueError:
    return ValueError(f"column {name!r} holds {dtype}, not numbers, categories or times")


def _kind_of_objects(values: Iterable[Any]) -> ColumnType:
    """The type of a column of Python objects. One string makes it text, and any other mixture makes it categories."""
    types = set(map(type, values))
    if any(issubclass(kind, str | bytes | datetime.time) for kind in types):
        return "string"
    if all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in types):
        return "duration" if types else "number"
    if all(issubclass(kind, numbers.Real | Decimal) and kind is not bool for kind in types):
        return "number"
    if all(issubclass(kind, datetime.date | np.datetime64) for kind in types):
        return "datetime"
    return "category"


def _numbers_of_objects(values: list[Any], places: Array) -> Array:
    if unit := _TIME_TYPES.get(_kind_of_objects(values)):
        return np.append(_seconds(np.array(values, unit)), np.nan)[places]
    return np.array([*map(float, values), np.nan])[places]


def _distinct_objects(cells: list[Any]) -> Distinct:
    seen: dict[Any, int] = {}
    places = np.array([-1 if is_missing(cell) else seen.setdefault(cell, len(seen)) for cell in cells])
    return list(seen), places


def _seconds(times: Array) -> Array:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")


def _frame_seconds(times: Array) -> Array:
    """Dates to the microsecond, so that they are the same number from every library."""
    return _seconds(times.astype("datetime64[us]", copy=False) if times.dtype.kind == "M" else times)


# Finding columns by name: those of a new table, those that a parameter lists, and the labels of a 2-D y


def places_by_name(known: Sequence[str], given: Sequence[str], table: str = "X") -> list[int]:
    """Where each known name is among those given, which must be the same names."""
    refuse_repeated_names(given, table)
    place, wanted = {name: j for j, name in enumerate(given)}, set(known)
    found = []
    if absent := [name for name in known if name not in place]:
        found.append(f"lacks columns {quote_names(absent)}")
    if unexpected := [name for name in given if name not in wanted]:
        found.append(f"has unexpected columns {quote_names(unexpected)}")
    if found:
        subject = "feature" if table == "X" else "label"
        raise ValueError(
            f"The {subject} names should match those that were passed during fit: {table} {' and '.join(found)}"
        )
    return [place[name] for name in known]


def chosen_columns(choice: Any, parameter: str, n_columns: int, names: Sequence[Hashable] | None) -> set[int]:
    """The columns that a parameter gives by names, positions or a mask. A valid position is never read as a name."""
    if choice is None:
        return set()
    # NumPy would take apart the names in a list that are tuples.
    given = choice if isinstance(choice, list) else np.asarray(choice, object).ravel().tolist()
    if not given:
        return set()
    if all(isinstance(item, bool | np.bool_) for item in given):
        if len(given) != n_columns:
            raise ValueError(f"{parameter} is a mask of {len(given)} columns, but X has {n_columns}")
        return set(np.flatnonzero(given).tolist())
    known = {name: j for j, name in enumerate(names or ())} | {j: j for j in range(n_columns)}
    if unknown := [item for item in given if not isinstance(item, Hashable) or item not in known]:
        raise ValueError(f"{parameter} names {quote_names(unknown)}, which X has no column for")
    return {known[item] for item in given}


def label_names(y: Any) -> tuple[str, ...]:
    """The names of many labels, if y is a frame that gives them any."""
    if not is_frame(y) or len(getattr(y, "shape", ())) != 2 or y.shape[1] < 2:
        return ()
    columns = read_columns(y)
    if are_default_keys(columns.keys):
        return ()
    names = columns.names or tuple(map(str, plain_keys(columns.keys) or ()))
    refuse_repeated_names(names, "y")
    return names


def labels_in_order(y: Any, known: Sequence[str], table: str = "y") -> Any:
    """y with its columns in the order of the known labels, if both have names."""
    given = label_names(y) if known else ()
    if not given or given == tuple(known):
        return y
    return np.asarray(y)[:, places_by_name(known, given, table)]


def refuse_repeated_names(names: Sequence[str] | None, table: str = "X") -> None:
    if names and len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"{table} has several columns named {quote_names(repeated)}")


def plain_keys(keys: Sequence[Hashable] | None) -> tuple[int | str, ...] | None:
    """Column labels that are not text, as JSON can hold them. None if they repeat, since they then name nothing."""
    if keys is None:
        return None
    plain = tuple(key if type(key) is int else spell(key) for key in keys)
    return plain if len(set(map(str, plain))) == len(plain) else None


def are_default_keys(keys: Sequence[Hashable] | None) -> bool:
    """Whether they are the 0, 1, 2, … that pandas gives to columns without names."""
    return keys is not None and tuple(keys) == tuple(range(len(keys)))


def quote_names(names: Sequence[object], most: int = 5) -> str:
    """The first few names, quoted for a message, and how many more there are."""
    shown = ", ".join(map(repr, names[:most]))
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
