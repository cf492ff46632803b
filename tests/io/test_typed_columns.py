"""What each column is taken to be, and how a model's columns are found in another file."""

import io
from collections import Counter
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from stumpwise.io import delimited
from stumpwise.io.batches import read_batches
from stumpwise.io.cells import find_columns
from stumpwise.io.delimited import write_csv
from stumpwise.io.options import Choices, ReadOptions
from stumpwise.io.targets import classes_of
from stumpwise.io.training_table import read_training
from stumpwise.models.tasks import REGRESSION


@pytest.fixture
def read(tmp_path):
    """Reads columns as a CSV file, with a last column of two classes unless `y` is among them."""

    def run(columns, options=None, **choices):
        frame = pl.DataFrame({name: list(map(str, values)) for name, values in columns.items()})
        frame = frame if "y" in columns else frame.with_columns(y=pl.int_range(pl.len()) % 2)
        frame.write_csv(tmp_path / "table.csv")
        return read_training(tmp_path / "table.csv", Choices(**choices), options)

    return run


@pytest.fixture
def reread(tmp_path):
    def run(text, table, **options):
        (tmp_path / "new.csv").write_text(text)
        return pl.concat(batch.features for batch in read_batches(tmp_path / "new.csv", table.schema, **options)).rows()

    return run


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$1,200.50", "(3)", "−4", "1e3"], [1200.5, -3, -4, 1000]),
        (["12%", "0.5%"], [0.12, 0.005]),
        (["1 200,5", "3,25"], [1200.5, 3.25]),
        (["1", "None", "N/A", "nan"], [1, None, None, None]),
        (["007", "7", "10"], ["007", "7", "10"]),
        (["TRUE", "false", "?"], [True, False, None]),
        (["1", "2", "3+"] * 4, ["1", "2", "3+"] * 4),
        (["None", "Some"], ["None", "Some"]),
        (["2024-02-01", "2024-02-01T13:30:00+01:00"], [datetime(2024, 2, 1), datetime(2024, 2, 1, 12, 30)]),
        (["01/02/2024", "13/02/2024 08:15"], [datetime(2024, 2, 1), datetime(2024, 2, 13, 8, 15)]),
        (["01/02/2024", "01/13/2024"], [datetime(2024, 1, 2), datetime(2024, 1, 13)]),
        (["1 Feb 2024", "March 3, 2024"], [datetime(2024, 2, 1), datetime(2024, 3, 3)]),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_values(read, cells, values):
    assert read({"x": cells}).features["x"].to_list() == values


def test_doubtful_values_need_an_option(read):
    with pytest.raises(ValueError, match="row 2, column 'x': '01/02/2024'.*--date-order"):
        read({"x": ["01/02/2024", "03/04/2024"]})
    assert read({"x": ["01/02/2024"] * 2}, ReadOptions(date_order="mdy")).features["x"][0] == datetime(2024, 1, 2)
    with pytest.raises(ValueError, match="row 2, column 'x': '1,500'.*--decimal"):
        read({"x": ["1,500", "2,250"]})
    assert read({"x": ["1,500", "2,250"]}, ReadOptions(decimal=",")).features["x"].to_list() == [1.5, 2.25]


@pytest.mark.parametrize(("size", "place"), [(5, 2), (40, 0), (9000, 8990)])
def test_a_stray_word_is_named(read, monkeypatch, size, place):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 20_000)
    cells = [k % 17 for k in range(size)]
    cells[place] = "oops"
    with pytest.raises(ValueError, match=f"row {place + 2}, column 'x': 'oops' is not a number"):
        read({"x": cells})
    assert read({"x": cells}, categories=["x"]).features["x"][place] == "oops"


def test_stated_spellings_of_missing_stay_with_the_schema(read, reread):
    table = read(
        {"x": ["-999", 2, "unknown", 4], "c": ["a", "unknown", "b", "a"]}, ReadOptions(missing=("-999", "unknown"))
    )
    assert table.features.rows() == [(None, "a"), (2, None), (None, "b"), (4, "a")]
    assert reread("x,c\n-999.0,unknown\n5,a\n", table) == [(None, None), (5, "a")]


