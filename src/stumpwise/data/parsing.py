"""Reading text as numbers, dates, truth values, categories or sentences.

Files (through `io`) and the strings in a data frame or array (through `StringColumn`) share these rules, so a cell
means the same in both. `kind_of_text` decides what a column holds, and `parse_numbers` and `parse_dates` convert it.
Neither guesses where a cell could be read in two ways, as 1,500 and 01/02/2024 can. They mark it as doubtful, and the
caller raises an error that names it.

Importing polars is slow, so the rest of `data` imports this module only where it meets text that needs it.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from stumpwise.data.cells import MISSING, NO_VALUE, is_number, repeats_like_categories, spell
from stumpwise.data.table_adapters import Columns, Distinct, is_missing
from stumpwise.runtime.types import Array

# Tidy text


def strings(texts: Sequence[str]) -> pl.Series:
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:  # Python's strings may hold lone surrogates, and polars' may not
        return pl.Series([text.encode(errors="backslashreplace").decode() for text in texts], dtype=pl.String)


def is_declared(column: pl.Series) -> bool:
    """Whether its type says that it holds categories. They are then literal: NA is not missing, nor 7 a number."""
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
    return null_out(tidy(column.cast(pl.String)), missing)


def null_out(text: pl.Series, spellings: list[str]) -> pl.Series:
    """The text, with null in place of these spellings."""
    missing = text.is_in(spellings).fill_null(False)
    return text.set(missing, None) if missing.any() else text


# Numbers as people write them: decimal commas, thousands marks, currencies and percentages


# By decimal mark, the numbers in which the other mark groups thousands: 1,234,567.5, India's 12,34,567.5, and 1.234,5.
_GROUPED = {
    ".": r"^[-+]?[1-9]\d{0,2}((,\d{3})+|(,\d{2})+,\d{3})(\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
_SPACED = r"^[-+]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?$"


class Notation(NamedTuple):
    """What is known of how a table writes its numbers."""

    decimal: str | None
    stated: bool  # by the user, so that no cell can overrule it
    points_are_safe: bool  # 1.234 is surely a little over one, so plain numerals need no further look


class ParsedNumbers(NamedTuple):
    values: pl.Series  # null where a cell is no number
    doubtful: pl.Series | None  # the cells that could be read in two ways, if any
    mark: str | None  # the decimal mark that they were read by, if it is known


def parse_numbers(text: pl.Series, notation: Notation) -> ParsedNumbers:
    """The cells as floats. 12% is 0.12.

    Each cell is read with a decimal point and with a decimal comma. The mark is the stated one, or else the one that
    reads more cells, or else that of the rest of the table. Cells whose two readings differ are doubtful if no mark is
    known. They are so too if the column overrules the table's mark, and most of its cells would change their value on
    the word of a few.
    """
    plain = text.cast(pl.Float64, strict=False)
    if notation.points_are_safe and plain.null_count() == text.null_count():
        return ParsedNumbers(plain, None, "." if text.str.contains(".", literal=True).any() else notation.decimal)
    bare = _strip_symbols(text)
    point, comma = _read_with_mark(bare, "."), _read_with_mark(bare, ",")
    mark = notation.decimal
    if not notation.stated:
        mark = _better_mark(point, comma) or mark
    values = comma if mark == "," else point
    percent = text.str.ends_with("%").fill_null(False)
    doubtful = (point != comma).fill_null(False)
    overruled = notation.decimal not in (None, mark) and 2 * doubtful.sum() > text.count()
    return ParsedNumbers((values / 100).zip_with(percent, values), doubtful if overruled or not mark else None, mark)


def decimal_mark(cells: list[str]) -> str | None:
    """The decimal mark that these numbers prove, if they prove one: 1,5 does and 1,500 does not."""
    bare = _strip_symbols(strings(cells))
    return _better_mark(_read_with_mark(bare, "."), _read_with_mark(bare, ","))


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


def _strip_symbols(text: pl.Series) -> pl.Series:
    """Without currency and percent signs or spaced thousands. Accountants' (5) and 5- become -5."""
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True).str.replace(r"\s?[$€£¥%]\s?", "")
    text = text.str.replace(r"^\(([\d.,' ]+)\)$", "-$1").str.replace(r"^([\d.,' ]+)-$", "-$1")
    return text.str.replace_all(r"[ '’]", "").zip_with(text.str.contains(_SPACED).fill_null(False), text)


