"""A file's column as times, or an error that names the cell."""

import polars as pl

from stumpwise.core.parsing.dates import parse_dates
from stumpwise.io.cells import as_values, cell_error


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
