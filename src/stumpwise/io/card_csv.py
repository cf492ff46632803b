"""A scorecard as one CSV table, which a person may edit in a spreadsheet and which is the whole model.

The table has a line for each setting, named in brackets, and then a line for each bin, spelled as `bin_labels` does. No
cell is one that a spreadsheet would take for a formula or a date.

A person may change points and thresholds; add, drop or reorder lines and whole columns; add columns of remarks; and
save the table with any separator, or as a workbook. "rows" and "bad rate" describe the training rows, and decide no
prediction. Reading stops at the first fault and names its line: a gap or an overlap between bins, a category in two
bins, no line for missing values or new categories, a misspelt name, or points that are not a whole number.
"""

import difflib
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stumpwise.additive import bin_labels
from stumpwise.additive.card import Card
from stumpwise.data import calendar
from stumpwise.data.categories import BLANK_CATEGORY, Category, sorted_categories
from stumpwise.data.cells import NO_VALUE, spell
from stumpwise.data.schema import Schema
from stumpwise.io.batches import file_format, file_schema_of
from stumpwise.io.cells import ROW, normalised_name, numbers_among
from stumpwise.io.delimited import write_csv
from stumpwise.io.open_file import open_table
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw_table import RawTable
from stumpwise.models.model import Model
from stumpwise.models.terms import MOST_POINTS, Axis, PointScale, Term
from stumpwise.runtime.files import atomic_write
from stumpwise.runtime.types import Array

HEADER = {"column": pl.String, "bin": pl.String, "points": pl.Int64, "rows": pl.Int64, "bad rate": pl.Float64}

# The settings. No column's name is written in brackets.
BAD, GOOD, START = "(bad class)", "(good class)", "(starting points)"
BASE_SCORE, ODDS, TO_DOUBLE = "(base score)", "(good to bad odds at the base score)", "(points to double the odds)"
TARGET, ALSO_MISSING, DECIMAL, DATE_ORDER = "(target)", "(also missing)", "(decimal mark)", "(date order)"
UNNAMED = "(number of unnamed columns)"
UNIT = "(unit of {})"

_CsvRow = tuple[str, str | None, int | None, int | None, float | None]


_REQUIRED = (BAD, GOOD, BASE_SCORE, ODDS, TO_DOUBLE, START)
_SETTINGS = (*_REQUIRED, TARGET, ALSO_MISSING, DECIMAL, DATE_ORDER, UNNAMED)
_UNIT = re.compile(r"\(unit of (.+)\)", re.IGNORECASE)


# Writing


def write_card(model: Model, path: str | os.PathLike[str]) -> None:
    table = pl.DataFrame(list(_csv_rows(model)), HEADER, orient="row")
    with atomic_write(path) as stream:
        if not all(text.isascii() for name in ("column", "bin") for text in table[name].drop_nulls()):
            stream.write("\ufeff".encode())  # without it, Excel reads the file in the system's own encoding
        write_csv([table], stream)


def _csv_rows(model: Model) -> Iterator[_CsvRow]:
    card = Card.of(model)
    classes, scale = card.classes.tolist(), card.scale
    yield BAD, bin_labels.format_categories([classes[card.bad]]), None, None, None
    yield GOOD, bin_labels.format_categories([classes[1 - card.bad]]), None, None, None
    yield from _reading_settings(model, card)
    yield BASE_SCORE, None, scale.base_score, None, None
    yield ODDS, f"{bin_labels.numeral(float(scale.odds))} to 1", None, None, None
    yield TO_DOUBLE, None, scale.points_to_double, None, None
    yield START, None, card.start, None, None
    for name, term in zip(card.names, card.columns, strict=True):
        bins, rates = bin_labels.format_bins(term.axes[0], card.schema), card.bad_rates(term).round(4)
        for label, points, rows, rate in zip(bins, term.values[:, 0], term.rows, rates, strict=True):
            yield (
                bin_labels.format_card_name(name),
                label,
                int(points),
                int(rows),
                None if np.isnan(rate) else float(rate),
            )


