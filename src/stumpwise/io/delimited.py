"""Reading CSV, TSV and whitespace-separated text a block at a time, and writing predictions as CSV.

polars parses each block that is regular. It pads short rows and trips on loose quotes, so any other block goes to the
csv module, which is slower but tells exactly what each row holds. A row with too few or too many cells is an error.
Blank lines, spaces around values and a separator at the end of each line are passed over.

The rules for the separator, and those in `headers`, are our own because the libraries miss too much. On 104 text tables
from the tests and public files, DuckDB's sniffer got the separator, width or header wrong for 10, including every
space-separated one. CleverCSV missed one separator, splits "1,5 2,5 0" at its commas, and finds no titles.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, BinaryIO

import polars as pl

from stumpwise.data.cells import NO_VALUE, is_number
from stumpwise.io.cells import normalised_name
from stumpwise.io.headers import Layout, find_layout
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw_table import RawTable, Record, blank_rows, frames_from_records, numbered

BLOCK_BYTES = 16 << 20


def open_delimited(path: Path, lines: list[str], options: ReadOptions, hints: Hints) -> RawTable:
    """`lines` are the first of the file, from which its separator and header are worked out."""
    dialect = find_dialect(lines, options.separator, hints)
    layout = find_layout(list(dialect.split(lines, strict=False)), options, hints)
    return RawTable(
        "text",
        layout.names,
        _BlockReader(path, dialect, layout).frames,
        header=layout.header,
        separator=dialect.separator,
        decimal=layout.decimal,
        skipped=layout.skipped,
        sample=layout.sample,
    )


# How lines divide into cells


# On a tie the earlier wins: a comma on every line of a semicolon file is a decimal comma.
_SEPARATORS = "\t;|,"
SPACES = " "  # as a separator, it stands for any run of spaces and tabs


@dataclass(frozen=True)
class Dialect:
    """How the lines of a text table divide into cells."""

    separator: str
    quoted: bool = True

    def split(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
        if self.separator == SPACES:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        elif self.quoted:
            # The csv module refuses spaces between a closing quote and the separator.
            padding = re.compile(rf'(?<!")" +(?={re.escape(self.separator)}|\r?$)')
            lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
        quote = '"' if self.quoted else None
        return csv.reader(lines, delimiter=self.separator, quotechar=quote, skipinitialspace=True, strict=strict)


def find_dialect(lines: list[str], separator: str | None, hints: Hints) -> Dialect:
    """The user's separator, or that of a first line such as Excel's "sep=;", or else the one that the lines show."""
    if separator is None:
        declared = re.fullmatch(r"sep=([ -~\t])\s*", lines[0]) if lines else None
        separator = declared[1] if declared else _find_separator(lines, hints)
    return Dialect(separator, quoted=separator != "\t" or _quotes_enclose_cells(lines))


def _find_separator(lines: list[str], hints: Hints) -> str:
    """The separator that divides the first rows most evenly.

    Spaces also occur inside cells, so they win only where no other separator divides most rows, or where they divide
    numbers at least as evenly as commas do, or more evenly than tabs.
    """
    lines = [line for line in lines[:200] if not line.startswith("#")] or lines
    if hints.one_text_column and lines and normalised_name(lines[0].strip().strip('"')) in hints.names:
        return ","
    scores = {mark: _agreement(_rows(lines, mark)) for mark in _SEPARATORS if any(mark in line for line in lines)}
    best = max(scores, key=scores.__getitem__, default=",")
    score = scores.get(best, 0)
    if hints.one_text_column or (score == 1 and best != ","):
        return best
    spaced = _rows(lines, SPACES)
    spaced_score = _agreement(spaced)
    if score == 0:
        return SPACES if spaced_score >= 0.5 else best
    # Decimal commas between spaces, or columns lined up with any number of tabs.
    only_numbers = 2 * sum(all(map(is_number, row)) for row in spaced) > len(spaced)
    if best == "," and spaced_score > score and all(is_number(c) for row in spaced for c in row if "," in c):
        return SPACES
    better = spaced_score > score or (best == "," and spaced_score == score)
    if only_numbers and better and best in ",\t" and not _has_empty_cells(lines, best):
        return SPACES
    return best


def _agreement(rows: list[list[str]]) -> float:
    """The share of rows with the usual number of cells; zero unless most rows divide at all."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths or 2 * widths.total() < len(rows):
        return 0
    return max(widths.values()) / len(rows)


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    return [row for row in Dialect(separator).split(lines, strict=False) if any(row)]


