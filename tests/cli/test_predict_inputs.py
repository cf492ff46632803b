"""predict gives every row an answer, and reads each cell as the user meant it or says why it cannot."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from export.runtimes import RUNTIMES, assert_agrees

import stumpwise


@pytest.fixture
def answers(cli):
    """Trains on a table in which `size` above 1,000 means big, and predicts for a text."""
    rows = "".join(f"{['Paris', 'Lyon'][k % 2]},{k},{100 * k},{'big' if k > 10 else 'small'}\n" for k in range(20))
    cli("fit - --no-search --model m.json", input="city,age,size,y\n" + rows)
    return lambda text, options="": cli(f"predict m.json - {options}", input=text).stdout.split()[1:]


@pytest.mark.parametrize("first", ["Paris,,\n", "Rome,,\n", ",,\n", "Paris,3,\n,,\n"])
@pytest.mark.parametrize("options", ["", "--no-header"])
def test_a_first_row_with_few_cells_is_no_title(answers, first, options):
    assert len(answers(first + "Lyon,3,300\nParis,15,1500\n", options)) == 2 + first.count("\n")


@pytest.mark.parametrize("title", ["Our towns\n", "Our towns,,\n,,\n", "Exported,today,\n,,\n"])
def test_a_title_gets_no_prediction(answers, title):
    assert answers(title + "Lyon,3,300\nParis,15,1500\n") == ["small", "big"]


@pytest.mark.parametrize("gap", ["NA", "?", "NaN", "-999", "unknown"])
def test_last_rows_of_missing_values_are_no_padding(cli, gap):
    cli("fit - --no-search --model m.json --missing -999 --missing unknown", input="a,b,y\n1,2,p\n3,4,q\n")
    assert len(cli("predict m.json -", input=f"a,b\n1,2\n{gap},{gap}\n{gap},{gap}\n,\n").stdout.split()) == 1 + 3


def test_a_stated_decimal_mark_is_not_overruled(cli, error_of):
    Path("t.csv").write_text('a,y\n"1,500",p\n"2,000",p\n"2,50",q\n"3,000",q\n')
    assert "'2,50' is not a number" in error_of("fit t.csv --no-search --decimal .")


def test_one_cell_does_not_overrule_the_rest_of_the_file(cli, error_of):
    Path("t.csv").write_text('a,b,y\n"1,500",1.5,p\n"2,000",2.5,p\n"2,50",3.5,q\n"3,000",4.5,q\n')
    assert "may have a decimal mark or a thousands mark" in error_of("fit t.csv --no-search")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_stated_decimal_mark_holds_in_every_format(cli, name):
    cli("fit - --no-search --model m.json", input="a,b,y\n1,1,low\n5,1,low\n2000,1,high\n")
    table = pd.DataFrame({"a": ["2.500", "1.000.000"], "b": [1.5, 2.25]})
    table.to_excel(name, index=False) if name.endswith("xlsx") else table.to_parquet(name)
    assert cli(f"predict m.json {name} --decimal ,").stdout.split()[1:] == ["high", "high"]


def test_truth_values_have_many_spellings(cli, error_of):
    cli("fit - --no-search --model m.json", input="member,y\ntrue,in\nfalse,out\ntrue,in\n")
    assert cli("predict m.json -", input="member\nf\n0.0\nNo\nT\n1\n").stdout.split()[1:] == ["out"] * 3 + ["in"] * 2
    Path("t.csv").write_text("member\ntrue\nFALSCH\n")
    assert "row 3, column 'member': 'FALSCH' is not true or false" in error_of("predict m.json t.csv")


@pytest.mark.parametrize("date", ["15-Mar-23", "15.03.23", "2023-03-15 00:00:00 UTC"])
def test_more_spellings_of_a_date(cli, date):
    cli("fit - --no-search --model m.json", input="day,y\n2023-03-14,a\n2023-03-15,b\n2023-03-16,c\n")
    assert cli("predict m.json -", input=f"day\n{date}\n").stdout.split()[1:] == ["b"]


@pytest.mark.parametrize("run", RUNTIMES)
@pytest.mark.parametrize("with_text", [False, True])
def test_numbers_that_stand_for_missing_do_so_in_python_and_in_exports(cli, run, with_text, tmp_path):
    X = pd.DataFrame({"v": np.tile([-999.0, 1, 2, 3], 9)} | ({"w": ["a", "b", "c"] * 12} if with_text else {}))
    X.assign(y=np.tile(list("qppq"), 9)).to_csv("t.csv", index=False)
    cli("fit t.csv --no-search --missing -999 --model m.json")
    model = stumpwise.load("m.json")
    assert model.predict(X).tolist() == list("qppq") * 9
    assert_agrees(run, model, X, tmp_path)


def test_what_would_be_misread_is_refused(cli, error_of):
    cli("fit iris.csv --no-search --model m.json")
    assert "predictions are plain CSV" in error_of("predict m.json iris.csv -o out.xlsx")
    assert "takes a file's name" in error_of("evaluate m.json iris.csv --json --report -")
    Path("t.csv").write_text("a,^y$\n1,p\n2,q\n")
    assert "rename '^y$'" in error_of("fit t.csv")
