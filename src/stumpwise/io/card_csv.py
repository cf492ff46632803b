"""A scorecard as one CSV table, which a person may edit in a spreadsheet and which is the whole model.

The table has a line for each setting, named in brackets, and then a line for each bin, spelled as `bin_labels` does. No
cell is one that a spreadsheet would take for a formula or a date.

A person may change points and thresholds; add, drop or reorder lines and whole columns; add columns of remarks; and
save the table with any separator, or as a workbook. "rows", "bad rate" and "sample weight" describe the training rows.
They decide no points, but give the averages that reasons are measured from. Reading stops at the first fault and names
its line: a gap or an overlap between bins, a category in two bins, no line for missing values or new categories, a
misspelt name, or points that are not a whole number.

A category whose letters were changed in saving would silently score as a new one. So a card with letters beyond ASCII
lists them on a line of their own, with a checksum.
"""

import difflib
import math
import os
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stumpwise.additive import bin_labels
from stumpwise.additive.card import Card
from stumpwise.additive.settings import CardSettings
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
from stumpwise.models.terms import MOST_POINTS, MOST_SPECIAL_CODES, Axis, PointScale, SpecialCodes, Term
from stumpwise.parameters import plain_parameters
from stumpwise.runtime.files import atomic_write
from stumpwise.runtime.types import Array

HEADER = {"column": pl.String, "bin": pl.String, "points": pl.Int64, "rows": pl.Int64, "bad rate": pl.Float64}
WEIGHT = "sample weight"  # one more column, if the rows had weights

# The settings. No column's name is written in brackets.
BAD, GOOD, START = "(bad class)", "(good class)", "(starting points)"
BASE_SCORE, ODDS, TO_DOUBLE = "(base score)", "(good to bad odds at the base score)", "(points to double the odds)"
TARGET, ALSO_MISSING, DECIMAL, DATE_ORDER = "(target)", "(also missing)", "(decimal mark)", "(date order)"
UNNAMED = "(number of unnamed columns)"
CUTOFF, LETTERS = "(cut-off)", "(encoding check)"
DIRECTIONS = {"(risk rises with)": 1, "(risk falls with)": -1}  # which a refit keeps to
UNIT = "(unit of {})"

_CsvRow = tuple[str, str | None, int | None, int | None, float | None]

_REQUIRED = (BAD, GOOD, BASE_SCORE, ODDS, TO_DOUBLE, START)
_SETTINGS = (*_REQUIRED, TARGET, ALSO_MISSING, DECIMAL, DATE_ORDER, UNNAMED, CUTOFF, LETTERS, *DIRECTIONS)
_DECIMAL = r"\d*[.,]?\d+(?:[eE][-+]?\d+)?"
_UNIT = re.compile(r"\(unit of (.+)\)", re.IGNORECASE)


# Writing


def write_card(model: Model, path: str | os.PathLike[str]) -> None:
    rows = list(_csv_rows(model))
    letters = _letters(text or "" for row in rows for text in row[:2])
    if letters:
        rows.insert(0, (LETTERS, bin_labels.format_categories([letters]), _checksum(letters), None, None))
    table = pl.DataFrame(rows, HEADER, orient="row")
    if Card.of(model).weighted:
        weights = np.concatenate([term.weights for term in model.terms]).tolist()
        cells = [None] * (len(rows) - len(weights)) + [float(f"{weight:.10g}") for weight in weights]
        table = table.with_columns(pl.Series(WEIGHT, cells, pl.Float64))
    with atomic_write(path) as stream:
        if letters:
            stream.write("\ufeff".encode())  # without it, Excel reads the file in the system's own encoding
        write_csv([table], stream)


def _letters(texts: Iterable[str]) -> str:
    """Those beyond ASCII, once each."""
    return "".join(sorted({one for text in texts for one in unicodedata.normalize("NFC", text) if not one.isascii()}))


def _checksum(letters: str) -> int:
    """Of some letters in any order, whether or not their accents are characters of their own."""
    return zlib.crc32("".join(sorted(unicodedata.normalize("NFD", letters))).encode()) % MOST_POINTS


