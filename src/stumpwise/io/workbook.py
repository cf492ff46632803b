"""Spreadsheets: xlsx, and the xls and ods files that the same library reads."""

from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from stumpwise.io.cells import spell
from stumpwise.io.layout import find_layout
from stumpwise.io.names import listing
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw import RawTable, frames_of


def open_workbook(path: Path, options: ReadOptions, hints: Hints) -> RawTable:
    try:
        sheet, first_row, rows = _read_sheet(path, options.sheet, options.decimal or ".")
    except CalamineError as error:
        raise ValueError(f"cannot be read as a workbook: {error}") from error
    layout = find_layout(rows[:1000], options, hints)
    records = list(enumerate(rows, first_row))[layout.start :]
    return RawTable(
        "workbook",
        layout.names,
        lambda numbers: frames_of(records, layout.names),
        header=layout.header,
        decimal=options.decimal or ".",
        sheet=sheet,
        skipped=layout.skipped,
        sample=layout.sample,
    )


def _spell(cell: object, decimal: str) -> str:
    """Cells that are numbers get the decimal mark of those that hold numbers as text."""
    return spell(cell).replace(".", decimal) if isinstance(cell, float) else spell(cell)


def _read_sheet(path: Path, wanted: str | None, decimal: str) -> tuple[str, int, list[list[str]]]:
    """The name, first row number and cells of the wanted sheet, or of the first visible one with anything in it."""
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    if wanted is not None and wanted not in book.sheet_names:
        raise ValueError(f"--sheet: there is no sheet {wanted!r}; the sheets are {listing(book.sheet_names)}")
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    for name in [wanted] if wanted else visible:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start is not None:
            return name, sheet.start[0] + 1, [[_spell(cell, decimal) for cell in row] for row in sheet.to_python()]
    raise ValueError("the sheet is empty")
