"""Dates and times in their usual spellings."""

import polars as pl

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


def looks_like_date(text: pl.Series) -> pl.Series:
    """Of distinct values. 2011-12 is a season, not a month, where every such value names two years in a row."""
    years = text.str.extract_groups(r"^\d\d(\d\d)[-/](\d\d)$").struct.unnest().cast(pl.Int8).drop_nulls()
    seasons = years.height > 1 and ((years["1"] + 1) % 100 == years["2"]).all()
    return (text if seasons else _with_days(text)).str.contains("|".join(_forms("dmy")))


def _with_days(text: pl.Series) -> pl.Series:
    for month, day in _MONTHS.items():
        if text.str.contains(month).any():  # several times faster than replacing nothing
            text = text.str.replace(month, day)
    return text


def proven_order(text: pl.Series) -> str | None:
    """Whether the day or the month comes first, if some date such as 31/01/2024 shows it."""
    dates = text.filter(text.str.contains(f"{_YEAR_LAST}|{_SHORT_YEAR}"))
    day_first = dates.str.contains(r"^(1[3-9]|[23]\d)").sum()
    month_first = dates.str.contains(r"^\d+\D(1[3-9]|[23]\d)").sum()
    if day_first == month_first:
        return None
    return "dmy" if day_first > month_first else "mdy"


def _forms(order: str) -> dict[str, str]:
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


def _parse(text: pl.Series, order: str) -> pl.Series:
    text = _with_days(text).str.replace(r" (UTC|GMT)$", "")
    times = pl.Series(text.name, dtype=pl.Datetime("us")).extend_constant(None, len(text))
    for pattern, day in _forms(order).items():
        fits = text.str.contains(pattern).fill_null(False)
        if not fits.any():
            continue
        even = text.set(~fits, None).str.replace(pattern, "${1} ${2} ${3} ${4}").str.replace(r" $", " 00:00:00")
        for clock in _CLOCKS:
            parsed = even.str.to_datetime(f"{day} {clock}", time_unit="us", strict=False)
            times = times.fill_null(parsed.dt.replace_time_zone(None))
            if times.null_count() == text.null_count():
                return times
    return times


def parse_dates(text: pl.Series, order: str | None) -> tuple[pl.Series, pl.Series | None]:
    """Times in UTC, null where a cell is no date; and without an order, which cells could be read in two ways."""
    times = _parse(text, order or "dmy")
    return times, None if order else times != _parse(text, "mdy")
