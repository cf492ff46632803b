"""Nothing that the model has seen, or could read off the file's order, counts towards its score."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def noise(count, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(count, 4))).add_prefix("x").assign(y=random.integers(2, size=count))


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_column_that_counts_the_rows_is_left_out(result_of, shuffled):
    frame = noise(400).sort_values("y")
    frame.insert(2, "sample", range(1, 401))
    (frame.sample(300, random_state=0) if shuffled else frame).to_csv("sorted.csv", index=False)
    result = result_of("fit sorted.csv --no-search")
    assert result["data"]["features"] == 4 and result["accuracy"] < 0.7
    assert result_of("fit sorted.csv --no-search --keep sample")["accuracy"] > 0.95


def test_an_evenly_spaced_measurement_is_learned_from_and_said_to_be(cli, result_of):
    depth = np.random.default_rng(0).permutation(np.arange(10, 3010, 10))
    noise(300).assign(x0=depth, y=depth > 1500).to_csv("wells.csv", index=False)
    assert result_of("fit wells.csv --no-search")["accuracy"] > 0.95
    assert "check    'x0' taken as measured; if one only numbers" in cli("fit wells.csv --no-search").stdout


def test_duplicates_stay_on_one_side(result_of):
    pd.concat([noise(200)] * 6).to_csv("six.csv", index=False)
    result = result_of("fit six.csv --no-search --max-depth 20")
    assert (result["rows"], result["data"]["kept_together"]) == (240, 1200)
    assert result["accuracy"] < 0.7


@pytest.mark.parametrize(("repeats", "options"), [(6, "--ignore patient_id"), (1.4, "")])
def test_rows_that_share_an_identifier_stay_on_one_side(cli, result_of, repeats, options):
    patients = (np.arange(2400) / repeats).astype(int)
    frame = noise(2400).iloc[patients].reset_index(drop=True)
    frame.iloc[:, :4] += noise(2400, 1).iloc[:, :4] / 1000
    frame.insert(0, "patient_id", patients)
    frame.to_csv("visits.csv", index=False)
    command = f"fit visits.csv --no-search --max-depth 30 {options}"
    result = result_of(command)
    assert result["data"]["grouped_by"] == ["patient_id"] and result["accuracy"] < 0.62
    assert "share patient_id" in cli(command).stdout
    frame.drop(columns="patient_id").to_csv("visits.csv", index=False)
    assert result_of("fit visits.csv --no-search --max-depth 30")["accuracy"] > 0.68


@pytest.mark.parametrize("n_seen", [1, 150])
def test_training_rows_in_the_test_file_are_counted_and_not_scored(cli, result_of, n_seen):
    noise(300).to_csv("train.csv", index=False)
    noise(100, 1).to_csv("new.csv", index=False)
    pd.concat([noise(300)[:n_seen], noise(100, 1)]).to_csv("test.csv", index=False)
    command = "fit train.csv --no-search --max-depth 20 --test"
    result = result_of(f"{command} test.csv")
    assert (result["training_rows_in_test"], result["rows"]) == (n_seen, 100)
    assert result["confusion"] == result_of(f"{command} new.csv")["confusion"]
    assert f"has {n_seen} training row" in cli(f"{command} test.csv").stdout
    assert "only training rows (300)" in cli(f"{command} train.csv").stdout


@pytest.mark.parametrize("case", ["relabelled", "measured again", "oversampled"])
def test_duplicates_cannot_be_learned_by_heart(cli, result_of, case):
    frame, random = pd.concat([noise(400)] * 5), np.random.default_rng(1)
    if case == "oversampled":
        frame = pd.concat([noise(2000).assign(y=0), *[noise(40, 1).assign(y=1)] * 50])
    else:
        frame["y"] = (
            frame.y ^ (random.random(2000) < 0.04) if case == "relabelled" else frame.y + random.random(2000) / 99
        )
    frame.to_csv("t.csv", index=False)
    result = result_of(command := "fit t.csv --no-search --max-depth 20")
    measure = "r2" if case == "measured again" else "accuracy"
    assert result[measure] < 0.65 and result["other_score"][measure] > 0.85
    assert "if identical rows are separate cases" in cli(command).stdout


def test_coded_rows_that_repeat_are_learned_and_get_both_scores(result_of):
    random = np.random.default_rng(0)
    codes = random.integers(5, size=(3000, 3))
    pd.DataFrame(codes).add_prefix("x").assign(y=random.integers(2, size=125)[codes @ [25, 5, 1]]).to_csv(
        "t.csv", index=False
    )
    result = result_of("fit t.csv --no-search --max-depth 20")
    assert result["accuracy"] == 1 and result["other_score"]["accuracy"] < 0.75
    noise(500).to_csv("t.csv", index=False)
    assert result_of("fit t.csv --no-search")["other_score"] is None


def test_a_training_file_without_repeats_costs_the_test_no_row(cli, result_of):
    coded = noise(4000).round().assign(y=lambda frame: frame.x0 > 0)
    coded[:3000].drop_duplicates().to_csv("train.csv", index=False)
    coded[3000:].to_csv("test.csv", index=False)
    result = result_of(command := "fit train.csv --no-search --test test.csv")
    new = (coded[3000:].merge(coded[:3000].drop_duplicates(), how="left", indicator=True)._merge == "left_only").sum()
    assert (result["rows"], result["other_score"]["rows"]) == (1000, new)
    assert f"if the {1000 - new} with all the values of a training row are duplicates: on {new}" in cli(command).stdout


def test_new_observations_of_the_same_shops_are_scored(result_of):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        noise(300).assign(y=noise(300, seed + 1).y).to_csv(name, index=False)
    assert result_of("fit train.csv --no-search --test test.csv")["rows"] == 300


def test_a_table_of_counts_is_scored_as_its_rows(result_of):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(8, size=(20000, 2)), columns=["a", "b"])
    rows["y"] = random.random(20000) < (rows.a + rows.b + 1) / 16
    rows.to_csv("rows.csv", index=False)
    (counts := rows.value_counts().reset_index()).to_csv("counts.csv", index=False)
    found, expected = (result_of(f"fit {data} --target y") for data in ("counts.csv --weight count", "rows.csv"))
    assert found["log_loss"] == pytest.approx(expected["log_loss"], rel=0.03)
    assert (found["rows"], found["training"]["rows"]) == (4000, len(counts))


def test_rows_that_are_alike_by_chance_are_scored(result_of):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        frame = noise(500, seed).round()
        frame.assign(y=frame.x0 > 0).to_csv(name, index=False)
    result = result_of("fit train.csv --no-search --test test.csv")
    assert (result["training_rows_in_test"], result["rows"]) == (0, 500)


def test_a_missing_marker_is_found_in_the_target_however_it_is_spelled(result_of):
    Path("t.csv").write_text("x,y\n" + "".join(f"{k / 3},{-999 if k % 10 == 3 else k / 2:.1f}\n" for k in range(100)))
    result = result_of("fit t.csv --missing -999 --no-search")
    assert result["training"]["rows"] == 90 and result["r2"] > 0.9


def test_real_files(result_of, data_file):
    glass = result_of(f"fit '{data_file('wild/glass.data')}' --no-search --max-depth 4")
    assert glass["data"]["features"] == 9 and glass["accuracy"] < 0.9
    titanic = result_of(f"fit '{data_file('wild/titanic_train.csv')}' --target Survived --no-search")
    assert titanic["data"]["grouped_by"] == ["Ticket"]
    cancer = result_of(f"fit '{data_file('wild/breast-cancer-wisconsin.data')}' --no-search")
    assert cancer["data"]["grouped_by"] == ["column_1"]
