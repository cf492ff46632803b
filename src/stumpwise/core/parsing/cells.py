"""A column as tidy text."""

from collections.abc import Sequence

import polars as pl

from stumpwise.core.spelling import MISSING


def strings(texts: Sequence[str]) -> pl.Series:
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:  # Python's strings may hold lone surrogates, and polars' may not
        return pl.Series([text.encode(errors="backslashreplace").decode() for text in texts], dtype=pl.String)


def is_declared(column: pl.Series) -> bool:
    """Whether its type says that it holds categories. Their values are then literal: NA is no gap, and 7 no number."""
    return column.dtype in (pl.Categorical, pl.Enum)


def tidy(text: pl.Series) -> pl.Series:
    """Trimmed, and in one spelling of each accent, space and line end."""
    text = text.str.strip_chars()
    if text.str.contains(r"[^ -~]").any():
        text = text.str.normalize("NFC").str.replace_many(["\xa0", "\r\n", "\0"], [" ", "\n", ""])
    return text


def as_text(column: pl.Series, missing: list[str] = MISSING) -> pl.Series:
    """The column as trimmed strings, with null for the spellings of a missing value."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise ValueError(f"column {column.name!r} holds {column.dtype}, not plain values; use --ignore")
    if column.dtype.is_float():
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif column.dtype == pl.Boolean:
        column = column.cast(pl.String).str.to_titlecase()
    elif is_declared(column):
        missing = [spelling for spelling in missing if not spelling]
    return without(tidy(column.cast(pl.String)), missing)


def without(text: pl.Series, spellings: list[str]) -> pl.Series:
    gaps = text.is_in(spellings).fill_null(False)
    return text.set(gaps, None) if gaps.any() else text
