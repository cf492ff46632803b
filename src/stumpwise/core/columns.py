"""Reading the columns of whatever table a user brings: arrays, lists, pandas, polars or Arrow."""

import datetime
import numbers
from decimal import Decimal
from typing import Any, Protocol

import numpy as np

from stumpwise.runtime.types import Array

Category = str | int | float | bool
_TIME_TYPES = {"datetime": "datetime64[us]", "duration": "timedelta64[us]"}


class Columns(Protocol):
    shape: tuple[int, ...]
    names: tuple[str, ...] | None

    def matrix(self) -> Any:
        """The whole table if it is plain numbers and can be had at once, else None."""

    def kind(self, j: int) -> str:
        """One of "number", "category", "datetime" and "duration"."""

    def numbers(self, j: int) -> Array:
        """Floats, with NaN for missing; times in seconds, since 1970 UTC if they are dates."""

    def distinct(self, j: int) -> tuple[list[Any], Array]:
        """The distinct values, and each row's place among them or -1 for missing."""


def read_columns(X: Any) -> Columns:
    if hasattr(X, "__dask_graph__"):
        raise ValueError("X is a Dask collection, which only fit and the predictions take; compute a part of it")
    if not isinstance(X, np.ndarray) and hasattr(X, "columns"):
        return _PandasColumns(X) if hasattr(X, "iloc") else _FrameColumns(X)
    return _ArrayColumns(X)


def is_missing(value: Any) -> bool:
    return value is None or (value == value) is not True and (value == value) is not np.True_


def _seconds(times: Array) -> Array:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")


def _kind_of_objects(values: list[Any]) -> str:
    if all(isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool) for value in values):
        return "number"
    if all(isinstance(value, datetime.timedelta) for value in values):
        return "duration"
    return "datetime" if all(isinstance(value, datetime.date) for value in values) else "category"


def _numbers_of_objects(values: list[Any], places: Array) -> Array:
    if values and (unit := _TIME_TYPES.get(_kind_of_objects(values))):
        return np.append(_seconds(np.array(values, unit)), np.nan)[places]
    return np.array([*map(float, values), np.nan])[places]


class _ArrayColumns:
    names: tuple[str, ...] | None = None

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

    def matrix(self) -> Any:
        return self._X if self._X.dtype.kind in "fiub" else None

    def kind(self, j: int) -> str:
        if self._X.dtype.kind in "Mm":
            return "datetime" if self._X.dtype.kind == "M" else "duration"
        try:
            self.numbers(j)
        except ValueError:
            return "category"
        return "number"

    def numbers(self, j: int) -> Array:
        column = self._X[:, j]
        if column.dtype.kind in "Mm":
            return _seconds(column)
        try:
            return column.astype(np.float64)
        except TypeError:
            if any(isinstance(value, dict | list | set) for value in column):
                raise
            return _numbers_of_objects(*self.distinct(j))

    def distinct(self, j: int) -> tuple[list[Any], Array]:
        column = self._X[:, j]
        if column.dtype.kind in "fiubUS":
            values, places = np.unique(column, return_inverse=True)
            return values.tolist(), places
        seen: dict[Any, int] = {}
        places = np.array([-1 if is_missing(value) else seen.setdefault(value, len(seen)) for value in column.tolist()])
        return list(seen), places


class _PandasColumns:
    """Asked directly: through narwhals, each column would cost more than boosting it does."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._dtypes, self.shape = frame, frame.dtypes.tolist(), frame.shape
        names = tuple(frame.columns.tolist())
        self.names = tuple(map(str, names)) if any(isinstance(name, str) for name in names) else None

    def matrix(self) -> Any:
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(self._dtypes))
        return self._frame.to_numpy() if plain else None

    def kind(self, j: int) -> str:
        dtype = self._dtypes[j]
        if dtype.kind == "c":
            raise ValueError("Complex data not supported")
        if dtype == np.dtype(object) or "decimal" in dtype.name:
            return _kind_of_objects(self.distinct(j)[0])
        return {"f": "number", "i": "number", "u": "number", "M": "datetime", "m": "duration"}.get(
            dtype.kind, "category"
        )

    def numbers(self, j: int) -> Array:
        column, kind = self._frame.iloc[:, j], self._dtypes[j].kind
        if kind in "fiub":
            return column.to_numpy(np.float64, na_value=np.nan)
        zoneless = column.dtype.name.startswith(("date32", "date64"))  # Arrow's, which raise if asked for a zone
        if kind in "Mm" and not zoneless:
            if getattr(column.dt, "tz", None) is not None:
                column = column.dt.tz_convert(None)
            return _seconds(column.astype("datetime64[us]" if kind == "M" else "timedelta64[us]").to_numpy())
        return _numbers_of_objects(*self.distinct(j))

    def distinct(self, j: int) -> tuple[list[Any], Array]:
        places, values = self._frame.iloc[:, j].factorize()
        return values.tolist(), places


class _FrameColumns:
    def __init__(self, frame: Any) -> None:
        import narwhals

        self._nw, self._frame = narwhals, narwhals.from_native(frame, eager_only=True)
        self._dtypes, self.shape = self._frame.schema.dtypes(), self._frame.shape
        self.names: tuple[str, ...] | None = tuple(self._frame.columns)

    def matrix(self) -> Any:
        plain = self._dtypes and all(dtype.is_float() or dtype.is_integer() for dtype in self._dtypes)
        return self._frame.to_numpy() if plain else None

    def kind(self, j: int) -> str:
        dtype = self._dtypes[j]
        if dtype.is_nested():
            raise ValueError(f"column {self._frame.columns[j]!r} holds {dtype}, not numbers, categories or times")
        if dtype == self._nw.Duration:
            return "duration"
        return (
            "number"
            if dtype.is_numeric()
            else "datetime"
            if dtype in (self._nw.Date, self._nw.Datetime)
            else "category"
        )

    def numbers(self, j: int) -> Array:
        column, kind = self._frame[:, j], self.kind(j)
        if kind == "datetime":
            return column.dt.timestamp("us").cast(self._nw.Float64).to_numpy() / 1e6
        if kind == "duration":
            return _seconds(column.to_numpy())
        if kind == "number":
            return column.cast(self._nw.Float64).to_numpy()
        return _numbers_of_objects(*self.distinct(j))

    def distinct(self, j: int) -> tuple[list[Any], Array]:
        column = self._frame[:, j]
        if column.dtype in (self._nw.Categorical, self._nw.Enum):
            column = column.cast(self._nw.String)
        if column.null_count() == len(column):
            return [], np.full(len(column), -1)
        values = column.drop_nulls().unique().to_list()
        places = column.replace_strict(values, range(len(values)), return_dtype=self._nw.Int64)
        return values, places.fill_null(-1).to_numpy()
