"""Counts, --exposure, --monotonic and dates at the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

import stumpwise


@pytest.fixture
def policies(cli):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": random.uniform(18, 80, 3000).round(1), "years": random.uniform(0.05, 1, 3000).round(3)}
    )
    table["claims"] = random.poisson(table.years * np.exp(-(table.age - 18) / 25))
    table.to_csv("policies.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("sizes", "task"),
    [
        ([2700, 280, 18, 2], "regression"),
        ([2900, 95, 5], "regression"),
        ([400, 800, 800, 500, 300, 100, 40, 0, 3], "regression"),
        ([700, 200, 100], "classification"),
        ([164, 55, 36, 35, 13], "classification"),
        ([900, 100, 700, 5], "classification"),
        ([0, 900, 100, 5], "classification"),
        ([2990, 10], "classification"),
    ],
)
def test_counts_that_thin_out_are_amounts(result_of, sizes, task):
    y = np.repeat(np.arange(len(sizes)), sizes)
    pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(y)) + y, "y": y}).to_csv("t.csv", index=False)
    result = result_of("fit t.csv --no-search --n-estimators 2")
    assert result["task"] == task
    assert any("--task classification" in phrase for phrase in result["data"]["read_as"]) == (task == "regression")


@pytest.mark.parametrize("options", ["", "--additive", "--additive --loss poisson", "--no-search --learning-rate 0.1"])
def test_exposure_gives_the_model_of_the_rate(cli, result_of, policies, options):
    fitted = result_of(f"fit policies.csv --exposure years --monotonic age=down --model m.json {options}")
    model, rates = stumpwise.load("m.json"), policies.claims / policies.years
    predicted = model.predict(policies[["age"]])
    assert predicted @ policies.years == pytest.approx(policies.claims.sum(), rel=0.01)
    assert np.diff(predicted[policies.age.argsort()]).max() <= 0
    assert fitted["power"] == 1 and fitted["deviance"] < 0.95 * fitted["baseline"]["deviance"]
    result = result_of("evaluate m.json policies.csv --report r.html")
    assert result["deviance"] == pytest.approx(mean_poisson_deviance(rates, predicted, sample_weight=policies.years))
    assert sum(tenth["rows"] for tenth in result["tenths"]) == 3000
    assert result["tenths"][-1]["actual"] > 4 * result["tenths"][0]["actual"]
    printed = cli("evaluate m.json policies.csv").stdout
    assert "Poisson deviance" in printed and "tenth, by prediction" in printed
    assert "Poisson deviance" in Path("r.html").read_text("utf-8")
    assert float(cli("predict m.json -", input="age\n30\n").stdout.split()[1]) == pytest.approx(0.62, rel=0.25)


def test_the_printed_options_repeat_the_model_and_more_rounds_read_the_exposure(cli, result_of, policies):
    line = "fit policies.csv --exposure years --test-size 0"
    options = result_of(f"{line} --monotonic age=down --model m.json")["options"]
    cli(f"{line} {options} --model again.json")
    assert cli("predict m.json policies.csv").stdout == cli("predict again.json policies.csv").stdout
    longer = result_of("fit policies.csv --continue m.json")["training"]
    assert longer["mean_prediction"] == pytest.approx(policies.claims.sum() / policies.years.sum())


@pytest.mark.parametrize(
    ("years", "claims", "message"),
    [(-1, 0, "is not an exposure"), (None, 0, "is not an exposure"), (0, 1, "is no exposure, yet 'claims' is not 0")],
)
def test_a_wrong_exposure_is_named(cli, error_of, policies, years, claims, message):
    policies.loc[4, ["years", "claims"]] = 0, 0
    policies.to_csv("zero.csv", index=False)
    cli("fit zero.csv --exposure years --additive --model m.json")
    assert "nan" not in cli("evaluate m.json zero.csv").stdout
    policies.loc[4, ["years", "claims"]] = years, claims
    policies.to_csv("wrong.csv", index=False)
    for line in ("fit wrong.csv --exposure years", "evaluate m.json wrong.csv"):
        assert message in error_of(line)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--exposure years --weight age", "--weight cannot be used with --exposure"),
        ("--exposure years --task classification", "--exposure needs one target"),
        ("--loss poisson", "--loss poisson is for --additive; for trees, give --algorithm"),
        ("--additive --algorithm R2", "--algorithm cannot be used with --additive"),
        ("--additive --algorithm gamma", "'tweedie' allows zeros"),
    ],
)
def test_options_that_conflict(error_of, policies, options, message):
    assert message in error_of(f"fit policies.csv {options}")


def test_numbered_shops_over_time(cli):
    random, (week, shop) = np.random.default_rng(0), np.divmod(np.arange(30 * 110), 30)
    sales = random.uniform(200, 2000, 30)[shop] * (1 + 0.5 * (week % 52 < 4) + 0.05 * random.normal(size=len(shop)))
    dates = pd.Timestamp("2020-01-03") + pd.to_timedelta(7 * week, "D")
    pd.DataFrame({"shop": shop + 1, "week": dates, "sales": sales.round(2)}).to_csv("sales.csv", index=False)
    printed = cli("fit sales.csv --order week --model m.json").stdout
    assert "week (day of month, time of year)" in printed and "shop: whole numbers in whose order" in printed
    assert "R² 0.9" in printed and stumpwise.load("m.json").model_.schema.numbered == {0}
    assert len(cli("predict m.json -", input="shop,week\n7.0,2023-01-06\n99,2023-01-06\n").stdout.split()) == 3
    assert "whole numbers in whose order" not in cli("fit sales.csv --keep shop --additive").stdout