def _read_with_mark(bare: pl.Series, mark: str) -> pl.Series:
    """The numbers if this is the decimal mark. A cell is null unless any other mark in it groups thousands properly."""
    other = "," if mark == "." else "."
    allowed = ~bare.str.contains(other, literal=True) | bare.str.contains(_GROUPED[mark])
    plain = bare.str.replace_all(other, "", literal=True).str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~allowed.fill_null(False), None)


def _better_mark(point: pl.Series, comma: pl.Series) -> str | None:
    """The decimal mark under which more cells are numbers, if either is."""
    if point.null_count() == comma.null_count():
        return None
    return "." if point.null_count() < comma.null_count() else ","


# Units


# Any word may follow a number, but only money may come before one: "class 7" and "S17" are names.
_MONEY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|BRL|RUB|SEK|NOK|DKK|PLN|MXN|ZAR|Rs\.?|Rp|kr\.?"
_NUMERAL = r"(?:\d+(?:[.,'’\s]\d+)*|[.,]\d+)(?:[eE][-+]?\d+)?"
_UNIT = (
    r"""[\p{L}\p{Sc}\p{So}%％‰'"′″/](?:[\p{L}\p{M}\p{Sc}\p{So} ./·²³-]|/100){0,20}?(?:(?:m|ft|in|s|\^)[23])?|m[23]"""
)
# The groups are a sign or bracket, a currency, the numeral, a unit and a closing bracket.
_AMOUNT = rf"^([-+−(]?)({_MONEY})?\s?([-+−]?{_NUMERAL})\s?({_UNIT})?(\)?)$"
_SIGNS = ("$", "€", "£", "¥", "%")  # which any number may carry, and which a column may leave off some cells


def split_units(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each cell without its unit, and the unit. That is "" for a bare number, and null for what is no amount.

    An amount is a number with a unit, such as 74 bhp, EUR 712 or 32493元/㎡.
    """
    parts = text.str.extract_groups(_AMOUNT).struct.unnest()
    numerals, units = parts.select(
        numeral=pl.concat_str("1", "3", "5"),
        unit=pl.when(pl.col("3").is_not_null()).then(pl.concat_str("2", "4", separator=" ", ignore_nulls=True)),
    )
    return numerals.fill_null(text).alias(text.name), units


def usual_unit(text: pl.Series) -> str:
    """The unit of most of a column's distinct values, or "". A sign counts even if most leave it off."""
    units = split_units(text.filter(text.cast(pl.Float64, strict=False).is_null()).drop_nulls().unique())[1]
    keys = _unit_keys(units)
    key = next(filter(None, _commonest_first(keys)), "")
    if not key:
        return ""
    if key not in _SIGNS and 2 * (keys.fill_null("") != "").sum() < text.drop_nulls().n_unique():
        return ""
    return _commonest_first(units.filter(keys == key))[0]


def without_unit(text: pl.Series, unit: str, learning: bool) -> tuple[pl.Series, pl.Series]:
    """The cells for `parse_numbers`, and a mask of those that are not in the unit. Units are never converted.

    Once the unit is known, a bare number is in it. While `learning`, 500 beside 1.2k is not; but 0 is in any unit. The
    unit with no number, or with one such as nan, is a missing value.
    """
    if not unit:
        return text, text.is_null() & False
    text = null_out(text, [f"{word}{space}{unit}" for word in NO_VALUE for space in ("", " ")])
    numerals, units = split_units(text)
    key = _unit_key(unit)
    fits = _unit_keys(units) == key
    if key in _SIGNS:
        return text, (~fits & (units != "")).fill_null(False)
    bare = units == ""
    if learning:
        bare &= ~numerals.str.contains("[1-9]")
    return numerals, (~fits & ~bare).fill_null(False)


def _unit_key(unit: str) -> str:
    """What the spellings of one unit share: m² and ㎡, sq. ft. and sq ft, year and years. Case tells mW from MW."""
    key = re.sub(r"[\s.]", "", unicodedata.normalize("NFKC", unit))
    key = re.sub(r"(?<=[^\W\d]{2})s$", "", key)
    return key.lower() if key.istitle() and not re.fullmatch(r"M.{0,2}|..?", key) else key


def _unit_keys(units: pl.Series) -> pl.Series:
    keys = {unit: _unit_key(unit) for unit in units.drop_nulls().unique()}
    return units.replace_strict(keys, default=None, return_dtype=pl.String)


def _commonest_first(values: pl.Series) -> list[str]:
    counts = values.drop_nulls().alias("value").value_counts()
    return counts.sort("count", "value", descending=[True, False])["value"].to_list()


# Dates and times


# Each form of a date has four groups: its three parts in the order written, and any time of day.
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_TIME = r"(?:(?:T|,? )(\d{1,2}:\d\d.*))?$"
_YEAR_FIRST = r"^(\d{4})[-/.年](\d{1,2})[-/.月](\d{1,2})日?" + _TIME
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})" + _TIME
_SHORT_YEAR = r"^(\d{1,2})/(\d{1,2})/(\d\d)" + _TIME
_DAY_NAME = rf"^(\d{{1,2}})[- ]({_MONTH})[a-z]*\.?[- ](\d{{4}})" + _TIME
_SHORT_DAY_NAME = rf"^(\d{{1,2}})-({_MONTH})-(\d\d)" + _TIME  # Excel's
_SHORT_DOTTED = r"^(0[1-9]|[12]\d|3[01])\.(0[1-9]|1[0-2])\.(\d\d)" + _TIME  # strict, or version numbers would pass
_NAME_DAY = rf"^({_MONTH})[a-z]*\.? (\d{{1,2}}),? (\d{{4}})" + _TIME
_YEAR, _MONTH_NUMBER = r"(?<year>(?:19|20)\d\d)", r"(?<month>0[1-9]|1[0-2])"  # strict, or part numbers would pass
_MONTH_NAME = rf"(?<month>{_MONTH})(?i:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
# A month stands for its first day. Sep-15 is not here, since it may be a day of no year.
_MONTHS = {
    rf"^{_YEAR}[-/M]{_MONTH_NUMBER}$": "${year}-${month}-01",
    rf"^{_YEAR}年(?<month>\d\d?)月$": "${year}-${month}-01",
    rf"^{_MONTH_NUMBER}[-/]{_YEAR}$": "${year}-${month}-01",
    rf"^(?<month>[1-9])/{_YEAR}$": "${year}-${month}-01",
    rf"^{_MONTH_NAME},?[-/ ]?{_YEAR}$": "1 ${month} ${year}",
    rf"^{_YEAR}[-/ ]{_MONTH_NAME}$": "1 ${month} ${year}",
}
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f%#z", "%H:%M%#z", "%H:%M:%S%.f %#z", "%I:%M:%S %p", "%I:%M %p"]


