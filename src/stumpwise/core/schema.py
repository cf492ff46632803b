"""A table's columns as the matrix that trees read."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from stumpwise.core import drift
from stumpwise.core.categories import (
    Category,
    Matcher,
    find_categories,
    ordered_categories,
    refuse_too_many,
    sorted_categories,
)
from stumpwise.core.columns import read_columns
from stumpwise.core.encoding import encode_columns, recode_sparse
from stumpwise.core.file_format import FileFormat
from stumpwise.core.inference import infer_columns
from stumpwise.core.matrix import Matrix, as_matrix, is_sparse
from stumpwise.core.names import chosen_columns, only_count, places_by_name, plain_keys, refuse_repeats, some
from stumpwise.core.spelling import spell
from stumpwise.runtime.types import Array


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


def learn_schema(X: Any, categorical: Any = None, text: Any = None) -> tuple[Schema, Matrix]:
    """Decide what each column is, and encode the table.

    `categorical` and `text` are the parameters `categorical_features` and `text_features`.
    """
    find_text = isinstance(text, str) and text == "auto"
    if isinstance(categorical, str) and categorical == "from_dtype":
        categorical = None
    columns = None if is_sparse(X) else read_columns(X)
    n_columns = checked_shape(columns or X)[1]
    names = columns.names or columns.keys if columns else None
    chosen = chosen_columns(categorical, "categorical_features", n_columns, names)
    texts = chosen_columns(None if find_text else text, "text_features", n_columns, names)
    if columns is None:
        return _learn_sparse(as_matrix(X), chosen, texts)
    refuse_repeats(columns.names)
    schema = Schema(n_columns, columns.names, keys=plain_keys(columns.keys))
    if both := [schema.title(j) for j in sorted(chosen & texts)]:
        raise ValueError(f"categorical_features and text_features both name {some(both)}")
    if not chosen and not texts and (plain := columns.matrix()) is not None:
        return _with_usual_gaps(schema, as_matrix(plain), {})
    found = infer_columns(columns, schema.title, chosen, texts, find_text)
    schema = replace(
        schema,
        categories=found.categories,
        times=found.times,
        words=found.words,
        notations=found.notations,
        spellings=found.spellings,
        ordered=found.ordered,
        units=found.units,
    )
    matrix = encode_columns(columns, schema, range(n_columns), found.distinct, found.parsed)
    unseen = {j: _share_alone(found.distinct[j][1]) for j in schema.categories}
    return _with_usual_gaps(schema, matrix, unseen)


def _share_alone(places: Array) -> float:
    """The share of rows whose category occurs once. New rows hold unseen ones about as often (Good and Turing)."""
    return int((np.bincount(places + 1)[1:] == 1).sum()) / len(places)


def _learn_sparse(X: Matrix, chosen: set[int], texts: set[int]) -> tuple[Schema, Matrix]:
    if texts:
        raise ValueError("text_features names columns of a sparse matrix, which holds only numbers")
    schema = Schema(X.shape[1])
    for j in sorted(chosen):
        values = np.unique(X[:, [j]].toarray()).tolist()
        schema.categories[j] = find_categories(values, schema.title(j), literal=True)[0]
    return schema, recode_sparse(X, schema)


def _with_usual_gaps(schema: Schema, X: Matrix, unseen: dict[int, float]) -> tuple[Schema, Matrix]:
    shares = drift.gap_shares(schema, X)
    empty = [] if is_sparse(X) else np.flatnonzero(shares == 1).tolist()
    blank = frozenset(j for j in empty if np.isnan(X[:, j]).all())  # the shares come from a sample
    shares[list(unseen)] += list(unseen.values())
    shares = shares.clip(max=1).round(2)
    gaps = {j: float(shares[j]) for j in np.flatnonzero(shares).tolist()}
    return replace(schema, usual_gaps=gaps, blank=blank), X


def extend_schema(schema: Schema, X: Any) -> tuple[Schema, Matrix]:
    """Encode more training rows. New categories get new codes, and the old ones keep theirs.

    An ordered column stays so unless it gains a category that its type does not put after all the old ones.
    """
    if not schema.categories or is_sparse(X):
        return schema, schema.encode(X)
    columns = read_columns(X)
    positions = schema.positions(checked_shape(columns), columns.names, columns.keys)
    categories, spellings, distinct, ordered = {}, dict(schema.spellings), {}, schema.ordered
    for j, known in schema.categories.items():
        values, places = distinct[j] = columns.distinct(positions[j])
        unseen = [value for value, code in zip(values, schema.matchers[j](values), strict=False) if code != code]
        literal = schema.exact or columns.kind(positions[j]) != "string"
        new, others = find_categories(unseen, schema.title(j), literal, places.min() < 0)
        categories[j] = known + tuple(value for value in new if value not in schema.matchers[j].codes)
        refuse_too_many(len(categories[j]), schema.title(j))
        if j in ordered and categories[j] != known:
            levels = ordered_categories(columns.levels(positions[j]), schema.title(j))
            if levels[: len(known)] == known:
                categories[j] = levels
            else:
                ordered -= {j}
        if others:
            spellings[j] = spellings.get(j, ()) + others
    schema = replace(schema, categories=categories, spellings=spellings, ordered=ordered)
    return schema, encode_columns(columns, schema, positions, distinct, {})


def merge_schemas(schemas: Sequence[Schema]) -> Schema:
    """The schema of a table, from those of its parts. Parts that read a column in different ways are an error."""
    first = schemas[0]
    if len({(schema.n_columns, schema.names, schema.keys, schema.labels) for schema in schemas}) > 1:
        raise ValueError("the partitions do not all have the same columns")
    if len(units := sorted({schema.target_unit for schema in schemas})) > 1:
        raise ValueError(f"y has the unit {units[0]!r} in one partition and {units[1]!r} in another")
    merged = replace(first, categories={}, times={}, notations={}, spellings={}, units={})
    blank, ordered = frozenset.intersection(*(s.blank for s in schemas)), frozenset.union(*(s.ordered for s in schemas))
    merged = replace(merged, usual_gaps=_most_gaps(schemas), blank=blank, ordered=ordered)
    for j in sorted({j for s in schemas for j in (*s.categories, *s.times, *s.words, *s.notations, *s.units)}):
        kind = _agreed_kind(schemas, j)
        if j in merged.ordered:
            merged.categories[j] = _agreed_order(schemas, j)
        elif kind == "category":
            values = (value for schema in schemas for value in schema.categories.get(j, ()))
            merged.categories[j] = sorted_categories(values, first.title(j))
        elif kind != "number":
            merged.times[j] = kind
        if spellings := {text for schema in schemas for text in schema.spellings.get(j, ())}:
            merged.spellings[j] = tuple(sorted(spellings))
        for name in ("notations", "units"):
            ways = sorted({getattr(schema, name).get(j) for schema in schemas} - {None})
            if len(ways) > 1:
                raise ValueError(
                    f"column {first.title(j)!r} is written with {ways[0]!r} in one partition and {ways[1]!r} in "
                    "another; convert it from text first"
                )
            if ways:
                getattr(merged, name)[j] = ways[0]
    return merged


def _agreed_kind(schemas: Sequence[Schema], j: int) -> str:
    """A part in which the column is blank has no say."""
    title = schemas[0].title(j)
    if any(j in schema.words for schema in schemas):
        raise ValueError(
            f"column {title!r} holds free text, which is not supported across partitions; leave it out, or name it "
            "in categorical_features"
        )
    kinds = sorted({schema.kind(j) for schema in schemas if j not in schema.blank})
    if len(kinds) > 1:
        raise ValueError(
            f"column {title!r} holds a {kinds[0]} in one partition and a {kinds[1]} in another; convert it from text "
            "first, or name it in categorical_features"
        )
    return kinds[0] if kinds else schemas[0].kind(j)


def _agreed_order(schemas: Sequence[Schema], j: int) -> tuple[Category, ...]:
    orders = {schema.categories[j] for schema in schemas if schema.categories.get(j)}
    if len(orders) > 1:
        raise ValueError(
            f"column {schemas[0].title(j)!r} is ordered, but its categories differ between partitions; give it one "
            "type that lists them all"
        )
    return orders.pop()


def _most_gaps(schemas: Sequence[Schema]) -> dict[int, float] | None:
    known = [schema.usual_gaps for schema in schemas if schema.usual_gaps is not None]
    if len(known) < len(schemas):
        return None
    return {j: max(gaps.get(j, 0.0) for gaps in known) for j in sorted({j for gaps in known for j in gaps})}
