"""predict and evaluate."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics

import stumpwise
from stumpwise.io import delimited


@pytest.fixture
def iris(cli):
    cli("fit iris.csv --no-search --model m.json")
    return pd.read_csv("iris.csv")


def frame(result):
    return pl.read_csv(result.stdout_bytes).to_pandas()


def test_predictions_are_the_estimators_in_any_batches(cli, iris, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 700)
    got = frame(cli("predict m.json - --proba", input=iris.iloc[:, ::-1].assign(extra=1).to_csv(index=False)))
    model, X = stumpwise.load("m.json"), iris.iloc[:, :4]
    assert got.columns.tolist() == ["prediction", *(f"probability_{name}" for name in model.classes_)]
    assert got.pop("prediction").tolist() == model.predict(X).tolist()
    np.testing.assert_array_equal(got, model.predict_proba(X))


def test_a_header_alone_gives_a_header_alone(cli, iris):
    assert cli("predict m.json -", input=iris.head(0).to_csv(index=False)).stdout == "prediction\n"


@pytest.mark.parametrize("labels", [["+1", "-1"], ["007", "7"], ["1.50", "2.5"], ["TRUE", "FALSE"], ["是", "否"]])
def test_labels_come_back_as_they_were_spelled(cli, labels):
    Path("t.csv").write_text("x,y\n1,{}\n2,{}\n".format(*labels), encoding="utf-8")
    cli("fit t.csv --no-search --model m.json")
    assert cli("predict m.json t.csv").stdout.split() == ["prediction", *labels]


def test_codes_stay_codes_and_new_ones_are_named(cli):
    cli("fit - --no-search --model m.json", input="code,y\n007,=a\n7,b\nx,b\n007,=a\n")
    result = cli("predict m.json -", input="code\n7\n007\n8\n")
    assert result.stdout.split()[:3] == ["prediction", "b", "'=a"]
    assert "never saw count as missing, such as '8' in 'code'" in result.stderr


def test_a_late_fault_leaves_the_old_output(cli, error_of, iris, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 700)
    cli("predict m.json iris.csv --output out.csv")
    Path("bad.csv").write_text(Path("iris.csv").read_text() + "1,2,wide,4,setosa\n")
    assert "row 152, column 'petal_length': 'wide'" in error_of("predict m.json bad.csv --output out.csv")
    assert len(pd.read_csv("out.csv")) == 150
    assert not list(Path().glob(".*"))


def test_refusals(error_of, iris):
    iris.drop(columns="sepal_width").to_csv("short.csv", index=False)
    Path("cut.json").write_text(Path("m.json").read_text()[:300])
    Path("odd.json").write_text(Path("m.json").read_text().replace('"number"', '"colour"'))
    assert "missing column 'sepal_width'" in error_of("predict m.json short.csv")
    assert "cut short" in error_of("predict cut.json iris.csv")
    assert "damaged" in error_of("predict odd.json iris.csv")
    assert "also an input" in error_of("predict m.json iris.csv --output iris.csv")
    assert "also an input" in error_of("evaluate m.json iris.csv --report m.json")


def test_a_model_from_a_data_frame(cli, result_of):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "grade": pd.Categorical(random.choice([1, 2, 30], 90)),
            "flag": random.random(90) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=90), "D"),
            "wait": pd.to_timedelta(random.integers(300, size=90), "s"),
        }
    )
    y = random.normal(size=90)
    model = stumpwise.AdaBoostRegressor(random_state=0).fit(X, y)
    model.save("m.json")
    X.assign(grade=X.grade.astype(float), wait=X.wait.dt.total_seconds(), y=y).to_csv("t.csv", index=False)
    X.to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        np.testing.assert_array_equal(frame(cli(f"predict m.json {name}"))["prediction"], model.predict(X))
    assert result_of("evaluate m.json t.csv")["r2"] == pytest.approx(model.score(X, y))


def test_a_model_from_an_array(cli, result_of, error_of, iris):
    X, y = iris.iloc[:, :4].to_numpy(), iris.species.factorize()[0]
    model = stumpwise.AdaBoostClassifier().fit(X, y)
    model.save("m.json")
    np.savetxt("first.txt", np.column_stack([y, X]))
    np.savetxt("bare.txt", X)
    assert result_of("evaluate m.json first.txt --target 1")["accuracy"] == model.score(X, y)
    assert frame(cli("predict m.json bare.txt"))["prediction"].tolist() == model.predict(X).tolist()
    assert "no column of right answers" in error_of("evaluate m.json bare.txt")


def test_evaluate_agrees_with_scikit_learn(cli, result_of, iris):
    model, X, y = stumpwise.load("m.json"), iris.iloc[40:, :4], iris.species[40:]
    iris.rename(columns={"species": "truth"}).to_csv("test.csv", index=False)
    result = result_of("evaluate m.json test.csv --target truth --rows 41:")
    assert result["confusion"] == metrics.confusion_matrix(y, model.predict(X)).tolist()
    assert result["log_loss"] == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(y, model.predict_proba(X), multi_class="ovr"))
    text = cli("evaluate m.json iris.csv --report result.txt").stdout
    assert "147 right, 3 wrong" in text
    assert Path("result.txt").read_text().startswith(text)


def test_an_unknown_label_is_never_scored(cli, result_of, error_of, iris):
    iris.assign(sepal_length=iris.sepal_length + 0.01).replace("setosa", "setosa.").to_csv("dots.csv", index=False)
    for command in ("evaluate m.json dots.csv", "fit iris.csv --test dots.csv --no-search"):
        assert "row 2, column 'species': 'setosa.' (and 49 more) is a label that the model never saw" in error_of(
            command
        )
        assert result_of(f"{command} --drop-unknown")["rows"] == 100
        assert "dropped 50 row(s) of labels that the model lacks: 'setosa.'" in cli(f"{command} --drop-unknown").stderr
