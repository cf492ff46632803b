"""--cv, --group and --order."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stumpwise
from stumpwise.boosting import train
from stumpwise.cli import fit_local
from stumpwise.training.search import SearchSettings


@pytest.fixture
def visits(cli):
    """A patient's answer is chance, and `x` tells only who the patient is. `day` is shuffled, and has ties."""
    random = np.random.default_rng(0)
    patient = random.integers(60, size=600)
    frame = pd.DataFrame({"x": patient + random.random(600) / 2, "day": random.integers(40, size=600)})
    frame = frame.assign(y=random.integers(2, size=60)[patient], who=[f"{k:03}" for k in patient])
    frame.to_csv("visits.csv", index=False)
    return frame


@pytest.fixture
def watched(monkeypatch):
    """The problems that were trained on and searched."""
    calls, fit = {"train": [], "search": []}, fit_local.fit_model

    def watching(settings, problem, **named):
        calls["search" if isinstance(settings, SearchSettings) else "train"].append(problem)
        return fit(settings, problem, **named)

    monkeypatch.setattr(fit_local, "fit_model", watching)
    return calls


@pytest.mark.parametrize("model", ["--no-search --max-depth 20", "--additive"])
@pytest.mark.parametrize("folds", ["", "--cv 3"])
def test_a_group_is_neither_parted_nor_learned_from(result_of, visits, model, folds):
    result = result_of(f"fit visits.csv --group who {model} {folds}")
    assert result["accuracy"] < 0.7 and result["data"]["features"] == 2
    assert sum(part["rows"] for part in result["spread"]["parts"]) == result["rows"]
    assert result_of(f"fit visits.csv --target y {model} {folds}")["accuracy"] > 0.9


def test_a_group_can_be_learned_from_on_request(result_of, visits):
    result = result_of("fit visits.csv --group who --keep who --no-search --max-depth 20")
    assert result["accuracy"] < 0.7 and result["data"]["features"] == 3


def test_the_search_is_given_the_groups(cli, visits, watched):
    cli("fit visits.csv --group who --n-estimators 3")
    [problem] = watched["search"]
    keys = problem.splitter.keys
    assert len(set(zip(keys, problem.data.X[:, 0].astype(int), strict=True))) == len(set(keys)) < 60


