"""Deciding what each column of a training table is, and learning what it takes to read it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from stumpwise.core import bag_of_words
from stumpwise.core.categories import Category, find_categories, ordered_categories
from stumpwise.core.columns import Columns, Distinct
from stumpwise.core.matrix import Matrix
from stumpwise.core.spelling import MISSING, repeats_like_categories
from stumpwise.runtime.types import Array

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
    from stumpwise.core.parsing.frames import StringColumn, table_decimal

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
