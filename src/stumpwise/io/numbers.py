"""A file's column as numbers, or an error that names the cell."""

import math

import polars as pl

from stumpwise.core.parsing.numbers import Notation, decimal_mark, numerals_of, parse_numbers, without_unit
from stumpwise.io.cells import as_values, cell_error

__all__ = ["Notation", "as_numbers", "decimal_mark", "numerals_of"]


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
        numerals, foreign = without_unit(text, unit, learning)
        if foreign.any():
            raise cell_error(text, foreign, rows, f"is not in the column's unit, {unit!r}; {fix}")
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
