"""Predictions as CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable, Sequence
from typing import IO

import polars as pl

_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"
# A signed number or a bare sign computes nothing, and labels are often spelled so.
_HARMLESS = r"^([-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?|[-+])$"
# A spreadsheet set to semicolons or tabs starts a new cell there, whatever the quotes say.
_INNER_FORMULA = r"([;\t\r\n][\s\x22]*)([=@]|[-+][^;]*[(|!])"


def write_csv(batches: Iterable[pl.DataFrame], stream: IO[bytes], columns: Sequence[str] = ()) -> int:
    """Writes UTF-8 with one header, and returns the number of rows. `columns` is the header if no batch comes."""
    rows, started = 0, False
    for batch in batches:
        if not started:
            _write_header(batch.columns, stream)
            started = True
        _write(batch, stream)
        rows += batch.height
    if not started and columns:
        _write_header(columns, stream)
    return rows


def _write_header(names: Sequence[str], stream: IO[bytes]) -> None:
    _write(pl.DataFrame([pl.Series(str(j), [name]) for j, name in enumerate(names)]), stream)


def _write(batch: pl.DataFrame, stream: IO[bytes]) -> None:
    safe = pl.DataFrame([_defuse(column) for column in batch.iter_columns()])
    # A lone gap would be a blank line, which readers skip.
    gap = '""' if safe.width == 1 else ""
    # Writing through the stream keeps a closed pipe or a full disk an ordinary Python error.
    stream.write(safe.write_csv(include_header=False, null_value=gap).encode())


def _defuse(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String).str.replace_all(_INNER_FORMULA, "${1}'${2}")
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(column.name) if risky.any() else text
