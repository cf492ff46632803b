"""Text in a data frame means what it means in a file."""

import datetime
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from stumpwise import AdaBoostClassifier
from stumpwise.data.inference import extend_schema, learn_schema, merge_schemas
from stumpwise.io.options import Choices
from stumpwise.io.training_table import read_training

TABLES = {
    "pandas": pd.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "bytes": lambda columns: pl.DataFrame(columns).cast(pl.Binary),
    "array": lambda columns: np.array([*columns.values()], object).T,
    "strings": lambda columns: np.array([*columns.values()]).T,
    "lists": lambda columns: [list(row) for row in zip(*columns.values(), strict=True)],
}
WORDS = ["the", "cat", "sat", "on", "a", "mat", "café", "cafe\u0301", "win", "now"]
CELLS = {
    "whole": lambda draw: str(draw.randrange(-50, 50)),
    "fraction": lambda draw: f" {draw.random():.2f}",
    "money": lambda draw: f"${draw.random() * 1e5:,.2f}",
    "share": lambda draw: f"{draw.randrange(100)}%",
    "code": lambda draw: f"{draw.randrange(12):03}",
    "rooms": lambda draw: draw.choice(["1", "2", "3+"]),
    "truth": lambda draw: draw.choice(["true", "FALSE", "True"]),
    "word": lambda draw: draw.choice(["red", " red", "sea green", "None"]),
    "accented": lambda draw: draw.choice(WORDS[6:9]),
    "day": lambda draw: f"{draw.randrange(1, 29)}/{draw.randrange(1, 13)}/2024",
    "early day": lambda draw: f"0{draw.randrange(1, 9)}/03/2024",
    "moment": lambda draw: f"2024-02-{draw.randrange(10, 29)}T10:30:00+01:00",
    "sentence": lambda draw: " ".join(draw.choices(WORDS, k=9)),
    "plain sentence": lambda draw: " ".join(draw.choices(WORDS[:6], k=9)),
}


def learn(cells, **others):
    return learn_schema(pd.DataFrame({"x": cells, **others}), None, "auto")


def dense(X):
    return X.toarray() if hasattr(X, "toarray") else X


@pytest.mark.parametrize(("seed", "table"), list(enumerate(TABLES)))
def test_a_table_of_text_is_read_as_its_csv_is(seed, table, tmp_path):
    draw = random.Random(seed)
    gaps = ["", " ", "?", "NA", "n/a", "NULL"]
    columns = {
        name: [draw.choice(gaps) if draw.random() < 0.15 else cell(draw) for _ in range(60)]
        for name, cell in CELLS.items()
    }
    pl.DataFrame(columns).with_columns(y=pl.int_range(60) % 2).write_csv(tmp_path / "table.csv")
    file = read_training(tmp_path / "table.csv", Choices(keep=list(columns)))
    expected, matrix = learn_schema(file.features, None, ["sentence", "plain sentence"])
    kinds = [kind.replace("boolean", "category") for kind in file.schema.features.values()]
    assert kinds == ["number"] * 4 + ["category"] * 5 + ["datetime"] * 3 + ["text"] * 2

    X = TABLES[table](columns)
    schema, found = learn_schema(X, None, "auto")
    assert (schema.categories, schema.times, schema.words) == (expected.categories, expected.times, expected.words)
    for encoded in (found, schema.encode(X), schema.encode(file.features)):
        assert_array_equal(dense(encoded), dense(matrix))
    for row in range(3):
        assert_array_equal(dense(schema.encode(X[row : row + 1])), dense(matrix)[[row]])


def test_the_telco_file_through_read_csv(data_file):
    X = pd.read_csv(data_file("tables/telco_churn.csv.gz"), dtype=str, keep_default_na=False)
    schema, _ = learn_schema(X, None, "auto")
    kinds = read_training(data_file("tables/telco_churn.csv.gz")).schema.features
    assert "number" in kinds.values()
    assert {name: schema.kind(schema.names.index(name)) for name in kinds} == kinds


def test_the_decimal_mark_and_the_order_of_dates_are_kept():
    schema, X = learn(["1.500", "2.250"], y=["1,5", "2"], day=["01/02/2024", "01/13/2024"])
    assert X[:, :2].tolist() == [[1500, 1.5], [2250, 2]]
    new = pd.DataFrame({"x": ["3.000"], "y": ["1,250"], "day": ["03/04/2024"]})
    march_4 = datetime.datetime(2024, 3, 4, tzinfo=datetime.UTC).timestamp()
    assert schema.encode(new)[:, :3].tolist() == [[3000, 1.25, march_4]]
    with pytest.raises(ValueError, match="column 'day', position 0: '13/04/2024' is not a date with the month first"):
        schema.encode(new.assign(day="13/04/2024"))


def test_typed_numbers_prove_the_point_and_are_never_parsed_again():
    assert learn(["1,500", "2,250"], y=[0.5, 1.25])[1][:, 0].tolist() == [1500, 2250]
    assert learn(pd.Series([1.234, "2,5", None, "3,75"], dtype=object))[1][[0, 1, 3], 0].tolist() == [1.234, 2.5, 3.75]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ([*map(str, range(60)), "oops"], "position 60: 'oops' is not a number.*categorical_features"),
        (["1,500", "2,250"], "position 0: '1,500' .and 1 more. may have a decimal mark"),
        (["01/02/2024", "03/04/2024"], "position 0: '01/02/2024' .and 1 more. may have the day or the month first"),
    ],
)
def test_doubtful_cells_are_named(cells, problem):
    with pytest.raises(ValueError, match=f"column 'x', {problem}"):
        learn(cells)


SENTENCES = [f"we {verb} it on day {k} of the week" for k in range(20) for verb in ("loved", "hated")]


