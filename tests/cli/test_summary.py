"""What `fit` leads with."""

import re

import numpy as np
import pandas as pd
import pytest

import stumpwise
from stumpwise.cli.fit_summary import merge_stumps
from stumpwise.tree.predictor import Predictor


@pytest.fixture
def orders():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=1000), "shop": random.choice(list("abcd"), 1000)})
    frame["amount"] = frame["size"] + (frame.shop == "a") + random.normal(size=1000)
    frame.loc[::9, "size"] = np.nan
    return frame.assign(y=np.where(frame.amount > 2.2, "yes", "no"))


def test_the_score_and_its_baseline_come_first_and_trees_not_at_all(cli, orders):
    orders.to_csv("t.csv", index=False)
    text = cli("fit t.csv --ignore amount --no-search --max-depth 3 --model m.json").stdout
    _, score, columns, *_ = text.split("\n\n")
    assert re.match(r"On 200 rows held out.*\n  baseline: always answering no gives accuracy 9\d", score)
    assert [line.split()[0] for line in columns.splitlines()[1:]] == ["size", "shop"]
    assert " then " not in text and "gives the answer away" not in text
    share = (orders.y == "no").mean()
    assert f"always answering no gives accuracy {share:.2%}" in cli("evaluate m.json t.csv").stdout


@pytest.mark.parametrize(
    ("leak", "target"),
    [
        (lambda t: t.amount, "y"),
        (lambda t: t["size"].fillna(0).where(t.y == "yes"), "y"),
        (lambda t: t.shop + t.y, "y"),
        (lambda t: t.amount * 1.2, "amount"),
    ],
    ids=["threshold", "missing", "category", "regression"],
)
@pytest.mark.parametrize("model", ["--no-search", "--additive"])
def test_a_column_that_gives_the_target_away_is_named(cli, result_of, orders, leak, target, model):
    pd.concat([orders[["size", "shop", target]], leak(orders).rename("leak")], axis=1).to_csv("t.csv", index=False)
    found = result_of(f"fit t.csv --target {target} {model} --test-size 0.4")["giveaway"]
    assert found["column"] == "leak" and found["score"] > 0.95
    assert result_of(f"fit t.csv --target {target} {model} --test-size 0.4 --ignore leak")["giveaway"] is None


@pytest.mark.parametrize(("target", "share"), [("lost", 0.2), ("lost", 0.01), ("loss", 0.8)])
def test_columns_that_give_the_target_away_together_are_named(cli, result_of, target, share):
    random = np.random.default_rng(0)
    lent, lost = random.integers(1, 9, 3000) * 100, random.random(3000) < share
    repaid = np.where(lost, lent * random.integers(1, 3, 3000) / 4, lent)
    answer = lost if target == "lost" else lent - repaid + random.random(3000)
    pd.DataFrame({"lent": lent, "repaid": repaid, target: answer}).to_csv("t.csv", index=False)
    command = "fit t.csv --no-search --max-depth 6"
    found = result_of(command)["giveaway"]
    assert found["column"] is None and sorted(found["columns"]) == ["lent", "repaid"] and found["score"] > 0.99
    assert "together may give the answer away" in cli(command).stdout
    assert result_of(f"{command} --ignore repaid")["giveaway"] is None


@pytest.mark.parametrize(
    "options",
    ["--target y", "--target y --algorithm real", "--target shop", "--target shop --algorithm logit",
     "--target shop --multi-class ovr", "--target amount --ignore y --algorithm squared --max-depth 1"],
)  # fmt: skip
def test_merged_stumps_are_the_same_sum(cli, orders, options):
    orders.assign(amount=orders.amount.round(0) + 0.5, size=orders["size"].round()).to_csv("t.csv", index=False)
    text = cli(f"fit t.csv {options} --no-search --model m.json").stdout
    model = stumpwise.load("m.json").model_
    merged, repeats = merge_stumps(model)
    X = model.schema.encode(pd.read_csv("t.csv")[list(model.schema.names)])
    total = model.link.base + sum(stump.votes(X).as_scores(len(model.link.base)) for stump in merged.learners)
    np.testing.assert_allclose(total, Predictor(model).raw_scores(X), atol=1e-9)
    assert sum(repeats) == len(model.weights) > len(repeats)
    shown = re.findall(r"if .*", text)
    assert len(set(shown)) == len(shown) > 0


def test_a_short_run_shows_each_round(cli):
    ten = "x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate([1, 1, 1, -1, -1, -1, 1, 1, 1, -1]))
    text = cli("fit - --criterion error --target-error 0", input=ten).stdout
    assert re.findall(r"\d  (0\.\d+)  (0\.\d+)  if x", text) == [
        ("0.3000", "0.4236"), ("0.2143", "0.6496"), ("0.1818", "0.7520"),
    ]  # fmt: skip


def test_a_target_with_a_unit_is_an_amount_unless_told_otherwise(cli, result_of):
    pd.DataFrame({"x": np.arange(300) % 31 / 7, "w": [f"{700 + k % 31} kg" for k in range(300)]}).to_csv("t.csv")
    assert result_of("fit t.csv --no-search")["task"] == "regression"
    cli("fit t.csv --task classification --no-search --n-estimators 2")