def _reading_settings(model: Model, card: Card) -> Iterator[_CsvRow]:
    """What it takes to read a table as the model does."""
    file, schema = file_schema_of(model), model.schema
    used = list(dict.fromkeys(schema.source(term.features[0])[0] for term in card.columns))
    stated: dict[str, list[Any]] = {
        TARGET: list(file.targets),
        ALSO_MISSING: list(file.missing) or [f"{marker:.17g}" for marker in schema.markers],
    }
    for name, kind in (DECIMAL, "number"), (DATE_ORDER, "datetime"):
        notations = {schema.notations[j] for j in used if j in schema.notations and schema.kind(j) == kind}
        if len(notations) > 1:
            raise ValueError(f"a card's file has one {name[1:-1]}, and these columns differ; convert them from text")
        stated[name] = list(notations - {"."})
    for name, values in stated.items():
        if values:
            yield name, bin_labels.format_categories(values), None, None, None
    for j in filter(schema.units.get, used):
        setting = UNIT.format(bin_labels.format_card_name(schema.name(j)))
        yield setting, bin_labels.format_categories([schema.units[j]]), None, None, None
    if not (schema.names or schema.keys) or schema.keys == tuple(range(schema.n_columns)):
        yield UNNAMED, None, schema.n_columns, None, None
    elif not (schema.names and file.named):
        raise ValueError("a card's file needs columns that are named by text; name them, or save the model as JSON")


# Reading


class _Line(NamedTuple):
    """One line of a card's table, as text."""

    number: int
    column: str
    bin: str
    points: str
    rows: str
    bad_rate: str


def read_card(path: Path) -> Model:
    """The model that a card's file describes. Any fault is a ValueError that names its line."""
    hints = Hints(names=frozenset(map(normalised_name, HEADER)))
    with open_table(path, ReadOptions(header=True), hints) as table:
        if not isinstance(table, RawTable) or not {"column", "bin", "points"} <= set(map(normalised_name, table.names)):
            raise ValueError("it is not a stumpwise model, nor a scorecard, whose header has column, bin and points")
        return _make_model(list(_read_lines(table)))


def _read_lines(table: RawTable) -> Iterator[_Line]:
    """The lines that hold anything. Columns of the user's own, such as remarks, are passed over."""
    own = {normalised_name(name): name for name in table.names}
    for frame in table.frames(()):
        for row in frame.iter_rows(named=True):
            cells = [spell(row.get(own.get(normalised_name(name), ""))).strip() for name in HEADER]
            if any(cells):
                yield _Line(row[ROW], *cells)


def _make_model(lines: list[_Line]) -> Model:
    settings = _SettingLines(
        [line for line in lines if line.column.startswith("(") and not _UNIT.fullmatch(line.column)]
    )
    schema, columns = _make_schema(_by_column([line for line in lines if not line.column.startswith("(")]), settings)
    numbers = {schema.name(j): j for j, bins in columns.items() if bins.kind == "number"}
    schema = replace(schema, units=dict(_read_units(lines, numbers)))
    classes, bad = settings.classes()
    start = settings.whole(START)
    assert start is not None
    terms = [_make_term(feature, bins, bad) for feature, bins in columns.items()]
    model = Card(schema, classes, bad, settings.scale(), start, terms).to_model(by_name=schema.names is not None)
    target, missing = settings.one(TARGET), tuple(map(spell, settings.values(ALSO_MISSING)))
    if target is None and not missing:
        return model
    file = replace(file_schema_of(model), targets=() if target is None else (spell(target),), missing=missing)
    return replace(model, schema=replace(schema, file=file_format(file)))


@contextmanager
def _naming_line(line: _Line) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line.number}: {error}") from None


def _suggestion(word: str, known: list[str] | tuple[str, ...]) -> str:
    close = difflib.get_close_matches(word, known, n=1, cutoff=0.8)
    return f"; did you mean {close[0]!r}?" if close else ""


