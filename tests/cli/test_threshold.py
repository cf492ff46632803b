"""--threshold, --cost and --scoring."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import f1_score

import stumpwise
from stumpwise.cli.fit import SCORINGS
from stumpwise.models.thresholds import METRICS, Costs, choose_threshold
from stumpwise.training.cross_validation import smoothed_labels


def loans(count, seed, rare="late", common="fine"):
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    late = random.random(count) < 1 / (1 + np.exp(3 - 1.5 * x))
    return pd.DataFrame({"x": x, "day": np.arange(count) % 50 + 0.5, "y": np.where(late, rare, common)})


@pytest.fixture(autouse=True)
def files(cli):
    loans(3000, 0).to_csv("train.csv", index=False)
    loans(4000, 1).to_csv("test.csv", index=False)


def answers(cli, model):
    return pd.read_csv(io.StringIO(cli(f"predict {model} test.csv --proba").stdout))


@pytest.mark.parametrize("model", ["--algorithm logit", "--additive", "--max-depth 1", "--algorithm logit --order day"])
def test_costs_move_the_predictions_and_not_the_probabilities(cli, result_of, model):
    cli(f"fit train.csv {model} --model plain.json")
    threshold = result_of(f"fit train.csv {model} --cost late=10 --model m.json")["threshold"]
    plain, found, y = answers(cli, "plain.json"), answers(cli, "m.json"), loans(4000, 1).y
    assert 0.03 < threshold < 0.2 and stumpwise.load("m.json").threshold == threshold
    assert found.probability_late.equals(plain.probability_late)
    assert (found.prediction == "late").equals(found.probability_late >= threshold)
    result = result_of("evaluate m.json test.csv")
    assert result["cost"] == pytest.approx(np.mean((found.prediction != y) * np.where(y == "late", 10, 1)))
    assert result["cost_without_threshold"] == result_of("evaluate plain.json test.csv --cost late=10")["cost"]
    assert result["baseline"]["cost"] == pytest.approx(min(10 * np.mean(y == "late"), np.mean(y == "fine")))
    assert result["cost"] < 0.75 * result["cost_without_threshold"]


def test_the_threshold_owes_nothing_to_the_scored_rows_or_to_votes_for_seen_rows(result_of):
    command, frame = (
        "fit train.csv --order day --no-search --max-depth 30 --n-estimators 3 --cost late=10",
        loans(3000, 0),
    )
    noise = frame.assign(x=np.random.default_rng(5).normal(size=3000))
    noise.to_csv("train.csv", index=False)
    first = result_of(command.replace("late=10", "late=40"))
    # Its training votes are perfect, and would put the threshold anywhere. On unseen rows it is best to refuse all.
    assert first["classes"][1]["recall"] > 0.9
    frame.to_csv("train.csv", index=False)
    threshold = result_of(command)["threshold"]
    frame.assign(y=frame.y.where(frame.day < 40, "late")).to_csv("train.csv", index=False)
    assert result_of(command)["threshold"] == threshold


def test_the_report_leads_with_the_cost(result_of):
    result = result_of("fit train.csv --algorithm logit --cost late=10 --report r.html")
    sentence = f"a row costs {result['cost']:.4g}, against {result['baseline']['cost']:.4g} for always"
    assert sentence in Path("r.html").read_text("utf-8")


def test_a_class_may_be_absent_from_the_latest_periods(result_of):
    frame = loans(3000, 0)
    frame.assign(y=frame.y.where(frame.day < 20, "fine")).to_csv("train.csv", index=False)
    command = "fit train.csv --order day --ignore day --algorithm logit --cost late=10 --test test.csv"
    result = result_of(command)
    assert result["cost"] < 0.8 * result["cost_without_threshold"]


def test_few_rows_give_a_steady_threshold_even_from_overconfident_votes():
    random, costs, raw, steady = np.random.default_rng(0), Costs(10, 1), [], []
    for odds in random.normal(-2, 1.5, (40, 300)):
        rows = random.random(300) < expit(odds), expit(2 * odds)
        raw.append(choose_threshold(*rows, costs=costs))
        steady.append(choose_threshold(*smoothed_labels(*rows), costs=costs))
    misses = [np.abs(logit(found) / 2 - logit(1 / 11)).mean() for found in (raw, steady)]
    assert misses[1] < 0.6 * misses[0]


def test_the_score_that_was_asked_for_is_shown_with_its_spread(cli, result_of):
    loans(3000, 0, common="paid").to_csv("train.csv", index=False)
    command = "fit train.csv --algorithm logit --scoring f1 --cv 2"
    result = result_of(command)
    assert result["rarer_class"] == result["classes"][0] and len(repr(result["threshold"])) < 10
    assert result["spread"]["mean"]["f1"] == pytest.approx(result["rarer_class"]["f1"], abs=0.02)
    assert re.search(rf"rarer class, late: .* F1 {result['rarer_class']['f1']:.4f}", cli(command).stdout)


@pytest.mark.parametrize("common", ["fine", "paid"])
def test_f1_is_the_rarer_classes_whichever_sorts_first(cli, common):
    loans(3000, 0, common=common).to_csv("train.csv", index=False)
    cli("fit train.csv --algorithm logit --model plain.json")
    assert "for the best f1" in cli("fit train.csv --algorithm logit --scoring f1 --model m.json").stdout
    plain, tuned = (
        f1_score(loans(4000, 1).y == "late", answers(cli, name).prediction == "late")
        for name in ("plain.json", "m.json")
    )
    assert tuned > plain + 0.08
    assert tuple(METRICS) == SCORINGS


@pytest.mark.parametrize("model", ["--no-search", "--additive"])
def test_a_given_threshold_stands_and_costs_are_only_counted(cli, result_of, model):
    result = result_of(f"fit train.csv {model} --threshold 0.25 --cost late=10 --cv 2 --model m.json")
    assert result["threshold"] == 0.25 and result["spread"]["mean"]["cost"] == pytest.approx(result["cost"], rel=0.01)
    assert "late where the probability of that is 0.25 or more" in cli("evaluate m.json test.csv").stdout


def test_the_printed_options_repeat_the_threshold(cli, contents_of):
    text = cli("fit train.csv --n-estimators 9 --scoring balanced_accuracy --model searched.json").stdout
    cli(f"fit train.csv {re.search('Chose by search: (.*)', text)[1]} --model plain.json")
    assert contents_of("plain.json") == contents_of("searched.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("iris.csv --cost setosa=2", "--cost chooses a threshold, so it needs a target of two classes"),
        ("train.csv --target x --scoring f1", "--scoring chooses a threshold"),
        ("iris.csv --threshold 0.3 --additive", "--threshold cannot be used with 3 classes"),
        ("train.csv --threshold 1.5", "--threshold must be"),
        ("train.csv --cost lat=2", "--cost: there is no class 'lat'"),
        ("train.csv --cost late=0", "--cost takes numbers above 0"),
        ("train.csv --cost late=2 --scoring f1", "--cost and --scoring cannot be used together"),
        ("train.csv --cost late=2 --card c.csv --bad late", "--cost cannot be used with --card"),
        ("train.csv --scoring f1 --continue m.json", "--scoring cannot be used with --continue"),
    ],
)
def test_what_cannot_be_decided_is_refused_by_name(error_of, options, message):
    assert message in error_of(f"fit {options}")
