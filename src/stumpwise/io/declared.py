"""What ARFF and Parquet files declare of their columns, which no guess may overrule.

They have a mark of their own for a missing value, so NA may be Namibia. Their readers give declared categories as
polars' Categorical, or as its Enum if they have an order.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

import polars as pl

from stumpwise.core.parsing.cells import is_declared
from stumpwise.io.cells import BLANK, MISSING
from stumpwise.io.choices import Choices
from stumpwise.io.raw import RawTable

GAP_WORDS = tuple(spelling for spelling in MISSING if spelling not in BLANK)
_FEW_CODES = 30


def code_columns(first_rows: pl.DataFrame) -> list[str]:
    """Digits saved as text are codes, such as postcodes, unless they look like amounts or identify the rows."""
    return [column.name for column in first_rows.iter_columns() if column.dtype == pl.String and _holds_codes(column)]


def _holds_codes(text: pl.Series) -> bool:
    values = text.filter(text != "")
    if values.is_empty() or not values.str.contains(r"^[0-9]+$").all():
        return False
    distinct = values.n_unique()
    if distinct == len(values) >= 10:
        return False
    return distinct <= _FEW_CODES or (values.str.len_bytes().n_unique() == 1 and 3 * distinct < 2 * len(values))


def gaps(column: pl.Series, literal: Collection[str]) -> list[str]:
    """The spellings of a missing value in a column of categories, where those in `literal` are values."""
    if is_declared(column):
        return [""]
    return [spelling for spelling in MISSING if spelling not in literal]


def label_gaps(column: pl.Series, literal: bool) -> list[str]:
    return gaps(column, GAP_WORDS if literal else ())


def literal_values(columns: Iterable[pl.Series]) -> tuple[str, ...]:
    """The values in these columns that a text file would take for missing. A model keeps them, to read one alike."""
    words = (column.cast(pl.String) for column in columns if column.dtype == pl.String or is_declared(column))
    return tuple(sorted({value for text in words for value in text.filter(text.is_in(MISSING)).unique()} - {""}))


def has_literal_labels(column: pl.Series) -> bool:
    return is_declared(column) and bool(literal_values([column]))


def with_declarations(choices: Choices, table: RawTable) -> Choices:
    """The user's choices, with those that the file makes for itself."""
    if table.weight and choices.weight:
        raise ValueError("--weight: the file has instance weights of its own, in braces; use one or the other")
    weight = [table.weight] if table.weight else choices.weight
    return replace(choices, weight=weight, drop_unlabelled=choices.drop_unlabelled or table.gaps_are_meant)
