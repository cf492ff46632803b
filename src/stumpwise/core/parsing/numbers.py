"""Numbers as people write them: decimal commas, thousands marks, currencies, percentages and units."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from stumpwise.core.parsing.cells import strings, without
from stumpwise.core.spelling import NO_VALUE, is_number

_GROUPED = {
    ".": r"^[-+]?[1-9]\d{0,2}((,\d{3})+|(,\d{2})+,\d{3})(\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
_SPACED = r"^[-+]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?$"

# Any word may follow a number, but only money may come before one: "class 7" and "S17" are names.
_MONEY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|BRL|RUB|SEK|NOK|DKK|PLN|MXN|ZAR|Rs\.?|Rp|kr\.?"
_NUMERAL = r"(?:\d+(?:[.,'’\s]\d+)*|[.,]\d+)(?:[eE][-+]?\d+)?"
_UNIT = (
    r"""[\p{L}\p{Sc}\p{So}%％‰'"′″/](?:[\p{L}\p{M}\p{Sc}\p{So} ./·²³-]|/100){0,20}?(?:(?:m|ft|in|s|\^)[23])?|m[23]"""
)
_AMOUNT = rf"^([-+−(]?)({_MONEY})?\s?([-+−]?{_NUMERAL})\s?({_UNIT})?(\)?)$"
_SIGNS = ("$", "€", "£", "¥", "%")  # which any number may carry, and which a column may leave off some cells


class Notation(NamedTuple):
    """What is known of a table's numbers."""

    decimal: str | None
    stated: bool  # by the user, so that no cell can overrule it
    points_are_safe: bool


class Numbers(NamedTuple):
    values: pl.Series  # null where a cell is no number
    doubtful: pl.Series | None  # the cells that could be read in two ways, if any
    mark: str | None  # the decimal mark that they were read by, if it is known


def _unit_key(unit: str) -> str:
    """What the spellings of one unit share: m² and ㎡, sq. ft. and sq ft, year and years. Case tells mW from MW."""
    key = re.sub(r"[\s.]", "", unicodedata.normalize("NFKC", unit))
    key = re.sub(r"(?<=[^\W\d]{2})s$", "", key)
    return key.lower() if key.istitle() and not re.fullmatch(r"M.{0,2}|..?", key) else key


def split_units(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell without its unit, and the unit. That is "" for a bare number, and null for what is no amount."""
    parts = text.str.extract_groups(_AMOUNT).struct.unnest()
    numerals, units = parts.select(
        numeral=pl.concat_str("1", "3", "5"),
        unit=pl.when(pl.col("3").is_not_null()).then(pl.concat_str("2", "4", separator=" ", ignore_nulls=True)),
    )
    return numerals.fill_null(text).alias(text.name), units


def unit_keys(units: pl.Series) -> pl.Series:
    keys = {unit: _unit_key(unit) for unit in units.drop_nulls().unique()}
    return units.replace_strict(keys, default=None, return_dtype=pl.String)


def commonest_first(values: pl.Series) -> list[str]:
    counts = values.drop_nulls().alias("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].to_list()


def usual_unit(text: pl.Series) -> str:
    """The unit of most of a column's distinct values, or "". A sign counts even if most leave it off."""
    units = split_units(text.filter(text.cast(pl.Float64, strict=False).is_null()).drop_nulls().unique())[1]
    keys = unit_keys(units)
    if not (key := next(filter(None, commonest_first(keys)), "")):
        return ""
    if key not in _SIGNS and 2 * (keys.fill_null("") != "").sum() < text.drop_nulls().n_unique():
        return ""
    return commonest_first(units.filter(keys == key))[0]


def without_unit(text: pl.Series, unit: str, learning: bool) -> tuple[pl.Series, pl.Series]:
    """The cells for `parse_numbers`, and which of them are not in the unit.

    Once the unit is known, a bare number is in it. While `learning`, 500 beside 1.2k is not; but 0 is in any.
    The unit with no number, or with one such as nan, is a missing value.
    """
    if not unit:
        return text, text.is_null() & False
    text = without(text, [f"{gap}{space}{unit}" for gap in NO_VALUE for space in ("", " ")])
    (numerals, units), key = split_units(text), _unit_key(unit)
    fits = unit_keys(units) == key
    if key in _SIGNS:
        return text, (~fits & (units != "")).fill_null(False)
    bare = (units == "") & (~numerals.str.contains("[1-9]") if learning else True)
    return numerals, (~fits & ~bare).fill_null(False)


def _bare(text: pl.Series) -> pl.Series:
    """Without currency signs and spaced thousands, and with the minus sign in front."""
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True).str.replace(r"\s?[$€£¥%]\s?", "")
    text = text.str.replace(r"^\(([\d.,' ]+)\)$", "-$1").str.replace(r"^([\d.,' ]+)-$", "-$1")
    return text.str.replace_all(r"[ '’]", "").zip_with(text.str.contains(_SPACED).fill_null(False), text)


def _with_mark(bare: pl.Series, mark: str) -> pl.Series:
    other = "," if mark == "." else "."
    allowed = ~bare.str.contains(other, literal=True) | bare.str.contains(_GROUPED[mark])
    plain = bare.str.replace_all(other, "", literal=True).str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~allowed.fill_null(False), None)


def _better_mark(point: pl.Series, comma: pl.Series) -> str | None:
    if point.null_count() == comma.null_count():
        return None
    return "." if point.null_count() < comma.null_count() else ","


def decimal_mark(cells: list[str]) -> str | None:
    """The decimal mark that these numbers prove, if they prove one: 1,5 does and 1,500 does not."""
    bare = _bare(strings(cells))
    return _better_mark(_with_mark(bare, "."), _with_mark(bare, ","))


def numerals_of(columns: Iterable[Sequence[str]]) -> list[str]:
    """The cells of those columns that hold only numbers, without their units."""
    found: list[str] = []
    for column in columns:
        cells = [cell for cell in column if cell not in NO_VALUE]
        if not all(map(is_number, cells)) and any(map(str.isdigit, cells[0])):
            cells = split_units(strings(cells))[0].to_list()
        if all(map(is_number, cells)):
            found += cells
    return found


def parse_numbers(text: pl.Series, notation: Notation) -> Numbers:
    """The cells as floats.

    The column's own evidence about the decimal mark comes before the rest of the table's, unless most of its cells
    would then change their value on the word of a few.
    """
    plain = text.cast(pl.Float64, strict=False)
    if notation.points_are_safe and plain.null_count() == text.null_count():
        return Numbers(plain, None, "." if text.str.contains(".", literal=True).any() else notation.decimal)
    bare = _bare(text)
    point, comma = _with_mark(bare, "."), _with_mark(bare, ",")
    mark = notation.decimal if notation.stated else _better_mark(point, comma) or notation.decimal
    values = comma if mark == "," else point
    percent = text.str.ends_with("%").fill_null(False)
    doubtful = (point != comma).fill_null(False)
    overruled = notation.decimal not in (None, mark) and 2 * doubtful.sum() > text.count()
    return Numbers((values / 100).zip_with(percent, values), doubtful if overruled or not mark else None, mark)
