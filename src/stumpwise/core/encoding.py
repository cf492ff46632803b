"""A table's cells as numbers, by what a schema says of its columns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stumpwise.core import bag_of_words
from stumpwise.core.columns import Columns, Distinct
from stumpwise.core.matrix import Matrix, as_matrix
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    from stumpwise.core.schema import Schema


def encode_columns(
    columns: Columns,
    schema: "Schema",
    positions: Sequence[int],
    distinct: Mapping[int, Distinct],
    parsed: Mapping[int, Matrix],
) -> Matrix:
    """`distinct` and `parsed` hold the columns that have been read already."""
    if schema.plain and (plain := columns.matrix()) is not None:
        return as_matrix(plain if isinstance(positions, range) else plain[:, positions])
    matrix, parts = np.zeros(columns.shape, order="F"), []
    for j, position in enumerate(positions):
        if j in schema.words:
            parts.append(parsed[j] if j in parsed else _words(columns, position, schema, j))
        elif j in schema.categories:
            values, places = distinct.get(j) or columns.distinct(position)
            matrix[:, j] = schema.matchers[j](values)[places]
        else:
            matrix[:, j] = parsed[j] if j in parsed else _numbers(columns, position, schema, j)
    if not parts:
        return matrix
    from scipy.sparse import csr_array, hstack

    return as_matrix(hstack([csr_array(matrix), *parts], format="csr"))


def _words(columns: Columns, position: int, schema: "Schema", j: int) -> Matrix:
    values, places = columns.distinct(position)
    return bag_of_words.word_matrix(values if schema.exact else bag_of_words.as_texts(values), places, schema.words[j])


def _numbers(columns: Columns, position: int, schema: "Schema", j: int) -> Array:
    expected = schema.kind(j)
    if schema.notations.get(j) == "," and columns.kind(position) in ("string", "category"):
        values = _parsed(columns, position, schema, j)  # Python would read 1.500 as one and a half
    else:
        try:
            values = columns.numbers(position)
        except (ValueError, TypeError) as error:
            if isinstance(error, TypeError) and columns.kind(position) != "string":
                raise
            values = _parsed(columns, position, schema, j)
    if columns.names:
        kind = columns.kind(position)
        if kind not in (expected, "category", "string") and (values == values).any():
            raise ValueError(f"column {schema.title(j)!r} held a {expected} in training, but now holds a {kind}")
    if schema.markers and j not in schema.times:
        return np.where(np.isin(values, schema.markers), np.nan, values)
    return values


def _parsed(columns: Columns, position: int, schema: "Schema", j: int) -> Array:
    """Text that is more than plain numerals."""
    from stumpwise.core.parsing.frames import StringColumn

    title, kind, notation = schema.title(j), schema.kind(j), schema.notations.get(j)
    columns.kind(position)  # refuses a column of lists
    column = StringColumn(title, columns.distinct(position), f"{title!r} held a {kind} in training")
    if kind == "datetime":
        return column.seconds(notation or column.date_order())
    return column.numbers(notation, schema.units.get(j, ""), stated=True)[0]


def recode_sparse(X: Matrix, schema: "Schema") -> Matrix:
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
        codes[:, k] = schema.matchers[j](values.tolist())[places]
    others, recoded = X.copy(), csr_array(codes)
    others.data[np.isin(others.indices, chosen)] = 0
    return as_matrix(others + csr_array((recoded.data, np.take(chosen, recoded.indices), recoded.indptr), X.shape))
