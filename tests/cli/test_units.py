"""Amounts with a unit, and ordered categories, on the command line."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stumpwise
from stumpwise.io.options import ReadOptions
from stumpwise.io.training_table import read_training

QUICK = "--no-search --n-estimators 20"


@pytest.fixture
def cars(cli):
    power = np.random.default_rng(0).uniform(40, 200, 400).round(2)
    table = pd.DataFrame({"power": [f"{x} kW" for x in power], "price": [f"{x * 100:.0f}元/㎡" for x in power]})
    table.to_csv("cars.csv", index=False)
    return table


@pytest.mark.parametrize("trained_by", ["command", "python"])
def test_a_model_keeps_to_its_units(cars, cli, result_of, error_of, trained_by):
    if trained_by == "command":
        cli(f"fit cars.csv {QUICK} --model m.json")
    else:
        stumpwise.AdaBoostRegressor(random_state=0).fit(cars[["power"]], cars.price).save("m.json")
    model = stumpwise.load("m.json")
    assert 0.99 < result_of("evaluate m.json cars.csv")["r2"] == pytest.approx(model.score(cars[["power"]], cars.price))
    cars[["power"]].to_csv("new.csv", index=False, header=False)
    assert_allclose(
        list(map(float, cli("predict m.json new.csv --no-header").stdout.split()[1:])), model.predict(cars[["power"]])
    )
    cars.rename(columns=str.upper).to_csv("more.csv", index=False)
    cli("fit more.csv --continue m.json --model more.json")
    assert stumpwise.load("more.json").model_.schema.units == {0: "kW"}

    for column, own, other in ("power", "kW", "hp"), ("price", "元/㎡", "万"):
        changed = cars.assign(**{column: cars[column].str.replace(own, other)})
        changed.to_csv("other.csv", index=False)
        problem = rf"{other}' (and 399 more) is not in the column's unit, '{own}'"
        assert problem in error_of("evaluate m.json other.csv")
        assert problem in error_of("fit other.csv --continue m.json")
        with pytest.raises(ValueError, match=f"is not in the column's unit, '{own}'"):
            model.score(changed[["power"]], changed.price)


@pytest.mark.parametrize(("column", "unit"), [("power", "kW"), ("price", "元/㎡")])
def test_mixed_units_are_named(cars, error_of, column, unit):
    cars.loc[7, column] = "74 bhp"
    cars.to_csv("cars.csv", index=False)
    assert f"row 9, column '{column}': '74 bhp' is not in the column's unit, '{unit}'" in error_of("fit cars.csv")


def test_amounts_show_the_files_decimal_mark_and_can_be_missing(tmp_path):
    rows = ["74,5 kW;1.500 km;2,5 t", "nan kW;2.000 km;3,5 t", "80 kW;900 km;-999 t", "9 kW;9 km;1 t"]
    (tmp_path / "t.csv").write_text("\n".join(["power;range;load", *rows]))
    table = read_training(tmp_path / "t.csv", options=ReadOptions(missing=("-999",)))
    assert table.features.rows() == [(74.5, 1500), (None, 2000), (9, 9)]
    assert table.targets["load"].to_list() == [2.5, 3.5, 1]


def test_a_few_amounts_are_classes_as_a_few_numbers_are(cars, cli):
    cars.assign(price=np.where(cars.power.str.startswith("1"), "36 months", "60 months")).to_csv("t.csv", index=False)
    cli(f"fit t.csv {QUICK} --model m.json")
    assert set(cli("predict m.json t.csv").stdout.splitlines()[1:]) == {"36 months", "60 months"}


def test_a_card_follows_the_order_in_a_parquet_file(cli):
    codes = np.arange(900) % 3
    grade = pd.Categorical.from_codes(codes, ["low", "fair", "high"], ordered=True)
    late = np.random.default_rng(0).random(900) < 0.1 + 0.3 * codes
    pd.DataFrame({"grade": grade, "late": late}).to_parquet("t.parquet")
    cli("fit t.parquet --card card.csv --bad true --monotonic grade=up")
    bins = pd.read_csv("card.csv").query("column == 'grade'")["bin"].tolist()
    assert bins == ['is "low"', 'is "fair"', 'is "high"', "missing or new"]
