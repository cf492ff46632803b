"""The `Schema`: what a model knows of its columns, and how it turns a table into the matrix that trees read.

`inference` learns a schema from the training table, and lists the steps to add a kind of column. `encode_columns`
encodes that table and every later one, so training and prediction cannot disagree. The last part of the file warns of a
column that has become mostly missing or unseen since training.

Model files and pickles hold the fields of `Schema` and `FileFormat` by name.
"""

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
from stumpwise.data.calendar import calendar_of
from stumpwise.data.categories import Category, Matcher
from stumpwise.data.cells import spell
from stumpwise.data.matrix import Matrix, as_matrix, is_sparse
from stumpwise.data.table_adapters import (
    Columns,
    Distinct,
    are_default_keys,
    places_by_name,
    plain_keys,
    quote_names,
    read_columns,
)
from stumpwise.runtime.types import Array

# What a column of a file can be read as. `Schema.kind` gives fewer: to a model, booleans are categories, and
# identifiers and empty columns were left out.
Kind = Literal["number", "category", "boolean", "datetime", "duration", "text", "identifier", "empty"]


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """How a model's training file was written, so that later files are read the same way."""

    targets: tuple[str, ...] = ()
    named: bool = True  # False: the names are made up, so columns are matched by position
    file_columns: tuple[str, ...] = ()  # every column of the training file, in its order
    literal_labels: bool = False  # NA and the like are labels, not missing values
    literal_values: tuple[str, ...] = ()  # NA and the like that training declared as categories
    exposure: str | None = None  # the column of --exposure, for each unit of which the model predicts its target
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()  # further spellings of a missing value, from --missing
    first_index: int | None = None  # LIBSVM only: the index of the first feature
    kinds: tuple[Kind, ...] = ()  # what each of the model's columns was read as; none for LIBSVM
    class_spellings: dict[str, str] = field(default_factory=dict)  # such as "+1", of classes that Python spells "1"


@dataclass(frozen=True)
class Schema:
    """The kinds of a model's columns, and what it takes to encode each.

    Feature j is column j: a number, a category's place in its list, or a time in seconds. NaN is missing, and so is a
    category that training never saw. A text column's own feature is always zero. After all the columns come the
    features that are derived from them, in column order: first the `calendar` of each date, and then a 0/1 feature for
    each word of each text.

    A column's kind is given by which of `categories`, `times` and `words` has it. A column in none of them is numbers.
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
    spellings: dict[int, tuple[str, ...]] = field(default_factory=dict)  # of categories, before they were tidy_texts
    exact: bool = False  # categories and words are not tidy_texts, as in models from the first file format
    # By column, the share of new rows that can be expected to be missing or unseen, if not 0. None if nothing is known.
    usual_gaps: dict[int, float] | None = field(default=None, compare=False)
    blank: frozenset[int] = field(default=frozenset(), compare=False)  # columns with no value, for `merge_schemas`
    # The columns whose categories are in the user's order. Their missing values stay NaN, as among numbers.
    ordered: frozenset[int] = frozenset()
    units: dict[int, str] = field(default_factory=dict)  # such as "kW", that a column's numbers had as text
    target_unit: str = ""
    calendar: dict[int, tuple[str, ...]] = field(default_factory=dict)  # of dates: keys of `calendar.PARTS`
    numbered: frozenset[int] = frozenset()  # the columns of categories that the user gave as plain numbers
    extreme_dates: dict[int, tuple[float, ...]] = field(default_factory=dict, compare=False)  # for `merge_schemas`
    file: FileFormat | None = field(default=None, compare=False)  # if the table came from one

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The pickle of a model with a learner of the user's own may be older than some of the fields."""
        vars(self).update(vars(Schema(0)) | state)

    @property
    def target_names(self) -> tuple[str, ...]:
        """The names of the target columns, as far as they are known."""
        return (self.file and self.file.targets) or self.labels

    @property
    def plain(self) -> bool:
        """Whether a matrix of numbers needs no encoding."""
        return not (self.categories or self.times or self.words or self.markers)

    @cached_property
    def derived(self) -> list[tuple[int, str]]:
        """For each feature after the columns: its column, and its part of the calendar or its word."""
        return [(j, name) for names in (self.calendar, self.words) for j in sorted(names) for name in names[j]]

    @property
    def first_word(self) -> int:
        """The number of features that are not words."""
        return self.n_columns + sum(map(len, self.calendar.values()))

    def source(self, j: int) -> tuple[int, str]:
        """A feature's entry in `derived`; or if it is a column, itself and no name."""
        return (j, "") if j < self.n_columns else self.derived[j - self.n_columns]

    @property
    def n_features(self) -> int:
        return self.n_columns + len(self.derived)

    @property
    def categorical(self) -> Array:
        """A mask of the features that hold category codes."""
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
        return str(self.keys[j]) if self.keys and not are_default_keys(self.keys) else self.name(j)

    def kind(self, j: int) -> str:
        """A column's is "number", "category", "text", "datetime" or "duration"; a derived one's "word" or its part."""
        if j >= self.n_columns:
            column, name = self.source(j)
            return "word" if column in self.words else name
        if j in self.categories:
            return "category"
        if j in self.words:
            return "text"
        return self.times.get(j, "number")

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
        # An array of floats goes straight through, which matters when rows are predicted one at a time.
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
        """Where each of the model's columns is in a table. It is a range if they are all in their places.

        Columns are matched by name if both sides have real names, or if the table has the model's own labels in another
        order. Otherwise they are matched by position.
        """
        known, given = self.names or self.keys, names or keys
        if known and given and known != given:
            ours, theirs = list(map(str, known)), list(map(spell, given))
            # pandas' own 0, 1, 2, … are no names, and scikit-learn takes numbers in place of text by position.
            named = names is not None or (self.names is None and plain_keys(keys) and not are_default_keys(keys))
            if ours != theirs and ((named and not are_default_keys(self.keys)) or sorted(ours) == sorted(theirs)):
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