def _has_empty_cells(lines: list[str], separator: str) -> bool:
    rows = _rows(lines, separator)
    return any("" in row and len(row) == len(rows[0]) for row in rows[1:])


def _quotes_enclose_cells(lines: list[str]) -> bool:
    """Many tab-separated files have no quoting, so that a cell may simply begin with a quotation mark."""
    if "".join(lines).count('"') % 2:  # the sample may end inside a quoted cell
        lines = [*lines, '"\n']
    try:
        list(Dialect("\t").split(lines))
    except csv.Error:
        return False
    return True


# Reading blocks


class _BlockReader:
    def __init__(self, path: Path, dialect: Dialect, layout: Layout) -> None:
        self.path, self.dialect, self.layout = path, dialect, layout
        self.width = len(layout.names)
        missing = {cell for row in layout.sample for cell in row}.intersection(NO_VALUE) - {""}
        self.null_value = min(missing, default=None)  # polars takes one spelling of "missing" for each column

    def frames(self, numbers: Collection[str]) -> Iterator[pl.DataFrame]:
        with self.path.open("rb") as file:
            above = self.dialect.split(map(bytes.decode, file), strict=False)
            row = 1 + sum(1 for _ in islice(above, self.layout.start))
            while block := _next_block(file):
                frame = self._parse_regular(block, numbers)
                if frame is None:
                    row = yield from self._parse_loose(block, file, row)
                else:
                    yield numbered(frame, row)
                    row += frame.height

    def _parse_regular(self, block: bytes, numbers: Collection[str]) -> pl.DataFrame | None:
        """The block as polars reads it, or None if that cannot be trusted."""
        has_quotes = self.dialect.quoted and b'"' in block
        if self.width == 1 or (has_quotes and (self.dialect.separator == SPACES or not self._well_quoted(block))):
            return None
        if self.dialect.separator == SPACES:
            block = _replace(_replace(block, r"[ \t]{2,}|\t", " "), r"(?mR)^ | $", "")
        frame = self._read_with_polars(block, numbers)
        # As floats, a last row of NA could not be told from the empty rows below a table.
        if numbers and (frame is None or (self.null_value and blank_rows(frame.tail(1)).any())):
            frame = self._read_with_polars(block, ())
        if frame is None or not frame.to_series(self.width - 1).has_nulls():
            return frame
        # A null in the last column may be a short row. No row is too long, so the total of separators tells.
        bare = _replace(block, r'"[^"]*"', "") if has_quotes else block
        return frame if bare.count(self.dialect.separator.encode()) == frame.height * (self.width - 1) else None

    def _well_quoted(self, block: bytes) -> bool:
        mark = rf"\x{ord(self.dialect.separator):02x}"
        cell = rf'(?:"(?:[^"]|"")*"|[^"\r\n{mark}]*)'
        return bool(pl.Series([block.decode()]).str.contains(rf"\A(?:{cell}(?:{mark}|\r?\n))*{cell}\z")[0])

    def _read_with_polars(self, block: bytes, numbers: Collection[str]) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                block,
                has_header=False,
                separator=self.dialect.separator,
                quote_char='"' if self.dialect.quoted else None,
                schema={name: pl.Float64 if name in numbers else pl.String for name in self.layout.names},
                null_values=dict.fromkeys(numbers, self.null_value) if self.null_value and numbers else None,
            )
        except pl.exceptions.PolarsError:
            return None

    def _parse_loose(self, block: bytes, file: BinaryIO, row: int) -> Generator[pl.DataFrame, None, int]:
        """Parses the block, and beyond it if it ends inside a quoted cell. Returns the next row's number."""
        rest = io.BytesIO(block)

        def records() -> Iterator[Record]:
            nonlocal row
            rows = self.dialect.split(map(bytes.decode, chain(rest, file)))
            while rest.tell() < len(block):
                try:
                    cells = next(rows) or [""]  # in a table of one column, a blank line is an empty cell
                except csv.Error as error:
                    raise ValueError(f"row {row} has a broken quotation or line end ({error})") from None
                if not self._is_filler(cells):
                    yield row, cells if len(cells) == self.width else self._fit_to_width(cells, row)
                row += 1

        yield from frames_from_records(records(), self.layout.names)
        return row

    def _is_filler(self, cells: list[str]) -> bool:
        """A blank line, or the mark that ends a DOS file."""
        if len(cells) == 1 and cells[0] == "\x1a":
            return True
        return len(cells) != self.width and not "".join(cells).strip()

    def _fit_to_width(self, cells: list[str], row: int) -> list[str]:
        """Allows for a separator at the end of the header alone, or at the end of the rows alone."""
        names = self.layout.names
        if len(cells) > self.width and not "".join(cells[self.width :]).strip():
            return cells[: self.width]
        if len(cells) == self.width - 1 and self.layout.header and names[-1] == f"column_{self.width}":
            return [*cells, ""]
        first = "the header" if self.layout.header else "the first row"
        noun = "cell" if len(cells) == 1 else "cells"
        raise ValueError(f"row {row} has {len(cells)} {noun}, but {first} has {self.width}")