def parse_dates(text: pl.Series, order: str | None) -> tuple[pl.Series, pl.Series | None]:
    """Times in UTC, null where a cell is no date; and without an order, which cells could be read in two ways."""
    times = _parse_in_order(text, order or "dmy")
    doubtful = None if order else times != _parse_in_order(text, "mdy")
    return times, doubtful


def proven_order(text: pl.Series) -> str | None:
    """Whether the day or the month comes first, if some date such as 31/01/2024 shows it."""
    dates = text.filter(text.str.contains(f"{_YEAR_LAST}|{_SHORT_YEAR}"))
    day_first = dates.str.contains(r"^(1[3-9]|[23]\d)").sum()
    month_first = dates.str.contains(r"^\d+\D(1[3-9]|[23]\d)").sum()
    if day_first == month_first:
        return None
    return "dmy" if day_first > month_first else "mdy"


def _looks_like_date(text: pl.Series) -> pl.Series:
    """Which distinct values have a date's form. 2011-12 is a season if all such values name two years in a row."""
    years = text.str.extract_groups(r"^\d\d(\d\d)[-/](\d\d)$").struct.unnest().cast(pl.Int8).drop_nulls()
    seasons = years.height > 1 and ((years["1"] + 1) % 100 == years["2"]).all()
    return (text if seasons else _months_as_days(text)).str.contains("|".join(_date_forms("dmy")))


def _months_as_days(text: pl.Series) -> pl.Series:
    for month, day in _MONTHS.items():
        if text.str.contains(month).any():  # several times faster than replacing nothing
            text = text.str.replace(month, day)
    return text


def _date_forms(order: str) -> dict[str, str]:
    """For each form of a date, the format that reads its three parts."""
    first_two = "%d %m" if order == "dmy" else "%m %d"
    return {
        _YEAR_FIRST: "%Y %m %d",
        _YEAR_LAST: f"{first_two} %Y",
        _SHORT_YEAR: f"{first_two} %y",
        _DAY_NAME: "%d %b %Y",
        _SHORT_DAY_NAME: "%d %b %y",
        _SHORT_DOTTED: "%d %m %y",
        _NAME_DAY: "%b %d %Y",
    }


