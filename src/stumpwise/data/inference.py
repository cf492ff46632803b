"""Deciding what kind each column of a training table is, and learning the `Schema` that reads it.

`learn_schema` does so for a new model, `extend_schema` for more rows, and `merge_schemas` for the partitions of a Dask
table. The decision is in `infer_columns`. The user's word comes first, then the column's type, and for strings their
content, by the rules that also read files (`parsing.kind_of_text`).

To add a kind of column:

1. Recognise it: by type in `table_adapters` (`ColumnType` and each adapter's `kind`), or by content in `parsing`
   (`TextKind`, `kind_of_text`, and a method of `StringColumn` that parses it). If its text can pass for ordinary words,
   `_are_plain_categories` must not accept it.
2. Learn what it takes to read it, in `infer_columns`. Keep that in `InferredColumns`, hand it on in `learn_schema`, and
   combine it in `merge_schemas`.
3. In `schema`, name it in `Kind`, give `Schema` a field and tell its `kind` and `plain`. Turn its cells into numbers in
   `encode_columns`, and refuse it in `recode_sparse`.
4. For files, add it to `kind_of` and `Converter.feature` in `io.typed_columns`.
5. Save and check the new field in `export.model_file` and `export.validation`, and say how exports take the column in
   `export.portable`. Describe the field in docs/model-format.md.
6. For scorecards, write and read its bins in `additive.bin_labels`, and rebuild the field in `io.card_csv`.
7. Test it in tests/data/test_inference.py, and give it to a model in tests/export/kinds.py, which every export runs.

A kind that gives further features, as dates and text do, lists them in `Schema.derived`.
Trees see only numbers and category codes, so they need no change. Code that shows a value to people asks `Schema.kind`;
search for "duration" to find it.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stumpwise.data import bag_of_words, calendar
from stumpwise.data.categories import Category, find_categories, ordered_categories, refuse_too_many, sorted_categories
from stumpwise.data.cells import MISSING, repeats_like_categories
from stumpwise.data.matrix import Matrix, as_matrix, is_sparse
from stumpwise.data.schema import Schema, checked_shape, encode_columns, missing_shares, recode_sparse
from stumpwise.data.table_adapters import (
    Columns,
    Distinct,
    chosen_columns,
    plain_keys,
    quote_names,
    read_columns,
    refuse_repeated_names,
)
from stumpwise.runtime.types import Array

# A string without any of these cannot be a number, a date or a truth value, and needs no tidying beyond its ends.
_PERHAPS_A_VALUE = re.compile(r"[^ -~]|\d|true|false", re.IGNORECASE)
_FIX = "correct or empty the cell, or name the column in categorical_features"


def learn_schema(X: Any, categorical: Any = None, text: Any = None, monotonic: Any = None) -> tuple[Schema, Matrix]:
    """Decide what each column is, and encode the table.

    `categorical` and `text` are the parameters `categorical_features` and `text_features`. `monotonic` gives the
    columns of `monotonic_cst` likewise. A date among those gets no calendar, which would not keep to its direction.
    """
    find_text = isinstance(text, str) and text == "auto"
    if isinstance(categorical, str) and categorical == "from_dtype":
        categorical = None
    columns = None if is_sparse(X) else read_columns(X)
    n_columns = checked_shape(columns or X)[1]
    names = (columns.names or columns.keys) if columns else None
    chosen = chosen_columns(categorical, "categorical_features", n_columns, names)
    texts = chosen_columns(None if find_text else text, "text_features", n_columns, names)
    if columns is None:
        return _learn_sparse_schema(as_matrix(X), chosen, texts)
    refuse_repeated_names(columns.names)
    schema = Schema(n_columns, columns.names, keys=plain_keys(columns.keys))
    if both := [schema.title(j) for j in sorted(chosen & texts)]:
        raise ValueError(f"categorical_features and text_features both name {quote_names(both)}")
    if not chosen and not texts and (plain := columns.matrix()) is not None:
        return _with_missing_shares(schema, as_matrix(plain), {})
    found = infer_columns(columns, schema.title, chosen, texts, find_text)
    constrained, dates = chosen_columns(monotonic if found.times else None, "monotonic_cst", n_columns, names), {}
    for j in (j for j, kind in found.times.items() if kind == "datetime" and j not in constrained):
        if j not in found.parsed:
            found.parsed[j] = columns.numbers(j)
        dates[j] = calendar.extreme_dates(found.parsed[j])
    schema = replace(
        _with_calendar(schema, dates),
        categories=found.categories,
        times=found.times,
        words=found.words,
        notations=found.notations,
        spellings=found.spellings,
        ordered=found.ordered,
        units=found.units,
    )
    matrix = encode_columns(columns, schema, range(n_columns), found.distinct, found.parsed)
    unseen = {j: _share_of_singletons(found.distinct[j][1]) for j in schema.categories}
    return _with_missing_shares(schema, matrix, unseen)


def _with_calendar(schema: Schema, dates: dict[int, tuple[float, ...]]) -> Schema:
    """Give each column the parts of the calendar that its dates span."""
    spanned = {j: parts for j, own in dates.items() if (parts := calendar.parts_spanned(own))}
    return replace(schema, calendar=spanned, extreme_dates=dates)


def _learn_sparse_schema(X: Matrix, chosen: set[int], texts: set[int]) -> tuple[Schema, Matrix]:
    """Sparse columns are numbers, unless the user chose them as categories."""
    if texts:
        raise ValueError("text_features names columns of a sparse matrix, which holds only numbers")
    schema = Schema(X.shape[1])
    for j in sorted(chosen):
        values = np.unique(X[:, [j]].toarray()).tolist()
        schema.categories[j] = find_categories(values, schema.title(j), literal=True)[0]
    return schema, recode_sparse(X, schema)


def _with_missing_shares(schema: Schema, X: Matrix, unseen: dict[int, float]) -> tuple[Schema, Matrix]:
    """Record how often each column can be expected to be missing or `unseen`, for `mostly_missing_columns`."""
    shares = missing_shares(schema, X)
    maybe_empty = [] if is_sparse(X) else np.flatnonzero(shares == 1).tolist()
    empty = frozenset(j for j in maybe_empty if np.isnan(X[:, j]).all())  # the shares come from a sample
    shares[list(unseen)] += list(unseen.values())
    shares = shares.clip(max=1).round(2)
    usual = {j: float(shares[j]) for j in np.flatnonzero(shares).tolist()}
    return replace(schema, usual_gaps=usual, blank=empty), X


def _share_of_singletons(places: Array) -> float:
    """The share of rows whose category occurs once. New rows hold unseen ones about as often (Good and Turing)."""
    return int((np.bincount(places + 1)[1:] == 1).sum()) / len(places)


# The kind of each column


@dataclass
class InferredColumns:
    """What `Schema` has under the same names, by column; and the cells that `encode_columns` need not read again."""

    categories: dict[int, tuple[Category, ...]] = field(default_factory=dict)
    times: dict[int, str] = field(default_factory=dict)
    words: dict[int, tuple[str, ...]] = field(default_factory=dict)
    notations: dict[int, str] = field(default_factory=dict)
    spellings: dict[int, tuple[str, ...]] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)
    ordered: frozenset[int] = frozenset()
    distinct: dict[int, Distinct] = field(default_factory=dict)
    parsed: dict[int, Matrix] = field(default_factory=dict)  # numbers, or the matrix of a text's words


def infer_columns(
    columns: Columns, title: Callable[[int], str], categories: Collection[int], texts: Collection[int], find_text: bool
) -> InferredColumns:
    """Decide each column's kind, and learn its categories, words or notation.

    `categories` and `texts` are the columns that the user declared so. Strings are otherwise judged as in a file.
    Sentences become words only if they are declared or `find_text` is set, and are categories otherwise.
    """
    declared = dict.fromkeys(categories, "category") | dict.fromkeys(texts, "text")
    kinds = {j: declared.get(j) or columns.kind(j) for j in range(columns.shape[1])}
    found = InferredColumns()
    found.distinct = {j: columns.distinct(j) for j, kind in kinds.items() if kind in ("string", "category", "text")}
    strings = [j for j, kind in kinds.items() if kind == "string"]
    if undecided := {j: title(j) for j in strings if not _are_plain_categories(*found.distinct[j])}:
        kinds |= _parse_string_columns(columns, undecided, found)
    for j, kind in kinds.items():
        if kind == "text" and (find_text or j in texts):
            values, places = found.distinct[j]
            found.words[j], found.parsed[j] = bag_of_words.learn_words(bag_of_words.as_texts(values), places)
        elif kind in ("datetime", "duration"):
            found.times[j] = kind
        elif kind == "boolean":
            cells = bag_of_words.as_texts(found.distinct[j][0])
            found.categories[j] = tuple(sorted({cell.lower() == "true" for cell in cells if cell}))
        elif kind == "category" and (levels := columns.levels(j)):
            found.categories[j] = ordered_categories(levels, title(j))
            found.ordered |= {j}
        elif kind != "number":  # whatever is left is categories, so a new kind needs a branch above
            values, places = found.distinct[j]
            found.categories[j], spellings = find_categories(
                values, title(j), literal=j not in strings, has_nulls=places.min() < 0
            )
            if spellings:
                found.spellings[j] = spellings
    return found


def _are_plain_categories(values: list[object], places: Array) -> bool:
    """Whether `kind_of_text` could find nothing but categories.

    Most columns of strings are so. This spares them the import of polars, and about half a millisecond each in it.
    """
    if not repeats_like_categories(len(values), len(places)):
        return False
    words = [value for value in values if isinstance(value, str)]
    if len(words) < len(values) or _PERHAPS_A_VALUE.search(" ".join(words)):
        return False
    present = np.array([*(word.strip() not in MISSING for word in words), False])
    return repeats_like_categories(len(words), int(present[places].sum()))


def _parse_string_columns(columns: Columns, titles: dict[int, str], found: InferredColumns) -> dict[int, str]:
    """Return the kinds of these columns of strings, and parse those of numbers or dates into `found`.

    As in a file, a column that does not show its decimal mark or its order of day and month follows the others.
    """
    from stumpwise.data.parsing import StringColumn, table_decimal

    strings = {j: StringColumn(title, found.distinct[j], _FIX) for j, title in titles.items()}
    decimal = table_decimal(columns, strings.values())
    kinds: dict[int, str] = {j: column.kind(decimal) for j, column in strings.items()}
    orders = {j: strings[j].date_order() for j, kind in kinds.items() if kind == "datetime"}
    usual_order = next(filter(None, orders.values()), None)
    for j, kind in kinds.items():
        notation = None
        if kind == "number":
            if unit := strings[j].unit():
                found.units[j] = unit
            found.parsed[j], notation = strings[j].numbers(decimal, unit, stated=False)
        elif kind == "datetime":
            notation = orders[j] or usual_order
            found.parsed[j] = strings[j].seconds(notation)
        elif kind == "duration":
            found.parsed[j] = strings[j].durations()
        if notation:
            found.notations[j] = notation
    return kinds


# More rows, and the partitions of a table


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
        codes = schema.matchers[j](values)  # with one more at the end, for missing values
        unseen = [value for value, code in zip(values, codes, strict=False) if code != code]
        literal = schema.exact or columns.kind(positions[j]) != "string"
        new, others = find_categories(unseen, schema.title(j), literal, has_nulls=places.min() < 0)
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
    units = sorted({schema.target_unit for schema in schemas})
    if len(units) > 1:
        raise ValueError(f"y has the unit {units[0]!r} in one partition and {units[1]!r} in another")
    merged = replace(first, categories={}, times={}, notations={}, spellings={}, units={})
    dated = sorted({j for schema in schemas for j in schema.extreme_dates})
    merged = _with_calendar(merged, {j: sum((s.extreme_dates.get(j, ()) for s in schemas), ()) for j in dated})
    blank = frozenset.intersection(*(schema.blank for schema in schemas))
    ordered = frozenset.union(*(schema.ordered for schema in schemas))
    merged = replace(merged, usual_gaps=_greatest_missing_shares(schemas), blank=blank, ordered=ordered)
    for j in sorted({j for s in schemas for j in (*s.categories, *s.times, *s.words, *s.notations, *s.units)}):
        kind = _agreed_kind(schemas, j)
        if j in merged.ordered:
            merged.categories[j] = _agreed_order(schemas, j)
        elif kind == "category":
            values = (value for schema in schemas for value in schema.categories.get(j, ()))
            merged.categories[j] = sorted_categories(values, first.title(j))
        elif kind in ("datetime", "duration"):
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
    """The kind that all parts give column j. A part in which it has no value has no say."""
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


def _greatest_missing_shares(schemas: Sequence[Schema]) -> dict[int, float] | None:
    known = [schema.usual_gaps for schema in schemas if schema.usual_gaps is not None]
    if len(known) < len(schemas):
        return None
    columns = sorted({j for shares in known for j in shares})
    return {j: max(shares.get(j, 0.0) for shares in known) for j in columns}
