import re
import shutil

import numpy as np
import pandas as pd
import pytest
from additive.loans import CODES, coded_rows
from click.testing import CliRunner
from explained_models import KINDS, booster, kind_name, mixed, ten_points
from scipy.stats import binomtest, ks_2samp
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor, ScorecardClassifier
from stumpwise.cli import main

MARKUP = '</script><img src=x id="ours">{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's report offline, and fails if the page asks for anything or meets an error."""
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))

    def open_report(model, *rows, **options):
        model.report(tmp_path / "report.html", *rows, **options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.context.close()
    assert not faults


def test_the_slider_steps_through_the_textbooks_rounds(opened):
    page = opened(booster("two", criterion="error", target_error=0).fit(*ten_points()), *ten_points(), show_rows=True)

    def shown():
        radii = page.eval_on_selector_all("#stage circle", "all => all.map(circle => +circle.getAttribute('r'))")
        return page.locator("#numbers dd").all_inner_texts()[1:4], np.array(radii[::2]), np.flatnonzero(radii[1::2])

    cells, sizes, ringed = shown()
    assert cells == ["1 if x ≤ 2.5", "0.300000", "0.423649"] and ringed.tolist() == [6, 7, 8] and sizes.argmax() == 6
    regions = page.inner_html("#regions")
    page.locator("#round").press("ArrowRight")
    cells, sizes, ringed = shown()
    assert cells[0] == "1 if x ≤ 8.5" and ringed.tolist() == [3, 4, 5] and sizes.argmax() == 3
    assert page.inner_html("#regions") != regions
    page.click("#play")
    page.locator("#numbers dd", has_text="-1 if x ≤ 5.5").wait_for()
    assert not len(shown()[2])


def test_chinese_renders_and_markup_stays_text(opened):
    X, y = mixed("two")
    X = X.rename(columns={"a": MARKUP, "b": "含糖率"}).replace({"red": MARKUP + "红"})
    y = np.where(y == "yes", MARKUP + "是", "否")
    page = opened(booster("two", n_estimators=20).fit(X, y), X, y, title=MARKUP, show_rows=True)
    assert page.locator("img, #ours").count() == 0 and page.locator("script").count() == 1
    assert page.title() == page.inner_text("h1") == MARKUP
    for part in "#rules", "#scorecard", "#directions":
        assert MARKUP + "红" in page.inner_text(part) and "含糖率" in page.inner_text(part)
    assert MARKUP in page.inner_text("#numbers") and "含糖率" in page.text_content("#stage")


def test_a_cards_page_is_a_validation_pack(opened):
    (X, y), (X_test, y_test) = coded_rows(), coded_rows(seed=1)
    X, X_test = (table.rename(columns={"debt": MARKUP}) for table in (X, X_test))
    card = ScorecardClassifier(bad=True, special_codes=CODES, cutoff=520, random_state=0).fit(X, y)
    page, totals = opened(card, X, y, X_test=X_test, y_test=y_test), card.points(X_test)
    text = page.inner_text("body")
    assert f"Gini\n{2 * roc_auc_score(y_test, -totals) - 1:.3f}" in text and "ccuracy" not in text
    assert f"KS\n{ks_2samp(totals[y_test], totals[~y_test]).statistic:.3f}" in text
    assert page.locator("h2").first.inner_text() == "Scorecard" and page.locator("img, #ours").count() == 0

    def cells(table):
        return [row.split("\t") for row in page.locator(f"{table} tr").all_inner_texts()[1:]]

    never = (X.months == -7).to_numpy()
    assert [f"{np.log(never[~y].mean() / never[y].mean()):+.3f}"] == [
        r[-1] for r in cells("#scorecard") if "is -7" in r
    ]
    assert {row[0]: row[1] for row in cells("#columns")} == {k: f"{t['iv'].sum():.3f}" for k, t in card.terms().items()}
    assert page.locator("#cutoffs .own td").first.inner_text() == "520"
    for cutoff, *shown in cells("#cutoffs"):
        taken = totals >= int(cutoff)
        assert shown[:3] == [f"{taken.mean():.1%}", f"{y_test[taken].mean():.2%}", f"{y_test[~taken].mean():.2%}"]
    risks = card.predict_proba(X_test)[:, 1]
    for points, *shown in (bands := cells("#bands")):
        own = (int(points.split()[0]) <= totals) & (totals <= int(points.split()[-1]))
        low, high = binomtest(y_test[own].sum(), own.sum()).proportion_ci(method="wilson")
        assert shown == [
            f"{own.sum():,}",
            f"{risks[own].mean():.2%}",
            f"{y_test[own].mean():.2%}",
            f"{low:.2%} to {high:.2%}",
        ]
    assert len(bands) == 10


def test_a_cards_figures_are_by_weight(tmp_path):
    X, y = coded_rows()
    weights = np.where(y, 1, 10)
    card = ScorecardClassifier(bad=True, random_state=0).fit(X, y, weights)
    rate = f"<b>{np.average(y, weights=weights):.2%}</b>"
    assert rate in written(card, tmp_path, X, y, weights)
    assert rate in written(card, tmp_path, X_test=X, y_test=y, sample_weight_test=weights)
    assert "Gini" not in written(card, tmp_path) and "Gini" in written(card, tmp_path, X[y][:3], y[y][:3])


def test_it_leads_from_the_baseline_to_a_decision(opened):
    (X, y), (X_test, y_test) = mixed("two"), mixed("two", 100, seed=1)
    model = booster("two", threshold=0.25).fit(X, y)
    named = X_test.set_axis([f"case {k}" for k in range(100)])
    page = opened(model, X, y, X_test=named, y_test=y_test, show_rows=True)
    called, actual = model.predict(X_test) == "yes", y_test == "yes"
    precision, recall, text = actual[called].mean(), called[actual].mean(), page.inner_text("body")
    assert f"baseline: {max(actual.mean(), 1 - actual.mean()):.2%}" in text
    assert f"Precision\n{precision:.1%}" in text and f"Recall\n{recall:.1%}" in text
    own = page.locator("#thresholds .own td").all_inner_texts()
    assert own[:4] == ["0.25", f"{called.mean():.1%}", f"{precision:.1%}", f"{recall:.1%}"]
    assert own[-1] == f"{model.score(X_test, y_test):.2%}"
    assert page.locator("#directions td").all_inner_texts()[:2] == ["a", "rises with it"]
    assert f"case {model.hardest_rows(X_test, y_test).rows[0]}\t" in text


@pytest.mark.parametrize("task", ["two", "amount"])
def test_by_default_no_row_is_drawn_and_the_page_says_how_to_get_them(opened, task):
    page = opened(booster(task).fit(*mixed(task)), *mixed(task))
    assert page.locator("script, #stage, #weights, .dots, details").count() == 0
    assert "--show-rows" in page.inner_text("body") and "show_rows=True" in page.inner_text("body")
    assert all(chart.locator("polyline").count() for chart in page.locator(".chart").all())


@pytest.mark.parametrize("task", ["two", "many"])
def test_it_fits_a_phone(opened, task):
    page = opened(booster(task).fit(*mixed(task)), *mixed(task), show_rows=True)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def written(model, folder, *rows, **options):
    model.report(folder / "report.html", *rows, **options)
    page = (folder / "report.html").read_text()
    assert not re.search(r"\b(nan|NaN|Infinity|None)\b", page)
    return page


@pytest.mark.parametrize(("task", "options"), KINDS[::2] + KINDS[-2:], ids=kind_name)
def test_every_kind_of_model_gets_its_scores(task, options, tmp_path):
    (X, y), (X_test, y_test) = mixed(task), mixed(task, 100, seed=1)
    model = booster(task, **options).fit(X, y)
    page = written(model, tmp_path, X, y, X_test=X_test, y_test=y_test, show_rows=True)
    assert f"<b>{model.score(X_test, y_test):{'.3f' if task == 'amount' else '.2%'}}</b>" in page
    assert all(part in page for part in ("Error by round", "Importance", "Round by round", "Hardest rows"))
    assert "baseline: " in page and "Which way they push" in page and ("Lift" in page) == (task != "amount")


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (np.ones((4, 1)), [0, 0, 0, 1]),
        (np.eye(3), [7, 7, 7]),
        (np.array([[1.0], [np.nan], [np.nan], [2]]), [0, 1, 1, 0]),
        (np.array([[-np.inf], [0], [1], [np.inf]]), [0, 1, 1, 0]),
        (np.array([[1e300], [-1e300], [0]]), [0, 1, 0]),
        (pd.DataFrame({"day": pd.date_range("2024-01-01", periods=6), "kind": list("aabbcc")}), [0, 0, 1, 1, 0, 1]),
        (np.eye(3), [2.5, 2.5, 2.5]),
    ],
)
@pytest.mark.parametrize("show_rows", [False, True])
def test_odd_tables_get_a_report(X, y, show_rows, tmp_path):
    model = booster("amount" if y[0] == 2.5 else "two").fit(X, y)
    assert "Rules" in written(model, tmp_path, X, y, show_rows=show_rows)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("form", ["largest", "both ends", "all huge", "all tiny"])
@pytest.mark.parametrize(
    "model",
    [booster("two"), booster("amount"), AdditiveClassifier(), AdditiveRegressor(), ScorecardClassifier(bad=1)],
    ids=lambda model: type(model).__name__,
)
def test_cells_of_any_size_get_a_report(model, form, tmp_path):
    X, largest = np.random.default_rng(0).uniform(-1, 1, (400, 2)), np.finfo(float).max
    y = (X.sum(axis=1) > 0).astype(int)
    X[:, 0] = {
        "largest": np.where(X[:, 0] > 0.5, largest, X[:, 0]),
        "both ends": np.where(abs(X[:, 0]) > 0.5, np.sign(X[:, 0]) * largest, X[:, 0]),
        "all huge": X[:, 0] * largest,
        "all tiny": X[:, 0] * 1e-322,
    }[form]
    assert ("Gini" if hasattr(model, "points") else "Importance") in written(
        model.fit(X, y), tmp_path, X, y, show_rows=True
    )


def people(task):
    """Rows, and the cells that identify them: ids, seven-digit pay, rare towns, and an outlier's target."""
    random = np.random.default_rng(0)
    pay = np.sort(random.choice(np.arange(1_000_007, 9_000_000, 100), 300, replace=False))
    pay[::2] += 10  # so that no threshold, which lies between two rows, is a third row's pay
    town = [*random.choice(["Leeds", "York"], 294), "Solo", "Duo", "Duo", "Trio", "Trio", "Trio"]
    X = pd.DataFrame({"pay": pay, "town": town}, [f"person{k}" for k in range(300)])
    amount = (pay / 1000 + 2000 * (X.town == "York") + random.normal(0, 1000, 300)).round(1)
    amount.iloc[294] = 76543.25
    y = amount if task == "amount" else (amount > 6000).astype(int)
    return X, y, re.compile("person|Solo|Duo|76,?543")


