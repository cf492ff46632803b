"""What a training column holds, and what a target asks for."""

import polars as pl

from stumpwise.io.cells import NO_VALUE, as_text, without
from stumpwise.io.convert import Converter
from stumpwise.io.dates import looks_like_date
from stumpwise.io.numbers import parse_numbers
from stumpwise.io.schema import Kind


def kind_of(column: pl.Series, converter: Converter) -> Kind:
    """A column with a stray word or two still counts as numbers, so that converting it names the cell."""
    if column.null_count() == len(column):
        return "empty"
    if column.dtype.is_numeric():
        return "number"
    if column.dtype == pl.Duration:
        return "duration"
    if column.dtype in (pl.Date, pl.Datetime):
        return "datetime"
    distinct = as_text(column.unique()).drop_nulls().unique()  # far fewer to look at, in most columns of text
    values = without(distinct, NO_VALUE).drop_nulls()
    if distinct.is_empty():
        return "empty"
    if values.str.contains(r"\d").any():
        if _mostly(column, values, looks_like_date(values)):
            return "datetime"
        if _mostly(column, values, parse_numbers(values, converter.notation)[0].is_not_null()):
            return "category" if values.str.contains(r"^0\d+$").any() else "number"
    if distinct.str.to_lowercase().is_in(["true", "false"]).all():
        return "boolean"
    if not distinct.str.contains(r"[^!-~]").any():  # no cell holds two words
        return "category"
    return "text" if _is_prose(as_text(column).drop_nulls()) else "category"


def _mostly(column: pl.Series, distinct: pl.Series, fits: pl.Series) -> bool:
    """Whether the cells whose values do not fit are accidents. In 1, 2, 3+ or in ticket numbers they are not."""
    if fits.all() or not fits.any():
        return bool(fits.all())
    values = as_text(column, NO_VALUE).drop_nulls()
    strays = values.filter(values.is_in(distinct.filter(~fits).implode()))
    if len(strays) <= max(1, len(values) // 50):
        return 2 * len(strays) < len(values)
    few_words = strays.n_unique() <= 3 or len(strays) <= len(values) // 10
    return few_words and fits.sum() > 10


def _is_prose(text: pl.Series) -> bool:
    if text.n_unique() < min(len(text) / 2, 200):
        return False
    sample = text.gather_every(len(text) // 2000 + 1)

    def per_cell(pattern: str) -> float:
        return float(sample.str.count_matches(pattern).sum()) / len(sample)

    # Names and addresses are also several words long, but most of their words have a capital.
    words, small_words = per_cell(r"\S*\p{L}\S*"), per_cell(r"(^|\s)[\p{Ll}\p{Lo}]")
    unspaced = per_cell(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
    return words >= 8 or (words >= 2.5 and small_words >= words / 2) or unspaced >= 7
