"""Headers that are short, double or repeated."""

import pytest

from stumpwise.io import delimited
from stumpwise.io.batches import read_batches
from stumpwise.io.options import Choices
from stumpwise.io.training_table import read_training

BODY = [f"{k % 7}.5,{k % 3},{'ab'[k % 2]}" for k in range(30)]
VALUES = [(k % 7 + 0.5, k % 3) for k in range(30)]


def lines(*rows):
    return "\n".join(rows) + "\n"


@pytest.mark.parametrize("separator", ", \t;")
@pytest.mark.parametrize("name", ['"{}"', '"car {}"'])
def test_row_names_are_left_out(save, separator, name):
    rows = [f"{name.format(k + 1)},{row}" for k, row in enumerate(BODY)]
    path = save(lines('"heat","wind","y"', *rows).replace(",", separator))
    table = read_training(path)
    assert (table.features.columns, table.features.rows()) == (["heat", "wind"], VALUES)
    assert (table.columns[0].name, table.columns[0].kind) == ("column_1", "identifier")
    assert next(read_batches(path, table.schema)).features.rows() == VALUES


@pytest.mark.parametrize("rows", [BODY, ["1.5,2,a", "2.5,3,b"], ["Paris,3,yes", "Lyon,4,no"] * 9])
def test_a_short_header_without_row_names_is_refused(save, rows):
    with pytest.raises(ValueError, match="row 2 has 3 cells, but the header has 2"):
        read_training(save(lines("heat,wind", *rows)))


@pytest.mark.parametrize("classes", [["SKY", "GRASS"], ["1", "2"]])
def test_a_first_column_of_classes_needs_no_name(save, classes):
    path = save(lines("heat,wind", *(f"{classes[k % 2]},{heat},{wind}" for k, (heat, wind) in enumerate(VALUES))))
    table = read_training(path, Choices(target=["1"]))
    assert (table.features.columns, table.features.rows()) == (["heat", "wind"], VALUES)
    assert table.targets["column_1"].to_list() == classes * 15 and "no name for column_1; if" in table.how[-1]
    assert next(read_batches(path, table.schema)).features.rows() == VALUES


@pytest.mark.parametrize("target", [[], ["y"]])
@pytest.mark.parametrize(
    "titles",
    [
        ["Weather,,as of Friday"],
        ["Weather,2024-02-01"],
        ["Weather,,as of Friday", "Rounded.,,", "Late.,,"],
        ["2024,,", "Station,17,", ",Draft,"],
        ["y,", "by heat,and wind"],
    ],
    ids=lambda titles: titles[0],
)
def test_titles_of_several_cells_are_passed_over(save, titles, target):
    path = save(lines(*titles, "heat,wind,y", *BODY))
    table = read_training(path, Choices(target=target))
    assert (table.features.columns, table.features.rows()) == (["heat", "wind"], VALUES)
    assert next(read_batches(path, table.schema)).features.rows() == VALUES


def test_titles_above_a_header_that_lacks_a_name(save):
    rows = [f"{row},7,{row}" for row in BODY]
    table = read_training(save(lines("Weather,,as of,,,,Friday", "Rounded.,,,,,,", "", "a,b,,d,e,f,y", *rows)))
    assert (table.features.columns, table.features.height) == (["a", "b", "column_3", "d", "e", "f"], 30)


def test_a_title_above_a_table_of_words(save):
    table = read_training(save(lines("Survey,,Friday", "hue,size,y", *["red,big,a", "blue,small,b"] * 9)))
    assert (table.features.columns, table.features.height) == (["hue", "size"], 18)


@pytest.mark.parametrize(
    ("upper", "lower", "target", "names"),
    [
        ("X1,X2,Y", "heat,wind,late", [], ["heat", "wind", "late"]),
        ("X1,X2,Y", "heat,wind,late", ["Y"], ["X1", "X2", "Y"]),
        ("heat,wind,late", "°C,m/s,", [], ["heat", "wind", "late"]),
        ("width,depth,late", "cm,cm,", ["late"], ["width", "depth", "late"]),
        ("weather,,outcome", "heat,wind,late", [], ["heat", "wind", "late"]),
        ("heat,,wind", "mean,max,mean", [], ["heat mean", "heat max", "wind mean"]),
    ],
)
def test_two_header_rows(save, upper, lower, target, names):
    path = save(lines(upper, lower, *BODY))
    table = read_training(path, Choices(target=target))
    assert ([column.name for column in table.columns], table.features.rows()) == (names, VALUES)
    batch = next(read_batches(path, table.schema))
    assert (batch.features.rows(), batch.rows[0]) == (VALUES, 3)


@pytest.mark.parametrize("first", ["unknown,unknown,c", "low,high,a", "<1,>9,c", "low,2,c"])
def test_a_row_of_data_is_not_taken_for_a_second_header(save, first):
    with pytest.raises(ValueError, match="row 2, column 'heat'.*is not a number"):
        read_training(save(lines("heat,wind,y", first, *BODY)))


@pytest.mark.parametrize("body", [BODY, ["red,big,a", "blue,small,b"] * 15])
@pytest.mark.parametrize("again", ["heat,wind,y", "\ufeffheat, wind, y", '"heat","wind","y"'])
@pytest.mark.parametrize("block", [100, 10_000])
def test_a_repeated_header_is_named(save, monkeypatch, body, again, block):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    schema = read_training(save(lines("heat,wind,y", *body))).schema
    path = save(lines("heat,wind,y", *body, again, *body))
    with pytest.raises(ValueError, match="row 32 repeats the header"):
        read_training(path)
    with pytest.raises(ValueError, match="row 32 repeats the header"):
        list(read_batches(path, schema))


def test_real_headers(data_file):
    assert read_training(data_file("wild/occupancy_train.txt")).features.shape == (8143, 6)
    assert read_training(data_file("wild/credit_default-head1000.csv")).features.columns[:2] == ["LIMIT_BAL", "SEX"]
    with pytest.raises(ValueError, match="row 127 repeats the header"):
        read_training(data_file("wild/algerian.csv"))
