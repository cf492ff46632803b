"""Weka's ARFF files, dense or sparse.

As in Weka, commas and white space both divide values, % starts a comment, and only a bare ? is missing. A number in
braces at the end of a row, such as {5}, is its weight. Relational attributes are refused.

The reader is our own because liac-arff has no wheel, refuses valid files, and drops date formats, quotes and weights.
"""

import mmap
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from stumpwise.io.cells import ROW, cell_error, header_names
from stumpwise.io.raw_table import RawTable, Record, code_columns, frames_from_records

WEIGHT = "instance weight"

# A quotation mark that is never closed becomes a token by itself.
_TOKEN = re.compile(r"""[^\0- ,%'"{}]++|'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|%.*|['"{}]""")
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[0-7]{1,2}|.)")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_MAY_BE_WEIGHT = re.compile(rb"\{[ \t,]*+[^\s,{}]++[ \t,]*+\}")

_Lines = Iterator[tuple[int, list[str]]]  # each line's number and tokens


@dataclass(frozen=True)
class _Attribute:
    name: str
    type: str  # numeric, nominal, date or string
    zero: str | None = None  # the value that a sparse row leaves out
    values: tuple[str, ...] = ()
    date_format: str | None = None


def open_arff(path: Path) -> RawTable:
    with path.open(encoding="utf-8") as file:
        lines = _token_lines(file)
        attributes = _read_header(lines)
        weighted = _may_have_weights(path) and any(_split_weight(tokens)[1] for _, tokens in lines)
    names = header_names([attribute.name for attribute in attributes])
    columns = dict(zip(names, attributes, strict=True))
    if weighted and WEIGHT in columns:
        raise ValueError(f"has instance weights and also an attribute named {WEIGHT!r}; rename it")
    if weighted:
        columns[WEIGHT] = _Attribute(WEIGHT, "numeric")

    def frames(numbers: Collection[str]) -> Iterator[pl.DataFrame]:
        for frame in frames_from_records(_records(path, weighted), list(columns)):
            text = frame.to_dict()
            yield pl.DataFrame([*(_typed(text[name], columns[name], text[ROW]) for name in columns), text[ROW]])

    categories = [name for name in names if columns[name].type == "nominal"]
    if any(attribute.type == "string" for attribute in attributes):
        categories += code_columns(next(frames(()), pl.DataFrame()))
    return RawTable(
        "ARFF with instance weights" if weighted else "ARFF",
        names,
        frames,
        decimal=".",
        categories=frozenset(categories),
        typed=True,
        missing_is_explicit=True,
        weight=WEIGHT if weighted else None,
    )


