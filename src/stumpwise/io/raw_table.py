"""The `RawTable` that every reader of a dense format gives: a file's cells, before its columns have kinds.

The second part of the file handles what ARFF and Parquet declare of their columns, which no guess may overrule. Those
formats have a mark of their own for a missing value, so NA among words is a word, and may be Namibia. Their readers
give declared categories as polars' Categorical, or as its Enum if they have an order. Every declared value is a real
one, even NA or a quoted "?", and in a target it is a class.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import polars as pl
import polars.selectors as cs

from stumpwise.data.cells import BLANK, MISSING
from stumpwise.data.parsing import is_declared
from stumpwise.io.cells import ROW, made_up_name, numbers_among
from stumpwise.io.options import Choices

BATCH_CELLS = 1_000_000

# A row's number in its file, and its cells.
Record = tuple[int, Sequence[str | None]]


@dataclass
class RawTable:
    """An open file, and what was found out about how it is written.

    `frames(numbers)` reads the rows from the start, each frame with the columns `names` and ROW. Columns named in
    `numbers` may come as floats; others come as the file has them.
    """

    format: str
    names: list[str]
    frames: Callable[[Collection[str]], Iterator[pl.DataFrame]]
    header: bool = True
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    skipped: int = 0  # title lines above the table
    sample: list[list[str]] = field(default_factory=list)  # the first rows of a text file or sheet
    categories: frozenset[str] = frozenset()  # columns that the file itself declares as categories
    typed: bool = False  # the format has its own mark for a missing value, so NA among words is a word
    missing_is_explicit: bool = False  # each is written as ?, so a missing label is no accident
    weight: str | None = None  # a column of row weights that the frames have besides `names`
    missing: tuple[str, ...] = ()  # further spellings of a missing value, from --missing or a model

    def without_missing_markers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """One of its frames, in which the spellings in `missing` have become missing values."""
        missing = self.missing
        if not missing:
            return frame
        numbers = list(numbers_among(missing))
        text, coded, whole = cs.string(), cs.categorical() | cs.enum(), cs.numeric() - cs.float() - cs.by_name(ROW)
        # Text files and sheets hold only strings and floats. Those become ? and NaN: with nulls, a row of markers would
        # pass for a blank line.
        return frame.with_columns(
            pl.when(text.str.strip_chars().is_in(missing).not_().fill_null(True)).then(text).otherwise(pl.lit("?")),
            (cs.float() - cs.by_name([self.weight] if self.weight else [])).replace(numbers, math.nan),
            pl.when(~coded.cast(pl.String).str.strip_chars().is_in(missing)).then(coded),
            pl.when(~whole.cast(pl.Float64).is_in(numbers)).then(whole),
        )


def frames_from_records(records: Iterable[Record], names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Frames of strings from records that all have one cell for each name."""
    records = iter(records)
    while batch := list(islice(records, max(100, BATCH_CELLS // len(names)))):
        columns = zip(*(cells for _, cells in batch), strict=True)
        frame = pl.DataFrame(dict(zip(names, columns, strict=True)), schema=dict.fromkeys(names, pl.String))
        yield frame.with_columns(pl.Series(ROW, [row for row, _ in batch], dtype=pl.Int64))


def numbered(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    """The frame with a column ROW, which counts from `first`."""
    return frame.with_columns(pl.int_range(first, first + frame.height, dtype=pl.Int64, eager=True).alias(ROW))


def blank_rows(frame: pl.DataFrame) -> pl.Series:
    """Which rows have nothing in any cell."""
    blank = pl.repeat(True, frame.height, eager=True)
    for column in (column for column in frame.iter_columns() if column.name != ROW):  # `drop` would copy the frame
        if column.dtype == pl.String:
            blank &= column.str.strip_chars().fill_null("") == ""
        else:
            blank &= column.is_null()
        if not blank.any():
            break
    return blank


def names_without_trailing(table: RawTable) -> list[str]:
    """The names, less any last columns that exist only because the lines end with a separator."""
    names = list(table.names)
    while len(names) > 1 and names[-1] == made_up_name(len(names) - 1):
        if any(row[len(names) - 1] for row in table.sample):
            break
        if not all(blank_rows(frame.select(names[-1], ROW)).all() for frame in table.frames(())):
            break
        names.pop()
    return names


# What ARFF and Parquet declare


MISSING_WORDS = tuple(spelling for spelling in MISSING if spelling not in BLANK)
_FEW_CODES = 30


def with_declarations(choices: Choices, table: RawTable) -> Choices:
    """The user's choices, with those that the file makes for itself."""
    if table.weight and choices.weight:
        raise ValueError("--weight: the file has instance weights of its own, in braces; use one or the other")
    weight = [table.weight] if table.weight else choices.weight
    return replace(choices, weight=weight, drop_unlabelled=choices.drop_unlabelled or table.missing_is_explicit)


def code_columns(first_rows: pl.DataFrame) -> list[str]:
    """The string columns that hold codes, such as postcodes, and are therefore categories.

    Strings of digits are codes if there are few different ones, or if they have one length and repeat. Others, such as
    amounts and row numbers, are read as in a text file.
    """
    return [column.name for column in first_rows.iter_columns() if column.dtype == pl.String and _holds_codes(column)]


def _holds_codes(text: pl.Series) -> bool:
    values = text.filter(text != "")
    if values.is_empty() or not values.str.contains(r"^[0-9]+$").all():
        return False
    distinct = values.n_unique()
    if distinct == len(values) >= 10:
        return False
    return distinct <= _FEW_CODES or (values.str.len_bytes().n_unique() == 1 and 3 * distinct < 2 * len(values))


def missing_spellings(column: pl.Series, literal: Collection[str]) -> list[str]:
    """The spellings of a missing value in a column of categories, where those in `literal` are values."""
    if is_declared(column):
        return [""]
    return [spelling for spelling in MISSING if spelling not in literal]


def missing_label_spellings(column: pl.Series, literal: bool) -> list[str]:
    """The same for a target. With `literal`, NA and the like are classes."""
    return missing_spellings(column, MISSING_WORDS if literal else ())


def literal_values(columns: Iterable[pl.Series]) -> tuple[str, ...]:
    """The values in these columns that a text file would take for missing. A model keeps them, to read one alike."""
    words = (column.cast(pl.String) for column in columns if column.dtype == pl.String or is_declared(column))
    found = {value for text in words for value in text.filter(text.is_in(MISSING)).unique()}
    return tuple(sorted(found - {""}))


def has_literal_labels(column: pl.Series) -> bool:
    return is_declared(column) and bool(literal_values([column]))
