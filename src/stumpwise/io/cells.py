"""What a single cell can say, and how to point a user at one."""

import re
from collections.abc import Sequence

import polars as pl

from stumpwise.core.parsing.cells import as_text, is_declared, without
from stumpwise.core.spelling import BLANK, MISSING, NO, NO_VALUE, YES, is_number, spell

__all__ = [
    "BLANK",
    "MISSING",
    "NO_VALUE",
    "ROW",
    "as_text",
    "as_truth",
    "as_values",
    "cell_error",
    "is_number",
    "is_number_or_date",
    "numbers_among",
    "spell",
    "without",
]

# Every raw frame carries each row's number in its file. Headers are stripped, so none can have this name.
ROW = " row "

_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")


def is_number_or_date(cell: str) -> bool:
    return is_number(cell) or _DATE.fullmatch(cell) is not None


def numbers_among(spellings: Sequence[str]) -> tuple[float, ...]:
    numbers = pl.Series(spellings, dtype=pl.String).cast(pl.Float64, strict=False)
    return tuple(numbers.filter(numbers.is_finite()).unique().sort())


def as_values(column: pl.Series, missing: list[str] = NO_VALUE) -> pl.Series:
    """The text of a column that must hold numbers, dates or truth values, whatever its file declares it to hold."""
    return as_text(column.cast(pl.String) if is_declared(column) else column, missing)


def as_truth(column: pl.Series, rows: pl.Series, problem: str) -> pl.Series:
    text = as_values(column, MISSING).str.to_lowercase()
    if (wrong := ~text.is_in(YES + NO)).any():
        raise cell_error(column, wrong, rows, problem)
    return text.is_in(YES)


def cell_error(column: pl.Series, wrong: pl.Series, rows: pl.Series, problem: str) -> ValueError:
    """An error about the first of the wrong cells."""
    places = wrong.fill_null(False).arg_true()
    value = spell(column[places[0]])
    shown = repr(value if len(value) <= 40 else value[:40] + "...") if value else "an empty cell"
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    return ValueError(f"row {rows[places[0]]}, column {column.name!r}: {shown}{more} {problem}")
