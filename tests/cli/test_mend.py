from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stumpwise


@pytest.fixture
def old(cli):
    """Writes a model with its rows, its mistakes on later rows, and a test file."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=3000), "town": random.choice(list("abc"), 3000)})
    frame["y"] = np.where(frame.x + random.normal(size=3000) > 0, "yes", "no")
    frame[:1000].to_csv("train.csv", index=False)
    frame[2000:].to_csv("test.csv", index=False)
    cli("fit train.csv --no-search --model model.json")
    right = stumpwise.load("model.json").predict(frame[["x", "town"]]) == frame.y
    frame[1000:2000][~right[1000:2000]].to_csv("cases.csv", index=False)
    return frame[:1000][right[:1000]]


def test_one_command_mends_the_cases_and_keeps_the_rest(cli, result_of, old):
    result = result_of("fit train.csv --continue model.json --mend cases.csv --test test.csv --model better.json")
    assert result["mended"]["wrong"] == result["mended"]["cases"] == len(pd.read_csv("cases.csv"))
    assert result["accuracy"] > result["before"]["accuracy"] - 0.01
    assert result["before"]["accuracy"] == result_of("evaluate model.json test.csv")["accuracy"]
    assert result_of("evaluate better.json cases.csv")["accuracy"] == 1
    assert "town" in cli("explain better.json").stdout


def test_a_segment_and_a_contradiction_are_reported(cli, old):
    flipped = old[:1].assign(y=old.y[:1].map({"yes": "no", "no": "yes"}))
    pd.concat([flipped, old[old.y == "no"][:30].assign(town="new", y="yes")]).to_csv("cases.csv", index=False)
    text = cli("fit train.csv --continue model.json --mend cases.csv --model better.json --report page.html").stdout
    assert "1 segment" in text and "row(s) 2 stay wrong" in text and Path("page.html").exists()
    assert cli("predict better.json -", input="x,town\n-0.77,new\n-0.77,a\n").stdout.split()[1:] == ["yes", "no"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("cases.csv --continue model.json", "fit OLD_ROWS --continue model.json --mend cases.csv"),
        ("test.csv --rows :40 --continue model.json", "these 40 rows stand for only"),
        ("train.csv --mend cases.csv", "--mend needs --continue"),
        ("train.csv --continue model.json --mend cases.csv --max-depth 2", "--mend cannot be used with --max-depth"),
        ("train.csv --continue model.json --mend iris.csv", "iris.csv"),
        ("train.csv --continue model.json --mend cases.csv --report cases.csv", "it is also an input"),
    ],
)
def test_refusals(error_of, old, options, message):
    assert message in error_of(f"fit {options} --model better.json")
    assert not Path("better.json").exists()