def _csv_rows(model: Model) -> Iterator[_CsvRow]:
    card = Card.of(model)
    classes, scale = card.classes.tolist(), card.scale
    yield BAD, bin_labels.format_categories([classes[card.bad]]), None, None, None
    yield GOOD, bin_labels.format_categories([classes[1 - card.bad]]), None, None, None
    yield from _reading_settings(model, card)
    yield BASE_SCORE, None, scale.base_score, None, None
    yield ODDS, f"{bin_labels.numeral(float(scale.odds))} to 1", None, None, None
    yield TO_DOUBLE, None, scale.points_to_double, None, None
    yield from _direction_settings(model, card)
    if card.cutoff is not None:
        yield CUTOFF, None, card.cutoff, None, None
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


def _direction_settings(model: Model, card: Card) -> Iterator[_CsvRow]:
    signs = CardSettings.of(model).directions(model.schema)[[term.features[0] for term in card.columns]]
    for setting, sign in DIRECTIONS.items():
        if names := [name for name, own in zip(card.names, signs, strict=True) if own == sign]:
            yield setting, bin_labels.format_categories(names), None, None, None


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
    weight: str


def read_card(path: Path) -> Model:
    """The model that a card's file describes. Any fault is a ValueError that names its line."""
    hints = Hints(names=frozenset(map(normalised_name, HEADER)))
    with open_table(path, ReadOptions(header=True), hints) as table:
        if not isinstance(table, RawTable) or not {"column", "bin", "points"} <= set(map(normalised_name, table.names)):
            raise ValueError("it is not a stumpwise model, nor a scorecard, whose header has column, bin and points")
        lines = list(_read_lines(table))
        _check_letters(lines, table.encoding)
        return _make_model(lines)


def _read_lines(table: RawTable) -> Iterator[_Line]:
    """The lines that hold anything. Columns of the user's own, such as remarks, are passed over."""
    own: dict[str, str] = {}
    for name in table.names:
        if own.setdefault(key := normalised_name(name), name) != name and key in (*HEADER, WEIGHT):
            raise ValueError(
                f"it has both a column {own[key]!r} and a column {name!r}; rename the one that is a remark"
            )
    for frame in table.frames(()):
        for row in frame.iter_rows(named=True):
            cells = [spell(row.get(own.get(name, ""))).strip() for name in (*HEADER, WEIGHT)]
            if any(cells):
                yield _Line(row[ROW], *cells)


def _check_letters(lines: list[_Line], encoding: str | None) -> None:
    """Refuse letters that may not be those that were typed. Outside Unicode, the same bytes spell different ones."""
    advice = "Save the card as CSV UTF-8, or as a workbook"
    checks = [line for line in lines if normalised_name(line.column) == LETTERS]
    for line in checks:
        found = line.bin[3:].strip('"')
        with _naming_line(line):
            if _checksum(_letters([found])) != _parse_count(line.points, LETTERS):
                raise ValueError(f"the file's encoding has changed the card's letters, to {found[:30]!r}. {advice}")
    if checks or (encoding or "utf").startswith("utf"):
        return
    for line in lines:
        if letters := _letters([line.column, line.bin]):
            raise ValueError(
                f"line {line.number}: in this file's encoding, {letters!r} could be other letters. {advice}"
            )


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
    card = Card(schema, classes, bad, settings.scale(), start, terms, settings.whole(CUTOFF))
    with settings.naming_line(CUTOFF):
        model = card.to_model(by_name=schema.names is not None)
    model = _with_parameters(model, settings)
    schema = model.schema
    target, missing = settings.one(TARGET), tuple(map(spell, settings.values(ALSO_MISSING)))
    if target is None and not missing:
        return model
    file = replace(file_schema_of(model), targets=() if target is None else (spell(target),), missing=missing)
    return replace(model, schema=replace(schema, file=file_format(file)))


def _with_parameters(model: Model, settings: "_SettingLines") -> Model:
    """The model with the directions and special codes that its lines state."""
    schema, names = model.schema, Card.of(model).names
    stated, signs, codes, ordered = _stated_directions(settings, names), {}, {}, set()
    for name, term in zip(names, model.terms, strict=True):
        (axis,) = term.axes
        column = name if schema.names else axis.feature
        if name in stated and axis.feature < schema.n_columns:
            signs[column] = stated[name]
            ordered |= {axis.feature} & schema.categories.keys()  # in the order of their lines
        if axis.special:
            codes[column] = [own[0] if len(own) == 1 else own for own in axis.special]
    parameters = plain_parameters({"monotonic_cst": signs or None, "special_codes": codes or None})
    return replace(model, schema=replace(schema, ordered=frozenset(ordered)), parameters=parameters)