def test_identifiers_are_left_out(read):
    n = range(120)
    columns = {
        "PassengerId": n,
        "year": [1900 + k // 2 for k in n],
        "line": n,
        "name": [f"Smith, Mr. No{k}" for k in n],
        "ticket": [f"T{k % 100}" for k in n],
        "town": [f"T{k % 40}" for k in n],
        "remark": [f"it was the best of times {k}" for k in n],
        "nothing": ["" for _ in n],
    }
    assert read(columns).schema.features == {"year": "number", "town": "category", "remark": "text"}
    assert read(columns, keep=["PassengerId"]).features.columns[0] == "PassengerId"
    assert read({"id": n}).features.columns == ["id"]
    assert read({"id": n, "x": n}).features.columns == ["x"]
    assert read({"x": range(10), "z": range(10)}).features.columns == ["x", "z"]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "counter",
    [
        ["" if k == 5 else k for k in range(120)],
        [*range(119), 50],
        [0, *range(119)],
        range(1001, 1121),
        range(2, 122),
        range(1, 1200, 10),
        np.sort(np.random.default_rng(0).permutation(500)[:120]),
    ],
    ids=["blank", "repeat", "early repeat", "serial", "from 2", "every tenth", "sample"],
)
def test_an_untidy_counter_is_left_out(read, counter, shuffled):
    counter = np.random.default_rng(0).permutation(list(counter)) if shuffled else counter
    assert read({"n": counter, "x": [k / 7 for k in range(120)]}).features.columns == ["x"]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "values", [range(10, 3010, 10), range(1950, 2024), range(-20, 40), np.linspace(0, 1000, 300).round()], ids=len
)
def test_an_evenly_spaced_measurement_stays(read, values, shuffled):
    values = np.random.default_rng(0).permutation(list(values)) if shuffled else np.array(values)
    table = read({"tiefe": values, "x": values % 7 / 3, "y": values > np.median(values)})
    assert table.features.columns == ["tiefe", "x"]
    assert ("'tiefe' taken as measured" in table.how[-1]) == (values.min() >= 0)


def test_a_run_that_starts_late_counts_rows_only_in_their_order(read):
    run, x = np.arange(400, 700), np.arange(300) / 7
    assert read({"n": run, "x": x}).features.columns == ["x"]
    assert read({"n": run, "x": x}, order=["n"]).features.columns == ["n", "x"]
    assert read({"n": np.random.default_rng(0).permutation(run), "x": x}).features.columns == ["n", "x"]


def test_observed_whole_numbers_are_no_counters(read):
    random = np.random.default_rng(0)
    columns = {f"x{top}": random.integers(top, size=300) for top in range(100, 20_000, 100)}
    table = read(columns)
    assert table.features.columns == list(columns) and "--" not in table.how[-1]


def test_a_count_that_starts_again_is_left_out(read):
    assert read({"n": [*range(90), *range(210)], "x": np.arange(300) / 7}).features.columns == ["x"]


def test_a_counter_that_is_mostly_blank_stays_with_a_remark(read):
    table = read({"n": ["" if k % 3 else k for k in range(300)], "x": np.arange(300) / 7})
    assert table.features.columns == ["n", "x"] and "'n' taken as measured" in table.how[-1]


@pytest.mark.parametrize(("name", "form"), [("patient", "P{}"), ("patient_id", "{}")])
def test_an_identifier_that_repeats_links_rows_or_gets_a_remark(read, name, form):
    def visits(people):
        return read({name: [form.format(k % people * 7) for k in range(300)], "x": np.arange(300) / 7})

    assert visits(200).grouped_by == [name] and visits(200).features.columns == ["x"]
    assert f"{name!r} learned from; if one names people" in visits(199).how[-1]
    assert "--group" not in visits(7).how[-1]


def test_text_stays_if_blanks_recur(read):
    n = range(300)
    columns = {"name": [f"N{k % 299}" for k in n], "cabin": [f"C{k}" if k % 2 else "" for k in n], "x": [0.5] * 300}
    assert read(columns).features.columns == ["cabin", "x"]
    n = range(140_000)
    assert read({"code": [f"C{k}" if k % 2 else "" for k in n], "x": [k % 3 for k in n]}).features.columns == ["x"]


