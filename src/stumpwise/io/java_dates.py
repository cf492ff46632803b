"""Date formats as Java's SimpleDateFormat spells them, which ARFF files declare."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

EPOCH = datetime(1970, 1, 1)

_PART = re.compile(r"([A-Za-z])\1*|'(?:[^']|'')*'|.", re.DOTALL)
# For each letter, the directive when it is written once, twice, and so on; the last serves for any more.
_DIRECTIVES = {
    "y": ("%Y", "%y", "%Y"),
    "M": ("%m", "%m", "%b", "%B"),
    "E": ("%a", "%a", "%a", "%A"),
    "d": ("%d",),
    "D": ("%j",),
    "H": ("%H",),
    "h": ("%I",),
    "a": ("%p",),
    "m": ("%M",),
    "s": ("%S",),
    "S": ("%f",),
    "X": ("%z",),
    "Z": ("%z",),
    "z": ("%z",),
}
_NAMED_ZONE = re.compile(r"(?:UTC|GMT)(?=[-+]\d)|(UTC|GMT)")
_HOURS_ONLY = re.compile(r"(?<=:\d\d)((?:\.\d+)? ?[-+]\d\d)(?![\d:])")


def date_parser(java_format: str) -> Callable[[str], datetime | None]:
    """A function that gives a cell's time, in UTC if it has a zone; or None if it is not of this form."""
    parts = [_translate(part[0], java_format) for part in _PART.finditer(java_format)]
    fields = [part for part in parts if re.fullmatch("%[A-Za-z]", part)]
    if len(set(fields)) < len(fields):
        raise ValueError(f"the date format {java_format!r} has a field twice; months are MM and minutes are mm")
    has_year = "%y" in fields or "%Y" in fields
    form = "".join(parts) if has_year else "%Y " + "".join(parts)

    def parse(cell: str) -> datetime | None:
        if "%z" in fields:
            cell = _HOURS_ONLY.sub(r"\g<1>00", _NAMED_ZONE.sub(lambda zone: "+0000" if zone[1] else "", cell))
        try:
            time = datetime.strptime(cell if has_year else f"{EPOCH.year} {cell}", form)
            return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
        except (ValueError, OverflowError):
            return None

    return parse


def _translate(part: str, java_format: str) -> str:
    if not (part[0].isascii() and part[0].isalpha()):
        literal = part[1:-1] if len(part) > 2 else part
        return literal.replace("''", "'").replace("%", "%%")
    if part[0] not in _DIRECTIVES:
        raise ValueError(f"the date format {java_format!r} has {part!r}; only {' '.join(_DIRECTIVES)} can be read")
    directives = _DIRECTIVES[part[0]]
    return directives[min(len(part), len(directives)) - 1]
