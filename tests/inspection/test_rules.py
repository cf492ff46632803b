import operator
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from explained_models import KINDS, booster, kind_name, mixed, scores_of, ten_points
from sklearn.linear_model import LogisticRegression

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import make_problem
from stumpwise.boosting.train import train
from stumpwise.inspection.formatting import threshold_sides
from stumpwise.inspection.rules import rules
from stumpwise.inspection.scorecard import scorecard


def passes(test, row):
    """Read a printed test as a person would."""
    name, verb, value = re.fullmatch(r"(\w+) (≤|<|≥|>|is one of|is) (.*)", test).groups()
    if pd.isna(row[name]):
        return False
    if compare := {"≤": operator.le, "<": operator.lt, "≥": operator.ge, ">": operator.gt}.get(verb):
        return compare(row[name], float(value))
    return value == "not missing" or row[name] in value.strip("{}").split(", ")


def follow(text, row):
    """The vote that a printed learner gives a row."""
    depth = 0
    for line in text.split("\n"):
        if len(line) - len(line.lstrip()) != depth:
            continue
        line = line.strip().removeprefix("else ").removeprefix("always ")
        if not (parts := re.fullmatch(r"if (.*?)(?::| then (.*?)(?:, else (.*))?)", line)):
            return line
        test, vote, otherwise = parts.groups()
        if passes(test, row) and not vote:
            depth += 4
        elif answer := vote if passes(test, row) else otherwise:
            return answer
    raise AssertionError(f"no answer in {text}")


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize("task", ["two", "many"])
def test_following_the_printed_rules_gives_the_models_votes(task, depth):
    X, y = mixed(task)
    model, new = booster(task, max_depth=depth).fit(X, y), mixed(task, seed=1)[0]
    new = new.mask(np.eye(240, 4, dtype=bool))
    votes = np.zeros((len(new), len(model.classes_)))
    for rule in rules(model.model_):
        votes += rule.alpha * np.array([model.classes_ == follow(rule.text, row) for row in new.to_dict("records")])
    np.testing.assert_allclose(np.diff(votes) if task == "two" else votes, scores_of(model, new), atol=1e-12)


def test_ten_points_read_with_the_textbooks_alpha():
    found = rules(booster("two", criterion="error", target_error=0).fit(*ten_points()).model_)
    assert [rule.alpha for rule in found] == pytest.approx([0.423649, 0.649641, 0.752039], abs=1e-6)
    assert found[0].text == "if x ≤ 2.5 then 1, else -1"
    assert "half of estimator_weights_" in str(found)
    assert found.scorecard.columns[0].labels == ["≤ 2.5", "> 2.5 and ≤ 5.5", "> 5.5 and ≤ 8.5", "> 8.5", "missing"]


def test_the_strongest_come_first_without_a_scorecard():
    model = booster("two").fit(*mixed("two"))
    found = rules(model.model_, strongest=3)
    assert [rule.alpha for rule in found] == pytest.approx(np.sort(model.estimator_weights_)[::-1][:3] / 2)
    assert "The 3 strongest of 8" in str(found) and found.scorecard is None


@pytest.mark.parametrize(("task", "options"), [kind for kind in KINDS if "R2" not in kind[1].values()], ids=kind_name)
def test_the_scorecards_points_add_up_to_the_score(task, options):
    X, y = mixed(task)
    model, new = booster(task, max_depth=1, n_estimators=30, **options).fit(X, y), mixed(task, seed=1)[0]
    new.loc[:5, "colour"] = "unseen"
    card = rules(model.model_).scorecard
    total = np.tile(card.base, (len(new), 1))
    for steps in card.columns:
        values = new[steps.name]
        if steps.kind == "category":
            place = {category: k for k, group in enumerate(steps.categories) for category in group}
            total += steps.points[[place.get(value, -1) for value in values]]
        else:
            total += steps.points[np.where(values.isna(), -1, np.searchsorted(steps.thresholds, values))]
        assert steps.name in str(card) and len(steps.labels) == len(steps.points)
    np.testing.assert_allclose(total, scores_of(model, new), atol=1e-10)


def test_the_printed_conversion_gives_the_probability():
    X, y = mixed("two")
    model = booster("two").fit(X, y)
    t = float(re.search(r"exp\(-(\S+) × total", str(scorecard(model.model_)))[1])
    np.testing.assert_allclose(1 / (1 + np.exp(-t * scores_of(model, X)[:, 0])), model.predict_proba(X)[:, 1], 1e-4)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("amount", {"max_depth": 1}, "median"),
        ("two", {"max_depth": 2}, "only stumps"),
        ("two", {"estimator": LogisticRegression()}, "LogisticRegression"),
    ],
)
def test_a_model_without_a_scorecard_says_why_and_still_has_rules(task, options, message):
    X, y = mixed(task)
    model = booster(task, **options).fit(X[["a", "noise"]], y).model_
    with pytest.raises(ValueError, match=message):
        scorecard(model)
    assert len(rules(model)) == len(model.weights) and "alpha" in str(rules(model))


@pytest.mark.parametrize(
    ("values", "test"),
    [
        (pd.to_datetime(["2024-03-01", "2024-03-03"]), "when ≤ 2024-03-02"),
        (pd.to_timedelta([1, 2], "h"), "when ≤ 1:30:00"),
        ([10**12, 10**12 + 1], "when ≤ 1000000000000.5"),
        (np.float32([0.7, 0.9]), "when < 0.8 "),  # as in scikit-learn, 0.8 itself goes with 0.9
        ([9.51, 9.59], " 9.55 "),
        ([37.774929, 37.77493], " 37.7749295 "),
        ([1.0, np.nan], "when is not missing"),
        (["a\nb", "c\x1b[0m"], "when is '"),
    ],
)
def test_values_read_as_they_were_given(values, test):
    assert test in rules(booster("two").fit(pd.DataFrame({"when": values}), [0, 1]).model_)[0].text


def test_close_thresholds_get_the_digits_that_tell_them_apart():
    assert [low for low, _ in threshold_sides([0.12345671234567, 0.12345672234567], "number")] == [
        "≤ 0.12345671",
        "≤ 0.12345672",
    ]


def test_words_are_named():
    X = pd.DataFrame({"message": ["free cash", "free prize", "see you", "see me", "free me"]})
    model = train(
        Settings(), make_problem(Settings(text_features=["message"]), X, ["spam", "spam", "ham", "ham", "spam"])
    )
    assert rules(model)[0].text == 'if message has "free" then spam, else ham'
    card = scorecard(model)
    assert card.base + card.columns[0].points[:, 0] == pytest.approx([0.5, -0.5])


def test_rules_import_neither_scikit_learn_nor_matplotlib():
    code = "import sys, stumpwise.inspection.rules; sys.exit('sklearn' in sys.modules or 'matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