def _next_block(file: BinaryIO) -> bytes:
    """Whole lines. Finding their end first saves copying the block to add its last few bytes."""
    start = file.tell()
    file.seek(start + BLOCK_BYTES)
    size = BLOCK_BYTES + len(file.readline())
    file.seek(start)
    return file.read(size)


def _replace(block: bytes, pattern: str, new: str) -> bytes:
    return pl.Series([block.decode()]).str.replace_all(pattern, new).cast(pl.Binary)[0]


# Writing CSV that is safe to open in a spreadsheet


_FORMULA = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"
# A signed number or a bare sign computes nothing, and labels are often spelled so.
_HARMLESS = r"^([-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?|[-+])$"
# A spreadsheet set to semicolons or tabs starts a new cell there, whatever the quotes say.
_INNER_FORMULA = r"([;\t\r\n][\s\x22]*)([=@]|[-+][^;]*[(|!])"


def write_csv(batches: Iterable[pl.DataFrame], stream: IO[bytes], columns: Sequence[str] = ()) -> int:
    """Writes UTF-8 with one header, and returns the number of rows. `columns` is the header if no batch comes."""
    rows, started = 0, False
    for batch in batches:
        if not started:
            _write_header(batch.columns, stream)
            started = True
        _write(batch, stream)
        rows += batch.height
    if not started and columns:
        _write_header(columns, stream)
    return rows


def _write_header(names: Sequence[str], stream: IO[bytes]) -> None:
    _write(pl.DataFrame([pl.Series(str(j), [name]) for j, name in enumerate(names)]), stream)


def _write(batch: pl.DataFrame, stream: IO[bytes]) -> None:
    safe = pl.DataFrame([_escape_formulas(column) for column in batch.iter_columns()])
    # A lone missing value would be a blank line, which readers skip.
    null_value = '""' if safe.width == 1 else ""
    # Writing through the stream keeps a closed pipe or a full disk an ordinary Python error.
    stream.write(safe.write_csv(include_header=False, null_value=null_value).encode())


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula, such as =SUM(A1)."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String).str.replace_all(_INNER_FORMULA, "${1}'${2}")
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(column.name) if risky.any() else text