def test_a_counter_stays_if_an_amount_wavers_about_a_curve_in_it(read):
    noise, n = np.random.default_rng(0).normal(size=(2, 74)), np.arange(74)
    assert read({"tag": n, "x": noise[0], "y": 3 * np.sin(n / 12) + noise[1]}).features.columns == ["tag", "x"]
    drifting = n / 10 + noise[1]
    for y, kept in ((drifting, ["t", "x"]), (np.sort(drifting), ["x"]), (noise[1], ["x"])):
        assert read({"id": n, "t": n, "x": noise[0], "y": y}).features.columns == kept
        assert read({"": n, "x": noise[0], "y": y}).features.columns == ["x"]


@pytest.mark.parametrize("n_short", [0, 3000])
def test_numerals_too_long_for_a_double_are_categories(read, n_short):
    cells = ["1"] * n_short + [str(2**53 + k % 3) for k in range(30)]
    assert read({"x": cells}).features["x"].to_list() == cells
    assert read({"x": [2**53 - 1, 1] * 5}).schema.features == {"x": "number"}
    assert read({"x": [10**20, 1.5] * 5}).schema.features == {"x": "number"}


def test_identifiers_link_rows_unless_they_link_too_many(read):
    n = range(200)
    table = read(
        {
            "x": [k / 7 for k in n],
            "ticket": [f"T{k // 2}" if k < 20 else "unknown" if k < 60 else f"T{k}" for k in n],
            "cabin": ["C" if k in (1, 2) else f"C{k}" for k in n],
            "shift_id": [k % 2 for k in n],
        },
        ignore=["shift_id"],
    )
    assert table.grouped_by == ["ticket", "cabin"]
    assert sorted(Counter(table.groups).values(), reverse=True)[:10] == [4, *[2] * 8, 1]


def test_other_columns_tell_numbered_classes_from_amounts(read):
    random = np.random.default_rng(0)
    y, noise = random.integers(40, size=1200), random.normal(size=1200)
    assert read({"x": 3 * random.normal(size=40)[y] + noise, "y": y}).schema.task.name == "classification"
    assert read({"x": np.sin(y / 6) + noise, "y": y}).schema.task.name == "regression"
    counts = np.minimum(random.geometric(0.1, 1200) - 1, 39)
    assert read({"x": noise, "y": counts}).schema.task.name == "regression"
    assert read({"x": noise + 3 * (counts > 0), "y": counts}).schema.task.name == "regression"
    with pytest.raises(ValueError, match="0 to 39, which may number classes.*--task"):
        read({"x": noise, "y": y})
    assert read({"x": 30 * random.normal(size=40)[y[:100]] + noise[:100], "y": y[:100]}).schema.task.has_classes
    assert read({"x": [f"k{k}" for k in counts], "y": counts}).schema.task.has_classes
    assert not read({"x": [f"k{k // 8}" for k in y], "y": y}).schema.task.has_classes


@pytest.mark.parametrize("peak", [300, 2500])
def test_counts_that_no_column_explains_are_amounts(read, peak):
    random = np.random.default_rng(0)
    wave = 1 - 0.92 * np.cos(np.arange(30_000) / 12 * np.pi) + random.normal(size=30_000) / 8
    table = read({"rain": random.random(30_000), "y": (peak * wave).clip(0).astype(int)})
    assert table.schema.task.name == "regression" and ("--task" in table.how[-1]) == (peak == 300)


def test_over_a_thousand_numbers_are_classes_only_if_the_columns_show_it(read):
    random, y = np.random.default_rng(0), np.arange(9600) % 1200
    assert read({"x": random.normal(size=1200)[y], "y": y}).schema.task.name == "classification"
    assert read({"x": random.normal(size=9600), "y": y}).schema.task.name == "regression"


def test_many_whole_numbers_taken_as_classes_are_said_to_be(read):
    n = np.arange(300)
    for y, said in ((n % 30, True), (n % 10, False), ([f"k{k % 30}" for k in n], False)):
        assert ("--task regression" in read({"x": n / 7, "y": y}).how[-1]) == said


