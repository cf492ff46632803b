"""A table's columns as the matrix that trees read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from stumpwise.core import bag_of_words
from stumpwise.core.columns import Category, Columns, is_missing, read_columns
from stumpwise.core.matrix import Matrix, as_matrix, is_sparse
from stumpwise.runtime.types import Array

MOST_CATEGORIES = 65_535


@dataclass(frozen=True)
class Schema:
    """Feature j is column j: a number, a category's place in its list, or a time in seconds; NaN is missing.

    A text column's own feature is always zero. Its words' features follow all the columns, in column order.
    """

    n_columns: int
    names: tuple[str, ...] | None = None
    categories: dict[int, tuple[Category, ...]] = field(default_factory=dict)
    times: dict[int, str] = field(default_factory=dict)  # "datetime" or "duration"
    words: dict[int, tuple[str, ...]] = field(default_factory=dict)
    markers: tuple[float, ...] = ()  # such as -999: in a column of numbers, they stand for missing

    @property
    def plain(self) -> bool:
        """Whether a matrix of numbers needs no encoding."""
        return not (self.categories or self.times or self.words or self.markers)

    @cached_property
    def word_features(self) -> list[tuple[int, str]]:
        """The column and word of each feature after the columns."""
        return [(j, word) for j in sorted(self.words) for word in self.words[j]]

    @property
    def n_features(self) -> int:
        return self.n_columns + len(self.word_features)

    @property
    def categorical(self) -> Array:
        """A mask of the features."""
        mask = np.zeros(self.n_features, bool)
        mask[list(self.categories)] = True
        return mask

    def name(self, j: int) -> str:
        return self.names[j] if self.names else f"x{j}"

    def kind(self, j: int) -> str:
        return "category" if j in self.categories else "text" if j in self.words else self.times.get(j, "number")

    @cached_property
    def codes(self) -> dict[int, dict[Category, int]]:
        """Each category's code. A number or truth value is also found by its spelling, as read from a text file."""
        return {
            j: {
                spelling: code
                for code, value in enumerate(values)
                for spelling in (() if isinstance(value, str) else (str(value), str(value).lower(), str(value).upper()))
            }
            | {value: code for code, value in enumerate(values)}
            for j, values in self.categories.items()
        }

    def encode(self, X: Any) -> Matrix:
        """The matrix for new rows. Named columns are matched by name, others by position."""
        ready = self.plain and type(X) is np.ndarray and X.dtype.kind == "f"
        if ready and X.ndim == 2 and X.shape[1] == self.n_columns and len(X):
            return as_matrix(X)
        if is_sparse(X):
            self.positions(checked_shape(X), None)
            return _recode_sparse(X, self)
        columns = read_columns(X)
        return _encode(columns, self, self.positions(checked_shape(columns), columns.names), {})

    def positions(self, shape: tuple[int, ...], names: tuple[str, ...] | None) -> Sequence[int]:
        if names is not None and self.names is not None and names != self.names:
            _refuse_repeats(names)
            place, known = {name: j for j, name in enumerate(names)}, set(self.names)
            problems = {
                "lacks": [name for name in self.names if name not in place],
                "has unexpected": [name for name in names if name not in known],
            }
            if found := [f"{verb} columns {_some(wrong)}" for verb, wrong in problems.items() if wrong]:
                raise ValueError(
                    f"The feature names should match those that were passed during fit: X {' and '.join(found)}"
                )
            return [place[name] for name in self.names]
        if shape[1] != self.n_columns:
            raise ValueError(
                f"X has {shape[1]} features, but stumpwise is expecting {self.n_columns} features as input"
            )
        return range(self.n_columns)


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _refuse_repeats(names: tuple[str, ...] | None) -> None:
    if names and len(set(names)) < len(names):
        raise ValueError(f"X has several columns named {_some([name for name, n in Counter(names).items() if n > 1])}")


def checked_shape(X: Any) -> tuple[int, ...]:
    if len(X.shape) != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but has {len(X.shape)}. Reshape your data")
    for count, what in zip(X.shape, ("sample", "feature"), strict=True):
        if not count:
            raise ValueError(f"X is empty: 0 {what}(s) (shape={tuple(X.shape)}) while a minimum of 1 is required.")
    return X.shape


def learn_schema(X: Any, categorical: Any = None, text: Any = ()) -> tuple[Schema, Matrix]:
    """Decide what each column is, and encode the table. `categorical` adds to the columns that cannot be numbers."""
    if is_sparse(X):
        schema, X = Schema(checked_shape(X)[1]), as_matrix(X)
        for j in _chosen(categorical, schema):
            schema.categories[j] = _categories(np.unique(X[:, [j]].toarray()).tolist(), schema, j)
        return schema, _recode_sparse(X, schema)
    columns = read_columns(X)
    _refuse_repeats(columns.names)
    schema, distinct = Schema(checked_shape(columns)[1], columns.names), {}
    chosen, plain = _chosen(categorical, schema), columns.matrix()
    texts = set() if isinstance(text, str) and text == "auto" else _chosen(text, schema)
    if plain is not None and not chosen:
        return schema, as_matrix(plain)
    for j in range(schema.n_columns):
        kind = "text" if j in texts else "category" if j in chosen else columns.kind(j)
        if kind in ("text", "category"):
            distinct[j] = columns.distinct(j)
        if kind == "text":
            schema.words[j] = bag_of_words.vocabulary(distinct[j][0])
        elif kind == "category":
            schema.categories[j] = _categories(distinct[j][0], schema, j)
        elif kind != "number":
            schema.times[j] = kind
    return schema, _encode(columns, schema, range(schema.n_columns), distinct)