def _parse_in_order(text: pl.Series, order: str) -> pl.Series:
    text = _months_as_days(text).str.replace(r" (UTC|GMT)$", "")
    times = pl.Series(text.name, dtype=pl.Datetime("us")).extend_constant(None, len(text))
    for pattern, day in _date_forms(order).items():
        fits = text.str.contains(pattern).fill_null(False)
        if not fits.any():
            continue
        # Rewritten as three parts and a time, with spaces between, so that one format reads every separator.
        spaced = text.set(~fits, None).str.replace(pattern, "${1} ${2} ${3} ${4}").str.replace(r" $", " 00:00:00")
        for clock in _CLOCKS:
            parsed = spaced.str.to_datetime(f"{day} {clock}", time_unit="us", strict=False)
            times = times.fill_null(parsed.dt.replace_time_zone(None))
            if times.null_count() == text.null_count():
                return times
    return times


_CLOCK = r"^(?<hours>\d{1,3}):(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:\.\d+)?))?(?i:\s?(?<half>[ap])m)?$"


def parse_clocks(text: pl.Series) -> pl.Series:
    """Times of day, such as 18:30 or 6:30:00 PM, as seconds since midnight. Null where a cell is none."""
    hours, minutes, seconds = (pl.col(name).cast(pl.Float64) for name in ("hours", "minutes", "seconds"))
    hours = (hours % 12 + 12 * pl.col("half").is_in(["p", "P"])).fill_null(hours)
    parts = text.str.extract_groups(_CLOCK).struct.unnest()
    return parts.select((3600 * hours + 60 * minutes + seconds.fill_null(0)).alias(text.name)).to_series()


def _are_clocks(distinct: pl.Series) -> bool:
    """Whether all are times of day in one form. Beside 1:02:03, 59:30 would be minutes and seconds."""
    return bool(distinct.str.contains(_CLOCK).all()) and distinct.str.count_matches(":").n_unique() == 1


# What a column of text holds


TextKind = Literal["number", "category", "boolean", "datetime", "duration", "text", "empty"]
AllCells = Callable[[], pl.Series]  # gives every row of a column, which costs more than its distinct values

EXACT_WHOLE = 2.0**53  # from here on, a double stands for several whole numbers
_MOST_UNITS = 4  # numbers with more endings are addresses or names
_ORDINAL = r"^\d+(?i:st|nd|rd|th)$"


def kind_of_text(distinct: pl.Series, cells: AllCells, notation: Notation) -> TextKind:
    """What a column of text holds, judged from its distinct values as `as_text` gives them.

    The first of these that fits is the answer:

    1. Dates, if the cells mostly are; or durations since midnight, if all are times of day.
    2. Numbers, if they mostly are; but categories if they are codes, such as 007.
    3. Numbers, if they are amounts in one unit. Those in two to four units, or beside bare numbers, are categories with
       a warning if they repeat. If not they count as numbers, so that converting them names a cell.
    4. Truth values, if all are true or false, in any case.
    5. Free text, if they are sentences that seldom repeat.
    6. Categories.

    A column with a stray word or two still counts as numbers or dates, so that converting it names the cell.
    """
    distinct = distinct.drop_nulls().unique()
    if distinct.is_empty():
        return "empty"
    if distinct.str.contains(r"\d").any():
        values = null_out(distinct, NO_VALUE).drop_nulls()
        if _mostly_fit(cells, values, _looks_like_date(values)):
            return "datetime"
        if _are_clocks(values):
            return "duration"
        if _mostly_fit(cells, values, parse_numbers(values, notation).values.is_not_null()):
            return "category" if _are_codes(values) else "number"
        if _are_amounts(values, cells) and _may_be_numbers(values, cells):
            return "number"
    if distinct.str.contains(r"^(?i:true|false)$").all():
        return "boolean"
    if not distinct.str.contains(r"[^!-~]").any():  # no cell holds two words
        return "category"
    return "text" if _is_prose(cells().drop_nulls(), len(distinct)) else "category"