def test_whole_numbers_taken_as_amounts_are_said_to_be(read):
    random = np.random.default_rng(0)
    x, counts = random.normal(size=1200), np.minimum(random.geometric(0.1, 1200) - 1, 39)
    for y, said in ((counts, True), (counts + 100, True), (counts + x, False), (np.round(1e4 * x), False)):
        assert ("--task classification" in read({"x": x, "y": y}).how[-1]) == said
    assert "--task" not in read({"x": x, "y": counts}, task=REGRESSION).how[-1]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b"] * 20, "classification"),
        ([3, 4, 5, 8] * 10, "classification"),
        ([0.5, 1.5] * 20, "classification"),
        ([0.5, 1.5, 2.5, 3] * 10, "regression"),
        (range(0, 400, 10), "regression"),
    ],
)
def test_the_task_follows_the_target(read, y, task):
    assert read({"x": range(40), "y": y}).schema.task.name == task


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "", "b"], "row 3, column 'y': an empty cell is a missing label"),
        (["EU", "NA", "EU"], "'NA' is a missing label.*--categories"),
        (["1", "0", "1.0"], "both '1' and '1.0'"),
        ([f"name {k}x" for k in range(300)], "300 different labels"),
        ([*range(50), "high"], "row 52, column 'y': 'high' is not a number"),
    ],
)
def test_bad_targets(read, y, message):
    with pytest.raises(ValueError, match=message):
        read({"x": range(len(y)), "y": y})


def test_choosing_rows(read):
    columns = {"x": range(6), "y": ["a", "?", "b", "c", "a", ""]}
    assert read(columns, drop_unlabelled=True).features["x"].to_list() == [0, 2, 3, 4]
    assert read(columns, rows=slice(0, 5), classes=["a,c"]).rows.to_list() == [2, 5, 6]
    assert read({"x": [1, 2], "y": ["EU", "NA"]}, categories=["y"]).targets["y"].to_list() == ["EU", "NA"]


def test_whole_number_labels_are_ordered_as_numbers():
    classes, spellings = classes_of(pl.Series(["+1", "-1", "10", "2"]))
    assert (classes.tolist(), spellings) == ([-1, 1, 2, 10], ["-1", "+1", "2", "10"])
    assert classes_of(pl.Series(["7", "007"]))[0].tolist() == ["007", "7"]


def test_ways_to_name_columns():
    names = ["Age", "a,b", "2", "tag_x", "tag_y"]
    assert find_columns(["age", "a,b", "2", "tag_*"], names, "--ignore") == names
    assert find_columns(["1, 4-5"], names, "--ignore") == ["Age", "tag_x", "tag_y"]
    with pytest.raises(ValueError, match="--ignore: there is no column 'Agee'; did you mean 'Age'"):
        find_columns(["Agee"], names, "--ignore")
    with pytest.raises(ValueError, match="positions run from 1 to 5"):
        find_columns(["0"], names, "--ignore")


def test_new_files_are_read_by_the_schema(read, reread):
    table = read({"size": [1, 2, 3], "code": ["007", "x", "7"]})
    assert reread("extra,CODE,size\nq,007,1\nq,7,\n", table) == [(1, "007"), (None, "7")]
    assert reread("1,007,0\n2,7,1\n", table) == reread("1,007\n2,7\n", table) == [(1, "007"), (2, "7")]
    assert reread("size,code\n1,x\n,\n2,x\n,\n", table) == [(1, "x"), (None, None), (2, "x")]
    with pytest.raises(ValueError, match="missing column 'code'"):
        reread("size,other\n1,2\n", table)
    with pytest.raises(ValueError, match="has 4 where 3 or 2 are expected"):
        reread("1,2,3,4\n5,6,7,8\n", table)


def test_a_blank_line_in_one_column_is_a_row(read, reread):
    assert reread("x\n1\n\n3\n\n", read({"x": [1, 2]})) == [(1,), (None,), (3,)]


def test_text_cannot_become_a_formula():
    labels = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "a;=1", "-1", "+1", "-1.5e3", "<=50K", "-"]
    write_csv([pl.DataFrame({"=name": labels})], stream := io.BytesIO())
    safe = ["'=name", "'=1+1", "'@SUM(A1)", "'-2+3", "'+cmd", "a;'=1", *labels[5:]]
    assert stream.getvalue().decode().splitlines() == safe
