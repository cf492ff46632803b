"""What ARFF and Parquet files declare is kept, in training and in prediction."""

import io
from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from stumpwise.io.batches import read_batches
from stumpwise.io.options import Choices, FileSchema, ReadOptions
from stumpwise.io.training_table import read_training

HEAD = "@relation r\n@attribute x {NA,'?',US}\n@attribute y {NA,'?',b}\n@data\n"


def parquet(**columns):
    frame = pd.DataFrame(columns)
    frame.assign(y=frame.index % 2).to_parquet(stream := io.BytesIO())
    return stream.getvalue()


def reread(path, table, **options):
    [batch] = read_batches(path, table.schema, **options)
    return batch


def test_declared_values_are_not_missing(save):
    path = save(HEAD + "NA,b\n'?',b\nUS,NA\n?,b\n")
    table, values = read_training(path), ["NA", "?", "US", None]
    assert table.features["x"].to_list() == values
    assert reread(path, table).features["x"].to_list() == values
    text = save("x,y\nNA,b\n?,b\nUS,NA\nNULL,b\n", "new.csv")
    assert reread(text, table).features["x"].to_list() == values
    assert read_training(text, like=table.schema).features["x"].to_list() == values
    assert reread(text, table, n_targets=1).targets["y"].to_list() == ["b", "b", "NA", "b"]


def test_declared_labels_are_classes_and_a_bare_question_mark_is_dropped(save):
    path = save(HEAD + "US,NA\nUS,'?'\nUS,?\nUS,b\n")
    table = read_training(path)
    assert table.targets["y"].to_list() == reread(path, table, n_targets=1).targets["y"].to_list() == ["NA", "?", "b"]
    assert "1 unlabelled row dropped" in table.how


def test_stated_spellings_of_missing_overrule_the_file(save):
    table = read_training(save(HEAD + "NA,b\nUS,'?'\n"), options=ReadOptions(missing=("NA",)))
    assert table.features["x"].to_list() == [None, "US"]


def test_instance_weights_are_used(save):
    path = save(HEAD + "US,b,{5}\nNA,NA\n{1 b}, {0.5} % sparse\n")
    table = read_training(path, options=ReadOptions(missing=("5",)))
    assert (table.weights.to_list(), table.features.columns) == ([5, 1, 0.5], ["x"])
    assert read_training(path, like=table.schema).weights.to_list() == [5, 1, 0.5]
    [batch] = read_batches(path, FileSchema({"instance weight": "number"}))
    assert batch.features.to_series().to_list() == [5, 1, 0.5]
    with pytest.raises(ValueError, match="--weight: the file has instance weights"):
        read_training(path, Choices(weight=["x"]))
    with pytest.raises(ValueError, match="row 5, column 'instance weight': '-1' is not a weight"):
        read_training(save(HEAD + "US,b,{-1}\nNA,NA\n"))


def test_a_real_file_with_a_declared_question_mark(data_file):
    features = read_training(data_file("wild/anneal.arff")).features
    assert features.null_count().sum_horizontal().item() == 0
    assert "?" in features["family"]


def test_parquet_has_its_own_mark_for_missing(save):
    path = save(parquet(land=["NA", "US", None, "null"], size=["1.5", "NA", "2", " "]))
    table = read_training(path)
    assert table.features.rows() == [("NA", 1.5), ("US", None), (None, 2), ("null", None)]
    assert reread(path, table).features.equals(table.features)


def test_digits_saved_as_text_are_codes(save):
    rows = range(200)
    columns = {
        "zip": [str(10_001 + k % 80) for k in rows],
        "grade": [str(k % 12) for k in rows],
        "amount": [str(k % 90 * 37) for k in rows],
        "id": [str(1000 + k) for k in rows],
    }
    table = read_training(save(parquet(**columns)))
    assert table.schema.features == {"zip": "category", "grade": "category", "amount": "number"}
    arff = "@relation r\n@attribute zip string\n@attribute y {a,b}\n@data\n10001,a\n94105,b\n"
    assert read_training(save(arff)).features["zip"].to_list() == ["10001", "94105"]


def test_parquet_zones_and_periods(save):
    times, months = pd.to_datetime(["2024-01-01T10:00+05:30"] * 2), pd.period_range("2024-01", periods=2, freq="M")
    features = read_training(save(parquet(time=times, month=months))).features
    assert features.schema == {"time": pl.Datetime("us"), "month": pl.Float64}
    assert features.rows() == [(datetime(2024, 1, 1, 4, 30), 648), (datetime(2024, 1, 1, 4, 30), 649)]