def extend_schema(schema: Schema, X: Any) -> tuple[Schema, Matrix]:
    """Encode more training rows. New categories get new codes, and the old ones keep theirs."""
    if schema.categories and not is_sparse(X):
        columns = read_columns(X)
        positions, categories = schema.positions(checked_shape(columns), columns.names), {}
        for j, known in schema.categories.items():
            seen = columns.distinct(positions[j])[0]
            _lookup(seen, schema, j)
            categories[j] = known + tuple(
                value for value in _categories(seen, schema, j) if value not in schema.codes[j]
            )
            _categories(categories[j], schema, j)
        schema = replace(schema, categories=categories)
    return schema, schema.encode(X)


def merge_schemas(schemas: Sequence[Schema]) -> Schema:
    """The schema of a table, from those of its parts."""
    first, categories = schemas[0], {}
    if any((schema.n_columns, schema.names) != (first.n_columns, first.names) for schema in schemas):
        raise ValueError("the partitions do not all have the same columns")
    for j in sorted({j for schema in schemas for j in schema.categories}):
        categories[j] = _categories(
            list({value for schema in schemas for value in schema.categories.get(j, ())}), first, j
        )
    return replace(first, categories=categories, times={j: kind for s in schemas for j, kind in s.times.items()})


def _chosen(categorical: Any, schema: Schema) -> set[int]:
    """Column numbers from names, numbers or a mask."""
    if categorical is None or (isinstance(categorical, str) and categorical == "from_dtype"):
        return set()
    given = [categorical] if isinstance(categorical, str) else np.asarray(categorical, object).ravel().tolist()
    if given and all(isinstance(item, bool | np.bool_) for item in given):
        if len(given) != schema.n_columns:
            raise ValueError(f"categorical_features is a mask of {len(given)} columns, but X has {schema.n_columns}")
        return set(np.flatnonzero(given).tolist())
    known: dict[Any, int] = {j: j for j in range(schema.n_columns)} | {n: j for j, n in enumerate(schema.names or ())}
    if unknown := [item for item in given if item not in known]:
        raise ValueError(f"categorical_features names {_some(unknown)}, which X has no column for")
    return {known[item] for item in given}


def _plain(value: Any) -> Category:
    """A category as JSON can hold it."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if type(value) in (str, int, bool) or (type(value) is float and np.isfinite(value)) else str(value)


def _categories(values: Sequence[Any], schema: Schema, j: int) -> tuple[Category, ...]:
    if len(values) > MOST_CATEGORIES:
        raise ValueError(
            f"column {schema.name(j)!r} has {len(values):,} categories, and the limit is {MOST_CATEGORIES:,}. "
            "If it is an identifier, leave it out"
        )
    plain = {_plain(value) for value in values if not is_missing(value)}
    return tuple(sorted(plain, key=lambda value: (isinstance(value, str), value)))


def _lookup(values: Sequence[Any], schema: Schema, j: int) -> Array:
    """The code of each value, NaN if unseen, and a last NaN for missing."""
    plain, known = [_plain(value) for value in values if not is_missing(value)], schema.categories[j]
    if plain and known and isinstance(known[0], str) and not any(isinstance(value, str) for value in plain):
        raise ValueError(
            f"column {schema.name(j)!r} held text such as {known[0]!r} in training, but now holds {plain[0]!r}. "
            "Read it as text"
        )
    codes = schema.codes[j]
    return np.array([*(np.nan if is_missing(value) else codes.get(_plain(value), np.nan) for value in values), np.nan])


def _numbers(columns: Columns, position: int, schema: Schema, j: int) -> Array:
    try:
        values = columns.numbers(position)
    except ValueError as error:
        raise ValueError(f"column {schema.name(j)!r} held a {schema.kind(j)} in training: {error}") from None
    if (
        columns.names
        and (kind := columns.kind(position)) not in (schema.kind(j), "category")
        and (values == values).any()
    ):
        raise ValueError(f"column {schema.name(j)!r} held a {schema.kind(j)} in training, but now holds a {kind}")
    if schema.markers and j not in schema.times:
        return np.where(np.isin(values, schema.markers), np.nan, values)
    return values


def _encode(columns: Columns, schema: Schema, positions: Sequence[int], distinct: dict[int, Any]) -> Matrix:
    if schema.plain and (plain := columns.matrix()) is not None:
        return as_matrix(plain if isinstance(positions, range) else plain[:, positions])
    matrix, parts = np.zeros(columns.shape, order="F"), []
    for j, position in enumerate(positions):
        if j not in schema.categories and j not in schema.words:
            matrix[:, j] = _numbers(columns, position, schema, j)
            continue
        values, places = distinct.get(j) or columns.distinct(position)
        if j in schema.words:
            parts.append(bag_of_words.word_matrix(values, places, schema.words[j]))
        else:
            matrix[:, j] = _lookup(values, schema, j)[places]
    if not parts:
        return matrix
    from scipy.sparse import csr_array, hstack

    return as_matrix(hstack([csr_array(matrix), *parts], format="csr"))


def _recode_sparse(X: Matrix, schema: Schema) -> Matrix:
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if schema.times or schema.words or schema.markers:
        raise ValueError("this model reads times, text or numbers that stand for missing, so X cannot be sparse")
    X = as_matrix(X)
    if not schema.categories:
        return X
    from scipy.sparse import csr_array

    chosen = sorted(schema.categories)
    codes = X[:, chosen].toarray()
    for k, j in enumerate(chosen):
        values, places = np.unique(codes[:, k], return_inverse=True)
        codes[:, k] = _lookup(values.tolist(), schema, j)[places]
    others, recoded = X.copy(), csr_array(codes)
    others.data[np.isin(others.indices, chosen)] = 0
    return as_matrix(others + csr_array((recoded.data, np.take(chosen, recoded.indices), recoded.indptr), X.shape))
