"""--keep copies ids beside the results, as they were written."""

import csv
import io
import sqlite3
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

IDS = ["007", "12345678901234567890", "1e5", "1.50", "NA", "-999", "", 'a "b", c', "名\n字", "x  y "]


@pytest.fixture(autouse=True)
def new(cli):
    cli("fit iris.csv --no-search --n-estimators 5 --missing -999 --model m.json")
    frame = pd.read_csv("iris.csv", dtype=str)[::15].assign(id=IDS, petal_width="1.50")
    frame.to_csv("new.csv", index=False)
    return frame


def cells(text):
    return list(csv.reader(io.StringIO(text)))


def test_ids_and_features_are_copied_as_written_and_change_no_prediction(cli):
    plain = cells(cli("predict m.json new.csv --proba").stdout)
    header, *rows = cells(cli("predict m.json new.csv --proba --keep ID,4").stdout)
    assert header == ["id", "petal_width", *plain[0]]
    assert rows == [[own, "1.50", *answers] for own, answers in zip(IDS, plain[1:], strict=True)]


def test_typed_ids_keep_every_digit(cli, new):
    pl.from_dict(new.to_dict("list")).with_columns(id=2**62 + pl.int_range(10)).write_parquet("new.parquet")
    assert [row[0] for row in cells(cli("predict m.json new.parquet --keep id").stdout)[1:]] == [
        str(2**62 + k) for k in range(10)
    ]


def test_a_formula_stays_text(cli, new):
    new.assign(id="=1+1").to_csv("new.csv", index=False)
    assert cells(cli("predict m.json new.csv --keep id").stdout)[1][0] == "'=1+1"


def test_explain_shows_them(cli, result_of, new):
    new.assign(species=["?", "rose", *new.species[2:]], id=[*IDS[:-1], "<b>"]).to_csv("new.csv", index=False)
    command = "explain m.json new.csv --keep id --drop-unknown"
    hardest = result_of(command)["hardest"]
    assert {row["line"]: row["kept"]["id"] or "" for row in hardest} == dict(enumerate([*IDS[2:-1], "<b>"], 4))
    assert "1.50" in cli(f"{command} --report r.html --show-rows").stdout
    assert "&lt;b&gt;" in Path("r.html").read_text("utf-8")
    assert cli("explain m.json new.csv --keep id --row 1").stdout.startswith("id: 007\n")
    written = cells(cli("explain m.json new.csv --keep id --contributions -").stdout)
    assert [row[:2] for row in written[:5]] == [["id", "line"], *[["007", "2"]] * 3, [IDS[1], "3"]]


def test_a_query_returns_them(cli, new):
    cli("export m.json m.sql --keep id,species")
    database = sqlite3.connect(":memory:")
    new.astype(dict.fromkeys(new.columns[:4], float)).to_sql("data", database)
    found = [list(row[:3]) for row in database.execute(Path("m.sql").read_text())]
    database.close()
    assert found == cells(cli("predict m.json new.csv --keep id,species").stdout)[1:]


def test_what_cannot_be_kept(error_of, new):
    new.assign(prediction=1).to_csv("new.csv", index=False)
    assert "--keep: there is no column 'idd'; did you mean 'id'" in error_of("predict m.json new.csv --keep idd")
    assert "has a column 'prediction' of its own" in error_of("predict m.json new.csv --keep prediction")
