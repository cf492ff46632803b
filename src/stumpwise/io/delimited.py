"""CSV, TSV and whitespace-separated text, a block at a time.

polars parses each block that is regular. It pads short rows and trips on loose quotes, so any other block goes to
the csv module, which is slower but tells exactly what each row holds.
"""

import csv
import io
from collections.abc import Collection, Generator, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import polars as pl

from stumpwise.io.cells import NO_VALUE
from stumpwise.io.dialect import SPACES, Dialect, find_dialect
from stumpwise.io.layout import Layout, find_layout
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw import RawTable, Record, blank_rows, frames_of, numbered

BLOCK_BYTES = 16 << 20


def open_delimited(path: Path, lines: list[str], options: ReadOptions, hints: Hints) -> RawTable:
    dialect = find_dialect(lines, options.separator, hints)
    layout = find_layout(list(dialect.split(lines, strict=False)), options, hints)
    return RawTable(
        "text",
        layout.names,
        _Reader(path, dialect, layout).frames,
        header=layout.header,
        separator=dialect.separator,
        decimal=layout.decimal,
        skipped=layout.skipped,
        sample=layout.sample,
    )


class _Reader:
    def __init__(self, path: Path, dialect: Dialect, layout: Layout) -> None:
        self.path, self.dialect, self.layout = path, dialect, layout
        self.width = len(layout.names)
        gaps = {cell for row in layout.sample for cell in row}.intersection(NO_VALUE) - {""}
        self.gap = min(gaps, default=None)  # polars takes one spelling of "missing" for each column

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
        has_quotes = self.dialect.quoted and b'"' in block
        if self.width == 1 or (has_quotes and (self.dialect.separator == SPACES or not self._well_quoted(block))):
            return None
        if self.dialect.separator == SPACES:
            block = _replace(_replace(block, r"[ \t]{2,}|\t", " "), r"(?mR)^ | $", "")
        frame = self._read(block, numbers)
        # As floats, a last row of NA could not be told from the empty rows below a table.
        if numbers and (frame is None or (self.gap and blank_rows(frame.tail(1)).any())):
            frame = self._read(block, ())
        if frame is None or not frame.to_series(self.width - 1).has_nulls():
            return frame
        # A gap in the last column may be a short row. No row is too long, so the total of separators tells.
        bare = _replace(block, r'"[^"]*"', "") if has_quotes else block
        return frame if bare.count(self.dialect.separator.encode()) == frame.height * (self.width - 1) else None

    def _well_quoted(self, block: bytes) -> bool:
        mark = rf"\x{ord(self.dialect.separator):02x}"
        cell = rf'(?:"(?:[^"]|"")*"|[^"\r\n{mark}]*)'
        return bool(pl.Series([block.decode()]).str.contains(rf"\A(?:{cell}(?:{mark}|\r?\n))*{cell}\z")[0])

    def _read(self, block: bytes, numbers: Collection[str]) -> pl.DataFrame | None:
        try:
            return pl.read_csv(
                block,
                has_header=False,
                separator=self.dialect.separator,
                quote_char='"' if self.dialect.quoted else None,
                schema={name: pl.Float64 if name in numbers else pl.String for name in self.layout.names},
                null_values=dict.fromkeys(numbers, self.gap) if self.gap and numbers else None,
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
                    yield row, cells if len(cells) == self.width else self._fit(cells, row)
                row += 1

        yield from frames_of(records(), self.layout.names)
        return row

    def _is_filler(self, cells: list[str]) -> bool:
        """A blank line, or the mark that ends a DOS file."""
        if len(cells) == 1 and cells[0] == "\x1a":
            return True
        return len(cells) != self.width and not "".join(cells).strip()

    def _fit(self, cells: list[str], row: int) -> list[str]:
        """Allows for a separator at the end of the header alone, or at the end of the rows alone."""
        names = self.layout.names
        if len(cells) > self.width and not "".join(cells[self.width :]).strip():
            return cells[: self.width]
        if len(cells) == self.width - 1 and self.layout.header and names[-1] == f"column_{self.width}":
            return [*cells, ""]
        first = "the header" if self.layout.header else "the first row"
        raise ValueError(f"row {row} has {len(cells)} cell{'s' * (len(cells) != 1)}, but {first} has {self.width}")


def _next_block(file: BinaryIO) -> bytes:
    """Whole lines. Finding their end first saves copying the block to add its last few bytes."""
    start = file.tell()
    file.seek(start + BLOCK_BYTES)
    size = BLOCK_BYTES + len(file.readline())
    file.seek(start)
    return file.read(size)


def _replace(block: bytes, pattern: str, new: str) -> bytes:
    return pl.Series([block.decode()]).str.replace_all(pattern, new).cast(pl.Binary)[0]
