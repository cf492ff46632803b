"""Labels that are amounts with a unit, such as "712 kg". Read as classes, they are nearly always a mistake."""

import re
from collections import Counter
from collections.abc import Sequence

_FEWEST = 21  # "1 star" to "5 stars" or "36 months" and "60 months" are classes
_MOST_UNITS = 4  # seats such as 12A to 12F have more
_MOSTLY = 0.8
_MOST_READ = 2000

# Any word may follow a number, but only money may come before one: "class 7" and "S17" are names.
_SIGN = "[$¢-¥₠-⃀￠-￦]"
_MONEY = rf"[A-Z]{{0,2}}{_SIGN}|USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|BRL|RUB|SEK|NOK|DKK|PLN|MXN|ZAR|Rs\.?|Rp|kr\.?"
_NUMBER = r"(?!0\d)\d+(?:[.,'’\s]\d+)*"
_UNIT = rf"""(?:[^\W\d_]|[%‰°℃℉'"′″]|{_SIGN})\D{{0,15}}?(?:(?<=m)[23])?"""
_AMOUNT = re.compile(rf"[-+−(<>≤≥~\s]*(?:(?:{_MONEY})[-\s]*{_NUMBER}(?:\s?{_UNIT})?|(?:{_NUMBER}\s?{_UNIT}){{1,3}})\)?")
_BARE = re.compile(rf"[-+−]?{_NUMBER}")
_LONGEST = 40  # characters


def amount_among(labels: Sequence[object]) -> str | None:
    """One of the distinct `labels`, if they are many, and nearly all are numbers that have a few units among them."""
    if len(labels) < _FEWEST:
        return None
    sample = labels[:: len(labels) // _MOST_READ + 1]
    texts = [label.strip() for label in sample if isinstance(label, str) and len(label) <= _LONGEST]
    amounts = list(filter(_AMOUNT.fullmatch, texts))
    units = Counter("".join(_BARE.sub("", text).split()).casefold() for text in amounts)
    with_unit = sum(count for _, count in units.most_common(_MOST_UNITS))
    bare = sum(1 for text in texts if _BARE.fullmatch(text))
    if with_unit < _FEWEST or with_unit + bare < _MOSTLY * len(sample):
        return None
    return amounts[len(amounts) // 2]