def pay_in(text, X):
    return set(re.findall(r"\d+", text.replace(",", ""))) & set(X.pay.astype(str))


@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("two", booster("two", n_estimators=50)),
        ("two", booster("two", algorithm="logit", max_depth=3, additive_share=0.5)),
        ("two", AdditiveClassifier()),
        ("two", ScorecardClassifier(bad=1)),
        ("amount", booster("amount")),
        ("amount", AdditiveRegressor()),
    ],
    ids=["stumps", "blend", "additive", "card", "R2", "additive amounts"],
)
def test_no_cell_of_a_single_row_is_in_the_file_unless_asked_for(task, model, tmp_path):
    X, y, marks = people(task)
    model.fit(X, y)
    for rows in {"X": X, "y": y}, {"X_test": X, "y_test": y}, {"X": X, "y": y, "X_test": X[::-3], "y_test": y[::-3]}:
        page = written(model, tmp_path, **rows)
        assert not marks.search(page) and not pay_in(page, X) and re.search("York|Leeds", page)
    page = written(model, tmp_path, X, y, show_rows=True)
    assert "person" in page and len(pay_in(page, X)) >= 20 and "--show-rows" not in page


def test_an_additive_model_knows_its_rare_categories_without_the_rows(tmp_path):
    X, y, marks = people("amount")
    model = AdditiveRegressor().fit(X, y)
    assert not marks.search(page := written(model, tmp_path)) and "Trio" in page and "(rare " in page
    assert "Solo" in written(model, tmp_path, show_rows=True)


