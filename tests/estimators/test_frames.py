"""What a model learns of a data frame reaches its warnings, its exports and the command line."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, load
from stumpwise.cli import main

X = pd.DataFrame({"size": np.arange(60) * 7 % 30 + 0.5, "town": ["a", "b", "c"] * 20})
Y = pd.DataFrame({"large": X["size"] > 9, "in a": X["town"] == "a"}).astype(int)


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize(("name", "value"), [("size", np.nan), ("town", "new")])
def test_a_lost_column_is_reported(name, value, tmp_path):
    model, new = AdaBoostClassifier().fit(X, Y["large"]), X.assign(**{name: value})
    with pytest.warns(UserWarning, match=f"column '{name}' is blank") as caught:
        model.predict(new)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=f"column '{name}' is blank"):
        AdaBoostClassifier().fit(X, Y["large"], X_val=new, y_val=Y["large"])
    model.save(tmp_path / "model.json")
    new.to_csv(tmp_path / "new.csv", index=False)
    assert f"column '{name}' is blank" in run("predict", tmp_path / "model.json", tmp_path / "new.csv").stderr


def test_labels_keep_their_names(tmp_path):
    model = AdaBoostClassifier(algorithm="gentle", n_estimators=9).fit(X, Y)
    model.save(tmp_path / "model.json")
    assert "in a" in str(load(tmp_path / "model.json").rules())
    X.to_csv(tmp_path / "new.csv", index=False)
    assert run("predict", tmp_path / "model.json", tmp_path / "new.csv").stdout.startswith("large,in a")
    model.export(tmp_path / "model.c")
    assert '"in a"' in (tmp_path / "model.c").read_text()
    model.export(tmp_path / "model.sql")
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql("data", database)
        answers = pd.read_sql((tmp_path / "model.sql").read_text(), database)
    assert list(answers) == ["large", "in a", "probability_large", "probability_in a"]
    assert_array_equal(answers[["large", "in a"]], Y)


def test_labels_are_matched_by_name():
    same, swapped = (AdaBoostClassifier(n_estimators=9).fit(X, Y, X_val=X, y_val=y) for y in (Y, Y.iloc[:, ::-1]))
    assert_array_equal(same.validation_loss_, swapped.validation_loss_)
    assert list(same.staged_score(X, Y.iloc[:, ::-1])) == list(same.staged_score(X, Y))


def test_python_and_the_command_line_read_text_by_each_others_models(tmp_path):
    days = pd.date_range("2024-01-01", periods=60).strftime("%m/%d/%Y")
    text = pd.DataFrame({"amount": [f"{k % 6},25" for k in range(60)], "day": days})
    y = (np.arange(60) % 6 > 2) & (np.arange(60) > 20)
    text.assign(y=y).to_csv(tmp_path / "old.csv", index=False)
    new = pd.DataFrame({"amount": ["1,250", "5,250", "5,250"], "day": ["02/01/2024", "02/01/2024", "01/02/2024"]})
    new.to_csv(tmp_path / "new.csv", index=False)
    AdaBoostClassifier().fit(text, y).save(tmp_path / "python.json")
    run(
        "fit",
        tmp_path / "old.csv",
        "--algorithm",
        "SAMME",
        "--max-depth",
        2,
        "--test-size",
        0,
        "--model",
        tmp_path / "cli.json",
    )
    for path in (tmp_path / "python.json", tmp_path / "cli.json"):
        assert load(path).predict(new).tolist() == [False, True, False]
        assert run("predict", path, tmp_path / "new.csv").stdout.split()[1:] == ["False", "True", "False"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [AdaBoostClassifier(GaussianNB()), AdaBoostClassifierCV(cv=2, scoring="accuracy", n_estimators=3, max_depth=1)],
)
def test_a_lazy_frame(model):
    lazy = pl.from_pandas(X[["size"]]).lazy()
    assert model.fit(lazy, Y["large"]).score(lazy, Y["large"]) > 0.9


def test_a_learner_of_ones_own_refuses_numbered_columns_in_another_order():
    years = pd.DataFrame({2023: X["size"], 2024: X.index})
    with pytest.raises(ValueError, match="same order"):
        AdaBoostClassifier(GaussianNB()).fit(years, Y["large"]).predict(years.iloc[:, ::-1])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_the_command_line_reads_times_of_day(suffix, tmp_path):
    when, path = pd.date_range("2024-01-01", periods=900, freq="97s"), tmp_path / f"old{suffix}"
    table = pl.DataFrame({"at": [None, *when.time[1:]], "y": 0.5 + 7 * (when.hour > 17) + np.arange(900) / 9000})
    table.write_csv(path) if suffix == ".csv" else table.write_parquet(path)
    run("fit", path, "--model", model := tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("at\n17:00\n7:00 pm\n")
    assert_allclose(
        np.array(run("predict", model, tmp_path / "new.csv").stdout.split()[1:], float), [0.5, 7.5], atol=0.3
    )
    with pytest.raises(ValueError, match="'noon' is not a time like 18:30"):
        load(model).predict(pd.DataFrame({"at": ["noon"]}))
