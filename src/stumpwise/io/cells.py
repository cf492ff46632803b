"""Column names and cells as a file has them, and the errors that point a user at one.

The parsing is done by `data.parsing`. Here a cell that fails it becomes an error with its row and column, and with the
option that would settle it.
"""

import difflib
import fnmatch
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import polars as pl

from stumpwise.data.cells import MISSING, NO, NO_VALUE, YES, is_number, spell
from stumpwise.data.parsing import Notation, as_text, is_declared, parse_dates, parse_numbers, without_unit
from stumpwise.data.table_adapters import quote_names

# Every raw frame carries each row's number in its file, which counts the header and any lines above it, as a
# spreadsheet does. Headers are stripped, so none can have this name.
ROW = " row "

_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")


# Column names


def normalised_name(name: str) -> str:
    """A name without the differences that people do not mean: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def made_up_name(place: int) -> str:
    return f"column_{place + 1}"


def header_names(cells: Sequence[str]) -> list[str]:
    """Column names from a header. A line break or a run of spaces becomes one space; an empty name is made up."""
    names = [" ".join(unicodedata.normalize("NFC", cell).split()) or made_up_name(j) for j, cell in enumerate(cells)]
    for name, count in Counter(names).items():
        if count > 1:
            places = " and ".join(str(j + 1) for j, other in enumerate(names) if other == name)
            raise ValueError(f"columns {places} have the same name, {name!r}; rename one, or use --no-header")
    return names


def listing(names: Sequence[str], most: int = 8) -> str:
    return quote_names(names, most)


def find_columns(wanted: Sequence[str], names: Sequence[str], option: str) -> list[str]:
    """Each item is a column, or else several: a list with commas, a range such as 3-7, or a pattern such as tag_*."""
    found = []
    for item in wanted:
        is_name = normalised_name(item) in map(normalised_name, names)  # a name may itself have a comma
        for part in [item] if is_name else map(str.strip, item.split(",")):
            span = re.fullmatch(r"(\d+)-(\d+)", part)
            if part not in names and span and int(span[1]) <= int(span[2]):
                found += [_find_column(str(j), names, option) for j in range(int(span[1]), int(span[2]) + 1)]
            elif part not in names and "*" in part and (alike := fnmatch.filter(names, part)):
                found += alike
            else:
                found.append(_find_column(part, names, option))
    return list(dict.fromkeys(found))


def _find_column(wanted: str, names: Sequence[str], option: str) -> str:
    """The column that a user means by a name or a 1-based position. A name comes first."""
    if wanted in names:
        return wanted
    alike = [name for name in names if normalised_name(name) == normalised_name(wanted)]
    if len(alike) == 1:
        return alike[0]
    if not wanted.isdecimal():
        close = difflib.get_close_matches(wanted, names, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"the columns are {listing(names)}"
        raise ValueError(f"{option}: there is no column {wanted!r}; {advice}")
    if not 1 <= int(wanted) <= len(names):
        raise ValueError(f"{option}: there is no column {wanted}; positions run from 1 to {len(names)}")
    return names[int(wanted) - 1]


# Cells


def cell_error(column: pl.Series, wrong: pl.Series, rows: pl.Series, problem: str) -> ValueError:
    """An error about the first of the wrong cells."""
    places = wrong.fill_null(False).arg_true()
    value = spell(column[places[0]])
    if len(value) > 40:
        value = value[:40] + "..."
    shown = repr(value) if value else "an empty cell"
    more = f" (and {len(places) - 1:,} more)" if len(places) > 1 else ""
    return ValueError(f"row {rows[places[0]]}, column {column.name!r}: {shown}{more} {problem}")


def as_values(column: pl.Series, missing: list[str] = NO_VALUE) -> pl.Series:
    """The text of a column that must hold numbers, dates or truth values, whatever its file declares it to hold."""
    return as_text(column.cast(pl.String) if is_declared(column) else column, missing)


def as_numbers(
    column: pl.Series, rows: pl.Series, notation: Notation, fix: str, unit: str = "", learning: bool = False
) -> pl.Series:
    """The column as Float64 with null for missing. A cell that is no finite number in the unit is an error."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        values = column if column.dtype == pl.Float64 else column.cast(pl.Float64)
    elif column.dtype == pl.Duration:
        values = column.dt.total_microseconds() / 1e6
    else:
        text = as_values(column)
        numerals, other_unit = without_unit(text, unit, learning)
        if other_unit.any():
            raise cell_error(text, other_unit, rows, f"is not in the column's unit, {unit!r}; {fix}")
        values, doubtful, _ = parse_numbers(numerals, notation)
        if values.null_count() > numerals.null_count():
            raise cell_error(text, values.is_null() & numerals.is_not_null(), rows, f"is not a number; {fix}")
        if doubtful is not None and doubtful.any():
            problem = "may have a decimal mark or a thousands mark; give --decimal . or --decimal ,"
            raise cell_error(text, doubtful, rows, problem)
    if math.isfinite(values.sum()):  # many times faster than asking of each value
        return values
    if values.is_infinite().any():
        raise cell_error(column, values.is_infinite(), rows, "is infinite; correct the cell or empty it")
    return values.fill_nan(None)


def as_dates(column: pl.Series, rows: pl.Series, order: str | None, fix: str) -> pl.Series:
    """The column as times without a zone; those that have one are moved to UTC."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("us"))
    text = as_values(column)
    times, doubtful = parse_dates(text, order)
    if times.null_count() > text.null_count():
        raise cell_error(text, times.is_null() & text.is_not_null(), rows, f"is not a date; {fix}")
    if doubtful is not None and doubtful.any():
        raise cell_error(text, doubtful, rows, "may have the day or the month first; give --date-order dmy or mdy")
    return times


def as_truth(column: pl.Series, rows: pl.Series, problem: str) -> pl.Series:
    """The column as booleans. Besides true and false it may have 1, yes, y or t, and their opposites."""
    text = as_values(column, MISSING).str.to_lowercase()
    if (wrong := ~text.is_in(YES + NO)).any():
        raise cell_error(column, wrong, rows, problem)
    return text.is_in(YES)


def is_number_or_date(cell: str) -> bool:
    return is_number(cell) or _DATE.fullmatch(cell) is not None


def holds_whole_numbers(values: pl.Series) -> bool:
    return values.dtype.is_float() and bool((values == values.floor()).all())


def numbers_among(spellings: Sequence[str]) -> tuple[float, ...]:
    """The finite numbers among the spellings of a missing value, such as -999."""
    numbers = pl.Series(spellings, dtype=pl.String).cast(pl.Float64, strict=False)
    return tuple(numbers.filter(numbers.is_finite()).unique().sort())
