"""What a single cell can say, and how to point a user at one."""

import re
from collections.abc import Sequence

import polars as pl

# Every raw frame carries each row's number in its file. Headers are stripped, so none can have this name.
ROW = " row "

BLANK = ["", "?"]
MISSING = [*BLANK, "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"]
# In a column of words these can be real values; among numbers or dates they cannot.
NO_VALUE = [*MISSING, "na", "NAN", "None", "NaT"]

_YES, _NO = ["1", "1.0", "+1", "true", "t", "yes", "y"], ["0", "0.0", "-1", "false", "f", "no", "n"]
_NUMBER = re.compile(r"[-+−(]?[$€£¥]?(\d[\d.,\xa0\u202f]*(?<!,)|[.,]\d+)([eE][-+]?\d+)?\s?[%)€]?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_number_or_date(cell: str) -> bool:
    return is_number(cell) or _DATE.fullmatch(cell) is not None


def numbers_among(spellings: Sequence[str]) -> tuple[float, ...]:
    numbers = pl.Series(spellings, dtype=pl.String).cast(pl.Float64, strict=False)
    return tuple(numbers.filter(numbers.is_finite()).unique().sort())


def spell(value: object) -> str:
    """A typed cell as a text file would hold it, so that the code 7 is "7" in every format."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return "" if value is None else str(value)


def as_text(column: pl.Series, missing: list[str] = MISSING) -> pl.Series:
    """The column as trimmed strings, with null for the spellings of a missing value."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise ValueError(f"column {column.name!r} holds {column.dtype}, not plain values; use --ignore")
    if column.dtype.is_float():
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif column.dtype == pl.Boolean:
        column = column.cast(pl.String).str.to_titlecase()
    text = column.cast(pl.String).str.strip_chars()
    if text.str.contains(r"[^ -~]").any():
        text = text.str.normalize("NFC").str.replace_many(["\xa0", "\r\n", "\0"], [" ", "\n", ""])
    return without(text, missing)


def as_truth(column: pl.Series, rows: pl.Series, problem: str) -> pl.Series:
    text = as_text(column).str.to_lowercase()
    if (wrong := ~text.is_in(_YES + _NO)).any():
        raise cell_error(column, wrong, rows, problem)
    return text.is_in(_YES)


def without(text: pl.Series, spellings: list[str]) -> pl.Series:
    gaps = text.is_in(spellings).fill_null(False)
    return text.set(gaps, None) if gaps.any() else text


def cell_error(column: pl.Series, wrong: pl.Series, rows: pl.Series, problem: str) -> ValueError:
    """An error about the first of the wrong cells."""
    places = wrong.fill_null(False).arg_true()
    value = spell(column[places[0]])
    shown = repr(value if len(value) <= 40 else value[:40] + "...") if value else "an empty cell"
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    return ValueError(f"row {rows[places[0]]}, column {column.name!r}: {shown}{more} {problem}")
