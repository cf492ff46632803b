"""A table as it lies in a file, before its columns have kinds."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import polars as pl
import polars.selectors as cs

from stumpwise.io.cells import ROW, numbers_among
from stumpwise.io.names import made_up_name

BATCH_CELLS = 1_000_000

# A row's number in its file, and its cells.
Record = tuple[int, Sequence[str | None]]


@dataclass
class RawTable:
    """`frames(numbers)` reads the rows from the start, each frame with the columns `names` and ROW.

    Columns named in `numbers` may come as floats; others come as the file has them.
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
    gaps_are_meant: bool = False  # each is written as ?, so a missing label is no accident
    weight: str | None = None  # a column of row weights that the frames have besides `names`
    missing: tuple[str, ...] = ()  # unusual spellings of a missing value

    def emptied(self, frame: pl.DataFrame) -> pl.DataFrame:
        """One of its frames, without the spellings in `missing`."""
        if not (missing := self.missing):
            return frame
        numbers = list(numbers_among(missing))
        text, coded, whole = cs.string(), cs.categorical() | cs.enum(), cs.numeric() - cs.float() - cs.by_name(ROW)
        # Text files and sheets hold only strings and floats. Those stay filled, or their rows would pass for padding.
        return frame.with_columns(
            pl.when(text.str.strip_chars().is_in(missing).not_().fill_null(True)).then(text).otherwise(pl.lit("?")),
            (cs.float() - cs.by_name([self.weight] if self.weight else [])).replace(numbers, math.nan),
            pl.when(~coded.cast(pl.String).str.strip_chars().is_in(missing)).then(coded),
            pl.when(~whole.cast(pl.Float64).is_in(numbers)).then(whole),
        )


def frames_of(records: Iterable[Record], names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Frames of strings from records that all have one cell for each name."""
    records = iter(records)
    while batch := list(islice(records, max(100, BATCH_CELLS // len(names)))):
        columns = zip(*(cells for _, cells in batch), strict=True)
        frame = pl.DataFrame(dict(zip(names, columns, strict=True)), schema=dict.fromkeys(names, pl.String))
        yield frame.with_columns(pl.Series(ROW, [row for row, _ in batch], dtype=pl.Int64))


def numbered(frame: pl.DataFrame, first: int) -> pl.DataFrame:
    return frame.with_columns(pl.int_range(first, first + frame.height, dtype=pl.Int64, eager=True).alias(ROW))


def blank_rows(frame: pl.DataFrame) -> pl.Series:
    """Which rows have nothing in any cell."""
    blank = pl.repeat(True, frame.height, eager=True)
    for column in (column for column in frame.iter_columns() if column.name != ROW):  # `drop` would copy the frame
        blank &= column.str.strip_chars().fill_null("") == "" if column.dtype == pl.String else column.is_null()
        if not blank.any():
            break
    return blank


def real_names(table: RawTable) -> list[str]:
    """The names, less any last columns that exist only because the lines end with a separator."""
    names = list(table.names)
    while len(names) > 1 and names[-1] == made_up_name(len(names) - 1):
        if any(row[len(names) - 1] for row in table.sample):
            break
        if not all(blank_rows(frame.select(names[-1], ROW)).all() for frame in table.frames(())):
            break
        names.pop()
    return names