def test_a_leaf_that_holds_one_rows_target_is_withheld(tmp_path):
    X, y, _ = people("amount")
    model = booster("amount").fit(X, y)
    assert "(withheld)" in (page := written(model, tmp_path, X, y)) and "shows them all" not in page
    assert "76543.25" in (page := written(model, tmp_path)) and "shows them all" in page


@pytest.mark.parametrize("name", ["report.html", "report.txt"])
@pytest.mark.parametrize(
    "command",
    [
        "fit people.csv --target y --ignore id",
        "fit people.csv --target y --ignore id --algorithm R2 --test-size 0",
        "evaluate model.json people.csv",
        "explain model.json people.csv --keep id",
    ],
)
def test_nor_is_one_in_the_report_of_any_command(command, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, marks = people("amount")
    X.assign(y=y).to_csv("people.csv", index_label="id")
    booster("amount").fit(X, y).save("model.json")

    def report(*options):
        target = [] if command.startswith("fit") else ["--target", "y"]
        result = CliRunner().invoke(main, [*command.split(), *target, "--report", name, *options])
        assert result.exit_code == 0, result.output
        return (tmp_path / name).read_text("utf-8")

    assert not marks.search(text := report()) and not pay_in(text, X) and "--show-rows" in text
    assert "hardest" in (text := report("--show-rows")).lower() and "--show-rows" not in text
    assert ("person" in text) == ("--keep" in command)


def test_a_learner_of_ones_own_gets_what_applies(tmp_path):
    X, y = mixed("two")
    X = X[["a", "noise"]]
    page = written(booster("two", estimator=GaussianNB()).fit(X, y), tmp_path, X, y, show_rows=True)
    assert "GaussianNB()" in page and "colours behind them" in page and "Importance" not in page


def test_a_blend_is_described_by_its_trees(tmp_path):
    model = booster("two", algorithm="logit", max_depth=2, additive_share=0.5).fit(*mixed("two"))
    assert "8 trees of up to 4 leaves, blended with an additive model" in written(model, tmp_path, *mixed("two"))


def test_many_rows_and_deep_trees_keep_it_small(tmp_path):
    X, y = mixed("many", 30_000)
    page = written(booster("many", max_depth=14, n_estimators=20).fit(X, y), tmp_path, X, y)
    assert len(page) < 500_000 and "strongest" in page and "drawn at random" in page and "On 30,000 training" in page


def test_rows_without_their_targets_are_refused(tmp_path):
    X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    with pytest.raises(ValueError, match="X and y must be given together"):
        AdaBoostClassifier().fit(X, y).report(tmp_path / "report.html", X)
