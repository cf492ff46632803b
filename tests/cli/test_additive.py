import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from additive.loans import BY_HAND, CODES, coded_rows, rows

import stumpwise


@pytest.fixture
def loans(cli):
    X, y = rows(1500)
    X = X.drop(columns="wait").rename(columns={"=home": "home"})
    X.assign(debt=X.debt.fillna(-999), opened=X.opened.dt.strftime("%d/%m/%Y"), status=y).to_csv(
        "loans.csv", index=False
    )
    return "loans.csv --missing -999"


def test_additive_with_constraints_and_pairs(cli, result_of, loans):
    line = f"fit {loans} --additive --monotonic 1=down,DEBT=up --interactions age:home --model m.json"
    result = result_of(f"{line} --report r.html")
    assert result["auc"] > 0.6
    assert result["parameters"]["monotonic_cst"] == [["age", -1], ["debt", 1]]
    terms = stumpwise.load("m.json").terms()
    assert [name for name in terms if " & " in name] == ["age & home"]
    assert (np.diff(terms["age"]["score"][:-1]) <= 0).all()
    assert "never seen: neutral" in cli("explain m.json").stdout
    assert result_of("explain m.json")["terms"].keys() == terms.keys()
    cli("evaluate m.json loans.csv --report again.html")
    assert "training rows, of which" in Path("again.html").read_text("utf-8")


def test_the_card_stands_wherever_its_model_does(cli, result_of, loans):
    printed = cli(f"fit {loans} --card card.csv --bad default --base-score 500 --odds 2.5 --model m.json").stdout
    assert "The bad class is default" in printed
    assert "At 500 points the odds are 2.5 good to 1 bad" in printed
    assert {"insured", "opened", "debt", "home"} <= stumpwise.load("card.csv").terms().keys()
    pd.read_csv("loans.csv", dtype=str).iloc[:, ::-1].to_csv("new.csv", index=False)
    for command in "predict {} new.csv --proba --reasons 2", "evaluate {} new.csv", "explain {} new.csv --row 2":
        assert cli(command.format("card.csv")).stdout == cli(command.format("m.json")).stdout
    cli("export card.csv card.sql --reasons 2")
    assert "reason_2" in Path("card.sql").read_text("utf-8")


def test_predict_with_an_edited_card(cli, error_of):
    Path("card.csv").write_text(BY_HAND.replace(">= 50,40", ">= 50,45"))
    answers = cli("predict card.csv - --reasons 2", input="age,home\n30,own\n50,parents\n").stdout
    assert answers == "prediction,points,reason_1,reason_2\npaid,580,age,\npaid,625,,\n"
    assert "missing columns" in cli("predict card.csv -", code=1, input="30,own\n50,rent\n").stderr
    assert "only a SQL query gives reasons" in error_of("export card.csv card.c --reasons 2")


def test_from_codes_and_bins_to_a_refitted_card_that_is_watched(cli, result_of, error_of):
    X, y = coded_rows()
    X = X.assign(home=np.resize(["own", "rent", "boat", "van"], len(X)))
    X.assign(late=y.astype(int)).to_csv("loans.csv", index=False)
    codes, bins = "--special-codes months=-7,0,96|98", "--bins age=25,<40 --bins home=own|boat,van"
    line = f"fit loans.csv --card card.csv --bad 1 {codes} {bins} --cutoff 520 --monotonic months=down"
    assert re.search(r"Gini 0\.\d+, KS 0\.\d+\n.* approved, of which", cli(line).stdout)
    bins = {"age": [25, "< 40"], "home": [["own", "boat"], "van"]}
    same = stumpwise.ScorecardClassifier(bad=1, special_codes=CODES, bins=bins, monotonic_cst={"months": -1})
    answers = pd.read_csv(io.StringIO(cli("predict card.csv loans.csv").stdout))
    assert answers.points.tolist() == same.set_params(random_state=0).fit(X, y).points(X).tolist()
    assert (answers.prediction == (answers.points < 520)).all()
    Path("card.toml").write_text(
        'bad = 1\ncutoff = 520\nmonotonic = {months = "down"}\nspecial_codes = {months = [-7, 0, [96, 98]]}\n'
        'bins = {age = [25, "< 40"], home = [["own", "boat"], "van"]}'
    )
    cli("fit loans.csv --card again.csv --config card.toml")
    assert Path("again.csv").read_text() == Path("card.csv").read_text()

    Path("edited.csv").write_text(Path("card.csv").read_text().replace("<= 25", "<= 30").replace("> 25", "> 30"))
    cli("fit loans.csv --refit edited.csv --card signed.csv --cutoff 530")
    signed = stumpwise.load("signed.csv")
    assert signed.cutoff == 530 and signed.terms()["age"]["rows"][0] == (X.age <= 30).sum()
    assert np.array_equal(signed.points(X), stumpwise.load("edited.csv").refit(X, y.astype(int)).points(X))
    result = result_of("evaluate signed.csv loans.csv")
    assert result["gini"] == pytest.approx(2 * result["auc"] - 1)
    assert result["approval_rate"] == (signed.points(X) >= 530).mean()
    assert "it is also an input" in error_of("fit loans.csv --refit edited.csv --card edited.csv")

    X.assign(age=12 * X.age).to_csv("new.csv", index=False)
    assert "Large changes: age." in cli("stability signed.csv loans.csv new.csv").stdout
    first = result_of("stability signed.csv loans.csv new.csv")["columns"][0]
    assert first == signed.stability(X, X.assign(age=12 * X.age)).columns[0]._asdict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--additive --max-depth 2 --search", "--max-depth, --search cannot be used with --additive"),
        ("--additive --workers 2", "--workers cannot be used with --additive"),
        ("--monotonic 1=up", "--monotonic cannot be used with 3 classes"),
        ("--additive --bad setosa --odds 3", "--bad, --odds cannot be used without --card"),
        ("--card c.csv --interactions 2", "--interactions cannot be used with --card"),
        ("--card c.csv --bad setosa", "--card needs a target of two classes"),
        ("--card c.csv --classes setosa,virginica", "--card needs --bad CLASS"),
        ("--card c.csv --classes setosa,virginica --bad setosa --odds 0", "--odds must be"),
        ("--special-codes 9", "--special-codes cannot be used without --additive"),
        ("--additive --special-codes 1=9,2=9", "'2=9' is not a number; give the option once for each column"),
        ("--additive --bins 1=5 --cutoff 9", "--bins, --cutoff cannot be used without --card"),
        ("--card c.csv --refit d.csv --bins 1=5", "--bins cannot be used with --refit"),
        ("--card c.csv --classes setosa,virginica --bad setosa --bins 1=6,5", "--bins for 'sepal"),
        ("--card c.xlsx", "end its name in .csv"),
        ("--card iris.csv", "it is also an input"),
        ("--additive --monotonic 1=sideways", "--monotonic: '1=sideways' is not a list"),
        ("--additive --monotonic species=up", "does not learn from the column 'species'"),
        ("--additive --monotonic 1=up", "--monotonic cannot be used with 3 classes"),
        ("--additive --interactions 1+2", "neither a number nor a pair"),
    ],
)
def test_options_that_do_not_apply_are_refused_by_name(error_of, options, message):
    assert message in error_of(f"fit iris.csv {options}")


def test_what_an_additive_model_cannot_do(cli, error_of):
    cli("fit iris.csv --additive --test-size 0 --model m.json")
    assert "has no rounds" in cli("trace m.json iris.csv").stdout
    assert "only a scorecard has points and reasons" in error_of("predict m.json iris.csv --reasons 2")