def test_a_few_large_groups(result_of, visits):
    visits.assign(who=visits.x // 20).to_csv("visits.csv", index=False)
    result = result_of("fit visits.csv --group who --no-search")
    assert result["rows"] in (visits.x // 20).value_counts().tolist()


def test_a_test_files_rows_of_known_groups_are_not_scored(cli, result_of, visits):
    known = visits[:300][visits.who[:300] < "030"]
    known.to_csv("train.csv", index=False)
    visits[300:].to_csv("test.csv", index=False)
    result = result_of("fit train.csv --group who --test test.csv --no-search")
    assert result["rows"] == (~visits.who[300:].isin(known.who)).sum() == 300 - result["training_rows_in_test"]


def test_folds_score_every_row_once_and_the_saved_model_has_them_all(cli, result_of, watched):
    result = result_of("fit iris.csv --cv 4 --no-search --model m.json --report r.html")
    parts = result["spread"]["parts"]
    assert [len(problem.data.y) for problem in watched["train"]] == [150 - part["rows"] for part in parts] + [150]
    accuracies = [part["accuracy"] for part in parts]
    assert result["rows"] == 150
    assert result["accuracy"] == pytest.approx(np.average(accuracies, weights=[part["rows"] for part in parts]))
    assert result["spread"]["std"]["accuracy"] == pytest.approx(np.std(accuracies, ddof=1))
    cli("fit iris.csv --no-search --test-size 0 --model whole.json")
    assert Path("m.json").read_text() == Path("whole.json").read_text()
    assert "standard deviation" in cli("fit iris.csv --target 1 --cv 2 --no-search").stdout


def test_folds_and_a_test_file_each_give_the_score_that_they_would_alone(cli, result_of, visits):
    visits[:400].to_csv("train.csv", index=False)
    visits[400:].to_csv("test.csv", index=False)
    command = "fit train.csv --target y --no-search"
    both, folds, test = (
        result_of(f"{command} {own}") for own in ("--cv 3 --test test.csv", "--cv 3", "--test test.csv")
    )
    assert (both["rows"], both["log_loss"], both["test"]) == (200, test["log_loss"], "of test.csv")
    assert (both["folds"]["rows"], both["folds"]["log_loss"], both["spread"]) == (
        400,
        folds["log_loss"],
        folds["spread"],
    )
    text = cli(f"{command} --cv 3 --test test.csv --report r.txt").stdout
    assert 0 < text.index("On 200 rows of test.csv") < text.index("On 400 rows in 3 folds") < text.index("fold 1")
    assert "On 400 rows in 3 folds" in Path("r.txt").read_text("utf-8")


def test_each_fold_has_a_search_of_its_own(cli, watched):
    cli("fit iris.csv --cv 2 --n-estimators 3")
    first, second, whole = (len(problem.data.y) for problem in watched["search"])
    assert first + second == whole == 150


def test_every_split_goes_forward_in_time(result_of, visits, watched):
    result = result_of("fit visits.csv --target y --ignore who --order day --n-estimators 3")
    [problem] = watched["search"]
    days, splits = problem.data.X[:, 1], problem.splitter.forward()
    assert result["rows"] == (visits.day > days.max()).sum() == 600 - len(days)
    assert len(splits) == 3 and all(days[early].max() < days[held].min() for early, held in splits)


@pytest.mark.parametrize("search", ["--no-search", "--max-depth 1"])
def test_early_stopping_holds_out_the_latest_rows(cli, visits, monkeypatch, search):
    boosted, boost = [], train._fit_uncalibrated
    monkeypatch.setattr(train, "_fit_uncalibrated", lambda *given: boosted.append(given[1]) or boost(*given))
    cli(f"fit visits.csv --target y --order day --cv 2 {search} --early-stopping")
    assert len(boosted) == 3
    assert all(p.data.X[:, 1].max() < p.validation.X[:, 1].min() for p in boosted)


def test_a_search_leaves_the_temperature_to_early_stopping(result_of, visits):
    command = "fit visits.csv --target y --order day --max-depth 2"
    assert "calibration" in result_of(command)["chosen"]
    assert result_of(f"{command} --early-stopping")["parameters"]["calibration"] == "auto"


@pytest.mark.parametrize("model", ["--no-search", "--additive"])
def test_a_trend_cannot_be_read_off_neighbouring_days(cli, result_of, model):
    days = pd.date_range("2024-01-01", periods=200)
    frame = pd.DataFrame({"sales": np.arange(200) + 0.5, "date": days.strftime("%d/%m/%Y")}).sample(200, random_state=0)
    frame.to_csv("sales.csv", index=False)
    assert result_of(f"fit sales.csv --target sales {model}")["r2"] > 0.9
    result = result_of(f"fit sales.csv --order date {model} --model m.json")
    assert result["r2"] < 0 and result["test"] == "held out (the latest: date 2024-06-09 to 2024-07-18)"
    assert stumpwise.load("m.json").n_features_in_ == 1


def test_with_both_only_later_rows_of_new_groups_are_scored(cli, result_of, visits):
    visits = visits.assign(day=visits.day // 4 + visits.x // 2)
    visits.assign(w=np.arange(600) % 7).to_csv("visits.csv", index=False)
    result = result_of("fit visits.csv --target y --group who --order day --weight w --no-search")
    first = float(result["spread"]["parts"][0]["part"].split()[0])
    used = visits[np.arange(600) % 7 > 0]
    assert 0 < result["rows"] < (used.day >= first).sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cv 3 --test-size 0", "--cv cannot be used with --test-size"),
        ("--group who --workers 2", "--group cannot be used with --workers"),
        ("--group who --cv 61", "--cv 61 needs as many rows or groups that can be parted, not 60"),
        ("--group who,day", "--group takes one column"),
        ("--group y", "cannot be given to both --target and --group"),
        ("--group word", "--group leaves under two rows or groups to train on"),
        ("--order dya", "did you mean 'day'"),
        ("--order word", "row 2, column 'word': 'a' (and 599 more) is not a number; --order needs numbers or dates"),
        ("--order gappy", "row 2, column 'gappy': an empty cell is no time"),
        ("--order day --cv 40", "--order needs 41 different times here, and its column has 40"),
        ("--order day --group who --test-size 0.05", "every row of a later period repeats an earlier row or its group"),
        ("--order sorted --cv 3", "--order leaves only rows of one class to train on"),
    ],
)
def test_what_cannot_be_split_is_refused_by_name(error_of, visits, options, message):
    more = {"word": "a", "gappy": visits.day[1:], "sorted": visits.y * 100 + visits.day}
    visits.assign(**more).to_csv("visits.csv", index=False)
    assert message in error_of(f"fit visits.csv --target y {options}")


def test_an_additive_model_does_not_learn_a_drift_by_heart(result_of):
    random = np.random.default_rng(0)
    walks = pd.DataFrame(random.normal(size=(1500, 5)).cumsum(axis=0)).add_prefix("x")
    walks = (walks - walks.rolling(300, min_periods=1).mean()).assign(t=range(1500))
    walks.assign(y=walks.pop("x0") > 0).to_csv("walks.csv", index=False)
    assert result_of("fit walks.csv --order t --additive --cv 3")["log_loss"] < 1.5  # 2.0 with folds of rows


def test_a_parts_baseline_gives_the_same_prediction_as_the_wholes(result_of):
    result = result_of("fit iris.csv --rows 51:130 --cv 80 --no-search --n-estimators 1")
    assert result["spread"]["mean"]["baseline_accuracy"] == result["baseline"]["accuracy"] == 50 / 80
