"""What a column of a training file holds."""

import polars as pl

from stumpwise.core.parsing.cells import as_text, is_declared
from stumpwise.core.parsing.kinds import kind_of_text
from stumpwise.io.convert import Converter
from stumpwise.io.schema import Kind


def kind_of(column: pl.Series, converter: Converter) -> Kind:
    """What its type says, or else what its text shows."""
    if column.null_count() == len(column):
        return "empty"
    if column.dtype.is_numeric():
        return "number"
    if column.dtype == pl.Duration:
        return "duration"
    if column.dtype in (pl.Date, pl.Datetime):
        return "datetime"
    if is_declared(column):
        return "category"
    return kind_of_text(as_text(column.unique()), lambda: as_text(column), converter.notation)
