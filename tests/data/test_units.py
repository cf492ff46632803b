"""Numbers that are written with a unit."""

import pickle
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stumpwise
from stumpwise import AdaBoostClassifier, AdaBoostRegressor, AdaBoostRegressorCV, AdditiveRegressor, ScorecardClassifier
from stumpwise.data.inference import learn_schema, merge_schemas
from stumpwise.data.parsing import amount_among

FORMS = {
    "{} kg": 1, "{}kg": 1, "{}.0 km/h": 1, "{},0 m²": 1, "{} m2": 1, "{} sq. ft.": 1, "{}元/㎡": 1, "{} L/100km": 1,
    "{} %": 0.01, "-{} °C": -1, "${}": 1, "-${}.00": -1, "(${})": -1, "R$ {},00": 1, "₹{}": 1, "{} €": 1, "EUR {}": 1,
    "{} USD": 1, "Rs. {} Lakh": 1, "${}k": 1, "{} 000 kr": 1000, "{},000.0 km": 1000, '{}"': 1, "{}A": 1,
    "{} lb-ft": 1, "{} m/s^2": 1,
}  # fmt: skip


def learn(cells):
    return learn_schema(pd.DataFrame({"x": cells}), None, "auto")


@pytest.mark.parametrize("count", [2, 60])
@pytest.mark.parametrize("form", FORMS)
def test_amounts_that_share_a_unit_are_numbers(form, count):
    numbers = np.arange(100, 100 + count).repeat(3)
    cells = [*map(form.format, numbers), "NA", None]
    schema, X = learn(cells)
    assert_allclose(X[:, 0], [*(numbers * FORMS[form]), np.nan, np.nan])
    for table in pl.DataFrame({"x": cells}), pa.table({"x": cells}), np.array(cells, object)[:, None]:
        assert_array_equal(learn_schema(table)[1], X)
        assert_array_equal(schema.encode(table[:1]), X[:1])


@pytest.mark.parametrize(
    "cells",
    [["1 year", "2 years", "3 Years"], ["1m²", "2 ㎡", "3 m2"], ["EUR 1", "2 EUR", "EUR3"], ["$1", "2", "3"]],
)
def test_a_unit_has_several_spellings(cells):
    assert learn([*cells, "0"])[1][:, 0].tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{row}{seat}" for row in range(1, 40) for seat in "ABCD"],
        ["1st", "2nd", "3rd"],
        ["4th", "5th", "6th"],
        ["1 Poor", "2 Fair", "3 Good"],
        ["12", "12a", "14", "14b"],
        [f"{k} {street} St" for k, street in enumerate(["Elm", "Oak", "Main", "High", "Mill", "Park"] * 9, 1)],
        *([form.format(k) for k in range(100, 160)] for form in ("class {}", "S{}", "0{}A", "{}-200", "2{}Q1")),
    ],
)
def test_codes_are_no_amounts(cells):
    assert learn(cells)[0].categories == {0: tuple(sorted(cells))}
    assert amount_among(pl.Series(cells)) is None


@pytest.mark.parametrize(
    ("usual", "other", "unit"),
    [
        ("{} kW", "7 hp", "kW"),
        ("{} mW", "7 MW", "mW"),
        ("{}.5k", "700", "k"),
        ("${}", "€7", r"\$"),
        ("{} m", "7 ms", "m"),
    ],
)
def test_mixed_units_are_named(usual, other, unit):
    with pytest.raises(ValueError, match=f"column 'x', position 50: '{other}' is not in the column's unit, '{unit}'"):
        learn([*map(usual.format, range(1, 51)), other])


@pytest.mark.parametrize("repeats", [1, 9])
def test_a_unit_with_no_number_is_missing(repeats):
    cells = [*(f"{k} bhp" for k in range(1, 41)), " bhp", "null bhp", "nan bhp"]
    assert_array_equal(learn(cells * repeats)[1][:43, 0], [*range(1, 41), np.nan, np.nan, np.nan])


def test_a_schema_that_was_pickled_without_units_has_none():
    schema = learn(["1", "2"])[0]
    del vars(schema)["units"]
    assert pickle.loads(pickle.dumps(schema)).encode([["3"]]).tolist() == [[3]]


