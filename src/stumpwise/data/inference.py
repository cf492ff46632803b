"""Deciding what each column of a training table is, and learning what it takes to read it."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stumpwise.data import bag_of_words
from stumpwise.data import schema as drift
from stumpwise.data.categories import Category, find_categories, ordered_categories, refuse_too_many, sorted_categories
from stumpwise.data.cells import MISSING, repeats_like_categories
from stumpwise.data.columns import Columns, Distinct, chosen_columns, plain_keys, read_columns, refuse_repeats, some
from stumpwise.data.matrix import Matrix, as_matrix, is_sparse
from stumpwise.data.schema import Schema, checked_shape, encode_columns, recode_sparse
from stumpwise.runtime.types import Array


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


_PERHAPS_A_VALUE = re.compile(r"[^ -~]|\d|true|false", re.IGNORECASE)
_FIX = "correct or empty the cell, or name the column in categorical_features"


@dataclass
class Findings:
    """By column: what `Schema` has under the same names, and then the cells that need not be read again."""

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
) -> Findings:
    """`categories` and `texts` are the columns that the user declared so. Strings are otherwise judged as in a file."""
    declared = dict.fromkeys(categories, "category") | dict.fromkeys(texts, "text")
    kinds = {j: declared.get(j) or columns.kind(j) for j in range(columns.shape[1])}
    found = Findings()
    found.distinct = {j: columns.distinct(j) for j, kind in kinds.items() if kind in ("string", "category", "text")}
    strings = [j for j, kind in kinds.items() if kind == "string"]
    if undecided := {j: title(j) for j in strings if not _few_words(*found.distinct[j])}:
        kinds |= _read_strings(columns, undecided, found)
    for j, kind in kinds.items():
        if kind == "text" and (find_text or j in texts):
            values, places = found.distinct[j]
            found.words[j], found.parsed[j] = bag_of_words.learn_words(bag_of_words.as_texts(values), places)
        elif kind in ("datetime", "duration"):
            found.times[j] = kind
        elif kind == "boolean":
            spelled = bag_of_words.as_texts(found.distinct[j][0])
            found.categories[j] = tuple(sorted({text.lower() == "true" for text in spelled if text}))
        elif kind == "category" and (levels := columns.levels(j)):
            found.categories[j] = ordered_categories(levels, title(j))
            found.ordered |= {j}
        elif kind != "number":
            values, places = found.distinct[j]
            found.categories[j], spellings = find_categories(values, title(j), j not in strings, places.min() < 0)
            if spellings:
                found.spellings[j] = spellings
    return found


def _few_words(values: list[object], places: Array) -> bool:
    """Whether `kind_of_text` could find nothing but categories. Most columns of text are so, and are spared polars."""
    if not repeats_like_categories(len(values), len(places)):
        return False
    words = [value for value in values if isinstance(value, str)]
    if len(words) < len(values) or _PERHAPS_A_VALUE.search(" ".join(words)):
        return False
    present = np.array([*(word.strip() not in MISSING for word in words), False])
    return repeats_like_categories(len(words), int(present[places].sum()))


def _read_strings(columns: Columns, titles: dict[int, str], found: Findings) -> dict[int, str]:
    """The kinds of these columns. Those of numbers or dates are parsed into `found`.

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
        if notation:
            found.notations[j] = notation
    return kinds
