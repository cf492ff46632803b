"""Noticing a column that tells a model nothing any more, because it has become blank or its categories are new."""

import inspect
import traceback
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal

import numpy as np

from stumpwise.data import bag_of_words
from stumpwise.data.categories import Category, Matcher
from stumpwise.data.cells import spell
from stumpwise.data.columns import Columns, Distinct, only_count, places_by_name, plain_keys, read_columns, some
from stumpwise.data.matrix import Matrix, as_matrix, is_sparse
from stumpwise.runtime.types import Array

# MERGED core.file_format: How the file that a model was trained from was written, so that other files are read the same
# way.


Kind = Literal["number", "category", "boolean", "datetime", "duration", "text", "identifier", "empty"]


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """What a model's columns do not tell."""

    targets: tuple[str, ...] = ()
    named: bool = True  # False: the names are made up, so columns are matched by position
    file_columns: tuple[str, ...] = ()  # every column of the training file, in its order
    literal_labels: bool = False  # NA and the like are labels, not missing values
    literal_values: tuple[str, ...] = ()  # NA and the like that training declared as categories
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    first_index: int | None = None  # LIBSVM only: the index of the first feature
    kinds: tuple[Kind, ...] = ()  # what each of the model's columns was read as; none for LIBSVM
    class_spellings: dict[str, str] = field(default_factory=dict)  # such as "+1", of classes that Python spells "1"


# MERGED core.schema: A table's columns as the matrix that trees read.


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
    keys: tuple[int | str, ...] | None = None  # in place of `names`, for pandas' integers, tuples and the like
    labels: tuple[str, ...] = ()  # the names of a 2-D y's columns
    notations: dict[int, str] = field(default_factory=dict)  # how text is read: "." or ",", or "dmy" or "mdy"
    spellings: dict[int, tuple[str, ...]] = field(default_factory=dict)  # of categories, before they were tidied
    exact: bool = False  # categories and words are taken just as they are given, and not tidied
    # The share of new rows that can be expected to be blank or unseen, if it is not 0. None if nothing is known.
    usual_gaps: dict[int, float] | None = field(default=None, compare=False)
    blank: frozenset[int] = field(default=frozenset(), compare=False)  # had no value; only for `merge_schemas`
    # The columns whose categories are in the user's order. Their blanks stay NaN, as among numbers.
    ordered: frozenset[int] = frozenset()
    units: dict[int, str] = field(default_factory=dict)  # such as "kW", that a column's numbers had as text
    target_unit: str = ""
    file: FileFormat | None = field(default=None, compare=False)  # if the table came from one

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The pickle of a model with a learner of the user's own may be older than some of the fields."""
        vars(self).update(vars(Schema(0)) | state)

    @property
    def target_names(self) -> tuple[str, ...]:
        """As far as they are known."""
        return (self.file and self.file.targets) or self.labels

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

    @property
    def unordered(self) -> Array:
        """A mask of the features whose codes mean nothing as numbers."""
        mask = self.categorical
        mask[list(self.ordered)] = False
        return mask

    def name(self, j: int) -> str:
        return self.names[j] if self.names else f"x{j}"

    def title(self, j: int) -> str:
        """What a message calls the column."""
        return str(self.keys[j]) if self.keys and not only_count(self.keys) else self.name(j)

    def kind(self, j: int) -> str:
        return "category" if j in self.categories else "text" if j in self.words else self.times.get(j, "number")

    @cached_property
    def matchers(self) -> dict[int, Matcher]:
        return {
            j: Matcher(self.title(j), values, self.spellings.get(j, ()), self.exact)
            for j, values in self.categories.items()
        }

    @property
    def codes(self) -> dict[int, dict[Category, int]]:
        """Each category's code, by its value and by the spellings that it is known to have."""
        return {j: matcher.codes for j, matcher in self.matchers.items()}

    def encode(self, X: Any) -> Matrix:
        """The matrix for new rows. Named columns are matched by name, others by position."""
        ready = self.plain and type(X) is np.ndarray and X.dtype.kind == "f"
        if ready and X.ndim == 2 and X.shape[1] == self.n_columns and len(X):
            return as_matrix(X)
        if is_sparse(X):
            self.positions(checked_shape(X), None)
            return recode_sparse(X, self)
        columns = read_columns(X)
        positions = self.positions(checked_shape(columns), columns.names, columns.keys)
        return encode_columns(columns, self, positions, {}, {})

    def positions(
        self, shape: tuple[int, ...], names: tuple[str, ...] | None, keys: tuple[Hashable, ...] | None = None
    ) -> Sequence[int]:
        """Where each of the model's columns is in a table. It is a range if they are all in their places."""
        known, given = self.names or self.keys, names or keys
        if known and given and known != given:
            ours, theirs = list(map(str, known)), list(map(spell, given))
            # pandas' own 0, 1, 2, … are no names, and scikit-learn takes numbers in place of text by position.
            named = names is not None or (self.names is None and plain_keys(keys) and not only_count(keys))
            if ours != theirs and ((named and not only_count(self.keys)) or sorted(ours) == sorted(theirs)):
                return places_by_name(ours, theirs)
        if shape[1] != self.n_columns:
            raise ValueError(
                f"X has {shape[1]} features, but stumpwise is expecting {self.n_columns} features as input"
            )
        return range(self.n_columns)