@pytest.mark.parametrize("cells", [["1", "2", "NA", " 2"], SENTENCES], ids=["numerals", "sentences"])
def test_a_declaration_wins_and_its_values_are_literal(cells):
    tables = [
        (pd.DataFrame({"x": pd.Categorical(cells)}), None),
        (pl.DataFrame({"x": pl.Series(cells, dtype=pl.Enum(sorted(cells)))}), None),
        (pa.table({"x": pa.array(cells).dictionary_encode()}), None),
        (pd.DataFrame({"x": cells}), ["x"]),
    ]
    for X, declared in tables:
        assert learn_schema(X, declared, "auto")[0].categories == {0: tuple(sorted(cells))}


@pytest.mark.parametrize(
    ("choice", "texts"), [("auto", [0]), (None, []), ("b", [1]), (["a", 1], [0, 1]), ([False, True], [1])]
)
def test_text_features(choice, texts):
    X = pd.DataFrame({"a": SENTENCES, "b": ["so good", "so bad"] * 20})
    assert list(learn_schema(X, None, choice)[0].words) == texts


def test_wrong_text_features_are_named():
    X = pd.DataFrame({"a": SENTENCES})
    with pytest.raises(ValueError, match="text_features names 'b'"):
        learn_schema(X, None, ["b"])
    with pytest.raises(ValueError, match="both name 'a'"):
        learn_schema(X, ["a"], [0])


def test_new_sentences_are_told_apart_by_their_words():
    model = AdaBoostClassifier().fit(pd.DataFrame({"a": SENTENCES}), [1, 0] * 20)
    assert model.predict(pd.DataFrame({"a": ["Hated that", "they loved us"]})).tolist() == [0, 1]


def test_polars_is_not_imported_for_numbers_or_plain_words():
    script = """
import sys, pandas as pd, pyarrow as pa
from stumpwise.data.inference import learn_schema
for X in pd.DataFrame({"a": [1.5, 2] * 3, "b": ["x", " y"] * 3}), pa.table({"a": [1.5, 2]}):
    learn_schema(X, None, "auto")[0].encode(X)
assert "polars" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_more_rows_add_only_the_categories_that_are_new():
    schema, _ = learn(["a", "3", "b"] * 3)
    schema, X = extend_schema(schema, pd.DataFrame({"x": [" a", "3.0", " c", "NA"]}))
    assert schema.categories == {0: ("3", "a", "b", "c")}
    assert_array_equal(X[:, 0], [1, 0, 3, np.nan])


@pytest.mark.parametrize(
    "parts",
    [
        (["1,5", "2"], ["", "NA"], ["3", "4"]),
        ([None, None], ["a", " b"], ["c", "a"]),
        (["?", "?"], ["13/01/2024", "02/01/2024"], ["2024-05-01"]),
        (["true", "false"], ["true", "false", "maybe"]),
    ],
)
def test_the_schemas_of_parts_merge_into_that_of_the_whole(parts):
    schemas = [learn(cells)[0] for cells in parts]
    whole = learn([cell for cells in parts for cell in cells])[0]
    assert merge_schemas(schemas) == whole
    assert merge_schemas([merge_schemas(schemas[:1]), merge_schemas(schemas[:0:-1])]) == whole


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ((["10", "20"], ["01", "20"]), "holds a category in one partition and a number in another"),
        ((["1,5"], ["1.500"]), "is written with ',' in one partition and '.' in another"),
        ((["13/01/2024"], ["01/13/2024"]), "is written with 'dmy'"),
        ((SENTENCES,), "holds free text"),
    ],
)
def test_parts_that_disagree_name_the_column(parts, problem):
    with pytest.raises(ValueError, match=f"column 'x' {problem}"):
        merge_schemas([learn(cells)[0] for cells in parts])


def test_numerals_too_long_for_a_double_stay_apart():
    codes = np.arange(200) % 4
    X = pd.DataFrame({"account": [str(10**19 + k) for k in codes.tolist()]})
    assert AdaBoostClassifier().fit(X, codes % 2).score(X, codes % 2) == 1


@pytest.mark.parametrize("table", ["pandas", "objects", "arrow-backed", "polars", "arrow", "array", "lists"])
def test_na_beside_real_nulls_is_a_value(table):
    make = TABLES[table]
    schema, X = learn_schema(make({"region": ["NA", "EU", None, ""] * 3, "amount": ["NA", "1", None, "2"] * 3}))
    assert schema.categories == {0: ("EU", "NA")}
    assert_array_equal(X[:4].T, [[1, 0, np.nan, np.nan], [np.nan, 1, np.nan, 2]])
    assert_array_equal(schema.encode(make({"region": ["NA"], "amount": ["NA"]})), [[1, np.nan]])


@pytest.mark.parametrize(
    "form", ["%b-%Y", "%b %Y", "%B %Y", "%B, %Y", "%b%Y", "%Y-%m", "%Y/%m", "%m/%Y", "%YM%m", "%Y %b", "%Y年%m月"]
)
def test_a_month_is_its_first_day(form):
    months = pd.date_range("2010-01-01", periods=30, freq="MS")
    schema, X = learn([month.strftime(form) for month in months])
    assert schema.times == {0: "datetime"}
    assert X[:, 0].tolist() == [month.timestamp() for month in months]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2013)],
        [f"2020-{week:02}" for week in range(1, 53)],
        ["4711-01", "4711-02"],
        ["Marathon 2015", "Mayor 2016"],
        ["Sep-15", "Oct-15"],
    ],
)
def test_seasons_weeks_and_part_numbers_are_no_months(cells):
    assert learn(cells)[0].kind(0) == "category"