def _stated_directions(settings: "_SettingLines", names: list[str]) -> dict[str, int]:
    """A column that is listed may since have been dropped. But a name much like another's is probably a slip."""
    stated: dict[str, int] = {}
    listed = {setting: list(map(str, settings.values(setting))) for setting in DIRECTIONS}
    others = {name.casefold(): name for name in names if not any(name in own for own in listed.values())}
    for setting, sign in DIRECTIONS.items():
        with settings.naming_line(setting):
            for name in listed[setting]:
                if stated.setdefault(name, sign) != sign:
                    raise ValueError(f"the risk cannot both rise and fall with {name!r}")
                if name not in names and (close := difflib.get_close_matches(name.casefold(), others, 1, 0.8)):
                    raise ValueError(f"the card has no column {name!r}; remove it, or write {others[close[0]]!r}")
    return stated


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


def _parse_count(text: str, what: str) -> int:
    return _parse_whole(re.sub(r"[,.'’\s](?=\d{3}(?!\d))", "", text) or "0", what, 10**15)


def _decimal(text: str) -> float:
    return float(text.replace(",", "."))


def _parse_counts(line: _Line) -> tuple[int, float, float]:
    """A bin's rows, the weight that its bad rate is of, and the bad part of that. Any of its cells may be empty."""
    rows, stated = _parse_count(line.rows, "rows"), line.bad_rate not in NO_VALUE
    if line.weight and not (re.fullmatch(_DECIMAL, line.weight) and _decimal(line.weight) < 1e100):
        raise ValueError(f"the {WEIGHT} must be a number, without a thousands mark, not {line.weight!r}")
    weight = _decimal(line.weight) if line.weight else rows
    if line.weight and weight and not stated:
        raise ValueError(f"a line with a {WEIGHT} needs its bad rate")
    rate = re.fullmatch(rf"({_DECIMAL})\s*(%?)", line.bad_rate if stated else "0")
    if rate and rows >= 0:
        share = _decimal(rate[1]) / (100 if rate[2] else 1)
        if share <= 1:
            return rows, weight if stated else 0, weight * share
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

    def naming_line(self, name: str) -> AbstractContextManager[None]:
        return _naming_line(self._lines[name]) if name in self._lines else nullcontext()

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
    special: SpecialCodes = ()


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
    # Beside ranges, "is 96" is a special code. Where ranges and text are mixed, the fewer are taken for the slip.
    n_ranges, n_texts = (sum(map(test, map(_bin_words, lines))) for test in (bin_labels.is_range, _lists_text))
    listed = not part and any(_bin_words(line).startswith("is ") for line in lines) and n_ranges <= n_texts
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
    if listed:
        bins = _category_bins(name, others)
    else:
        coded = [line for line in others if not part and _bin_words(line).startswith("is ")]
        bins = _with_special(name, _range_bins(name, [line for line in others if line not in coded], part), coded)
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


def _lists_text(label: str) -> bool:
    return label.startswith("is ") and '"' in label


def _with_special(name: str, bins: _ColumnBins, lines: list[_Line]) -> _ColumnBins:
    """A column of ranges, with the lines of its special codes."""
    special, seen = [], dict[float, _Line]()
    for line in lines:
        with _naming_line(line):
            codes = bin_labels.parse_categories(line.bin)
            if bins.kind != "number" or not all(type(code) in (int, float) and abs(code) < 1e300 for code in codes):
                raise ValueError(f"{name!r} is cut into ranges, beside which only a special code is written: is -7")
            for code in codes:
                if code in seen:
                    raise ValueError(f"{code!r} in {name!r} is also on line {seen[code].number}")
                seen[code] = line
            if len(seen) > MOST_SPECIAL_CODES:
                raise ValueError(f"{name!r} has over {MOST_SPECIAL_CODES} special codes")
        special.append(tuple(map(float, codes)))
    return bins._replace(lines=bins.lines + lines, special=tuple(special))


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
    axis = Axis(feature, bins.edges, bins.groups, bins.special)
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
