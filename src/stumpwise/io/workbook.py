"""Spreadsheets: xlsx, and the xls and ods files that the same library reads.

A sheet is read whole into memory. Its cells are spelled as text, with durations in seconds, and then follow the rules
of a text file.
"""

import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from stumpwise.data.cells import NO_VALUE, is_number, spell
from stumpwise.data.parsing import decimal_mark
from stumpwise.io.cells import listing, normalised_name
from stumpwise.io.headers import TextRows, find_layout
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw_table import RawTable, frames_from_records

_LONGEST_COVER = 50  # a sheet of more rows is taken for a table
_THOUSANDS_OR_FRACTION = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


class _Sheet(NamedTuple):
    name: str
    first_row: int
    rows: TextRows
    cells: list[list[Any]]  # with the types that the sheet gives them


def open_workbook(path: Path, options: ReadOptions, hints: Hints) -> RawTable:
    try:
        sheet, first_row, rows, cells = _read_sheet(path, options, hints)
    except CalamineError as error:
        raise ValueError(f"cannot be read as a workbook: {error}") from error
    layout = find_layout(rows[:1000], options, hints)
    if options.decimal is None:
        _refuse_doubtful_points(cells[layout.start :][:1000], layout.names, first_row + layout.start)
    records = list(enumerate(rows, first_row))[layout.start :]
    return RawTable(
        "workbook",
        layout.names,
        lambda numbers: frames_from_records(records, layout.names),
        header=layout.header,
        decimal=options.decimal or ".",
        sheet=sheet,
        skipped=layout.skipped,
        sample=layout.sample,
    )


def _read_sheet(path: Path, options: ReadOptions, hints: Hints) -> _Sheet:
    """The wanted sheet, or else the first visible one that is neither empty nor a cover.

    If all look like covers, it is the first that has columns, or failing that the very first.
    """
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if options.sheet is not None and options.sheet not in book.sheet_names:
        raise ValueError(f"--sheet: there is no sheet {options.sheet!r}; the sheets are {listing(book.sheet_names)}")
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    sheets = _filled_sheets(book, [options.sheet] if options.sheet else visible, options.decimal or ".")
    passed = []
    for sheet in sheets:
        if not _may_be_cover(sheet.rows, hints):
            return sheet
        passed.append(sheet)
    if not passed:
        raise ValueError("the sheet is empty")
    return max(passed, key=lambda sheet: _has_columns(sheet.rows))


def _filled_sheets(book: CalamineWorkbook, names: list[str], decimal: str) -> Iterator[_Sheet]:
    for name in names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start is not None:
            cells = sheet.to_python()
            yield _Sheet(name, sheet.start[0] + 1, [[_spell(cell, decimal) for cell in row] for row in cells], cells)


def _spell(cell: object, decimal: str) -> str:
    """Cells that are numbers get the decimal mark of those that hold numbers as text."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    return spell(cell).replace(".", decimal) if isinstance(cell, float) else spell(cell)


def _may_be_cover(rows: TextRows, hints: Hints) -> bool:
    """A title page, notes, contents or a list of the columns: short, with neither measurements nor only categories."""
    rows = [row for row in rows if any(row)]
    if len(rows) > _LONGEST_COVER:
        return False
    for words in ({normalised_name(cell) for cell in row if cell} for row in rows):
        if len(words & hints.names) >= 2 or (hints.every_row and words <= hints.names):
            return False  # a header with the names that are wanted
    columns = [cells for column in zip(*rows, strict=True) if (cells := list(filter(None, column)))]
    only_categories = all(len(set(cells)) < len(cells) for cells in columns)
    return not only_categories and not any(map(_holds_measurements, columns))


def _holds_measurements(cells: list[str]) -> bool:
    """Whether a column is mostly numbers, and not the 1, 2, 3 of a list of contents."""
    numbers = list(filter(is_number, cells))
    counts_lines = numbers == [str(k + 1) for k in range(len(numbers))]
    return len(numbers) >= 2 and 3 * len(numbers) >= 2 * len(cells) and not counts_lines


def _has_columns(rows: TextRows) -> bool:
    return sum(sum(map(bool, row)) >= 2 for row in rows) >= 2


def _refuse_doubtful_points(cells: list[list[Any]], names: list[str], first_row: int) -> None:
    """A number that is held as text may come from a place where 75.506 is some thousands."""
    for name, column in zip(names, zip(*cells, strict=True), strict=False):
        texts = [cell.strip() for cell in column if isinstance(cell, str) and cell.strip() not in NO_VALUE]
        doubtful = next(filter(_THOUSANDS_OR_FRACTION.fullmatch, texts), None)
        if doubtful and all(map(is_number, texts)) and decimal_mark(texts) != ".":
            row = first_row + [str(cell).strip() for cell in column].index(doubtful)
            raise ValueError(
                f"row {row}, column {name!r}: {doubtful!r} is text that may have a decimal mark or a thousands mark; "
                "give --decimal . or --decimal ,"
            )
