"""--continue, and that it is Python's warm start."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stumpwise


@pytest.fixture
def curves(cli):
    """An additive table, as train.csv and test.csv. The test's columns are returned."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(-1, 1, (3000, 3)).round(4), columns=list("abc"))
    amount = (np.sin(3 * X.a) + X.b + X.c**2 + 0.3 * random.normal(size=3000)).round(4)
    frame = X.assign(amount=amount, high=amount > 0.5)
    frame[:1500].to_csv("train.csv", index=False)
    frame[1500:].to_csv("test.csv", index=False)
    return X[1500:]


def on(target):
    return f"fit train.csv --target {target} --ignore {'amount' if target == 'high' else 'high'}"


def predictions(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@pytest.mark.parametrize("target", ["amount", "high"])
@pytest.mark.parametrize(("share", "rate"), [(1, None), (1, 0.7), (0.5, None)])
def test_a_searched_model_goes_on_alike_in_python(cli, result_of, curves, target, share, rate):
    cli(f"{on(target)} --additive-share {share} --test-size 0 --model m.json")
    given, option = ({"learning_rate": rate}, f"--learning-rate {rate}") if rate else ({}, "")
    result = result_of(f"fit train.csv --continue m.json {option} --test test.csv --model more.json")
    model, train = stumpwise.load("m.json"), pd.read_csv("train.csv")
    assert result["parameters"]["learning_rate"] == (rate or model.learning_rate)
    model.set_params(warm_start=True, n_estimators=len(model) + 50, **given).fit(train[list("abc")], train[target])
    assert_array_equal(predictions(model, curves), predictions(stumpwise.load("more.json"), curves))
    measure = "r2" if target == "amount" else "auc"
    assert rate or result[measure] > result["before"][measure] - 0.01


@pytest.mark.parametrize(("given", "rate"), [(None, 0.1), (1.0, 1.0)])
def test_a_search_that_chose_terms_alone_shows_the_rate_to_go_on_at(curves, given, rate):
    search = stumpwise.AdaBoostRegressorCV(additive_share=1, learning_rate=given).fit(curves, curves.a)
    pickle.loads(pickle.dumps(search)).save("m.json")
    assert stumpwise.load("m.json").learning_rate == search.best_params_.get("learning_rate", given) == rate


def test_two_classes_keep_their_scale_when_trees_join_terms_alone(cli, curves):
    cli(f"{on('high')} --additive-share 1 --model m.json")
    cli("fit train.csv --continue m.json --learning-rate 1e-9 --model same.json")
    before, after = (predictions(stumpwise.load(name), curves) for name in ("m.json", "same.json"))
    assert_allclose(after, before, atol=1e-6)


def test_the_two_models_are_compared_by_their_probabilities_too(cli, result_of, curves):
    cli(f"{on('high')} --no-search --n-estimators 5 --model m.json")
    command, earlier = "fit train.csv --continue m.json --test test.csv", result_of("evaluate m.json test.csv")
    now = result_of(command)
    assert now["before"].items() <= earlier.items() and now["before"]["log_loss"] > now["log_loss"]
    assert (
        f"AUC {earlier['auc']:.4f} (now {now['auc']:.4f}), "
        f"log loss {earlier['log_loss']:.4f} (now {now['log_loss']:.4f})"
    ) in cli(command).stdout


def test_folds_compare_the_two_models_on_every_row(cli, result_of, curves):
    cli(f"{on('high')} --no-search --n-estimators 5 --model m.json")
    result = result_of(command := "fit train.csv --continue m.json --cv 3")
    assert result["before"]["confusion"] == result_of("evaluate m.json train.csv")["confusion"]
    assert (result["rows"], result["rounds"]) == (1500, 55) and "their score is too good" in cli(command).stderr


@pytest.mark.parametrize("target", ["amount", "high"])
def test_rounds_are_added_to_an_additive_model(cli, result_of, curves, target):
    cli(f"{on(target)} --additive --model m.json")
    result = result_of("fit train.csv --continue m.json --test test.csv --model more.json")
    measure = "r2" if target == "amount" else "auc"
    assert result["rounds"] == 50 and result[measure] == pytest.approx(result["before"][measure], abs=0.01)
    cli("fit train.csv --continue m.json --learning-rate 1e-9 --model same.json")
    before, after = (predictions(stumpwise.load(name), curves) for name in ("m.json", "same.json"))
    assert_allclose(after, before, atol=1e-6)


def test_an_additive_model_is_mended_and_keeps_its_threshold(cli, result_of, curves):
    cli(f"{on('high')} --additive --threshold 0.3 --model m.json")
    test = pd.read_csv("test.csv")
    test[stumpwise.load("m.json").predict(curves) != test.high][:20].to_csv("cases.csv", index=False)
    assert result_of("fit train.csv --continue m.json --mend cases.csv --model better.json")["mended"]["wrong"] == 20
    assert result_of("evaluate better.json cases.csv")["accuracy"] == 1
    assert stumpwise.load("better.json").threshold == 0.3


@pytest.mark.parametrize(
    ("options", "more", "words"),
    [("--additive", "--monotonic b=up", "--monotonic"), ("--card c.csv --bad True", "", "a scorecard")],
)
def test_trees_are_not_added_where_they_would_break_a_promise(cli, error_of, curves, options, more, words):
    cli(f"{on('high')} {options} --model m.json")
    assert f"--continue cannot be used with {words}" in error_of(f"fit train.csv --continue m.json {more}")