def _may_have_weights(path: Path) -> bool:
    """Far quicker than reading the rows, and false for most files."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return _MAY_BE_WEIGHT.search(content) is not None


# Tokens and the header


def _token_lines(lines: Iterable[str]) -> _Lines:
    """The tokens of each line that has any. Quoted ones keep their marks."""
    for row, line in enumerate(lines, 1):
        tokens = _TOKEN.findall(line)
        if tokens and tokens[-1].startswith("%"):
            tokens.pop()
        if "'" in tokens or '"' in tokens:
            raise ValueError(f"row {row} has a quotation that is not closed")
        if tokens:
            yield row, tokens


def _unquoted(token: str) -> str:
    return _ESCAPE.sub(_unescaped, token[1:-1]) if token[0] in "'\"" else token


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code, 8)) if code[0] in "01234567" else _CONTROLS.get(code, code)


def _read_header(lines: _Lines) -> list[_Attribute]:
    """Reads up to and including @data."""
    attributes = []
    for row, (keyword, *rest) in lines:
        match keyword.lower():
            case "@attribute":
                attributes.append(_read_attribute(rest, row))
            case "@data" if attributes and not rest:
                return attributes
            case "@relation":
                pass
            case _:
                raise ValueError(f"row {row} should be an @attribute or, after the last of those, @data alone")
    raise ValueError("is ARFF, but has no @data line")


def _read_attribute(tokens: list[str], row: int) -> _Attribute:
    if len(tokens) < 2:
        raise ValueError(f"row {row} has an @attribute without a name and a type")
    name, declared, rest = _unquoted(tokens[0]), tokens[1].lower(), tokens[2:]
    if declared in ("numeric", "real", "integer"):  # Weka keeps a fraction in an integer column too
        return _Attribute(name, "numeric", "0")
    if declared == "string":
        return _Attribute(name, "string")
    if declared == "date":
        date_format = _unquoted(rest[0]) if rest and rest[0] != "{" else None
        return _Attribute(name, "date", EPOCH.isoformat(), date_format=date_format)
    if declared == "{" and "}" in rest:
        values = tuple(dict.fromkeys(map(_unquoted, rest[: rest.index("}")])))
        return _Attribute(name, "nominal", values[0] if values else None, values)
    if declared == "{":
        raise ValueError(f"row {row}: the values of attribute {name!r} do not end with }}")
    raise ValueError(f"row {row}: attribute {name!r} is {declared!r}; it must be numeric, nominal, string or date")


# Rows


def _records(path: Path, weighted: bool) -> Iterator[Record]:
    with path.open(encoding="utf-8") as file:
        lines = _token_lines(file)
        zeros = [attribute.zero for attribute in _read_header(lines)]
        for row, line in lines:
            tokens, weight = _split_weight(line)
            values = _sparse_values(tokens, zeros, row) if tokens[0] == "{" else _values(tokens, row)
            if len(values) != len(zeros):
                advice = "quote a value that has spaces" if len(values) > len(zeros) else "write ? for a missing one"
                raise ValueError(f"row {row} has {len(values)} value(s) for {len(zeros)} attributes; {advice}")
            if weighted:
                values.append(_unquoted(weight or "1"))
            yield row, values


def _split_weight(tokens: list[str]) -> tuple[list[str], str | None]:
    if len(tokens) > 3 and tokens[-1] == "}" and tokens[-3] == "{":
        return tokens[:-3], tokens[-2]
    return tokens, None


def _values(tokens: list[str], row: int) -> list[str | None]:
    if "{" in tokens or "}" in tokens:
        raise ValueError(f"row {row} has a brace out of place; quote it if it belongs to a value")
    return [None if token == "?" else _unquoted(token) for token in tokens]


def _sparse_values(tokens: list[str], zeros: list[str | None], row: int) -> list[str | None]:
    """All the values of a row that is written as {index value, index value}."""
    if tokens[-1] != "}" or len(tokens) % 2:
        raise ValueError(f"row {row} is sparse, so it must be pairs of an index and a value between braces")
    values, seen = zeros.copy(), set()
    for index, value in zip(tokens[1:-1:2], _values(tokens[2:-1:2], row), strict=True):
        if not index.isdecimal() or int(index) >= len(zeros) or int(index) in seen:
            raise ValueError(f"row {row} has the index {index!r}, which is repeated or not from 0 to {len(zeros) - 1}")
        seen.add(int(index))
        values[int(index)] = value
    return values


def _typed(text: pl.Series, attribute: _Attribute, rows: pl.Series) -> pl.Series:
    """The column in the type that its attribute declares. A cell that is not of that type is an error."""
    if attribute.type == "numeric":
        values, problem = text.cast(pl.Float64, strict=False), "is a word where its attribute declares a number"
    elif attribute.type == "nominal":
        values, problem = text.cast(pl.Enum(attribute.values), strict=False), "is not declared by its attribute"
        values = values.cast(pl.String).cast(pl.Categorical)  # an Enum has an order, and a nominal attribute has none
    elif attribute.date_format is not None:
        parse = _date_parser(attribute.date_format)
        times = {cell: EPOCH if cell == attribute.zero else parse(cell) for cell in text.drop_nulls().unique()}
        values = pl.Series(text.name, [times.get(cell) for cell in text], pl.Datetime("us"))
        problem = f"is not a date of the declared form {attribute.date_format!r}"
    else:
        return text  # a date with no format is in ISO 8601, which every file may use
    if values.null_count() > text.null_count():
        raise cell_error(text, values.is_null() & text.is_not_null(), rows, problem)
    return values


# Date formats, which ARFF declares as Java's SimpleDateFormat spells them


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


def _date_parser(java_format: str) -> Callable[[str], datetime | None]:
    """A function that gives a cell's time, in UTC if it has a zone; or None if it is not of this form.

    Names are English, and zones are offsets, UTC or GMT. A two-digit year is from 1969 to 2068, and no year is 1970.
    """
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
    """A run of one letter as strptime's directive, and anything else as literal text."""
    if not (part[0].isascii() and part[0].isalpha()):
        literal = part[1:-1] if len(part) > 2 else part
        return literal.replace("''", "'").replace("%", "%%")
    if part[0] not in _DIRECTIVES:
        raise ValueError(f"the date format {java_format!r} has {part!r}; only {' '.join(_DIRECTIVES)} can be read")
    directives = _DIRECTIVES[part[0]]
    return directives[min(len(part), len(directives)) - 1]