def _parse_whole(text: str, what: str, most: float = MOST_POINTS) -> int:
    found = re.fullmatch(r"([-+]?\d+)([.,]00?)?", text.replace("−", "-"))
    if not found or abs(int(found[1])) > most:
        raise ValueError(f"{what} must be a whole number, without a thousands mark and up to {most:,}, not {text!r}")
    return int(found[1])


def _parse_counts(line: _Line) -> tuple[int, float, float]:
    """A bin's rows, those that its bad rate is of, and the bad ones. Either cell may be empty."""
    rows = _parse_whole(re.sub(r"[,.'’\s](?=\d{3}(?!\d))", "", line.rows) or "0", "rows", 10**15)
    stated = line.bad_rate not in NO_VALUE
    rate = re.fullmatch(r"(\d*[.,]?\d+(?:[eE]-?\d+)?)\s*(%?)", line.bad_rate if stated else "0")
    if rate and rows >= 0:
        share = float(rate[1].replace(",", ".")) / (100 if rate[2] else 1)
        if share <= 1:
            return rows, rows if stated else 0, rows * share
    raise ValueError(f"{line.rows!r} rows at a bad rate of {line.bad_rate!r} are not a count and a share")


class _SettingLines:
    """The lines of settings, by name. Each method parses one, and names its line in any error."""

    def __init__(self, lines: list[_Line]) -> None:
        self._lines: dict[str, _Line] = {}
        for line in lines:
            with _naming_line(line):
                name = " ".join(line.column.lower().split())
                if name not in _SETTINGS:
                    raise ValueError(f"there is no setting {line.column}{_suggestion(name, _SETTINGS)}")
                first = self._lines.setdefault(name, line)
                if first is not line:
                    raise ValueError(f"{name} is already on line {first.number}")
        for name in _REQUIRED:
            if name not in self._lines:
                raise ValueError(f"the card has no line for {name}")

    def whole(self, name: str, least: int = -MOST_POINTS) -> int | None:
        if (line := self._lines.get(name)) is None:
            return None
        with _naming_line(line):
            if (value := _parse_whole(line.points, name)) < least:
                raise ValueError(f"{name} must be at least {least}, not {value}")
            return value

    def values(self, name: str) -> list[Any]:
        if (line := self._lines.get(name)) is None:
            return []
        with _naming_line(line):
            return bin_labels.parse_categories(line.bin)

    def one(self, name: str, allowed: tuple[str, ...] = ()) -> Any:
        if not (values := self.values(name)):
            return None
        with _naming_line(self._lines[name]):
            if len(values) > 1 or (allowed and values[0] not in allowed):
                raise ValueError(f"{name} takes {' or '.join(map(bin_labels.literal, allowed)) or 'one value'}")
            return values[0]

    def classes(self) -> tuple[Array, int]:
        """The two classes in order, and the place of the bad one."""
        bad, good = self.one(BAD), self.one(GOOD)
        with _naming_line(self._lines[GOOD]):
            if type(bad) is not type(good) or bad == good:
                raise ValueError(f"the classes must be two values of one type, not {bad!r} and {good!r}")
        return np.array(sorted([bad, good]), object if isinstance(bad, str) else None), int(bad > good)

    def scale(self) -> PointScale:
        base, to_double = self.whole(BASE_SCORE), self.whole(TO_DOUBLE, 1)
        assert base is not None and to_double is not None
        line = self._lines[ODDS]
        with _naming_line(line):
            odds = re.fullmatch(r"(\d+\.?\d*(?:e[-+]\d+)?)\s+to\s+1", line.bin.lower())
            if not odds or not 0 < float(odds[1]) < math.inf:
                raise ValueError(f"the odds must be written like 50 to 1, not {line.bin!r}")
        with _naming_line(self._lines[TO_DOUBLE]):
            return PointScale(base, float(odds[1]), to_double)


# From a column's lines to its bins and its term


class _ColumnBins(NamedTuple):
    """One column's bins: ranges between `edges`, or sets of `categories`, each of which has its bin in `groups`."""

    kind: str
    lines: list[_Line]  # in the order of the axis
    edges: Array | None = None
    categories: tuple[Category, ...] = ()
    groups: Array | None = None


