"""Which sheet holds the table, and what its cells mean."""

import io
from datetime import timedelta

import pytest
import xlsxwriter

from stumpwise.io.batches import read_batches
from stumpwise.io.options import Choices, ReadOptions
from stumpwise.io.training_table import read_training

VALUES = [(k % 7 + 0.5, k % 3) for k in range(30)]
DATA = [["heat", "wind", "y"], *([*values, "ab"[k % 2]] for k, values in enumerate(VALUES))]


def workbook(**sheets):
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        span = book.add_format({"num_format": "[h]:mm"})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for j, row in enumerate(rows):
                sheet.write_row(j, 0, row, span if timedelta in map(type, row) else None)
    return stream.getvalue()


@pytest.mark.parametrize(
    "cover",
    [
        [["Quarterly figures"], [], ["Prepared by the office"]],
        [["Author", "A. Person"], ["Version", 2], ["Status", "final"]],
        [["Contents"], [1, "Data"], [2, "Notes"], [3, "Sources"]],
        [["column", "type", "meaning"], ["heat", "number", "in °C"], ["wind", "number", "in m/s"], ["y", "word", "?"]],
    ],
)
def test_a_cover_sheet_is_passed_over(save, cover):
    path = save(workbook(cover=cover, notes=[["Nothing to add"]], data=DATA))
    table = read_training(path, Choices(target=["y"]))
    assert (table.features.rows(), "sheet 'data'" in table.how) == (VALUES, True)
    assert next(read_batches(path, table.schema)).features.rows() == VALUES


@pytest.mark.parametrize("small", [DATA[:4], [["sky", "y"], ["sun", "a"], ["sun", "b"], ["rain", "a"]]])
def test_a_small_table_is_no_cover(save, small):
    assert "sheet 'small'" in read_training(save(workbook(small=small, data=DATA))).how


def test_a_title_with_a_stamp_at_its_right_is_no_header(save):
    table = read_training(save(workbook(data=[["Weather", "", "as of Friday"], ["Rounded."], ["Late."], *DATA])))
    assert (table.features.columns, table.features.rows()) == (["heat", "wind"], VALUES)
    assert "3 title lines skipped" in table.how


def test_one_row_to_predict_is_no_cover(save):
    schema = read_training(save(workbook(data=DATA))).schema
    assert next(read_batches(save(workbook(new=DATA[:2], data=DATA)), schema)).features.rows() == VALUES[:1]


def test_durations_in_a_sheet_are_seconds(save):
    rows = [["span", "y"], [timedelta(hours=36), "a"], [timedelta(minutes=90), "b"]]
    assert read_training(save(workbook(data=rows))).features["span"].to_list() == [129_600, 5400]


def test_a_point_in_a_sheets_text_may_mark_thousands(save):
    def read(*cells, **options):
        path = save(workbook(data=[["pay", "y"], *zip(cells, "ab", strict=True)]))
        return read_training(path, options=ReadOptions(**options)).features["pay"].to_list()

    with pytest.raises(ValueError, match="row 3, column 'pay': '75.506'.*--decimal"):
        read("980", "75.506")
    assert read("980", "75.506", decimal=",") == [980, 75_506]
    assert read("9.8", "75.506") == read(9.8, 75.506) == [9.8, 75.506]
