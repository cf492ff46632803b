"""An additive model's tables are the model, and its pictures and report show them."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from additive import loans
from additive.untidy import TASKS, estimator, fitted, new_rows, rows, scores
from matplotlib import pyplot

pyplot.switch_backend("Agg")


def holds(line, prefix, value, categories):
    label = line[f"{prefix}bin"]
    if pd.isna(value) or (isinstance(value, str) and value not in categories):
        return label.startswith("missing")
    if isinstance(value, str):
        return value in label.split(", ")
    low, high = line[f"{prefix}above"], line[f"{prefix}up_to"]
    return label != "missing" and (low is None or value > low) and (high is None or value <= high)


@pytest.mark.parametrize("task", TASKS)
def test_a_rows_score_is_one_line_of_each_table(task):
    model, X, known = fitted(task), new_rows()[:14], {*rows(task)[0].shop, *rows(task)[0].region}
    tables, day = {name: table.to_dicts() for name, table in model.terms().items()}, X.day.dt
    day_of_leap_year = day.day_of_year + ((day.month > 2) & ~day.is_leap_year)
    parts = {"day (weekday)": day.day_of_week, "day (day of month)": day.day, "day (time of year)": day_of_leap_year}
    for (_, row), expected in zip(X.assign(**parts).iterrows(), scores(model, X), strict=True):
        total = model.model_.link.base.copy()
        for name, lines in tables.items():
            sides = list(zip(("", "other_"), row[name.split(" & ")], strict=False))
            own = [line["score"] for line in lines if all(holds(line, *side, known) for side in sides)]
            assert len(own) == len(total)
            total += own
        if task == "many":  # `decision_function` takes off what all classes share
            total -= total.mean()
        assert total == pytest.approx(np.ravel(expected), abs=1e-9)


def test_only_what_training_never_saw_is_neutral():
    tables = fitted("two").terms()
    assert {table["rows"].sum() for table in tables.values()} == {3000}
    assert tables["age"].filter("neutral").select("bin", "score", "rows").rows() == [("missing", 0, 0)]
    assert not tables["income"]["neutral"].any()
    assert tables["empty"]["neutral"][0]
    assert tables["age"].filter(~pl.col("neutral"))["standard_error"].min() > 0


@pytest.mark.parametrize("task", TASKS)
def test_rules_are_a_few_lines_for_each_term(task):
    model = fitted(task)
    assert [rule.text.split("\n")[0] for rule in model.rules()] == list(model.terms())
    assert max(rule.text.count("\n") for rule in model.rules()) <= 12
    age = next(rule.text for rule in model.rules() if rule.text.startswith("age\n"))
    assert sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) rows?$", age, re.MULTILINE)) == 3000
    assert age.endswith("never seen: neutral")
    assert len(model.rules(strongest=2)) == 2
    with pytest.raises(ValueError, match="terms and plot_terms"):
        model.scorecard()


def test_a_plot_has_the_curve_its_band_and_its_rows():
    model = fitted("two")
    curve, heat, bars = model.plot_terms(["age", "age & region", "region"]).axes
    table = model.terms()["age"][:-1]
    assert curve.lines[0].get_ydata()[::2].tolist() == table["score"].to_list()
    top = curve.patches[0].get_xy()[:, 1].max()
    assert top == pytest.approx((table["score"] + 2 * table["standard_error"]).max())
    assert "never seen: neutral" in curve.get_xlabel()
    assert heat.collections[0].get_array().max() == model.terms()["age & region"]["score"].max()
    assert len(bars.patches) == 5
    with pytest.raises(ValueError, match="no term 'agee'"):
        model.plot_terms("agee")
    pyplot.close("all")


@pytest.mark.parametrize("task", TASKS)
def test_the_report_and_the_plots_show_every_term(task, tmp_path):
    model = fitted(task)
    model.report(tmp_path / "r.html", *rows(task))
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(f"<h3>{name.replace('&', '&amp;')}</h3>" in page for name in model.terms())
    assert all(part in page for part in ('class="band"', 'class="cell"', 'fill="#ccd3d9"', "never seen: neutral"))
    assert 'id="rules"' not in page
    assert not re.search(r"\bnan\b", page)
    assert [ax.get_title() for ax in model.plot_terms(list(model.terms())).axes] == list(model.terms())
    pyplot.close("all")


def test_a_missing_category_has_its_own_line():
    table = estimator("regression").fit(pd.DataFrame({"c": ["a", None] * 50}), [0, 2] * 50).terms()["c"]
    assert table.select("bin", "rows", "neutral").rows() == [("a", 50, False), ("missing", 50, False), ("new", 0, True)]


def test_words_and_markup_stay_text(tmp_path):
    X = pd.DataFrame(
        {"<b>": ["<i>", "<i>", "$a$", "$a$"] * 50, "note": [f"{'late' * (k % 2)} call {k}" for k in range(200)]}
    )
    model = estimator("two", text_features=["note"], interactions=0).fit(X, [0, 1] * 100)
    table = next(table for name, table in model.terms().items() if name.startswith('note has "'))
    assert table["bin"].to_list()[:2] == ["no", "yes"]
    model.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;i&gt;" in page
    assert "<i>" not in page


def test_a_cards_report_has_all_its_lines(tmp_path):
    card = loans.fitted()
    card.report(tmp_path / "r.html", *loans.rows())
    table = (tmp_path / "r.html").read_text("utf-8").split('id="scorecard"')[1].split("</table>")[0]
    assert table.count("<tr") == 1 + sum(map(len, card.terms().values()))
    assert "bad rate" in table
    assert len(card.plot_terms().axes) == len(card.terms())
    pyplot.close("all")