def _by_column(lines: list[_Line]) -> dict[str, _ColumnBins]:
    columns, spellings = dict[str, list[_Line]](), dict[str, str]()
    for line in lines:
        with _naming_line(line):
            if not line.column:
                raise ValueError("it names no column")
            name = bin_labels.parse_name(line.column)
            name = spellings.setdefault(unicodedata.normalize("NFC", name), name)  # an accent, typed in another way
            columns.setdefault(name, []).append(line)
    if not columns:
        raise ValueError("the card has no bins")
    for name, (line, *others) in columns.items():
        if not others:  # probably a misspelt name, which says more than the gap that it leaves in another column
            advice = _suggestion(name, [other for other in columns if other != name]) or "; a column needs two lines"
            raise ValueError(f"line {line.number}: no other line has the column {name!r}{advice}")
    return {name: _column_bins(name, own) for name, own in columns.items()}


def _column_bins(name: str, lines: list[_Line]) -> _ColumnBins:
    """One column's bins, from its lines.

    The last bin is the fallback. It is for missing values; or among categories, for new ones and for missing values
    that no other line lists.
    """
    part = bin_labels.calendar_part(name, [line.bin for line in lines])
    listed = not part and any(_bin_words(line).startswith("is ") for line in lines)
    if listed:
        lines = [
            line._replace(bin=f"is {line.bin}") if _bin_words(line) == bin_labels.MISSING else line for line in lines
        ]
    fallbacks = [
        line for line in lines if _bin_words(line) in (bin_labels.MISSING, bin_labels.NEW, bin_labels.MISSING_OR_NEW)
    ]
    others = [line for line in lines if line not in fallbacks]
    if not others:
        raise ValueError(f"line {lines[0].number}: {name!r} has no bin but {lines[0].bin}")
    bins = _category_bins(name, others) if listed else _range_bins(name, others, part)
    wanted = "new categories" if listed else "missing values"
    if not fallbacks:
        raise ValueError(f"line {lines[-1].number}: {name!r} has no line for {wanted}")
    if len(fallbacks) > 1:
        raise ValueError(f"lines {fallbacks[0].number} and {fallbacks[1].number}: {name!r} has two lines for {wanted}")
    if (BLANK_CATEGORY in bins.categories) != (_bin_words(fallbacks[0]) == bin_labels.NEW):
        count = "two lines" if BLANK_CATEGORY in bins.categories else "no line"
        raise ValueError(f"line {fallbacks[0].number}: {name!r} has {count} for missing values")
    return bins._replace(lines=bins.lines + fallbacks)


def _bin_words(line: _Line) -> str:
    return " ".join(line.bin.lower().split())


def _category_bins(name: str, lines: list[_Line]) -> _ColumnBins:
    places: dict[Category, int] = {}
    for place, line in enumerate(lines):
        with _naming_line(line):
            for value in bin_labels.parse_categories(line.bin):
                if places.setdefault(value, place) != place:
                    raise ValueError(f"{value!r} in {name!r} is also on line {lines[places[value]].number}")
    kept = set(sorted_categories(places, name))
    # As the lines list them, which for an ordered column is its order.
    in_order = (value for value in places if value in kept)
    categories = tuple(sorted(in_order, key=lambda value: (value == BLANK_CATEGORY, isinstance(value, str))))
    for value in places.keys() - kept:
        with _naming_line(lines[places[value]]):
            raise ValueError(f"{value!r} in {name!r} is there both with quotes and without")
    return _ColumnBins("category", lines, None, categories, np.array([places[value] for value in categories]))


