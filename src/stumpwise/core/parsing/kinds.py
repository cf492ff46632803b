"""What a column of text holds."""

import warnings
from collections.abc import Callable
from typing import Literal

import polars as pl

from stumpwise.core.parsing.cells import without
from stumpwise.core.parsing.dates import looks_like_date
from stumpwise.core.parsing.numbers import (
    Notation,
    commonest_first,
    parse_numbers,
    split_units,
    unit_keys,
    usual_unit,
    without_unit,
)
from stumpwise.core.spelling import NO_VALUE, repeats_like_categories

TextKind = Literal["number", "category", "boolean", "datetime", "text", "empty"]
Cells = Callable[[], pl.Series]

EXACT_WHOLE = 2.0**53  # from here on, a double stands for several whole numbers
_MOST_UNITS = 4  # numbers with more endings are addresses or names
_ORDINAL = r"^\d+(?i:st|nd|rd|th)$"


def kind_of_text(distinct: pl.Series, cells: Cells, notation: Notation) -> TextKind:
    """Judged from the distinct values, as `as_text` gives them. `cells` gives all the rows so, if they are needed.

    A column with a stray word or two still counts as numbers, so that converting it names the cell.
    """
    distinct = distinct.drop_nulls().unique()
    if distinct.is_empty():
        return "empty"
    if distinct.str.contains(r"\d").any():
        values = without(distinct, NO_VALUE).drop_nulls()
        if _mostly(cells, values, looks_like_date(values)):
            return "datetime"
        if _mostly(cells, values, parse_numbers(values, notation).values.is_not_null()):
            return "category" if _are_codes(values) else "number"
        if are_amounts(values, cells) and _may_be_numbers(values, cells):
            return "number"
    if distinct.str.contains(r"^(?i:true|false)$").all():
        return "boolean"
    if not distinct.str.contains(r"[^!-~]").any():  # no cell holds two words
        return "category"
    return "text" if _is_prose(cells().drop_nulls(), len(distinct)) else "category"


def are_amounts(distinct: pl.Series, cells: Cells) -> bool:
    """Whether they are numbers with a unit, or with one of a few. 1st, seats such as 12A, and 1 Low, 2 High are not."""
    numerals, units = split_units(distinct)
    keys = unit_keys(units)
    lettered = distinct.filter(keys != "")
    if lettered.is_empty() or lettered.str.contains(_ORDINAL).any() or _are_codes(numerals.filter(keys != "")):
        return False
    several = keys.filter(distinct != "0").drop_nulls().n_unique() > 1
    if several and (keys.is_unique().all() or lettered.str.contains(r"^\d+[A-Za-z]$").all()):
        return False
    usual = keys.is_in(commonest_first(keys)[:_MOST_UNITS]).fill_null(False)
    return _mostly(cells, distinct, usual & _are_numbers(numerals))


def _are_numbers(numerals: pl.Series) -> pl.Series:
    return parse_numbers(numerals, Notation(None, stated=False, points_are_safe=True)).values.is_not_null()


def _may_be_numbers(amounts: pl.Series, cells: Cells) -> bool:
    """Amounts that do not all share a unit can serve as categories if they repeat. If not, converting names a cell."""
    unit = usual_unit(amounts)
    numerals, foreign = without_unit(amounts, unit, learning=True)
    odd = foreign | (numerals.is_not_null() & ~_are_numbers(numerals))
    if not odd.any() or not repeats_like_categories(len(amounts), cells().count()):
        return True
    warnings.warn(
        f"column {amounts.name!r} has both {amounts.filter(~odd).max()!r} and {amounts.filter(odd).max()!r}, which "
        "do not share a unit, so it is read as categories; write it in one unit to have numbers",
        stacklevel=1,
    )
    return False


def _are_codes(numerals: pl.Series) -> bool:
    """Whether they would lose something as numbers: leading zeros, or the last digits of long whole numerals."""
    if numerals.str.contains(r"^0\d+$").any():
        return True
    long = numerals.filter(numerals.str.contains(r"^[-+]?[0-9]{16,}$")).cast(pl.Float64)
    return bool((long.abs() >= EXACT_WHOLE).any()) and not numerals.str.contains(r"[.,]\d").any()


def amount_among(labels: pl.Series) -> str | None:
    """One of the distinct labels, if they are amounts, though perhaps bounds such as < 5 mg or sums such as 2h 30m."""
    simple = labels.str.strip_chars_start("<>≤≥~ ").str.replace(r"(\d\s?\p{L}+)\s?\d+\s?\p{L}+$", "$1")
    if not are_amounts(simple, lambda: simple):
        return None
    amounts = labels.filter(split_units(simple)[1] != "")
    return str(amounts[len(amounts) // 2])


def _mostly(cells: Cells, distinct: pl.Series, fits: pl.Series) -> bool:
    """Whether the cells whose values do not fit are accidents. In 1, 2, 3+ or in ticket numbers they are not."""
    if fits.all() or not fits.any():
        return bool(fits.all())
    values = without(cells(), NO_VALUE).drop_nulls()
    strays = values.filter(values.is_in(distinct.filter(~fits).implode()))
    if len(strays) <= max(1, len(values) // 50):
        return 2 * len(strays) < len(values)
    few_words = strays.n_unique() <= 3 or len(strays) <= len(values) // 10
    return few_words and fits.sum() > 10


def _is_prose(text: pl.Series, n_distinct: int) -> bool:
    if repeats_like_categories(n_distinct, len(text)):
        return False
    sample = text.gather_every(len(text) // 2000 + 1)

    def per_cell(pattern: str) -> float:
        return float(sample.str.count_matches(pattern).sum()) / len(sample)

    # Names and addresses are also several words long, but most of their words have a capital.
    words, small_words = per_cell(r"\S*\p{L}\S*"), per_cell(r"(^|\s)[\p{Ll}\p{Lo}]")
    unspaced = per_cell(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
    return words >= 8 or (words >= 2.5 and small_words >= words / 2) or unspaced >= 7