# Encoding a table


def encode_columns(
    columns: Columns,
    schema: "Schema",
    positions: Sequence[int],
    distinct: Mapping[int, Distinct],
    parsed: Mapping[int, Matrix],
) -> Matrix:
    """A table's cells as numbers, by what the schema says of each column. The matrix is sparse if there is text.

    `positions` comes from `Schema.positions`. `distinct` and `parsed` hold the columns that have been read already.
    """
    if schema.plain and (plain := columns.matrix()) is not None:
        return as_matrix(plain if isinstance(positions, range) else plain[:, positions])
    matrix, word_matrices = np.zeros((columns.shape[0], schema.first_word), order="F"), []
    for j, position in enumerate(positions):
        if j in schema.words:
            word_matrices.append(parsed[j] if j in parsed else _encode_words(columns, position, schema, j))
        elif j in schema.categories:
            values, places = distinct.get(j) or columns.distinct(position)
            matrix[:, j] = schema.matchers[j](values)[places]
        else:
            matrix[:, j] = parsed[j] if j in parsed else _encode_numbers(columns, position, schema, j)
    parts = (part for j in sorted(schema.calendar) for part in calendar_of(matrix[:, j], schema.calendar[j]))
    for feature, part in enumerate(parts, schema.n_columns):
        matrix[:, feature] = part
    if not word_matrices:
        return matrix
    from scipy.sparse import csr_array, hstack

    return as_matrix(hstack([csr_array(matrix), *word_matrices], format="csr"))


def _encode_words(columns: Columns, position: int, schema: "Schema", j: int) -> Matrix:
    values, places = columns.distinct(position)
    return bag_of_words.word_matrix(values if schema.exact else bag_of_words.as_texts(values), places, schema.words[j])


def _encode_numbers(columns: Columns, position: int, schema: "Schema", j: int) -> Array:
    """A column of numbers or times. Strings that are no plain numerals go to the slower rules of `parsing`."""
    expected = schema.kind(j)
    if schema.notations.get(j) == "," and columns.kind(position) in ("string", "category"):
        values = _parse_strings(columns, position, schema, j)  # Python would read 1.500 as one and a half
    else:
        try:
            values = columns.numbers(position)
        except (ValueError, TypeError) as error:
            if isinstance(error, TypeError) and columns.kind(position) != "string":
                raise
            values = _parse_strings(columns, position, schema, j)
    if columns.names:
        kind = columns.kind(position)
        if kind not in (expected, "category", "string") and (values == values).any():
            raise ValueError(f"column {schema.title(j)!r} held a {expected} in training, but now holds a {kind}")
    if schema.markers and j not in schema.times:
        return np.where(np.isin(values, schema.markers), np.nan, values)
    return values