def _range_bins(name: str, lines: list[_Line], part: str | None) -> _ColumnBins:
    """Bins that are ranges, in any order. Together they must cover every value exactly once."""
    ranges, kinds = [], set[str]()
    for line in lines:
        with _naming_line(line):
            found = bin_labels.parse_range(line.bin, part)
            ranges.append((found, line))
            kinds |= found.kinds
            if len(kinds) > 1:
                raise ValueError(f"{name!r} has thresholds of two kinds: {' and '.join(sorted(kinds))}")
    ranges.sort(key=lambda entry: entry[0][:2])
    for (low, lower), (high, upper) in pairwise(ranges):
        if low.high != high.low:
            problem = "leave a gap" if low.high < high.low else "overlap"
            raise ValueError(f"lines {lower.number} and {upper.number}: {name!r} {lower.bin} and {upper.bin} {problem}")
    for end, line, side in (ranges[0][0].low, ranges[0][1], "below"), (ranges[-1][0].high, ranges[-1][1], "above"):
        if math.isfinite(end):
            raise ValueError(f"line {line.number}: {name!r} has no bin for the values {side} {line.bin}")
    return _ColumnBins(kinds.pop(), [line for _, line in ranges], np.array([found.high for found, _ in ranges[:-1]]))


def _make_term(feature: int, bins: _ColumnBins, bad: int) -> Term:
    figures = []
    for line in bins.lines:
        with _naming_line(line):
            figures.append((_parse_whole(line.points, "points"), *_parse_counts(line)))
    points, rows, rated, bad_rows = np.array(figures, np.float64).T
    axis = Axis(feature, bins.edges, bins.groups)
    positives = bad_rows if bad else rated - bad_rows  # the rows of class 1
    return Term((axis,), points[:, None], np.zeros((len(rows), 1)), rows.astype(np.int64), rated, positives)


def _make_schema(columns: dict[str, _ColumnBins], settings: _SettingLines) -> tuple[Schema, dict[int, _ColumnBins]]:
    """The card's schema, and the bins by the position of their feature in it."""
    sources = {name: name.removesuffix(calendar.suffix(bins.kind)) for name, bins in columns.items()}
    unnamed, names = settings.whole(UNNAMED, 1), tuple(dict.fromkeys(sources.values()))
    kinds, parts, places = dict[int, str](), dict[int, tuple[str, ...]](), []
    for name, bins in columns.items():
        with _naming_line(bins.lines[0]):
            j = _unnamed_position(sources[name], unnamed) if unnamed else names.index(sources[name])
            part = bins.kind if bins.kind in calendar.PARTS else ""
            if kinds.setdefault(j, "datetime" if part else bins.kind) != ("datetime" if part else bins.kind):
                raise ValueError(f"{sources[name]!r} has lines for a part of its dates, and others that are not dates")
        if part:
            parts[j] = (*parts.get(j, ()), part)
        places.append((j, part))
    notations = {"number": settings.one(DECIMAL, (".", ",")), "datetime": settings.one(DATE_ORDER, ("dmy", "mdy"))}
    schema = Schema(unnamed or len(names), None if unnamed else names, calendar=parts)
    features = [schema.n_columns + schema.derived.index((j, part)) if part else j for j, part in places]
    placed = dict(zip(features, columns.values(), strict=True))
    return replace(
        schema,
        categories={j: bins.categories for j, bins in placed.items() if bins.kind == "category"},
        times={j: kind for j, kind in kinds.items() if kind in ("datetime", "duration")},
        markers=numbers_among(list(map(spell, settings.values(ALSO_MISSING)))),
        notations={j: notation for j, kind in kinds.items() if (notation := notations.get(kind))},
    ), placed


def _unnamed_position(name: str, count: int) -> int:
    if not re.fullmatch(r"x(0|[1-9]\d*)", name) or int(name[1:]) >= count:
        raise ValueError(f"{name!r} is not among x0 to x{count - 1}")
    return int(name[1:])


def _read_units(lines: list[_Line], numbers: dict[str, int]) -> Iterator[tuple[int, str]]:
    for line in lines:
        if found := _UNIT.fullmatch(line.column):
            with _naming_line(line):
                if (name := bin_labels.parse_name(found[1])) not in numbers:
                    raise ValueError(f"the card has no column of numbers {name!r}{_suggestion(name, list(numbers))}")
                if len(units := bin_labels.parse_categories(line.bin)) > 1 or not isinstance(units[0], str):
                    raise ValueError('a unit is written like: is "kW"')
            yield numbers[name], units[0]
