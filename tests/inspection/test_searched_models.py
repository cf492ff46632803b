"""The default model can be read, whichever kind the search picks."""

import functools
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import expit

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdaBoostRegressorCV, load
from stumpwise.cli import main

KINDS = pytest.mark.parametrize("share", [0, 0.5, 1], ids=["trees", "blend", "terms"])
PAGE = 60  # lines


def rows():
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (3000, 6))
    return X, np.where(random.random(len(X)) < expit(2 * X[:, 0] - X[:, 1] ** 2 + 1), "yes", "no")


@functools.cache
def searched(share):
    return AdaBoostClassifierCV(additive_share=share, random_state=0).fit(*rows())


@KINDS
def test_its_rules_are_curves_in_words_and_trees_only_if_asked_for(share):
    model = searched(share)
    first, second, _ = model.rules(3)
    assert first.text.startswith("x0\n  The chance of yes") and "rises" in first.text
    assert second.text.startswith("x1\n  The chance of yes is highest in the middle.")
    assert len(str(model.rules(3)).splitlines()) <= PAGE and " then " not in str(model.rules())
    if share < 1:
        assert len(model.rules(trees=True)) == len(model) and " then " in model.rules(1, trees=True)[0].text
    else:
        with pytest.raises(ValueError, match="no trees"):
            model.rules(trees=True)


@KINDS
def test_explain_fits_a_page_and_leads_with_the_curves(share, tmp_path):
    searched(share).save(path := tmp_path / "model.json")
    assert list(load(path).terms()) == list(searched(share).terms())
    text = CliRunner().invoke(main, ["explain", str(path)], catch_exceptions=False).stdout
    assert text.startswith("The 3 strongest of") and len(text.splitlines()) <= PAGE and " then " not in text
    if share < 1:
        assert " then " in CliRunner().invoke(main, ["explain", str(path), "--trees"]).stdout


@KINDS
def test_why_the_curves_and_the_report_are_all_in_log_odds(share, tmp_path):
    model, (X, y) = searched(share), rows()
    row = int(X[:, 0].argmax())
    (account,) = model.why(X, row).accounts
    assert expit(account.total) == pytest.approx(model.predict_proba(X[[row]])[0, 1])
    points = {reason.name: reason.points for reason in account.reasons}["x0"]
    assert points == pytest.approx(model.terms()["x0"]["score"][-2], rel=0.15)
    model.report(tmp_path / "report.html", X, y)
    page = (tmp_path / "report.html").read_text()
    assert account.subject == "log odds of yes" and account.subject in page and 'id="rules"' not in page
    assert 90 <= int(re.search(r"curves account for (\d+)% of the variance", page)[1]) <= 100


@pytest.mark.parametrize(("share", "hidden"), [(0, False), (0.5, True)])
def test_a_report_without_rows_claims_to_hide_rare_categories_only_if_it_can(share, hidden, tmp_path):
    X, y = rows()
    frame = pd.DataFrame({"x": X[:, 0], "who": np.where(y == "yes", "a", "b").astype(object)})
    frame.loc[0, "who"] = "Loner"
    AdaBoostClassifierCV(additive_share=share, random_state=0).fit(frame, y).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert ("Loner" not in page) == ("is called “rare”" in page) == hidden


def test_both_parts_of_a_blend_are_averaged_over_the_same_rows_whatever_their_weights():
    random = np.random.default_rng(0)
    X = np.column_stack([random.random(2000), random.random(2000) < 0.5])
    y, weights = X[:, 0] * (4 - 6 * X[:, 1]) + 0.1 * random.normal(size=2000), 1 + 19.5 * X[:, 1]
    model = AdaBoostRegressorCV(additive_share=0.5, random_state=0).fit(X, y, weights)
    without, given = (model.terms(*arguments)["x0"]["score"][:-1].to_numpy() for arguments in ((), (X,)))
    assert given[-1] - given[0] > 0.7
    np.testing.assert_allclose(without, given, atol=0.05)


def test_trees_alone_give_no_counts_of_categories_unless_they_are_given_rows():
    X, y = rows()
    frame = pd.DataFrame({"shop": np.where(X[:, 0] > 0, np.where(X[:, 1] > 1.9, "small", "large"), "other")})
    model = AdaBoostClassifierCV(additive_share=0, random_state=0).fit(frame, y)
    assert model.terms()["shop"]["rows"].is_null().all() and "row" not in model.rules(1)[0].text
    assert model.terms(frame)["shop"]["rows"].to_list()[:-1] == frame["shop"].value_counts().sort_index().tolist()


def test_the_report_of_stumps_is_in_votes_as_why_is(tmp_path):
    X, y = rows()
    model = AdaBoostClassifier(n_estimators=1).fit(X, y)
    (account,) = model.why(X, int(X[:, 0].argmax())).accounts
    model.report(tmp_path / "report.html", X, y)
    assert abs(model.model_.link.temperature - 1) > 0.2
    assert f"({account.reasons[0].points:+.2f})" in (tmp_path / "report.html").read_text()


@KINDS
def test_its_feature_importances_rank_the_columns(share):
    shares = searched(share).feature_importances_
    assert shares[0] > shares[1] > 3 * shares[2:].max() and shares.sum() == pytest.approx(1)