def checked_shape(X: Any) -> tuple[int, ...]:
    if len(X.shape) != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but has {len(X.shape)}. Reshape your data")
    for count, what in zip(X.shape, ("sample", "feature"), strict=True):
        if not count:
            raise ValueError(f"X is empty: 0 {what}(s) (shape={tuple(X.shape)}) while a minimum of 1 is required.")
    return X.shape


# MERGED core.encoding: A table's cells as numbers, by what a schema says of its columns.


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
    from stumpwise.data.parsing import StringColumn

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


# MERGED core.drift: Noticing a column that tells a model nothing any more, because it has become blank or its
# categories are new.


FEWEST_ROWS = 10
# Steps of the golden ratio spread over the rows evenly, and fall in step with no pattern in them.
_SPREAD = np.arange(500) * 0.6180339887498949 % 1
_GLANCE = 12  # rows; most tables have no gap in them, and cost nothing more


def _sample(X: Matrix, count: int) -> Matrix:
    return X if X.shape[0] <= count else X[(_SPREAD[:count] * X.shape[0]).astype(np.intp)]


def gap_shares(schema: "Schema", X: Matrix) -> Array:
    """For each column, the share of an encoded table's rows that have no value, known category or known word."""
    X = _sample(X, len(_SPREAD))
    if not is_sparse(X):
        return np.isnan(X).mean(axis=0)
    shares = np.bincount(X.indices[np.isnan(X.data)], minlength=schema.n_columns) / X.shape[0]
    start = schema.n_columns
    for j, words in sorted(schema.words.items()):
        shares[j] = np.mean(np.diff(X[:, start : start + len(words)].indptr) == 0)
        start += len(words)
    return shares


def lost_columns(schema: "Schema", X: Matrix) -> list[int]:
    """The columns in which most rows of an encoded table have a gap, far more than training gave cause to expect."""
    n_rows = X.shape[0]
    if schema.usual_gaps is None or n_rows < FEWEST_ROWS:
        return []
    if not schema.words and not np.isnan(X.data if is_sparse(X) else _sample(X, _GLANCE)).any():
        return []
    shares = gap_shares(schema, X)
    chance = 1.5 / np.sqrt(min(n_rows, len(_SPREAD)))  # three standard errors, at their greatest
    lost = []
    for j in np.flatnonzero(shares > 0.5).tolist():
        usual = schema.usual_gaps.get(j, 0.0)
        if usual <= 0.5 and shares[j] - usual > max(chance, (1 - usual) / 2):
            lost.append(j)
    return lost


def describe_lost(schema: "Schema", lost: list[int]) -> str:
    titles = some([schema.title(j) for j in lost])
    subject = f"column {titles} is" if len(lost) == 1 else f"columns {titles} are"
    unseen = " or unseen in training" if any(schema.kind(j) in ("category", "text") for j in lost) else ""
    return f"{subject} blank{unseen} in most rows, so the answers may be poor"


def warn_of_lost_columns(schema: "Schema", X: Matrix) -> None:
    """The warning points at the caller's line, through however many of our functions it came."""
    if lost := lost_columns(schema, X):
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
        ours = list(takewhile(lambda name: name.startswith("stumpwise."), modules))
        warnings.warn(describe_lost(schema, lost), stacklevel=len(ours) + 1)