def test_mixed_units_that_repeat_are_named_and_stay_categories():
    with pytest.warns(UserWarning, match="column 'x' has both '6 months' and '1 year', which do not share a unit"):
        schema, _ = learn(["3 months", "6 months", "1 year"] * 9)
    assert schema.categories == {0: ("1 year", "3 months", "6 months")}


def test_partitions_must_share_the_unit():
    kilos, pounds, bare = (learn([f"1{unit}", f"2{unit}"])[0] for unit in (" kg", " lb", ""))
    assert merge_schemas([bare, kilos]).units == {0: "kg"}
    with pytest.raises(ValueError, match="'x' is written with 'kg' in one partition and 'lb' in another"):
        merge_schemas([kilos, pounds])


@pytest.mark.parametrize("name", ["model.json", "card.csv"])
def test_a_saved_model_keeps_to_its_unit(name, tmp_path):
    power = np.arange(400) % 100
    X = pd.DataFrame({"top power": [f"{k} kW" for k in power]})
    ScorecardClassifier(bad=True, random_state=0).fit(X, power > 60).save(tmp_path / name)
    model = stumpwise.load(tmp_path / name)
    for cells in ["9 kW", "95kW"], ["9", "95"], [9, 95]:
        assert model.predict(pd.DataFrame({"top power": cells})).tolist() == [False, True]
    with pytest.raises(ValueError, match="'top power', position 0: '95 hp' is not in the column's unit, 'kW'"):
        model.predict(pd.DataFrame({"top power": ["95 hp"]}))


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
@pytest.mark.parametrize(
    ("form", "other"), [("{} years", "5 days"), ("{}元/㎡", "5元"), ("EUR {}", "USD 5"), ("{}m", "5m2"), ("{}'", '5"')]
)
def test_a_query_reads_the_unit_and_no_other(connect, form, other, tmp_path):
    cells = [*map(form.format, range(2, 40)), form.format(1).removesuffix("s")]
    cells += [form.format("nan")] * form.startswith("{")
    X = pd.DataFrame({"x": cells})
    model = AdaBoostRegressor(random_state=0).fit(X, [*range(2, 40), 1, 99][: len(X)])
    model.export(tmp_path / "model.sql")
    query = (tmp_path / "model.sql").read_text("utf-8")
    with closing(connect(":memory:")) as database:
        database.execute("CREATE TABLE data (x TEXT)")
        database.executemany("INSERT INTO data VALUES (?)", [[cell] for cell in cells])
        assert_allclose(sorted(row[0] for row in database.execute(query).fetchall()), sorted(model.predict(X)))
        database.execute("INSERT INTO data VALUES (?)", [other])
        with pytest.raises((sqlite3.Error, duckdb.Error), match="x is not a number"):
            database.execute(query).fetchall()


def test_a_regressor_takes_amounts():
    X, y = np.arange(60.0)[:, None], [f"{700 + k}.5 kg" for k in range(60)]
    expected = AdaBoostRegressor(random_state=0).fit(X, np.arange(60) + 700.5).predict(X)
    assert_array_equal(AdaBoostRegressor(random_state=0).fit(X, y).predict(X), expected)
    with pytest.raises(ValueError, match="'y', position 59: '3 lb' is not in the column's unit, 'kg'"):
        AdaBoostRegressor().fit(X, [*y[:-1], "3 lb"])
    with pytest.raises(ValueError, match="y is missing .* at position 59"):
        AdaBoostRegressor().fit(X, [*y[:-1], "NA"])


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostRegressor(early_stopping=True, scoring="r2"),
        AdaBoostRegressorCV(n_estimators=5, max_depth=2, cv=2, scoring="neg_mean_absolute_error"),
        AdditiveRegressor(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_amounts_are_scored_as_their_numbers(model):
    X, numbers = np.arange(90.0)[:, None] % 31, np.arange(90) % 31 + np.arange(90) % 7
    scores = [model.set_params(random_state=0).fit(X, y).score(X, y) for y in (numbers, [f"{k} kg" for k in numbers])]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize("form", ["{} kg", "< {} mg/dL", "{} ft 3 in", "{}h 30m"])
def test_the_classifier_names_the_mistake(form):
    y = [form.format(700 + k // 3) for k in range(120)]
    with pytest.warns(UserWarning, match=f"40 classes, which look like amounts, such as '{form.format(720)}'"):
        AdaBoostClassifier(n_estimators=1).fit(np.arange(120.0)[:, None], y)
