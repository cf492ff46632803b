"""ARFF as Weka reads it."""

import random
from datetime import datetime

import pytest

from stumpwise.io.training_table import read_training


def arff(attribute, rows):
    return f"@relation r\n@attribute {attribute}\n@attribute y {{a,b}}\n@data\n{rows}\n"


@pytest.mark.parametrize(
    ("attribute", "rows", "values"),
    [
        ("x numeric", "1,a,\n2\tb\n 3 , a % it's so\n%\n?,,b", [1, 2, 3, None]),
        ("x INTEGER [1,10] % cm", "007,a\n'2.5',b", [7, 2.5]),
        ("x{p,q}", "p,a\n'q',b", ["p", "q"]),
        ("x {" + ",".join(f"v{k}" for k in range(60)) + "} % note", "v1,a\nv59,b", ["v1", "v59"]),
        ("x string", "'p\tq',a\n\"5% {of} it's\",b\n'a\\'b\\nc\\101',a", ["p\tq", "5% {of} it's", "a'b\ncA"]),
        ("x {q,p}", "{0 p,1 b}\n{1 b}\n{}\n{0 ?}", ["p", "q", "q", None]),
        ("x real", "{1 b, 0 2}\n{}", [2, 0]),
        ("x date yyyy", "{0 2024}\n{1 b}", [datetime(2024, 1, 1), datetime(1970, 1, 1)]),
        ("x date", "{0 2024-01-05T10:00:00}\n{1 b}", [datetime(2024, 1, 5, 10), datetime(1970, 1, 1)]),
    ],
    ids=range(9),
)
def test_values(save, attribute, rows, values):
    assert read_training(save(arff(attribute, rows))).features["x"].to_list() == values


@pytest.mark.parametrize(
    ("form", "cell", "time"),
    [
        ("yy/MM/dd", "24/01/05", datetime(2024, 1, 5)),
        ("dd/MM/yyyy", "01/02/2024", datetime(2024, 2, 1)),
        ("M/d/yyyy h:mm a", "1/2/2024 3:04 PM", datetime(2024, 1, 2, 15, 4)),
        ("yyyy-MM", "2024-02", datetime(2024, 2, 1)),
        ("yyyyMMdd", "20240201", datetime(2024, 2, 1)),
        ("HH:mm", "13:30", datetime(1970, 1, 1, 13, 30)),
        ("d MMMM yyyy H 'o''clock'", "3 March 2024 5 o'clock", datetime(2024, 3, 3, 5)),
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2024-02-01T10:00:00.250+05:30", datetime(2024, 2, 1, 4, 30, 0, 250_000)),
        ("yyyy-MM-dd HH:mmX", "2024-02-01 10:00-08", datetime(2024, 2, 1, 18)),
        ("EEE MMM dd HH:mm:ss zzz yyyy", "Thu Feb 01 10:00:00 GMT 2024", datetime(2024, 2, 1, 10)),
    ],
)
def test_dates_follow_their_declared_format(save, form, cell, time):
    table = read_training(save(arff(f'x date "{form}"', f'"{cell}",a\n?,b')))
    assert table.features["x"].to_list() == [time, None]


@pytest.mark.parametrize("seed", range(10))
def test_any_quoted_value_comes_back_from_dense_and_sparse_rows(save, seed):
    rng = random.Random(seed)
    values = ["<" + "".join(rng.choices(" ,%{}?@é\t\"'\\", k=5)) + ">" for _ in range(6)]

    def quoted(value):
        mark = rng.choice("'\"")
        return mark + value.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark

    cells = rng.choices(values, k=20)
    forms = ["{},a", "{}\tb % '", " {} a,", "{{0 {}, 1 b}}"]
    rows = "\n".join(rng.choice(forms).format(quoted(cell)) for cell in cells)
    assert read_training(save(arff(f"x {{{','.join(map(quoted, values))}}}", rows))).features["x"].to_list() == cells


@pytest.mark.parametrize(
    ("attribute", "rows", "message"),
    [
        ("x numeric", "1,a\nten,b", "row 6, column 'x': 'ten' is a word where its attribute declares a number"),
        ("x numeric", "1,a\n,b", "row 6 has 1 value.* for 2 attributes; write \\?"),
        ("x string", "two words,a", "row 5 has 3 value.*quote"),
        ("x string", "'open,a", "row 5 has a quotation that is not closed"),
        ("x string", "p},a", "row 5 has a brace out of place"),
        ("x numeric", "{2 1}", "row 5 has the index '2'"),
        ("x numeric", "{0 1, 0 2}", "row 5 has the index '0'"),
        ("x numeric", "{0 1", "row 5 is sparse"),
        ("x numeric", "1,a,{heavy}", "row 5, column 'instance weight': 'heavy'"),
        ("x {p,q", "p,a", "row 2: the values of attribute 'x' do not end"),
        ("x relational", "'1',a", "row 2: attribute 'x' is 'relational'"),
        ("x date yyyy-MM", "2024-13,a", "row 5, column 'x': '2024-13' is not a date of the declared form 'yyyy-MM'"),
        ("x date yyyy-ww", "2024-13,a", "the date format 'yyyy-ww' has 'ww'"),
        ("x date 'yyyy-mm HH:mm'", "?,a", "months are MM"),
    ],
)
def test_faults_are_named(save, attribute, rows, message):
    with pytest.raises(ValueError, match=message):
        read_training(save(arff(attribute, rows)))


def test_a_real_file_with_stray_commas_and_tabs(data_file):
    assert read_training(data_file("wild/ckd_full.arff")).features.shape == (400, 24)
