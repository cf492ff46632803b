import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from explained_models import booster, mixed, scores_of

from stumpwise import load
from stumpwise.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(command, code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


def fitted(task, options=""):
    X, y = mixed(task)
    targets = dict(zip(("p", "q", "r"), y.T, strict=True)) if y.ndim == 2 else {"y": y}
    X.assign(**targets).to_csv("data.csv", index=False)
    X.to_csv("new.csv", index=False)
    run(f"fit data.csv --target {','.join(targets)} --no-search --n-estimators 8 --model model.json {options}")
    return load("model.json"), X, y


def test_trace_prints_the_textbooks_table(folder):
    (folder / "ten.csv").write_text("x,y\n" + "".join(f"{x},{sign}1\n" for x, sign in enumerate("+++---+++-")))
    run("fit ten.csv --criterion error --target-error 0 --model ten.json")
    assert [" ".join(line.split()) for line in run("trace ten.json ten.csv").split("\n")[:4]] == [
        "round learner ε α Z rows wrong error bound exp bound x 0–2 x 3–5 x 6–8 x 9",
        "1 +1 if x ≤ 2.5 0.300000 0.423649 0.916515 3 0.3000 0.9165 0.9231 0.0714 0.0714 0.1667 0.0714",
        "2 +1 if x ≤ 8.5 0.214286 0.649641 0.820652 3 0.3000 0.7521 0.7841 0.0455 0.1667 0.1061 0.0455",
        "3 -1 if x ≤ 5.5 0.181818 0.752039 0.771389 0 0.000 0.5802 0.6403 0.1250 0.1019 0.0648 0.1250",
    ]


def test_trace_reads_weights_and_writes_them():
    X, y = mixed("two")
    weights = np.arange(240) % 4
    X.assign(w=weights, y=y).to_csv("data.csv", index=False)
    run(
        "fit data.csv --weight w --class-weight balanced --early-stopping "
        "--no-search --n-estimators 8 --model model.json"
    )
    assert not json.loads(run("trace model.json data.csv --json"))["as_trained"]
    found = json.loads(run("trace model.json data.csv --weight w --json --output weights.csv"))
    expected = load("model.json").trace(X, y, weights)
    assert found["as_trained"] and [step["z"] for step in found["rounds"]] == pytest.approx(expected.z)
    written = pd.read_csv("weights.csv").query("round == 1")
    assert written.line.tolist() == (expected.rows + 2).tolist()
    np.testing.assert_allclose(written.weight, expected.weights[1][expected.rows])


@pytest.mark.parametrize(
    ("task", "options"),
    [("two", ""), ("many", "--multi-class ovo"), ("many", "--algorithm logit"), ("labels", ""), ("amount", "")],
)
def test_every_form_works_for_every_task(task, options, folder):
    model, X, _ = fitted(task, options + " --report fit.html --show-rows")
    assert "loss removed" in run("explain model.json") and "hardest" in run("explain model.json data.csv")
    assert len(json.loads(run("explain model.json data.csv --json --top 3"))["hardest"]) == 3
    assert len(json.loads(run("explain model.json --all --json"))["rules"]) == len(model.model_.weights)
    assert "an average row" in run("explain model.json new.csv --row 240")
    assert "ε" in run("trace model.json data.csv -o weights.csv") and json.loads(
        run("trace model.json data.csv --json")
    )
    written = pd.read_csv(io.StringIO(run("explain model.json new.csv --contributions -")))
    expected = np.atleast_3d(model.contributions(X, to="votes")).transpose(0, 2, 1).reshape(-1, 5)
    np.testing.assert_allclose(written[[*X, "base"]], expected)
    run("explain model.json --report alone.html")
    run("evaluate model.json data.csv --report evaluate.html")
    pages = {name: (folder / f"{name}.html").read_text() for name in ("fit", "alone", "evaluate")}
    assert "Among the test rows" in pages["fit"] and "Hardest rows" not in pages["alone"]
    assert "worse on new rows" in pages["evaluate"] and "worse on new rows" not in pages["fit"]


def test_a_report_on_other_rows_names_their_file(folder):
    fitted("two")
    run("explain model.json data.csv --rows 1:100 --report part.html --show-rows")
    page = (folder / "part.html").read_text()
    assert "On 100 data.csv rows" in page and "Round by round" not in page


def test_a_row_is_found_by_its_count_or_by_the_line_that_the_hardest_rows_show():
    model, X, y = fitted("two")
    hardest = json.loads(run("explain model.json data.csv --json"))["hardest"][0]
    position = model.hardest_rows(X, y).rows[0]
    for choice in f"--line {hardest['line']}", f"--row {position + 1}":
        found = json.loads(run(f"explain model.json data.csv --json {choice}"))
        assert found["answer"] == hardest["predicted"]
        assert found["accounts"][0]["total"] == pytest.approx(scores_of(model, X)[position, 0])


def test_a_model_saved_from_python_is_explained():
    X, y = mixed("many")
    booster("many").fit(X, y).save("model.json")
    X.assign(y=y).to_csv("data.csv", index=False)
    assert json.loads(run("trace model.json data.csv --json"))["as_trained"]


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("explain model.json --row 1", 2, "need DATA"),
        ("explain model.json new.csv --row 241", 1, "the last row is 240"),
        ("explain model.json new.csv --row 1 --report r.html", 2, "only one"),
        ("explain model.json data.csv --show-rows", 2, "needs --report"),
        ("explain model.json new.csv", 1, "missing column 'y'"),
        ("explain model.json new.csv --contributions new.csv", 1, "also an input"),
        ("explain model.json --report model.json", 1, "also an input"),
        ("trace model.json data.csv --output data.csv", 1, "also an input"),
        ("trace model.json data.csv --weight w", 1, "missing column 'w'"),
    ],
)
def test_mistakes_are_named(command, code, message):
    fitted("two")
    assert message in run(command, code)


def test_a_report_needs_neither_scikit_learn_nor_matplotlib():
    fitted("two")
    code = (
        "import sys; from stumpwise.cli import main;"
        "main('explain model.json data.csv --report r.html'.split(), standalone_mode=False);"
        "sys.exit('sklearn' in sys.modules or 'matplotlib' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_texts_words_are_explained_one_by_one(folder):
    texts = ["free cash", "free prize", "see you", "see me", "cash you", "me prize"]
    pd.DataFrame({"message": texts, "y": [1, 1, 0, 0, 1, 0]}).to_csv("data.csv", index=False)
    run("fit data.csv --text message --no-search --n-estimators 5 --model model.json --report fit.html")
    reasons = json.loads(run("explain model.json data.csv --row 1 --json"))["accounts"][0]["reasons"]
    assert {reason["name"]: reason["value"] for reason in reasons}['message has "cash"'] == "yes"
    assert (folder / "fit.html").read_text().count("<h3>Words in message</h3>") == 1