def _parse_strings(columns: Columns, position: int, schema: "Schema", j: int) -> Array:
    """Numbers or dates from text, in the notation and unit that training found."""
    from stumpwise.data.parsing import StringColumn

    title, kind, notation = schema.title(j), schema.kind(j), schema.notations.get(j)
    columns.kind(position)  # refuses a column of lists
    column = StringColumn(title, columns.distinct(position), f"{title!r} held a {kind} in training")
    if kind == "datetime":
        return column.seconds(notation or column.date_order())
    if kind == "duration":
        return column.durations()
    return column.numbers(notation, schema.units.get(j, ""), stated=True)[0]


def recode_sparse(X: Matrix, schema: "Schema") -> Matrix:
    """A sparse matrix, with the values in its columns of categories replaced by their codes."""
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
    # Zero the chosen columns, and add the codes in their places. Assigning to CSR columns is slow.
    others, recoded = X.copy(), csr_array(codes)
    others.data[np.isin(others.indices, chosen)] = 0
    return as_matrix(others + csr_array((recoded.data, np.take(chosen, recoded.indices), recoded.indptr), X.shape))


# Columns that have become mostly missing


_FEWEST_ROWS = 10  # fewer can all be missing by chance
# Steps of the golden ratio spread over the rows evenly, and fall in step with no pattern in them.
_SAMPLE_POSITIONS = np.arange(500) * 0.6180339887498949 % 1
_FIRST_LOOK_ROWS = 12  # most tables have no missing value in so many rows, and then cost nothing more


def warn_of_mostly_missing(schema: "Schema", X: Matrix) -> None:
    """Warn of any `mostly_missing_columns`, at the user's own line, however deep in the library this is called."""
    if lost := mostly_missing_columns(schema, X):
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
        ours = list(takewhile(lambda name: name.startswith("stumpwise."), modules))
        warnings.warn(describe_mostly_missing(schema, lost), stacklevel=len(ours) + 1)


def mostly_missing_columns(schema: "Schema", X: Matrix) -> list[int]:
    """The columns of an encoded table that are missing or unseen in most rows, far more than training led to expect.

    The share must have risen by more than chance explains, and over half of the way from its usual value to 1.
    """
    n_rows = X.shape[0]
    if schema.usual_gaps is None or n_rows < _FEWEST_ROWS:
        return []
    if not schema.words and not np.isnan(X.data if is_sparse(X) else _sample(X, _FIRST_LOOK_ROWS)).any():
        return []
    shares = missing_shares(schema, X)
    chance = 1.5 / np.sqrt(min(n_rows, len(_SAMPLE_POSITIONS)))  # three standard errors, at their greatest
    lost = []
    for j in np.flatnonzero(shares > 0.5).tolist():
        usual = schema.usual_gaps.get(j, 0.0)
        if usual <= 0.5 and shares[j] - usual > max(chance, (1 - usual) / 2):
            lost.append(j)
    return lost


def describe_mostly_missing(schema: "Schema", lost: list[int]) -> str:
    titles = quote_names([schema.title(j) for j in lost])
    subject = f"column {titles} is" if len(lost) == 1 else f"columns {titles} are"
    unseen = " or unseen in training" if any(schema.kind(j) in ("category", "text") for j in lost) else ""
    return f"{subject} blank{unseen} in most rows, so the answers may be poor"


def missing_shares(schema: "Schema", X: Matrix) -> Array:
    """For each column, the share of an encoded table's rows that have no value, known category or known word.

    It is estimated from at most 500 rows.
    """
    X = _sample(X, len(_SAMPLE_POSITIONS))
    if not is_sparse(X):
        return np.isnan(X[:, : schema.n_columns]).mean(axis=0)
    shares = np.bincount(X.indices[np.isnan(X.data)], minlength=schema.n_columns)[: schema.n_columns] / X.shape[0]
    start = schema.first_word
    for j, words in sorted(schema.words.items()):
        shares[j] = np.mean(np.diff(X[:, start : start + len(words)].indptr) == 0)
        start += len(words)
    return shares


def _sample(X: Matrix, count: int) -> Matrix:
    return X if X.shape[0] <= count else X[(_SAMPLE_POSITIONS[:count] * X.shape[0]).astype(np.intp)]