def amount_among(labels: pl.Series) -> str | None:
    """One of the distinct labels, if they are amounts, though perhaps bounds such as < 5 mg or sums such as 2h 30m."""
    simple = labels.str.strip_chars_start("<>≤≥~ ").str.replace(r"(\d\s?\p{L}+)\s?\d+\s?\p{L}+$", "$1")
    if not _are_amounts(simple, lambda: simple):
        return None
    amounts = labels.filter(split_units(simple)[1] != "")
    return str(amounts[len(amounts) // 2])


def _mostly_fit(cells: AllCells, distinct: pl.Series, fits: pl.Series) -> bool:
    """Whether the cells whose values do not fit are accidents. In 1, 2, 3+ or in ticket numbers they are not.

    Accidents are one cell, or up to 2% of them. Where over ten distinct values fit, they may also be up to 10% of the
    cells, or any number of cells that hold at most three different words.
    """
    if fits.all() or not fits.any():
        return bool(fits.all())
    values = null_out(cells(), NO_VALUE).drop_nulls()
    strays = values.filter(values.is_in(distinct.filter(~fits).implode()))
    if len(strays) <= max(1, len(values) // 50):
        return 2 * len(strays) < len(values)
    few_words = strays.n_unique() <= 3 or len(strays) <= len(values) // 10
    return few_words and fits.sum() > 10


def _are_codes(numerals: pl.Series) -> bool:
    """Whether they would lose something as numbers: leading zeros, or the last digits of long whole numerals."""
    if numerals.str.contains(r"^0\d+$").any():
        return True
    long = numerals.filter(numerals.str.contains(r"^[-+]?[0-9]{16,}$")).cast(pl.Float64)
    return bool((long.abs() >= EXACT_WHOLE).any()) and not numerals.str.contains(r"[.,]\d").any()


def _are_numbers(numerals: pl.Series) -> pl.Series:
    return parse_numbers(numerals, Notation(None, stated=False, points_are_safe=True)).values.is_not_null()


def _are_amounts(distinct: pl.Series, cells: AllCells) -> bool:
    """Whether they are numbers with a unit, or with one of a few. 1st, seats such as 12A, and 1 Low, 2 High are not."""
    numerals, units = split_units(distinct)
    keys = _unit_keys(units)
    lettered = distinct.filter(keys != "")
    if lettered.is_empty() or lettered.str.contains(_ORDINAL).any() or _are_codes(numerals.filter(keys != "")):
        return False
    several = keys.filter(distinct != "0").drop_nulls().n_unique() > 1
    if several and (keys.is_unique().all() or lettered.str.contains(r"^\d+[A-Za-z]$").all()):
        return False
    usual = keys.is_in(_commonest_first(keys)[:_MOST_UNITS]).fill_null(False)
    return _mostly_fit(cells, distinct, usual & _are_numbers(numerals))


def _may_be_numbers(amounts: pl.Series, cells: AllCells) -> bool:
    """False, with a warning, for amounts in mixed units that repeat enough to serve as categories."""
    unit = usual_unit(amounts)
    numerals, other_unit = without_unit(amounts, unit, learning=True)
    odd = other_unit | (numerals.is_not_null() & ~_are_numbers(numerals))
    if not odd.any() or not repeats_like_categories(len(amounts), cells().count()):
        return True
    warnings.warn(
        f"column {amounts.name!r} has both {amounts.filter(~odd).max()!r} and {amounts.filter(odd).max()!r}, which "
        "do not share a unit, so it is read as categories; write it in one unit to have numbers",
        stacklevel=1,
    )
    return False


def _is_prose(text: pl.Series, n_distinct: int) -> bool:
    """Whether the cells are sentences: of many words, of a few mostly in lower case, or of a script without spaces."""
    if repeats_like_categories(n_distinct, len(text)):
        return False
    sample = text.gather_every(len(text) // 2000 + 1)

    def per_cell(pattern: str) -> float:
        return float(sample.str.count_matches(pattern).sum()) / len(sample)

    # Names and addresses are also several words long, but most of their words have a capital.
    words, small_words = per_cell(r"\S*\p{L}\S*"), per_cell(r"(^|\s)[\p{Ll}\p{Lo}]")
    unspaced = per_cell(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
    return words >= 8 or (words >= 2.5 and small_words >= words / 2) or unspaced >= 7


# The strings in a data frame or an array


_SAMPLE = 200  # values of each column that are asked for the table's decimal mark


class StringColumn:
    """A column of strings in a data frame or an array, read as the same cells in a file would be.

    Each distinct value is parsed once. `fix` is what an error tells the user to do about a cell.
    """

    def __init__(self, title: str, distinct: Distinct, fix: str) -> None:
        self._title, self._fix = title, fix
        self._values, self._places = distinct
        self._all_text = set(map(type, self._values)) == {str}
        self._spellings = self._values
        if not self._all_text:
            self._spellings = ["" if is_missing(value) else spell(value) for value in self._values]
        self._text = as_text(strings([*self._spellings, ""]).alias(title))  # the last is for the place -1

    @cached_property
    def _typed(self) -> dict[int, float]:
        """The cells that are numbers already. No decimal mark applies to them."""
        cells = () if self._all_text else enumerate(self._values)
        return {k: float(value) for k, value in cells if isinstance(value, Real | Decimal)}

    def sample(self) -> list[str]:
        return [spell(value).strip() for value in self._values[:_SAMPLE] if isinstance(value, str | bytes)]

    def kind(self, decimal: str | None) -> TextKind:
        return kind_of_text(self._text, lambda: self._text.gather(self._places), _notation(decimal, stated=False))

    def date_order(self) -> str | None:
        return proven_order(self._text)

    def unit(self) -> str:
        return usual_unit(null_out(self._text, NO_VALUE))

    def numbers(self, decimal: str | None, unit: str, stated: bool) -> tuple[Array, str | None]:
        """Each row's number, and the decimal mark that they were read by.

        `decimal` and `unit` are `stated` if they come from a model, and the cells may then not overrule them.
        """
        text, other_unit = without_unit(null_out(self._text, NO_VALUE), unit, learning=not stated)
        self._refuse(other_unit, f"is not in the column's unit, {unit!r}; {self._fix}")
        if self._typed:
            text = text.clone().scatter(list(self._typed), None)
        values, doubtful, mark = parse_numbers(text, _notation(decimal, stated))
        problem = "is not a number with a decimal comma" if mark == "," else "is not a number"
        self._refuse(values.is_null() & text.is_not_null(), f"{problem}; {self._fix}")
        self._refuse(doubtful, "may have a decimal mark or a thousands mark; convert the column to numbers")
        numbers = values.to_numpy(writable=True)
        numbers[list(self._typed)] = list(self._typed.values())
        return numbers[self._places], mark

    def seconds(self, order: str | None) -> Array:
        """Each row's date, in seconds since 1970 UTC."""
        text = null_out(self._text, NO_VALUE)
        times, doubtful = parse_dates(text, order)
        problem = "is not a date"
        if order is not None:
            problem += " with the day first" if order == "dmy" else " with the month first"
        self._refuse(times.is_null() & text.is_not_null(), f"{problem}; {self._fix}")
        self._refuse(doubtful, "may have the day or the month first; convert the column to dates")
        return (times.dt.timestamp("us").cast(pl.Float64).to_numpy() / 1e6)[self._places]

    def durations(self) -> Array:
        """Each row's time of day, or its number, in seconds."""
        text = null_out(self._text, NO_VALUE)
        seconds = parse_clocks(text).fill_null(parse_numbers(text, _notation(".", stated=True)).values)
        self._refuse(seconds.is_null() & text.is_not_null(), f"is not a time like 18:30; {self._fix}")
        return seconds.to_numpy()[self._places]

    def _refuse(self, wrong: pl.Series | None, problem: str) -> None:
        """Raise an error about the first row whose distinct value is `wrong`, if any is."""
        if wrong is None or not wrong.any():
            return
        rows = np.flatnonzero(wrong.fill_null(False).to_numpy()[self._places])
        cell = self._spellings[self._places[rows[0]]]
        shown = cell if len(cell) <= 40 else cell[:40] + "..."
        more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        raise ValueError(f"column {self._title!r}, position {rows[0]}: {shown!r}{more} {problem}")


def table_decimal(columns: Columns, texts: Iterable[StringColumn]) -> str | None:
    """The decimal mark that a table's numbers prove, where its text has commas that raise the question."""
    cells = numerals_of(column.sample() for column in texts)
    if not any("," in cell for cell in cells):
        return None
    if mark := decimal_mark(cells):
        return mark
    typed = (columns.numbers(j)[:_SAMPLE] for j in range(columns.shape[1]) if columns.kind(j) == "number")
    return decimal_mark([spell(value) for values in typed for value in values.tolist()])


def _notation(decimal: str | None, stated: bool) -> Notation:
    return Notation(decimal, stated and decimal is not None, points_are_safe=decimal != ",")
