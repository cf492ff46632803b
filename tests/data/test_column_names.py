"""Columns and labels are found by name, whatever the names' type."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from stumpwise import AdaBoostClassifier
from stumpwise.data.inference import learn_schema
from stumpwise.data.table_adapters import label_names, labels_in_order

VALUES = np.arange(12.0).reshape(4, 3)
TUPLES = pd.MultiIndex.from_tuples([("spend", "sum"), ("spend", "max"), ("visits", "sum")])


def frame(names):
    return pd.DataFrame(VALUES, columns=names)


@pytest.mark.parametrize("names", [[2023, 2024, 2025], TUPLES, None, [2, 0, 1], pd.date_range("2024", periods=3)])
def test_names_that_are_not_text_are_matched(names):
    model = AdaBoostClassifier().fit(frame(names), [0, 0, 1, 1])
    assert not hasattr(model, "feature_names_in_")
    for X in (frame(names).iloc[:, ::-1], frame(names).rename(columns=lambda name: name).iloc[:, [1, 2, 0]], VALUES):
        assert_array_equal(model.model_.schema.encode(X), VALUES)


def test_numbers_match_the_same_names_as_text():
    years, spelled = frame([2023, 2024, 2025]), frame(["2023", "2024", "2025"])
    for old, new in ((years, spelled), (spelled, years)):
        assert_array_equal(learn_schema(old)[0].encode(new.iloc[:, ::-1]), VALUES)


@pytest.mark.parametrize(
    ("old", "new"),
    [(None, list("abc")), (None, [1, 2, 3]), ([1, 2, 3], None), (list("abc"), None), ([0, 1, 0], [0, 1, 0])],
)
def test_pandas_own_numbers_are_no_names(old, new):
    assert_array_equal(learn_schema(frame(old))[0].encode(frame(new)), VALUES)


def test_other_names_are_refused():
    with pytest.raises(ValueError, match="lacks columns '2023' and has unexpected columns '2026'"):
        learn_schema(frame([2023, 2024, 2025]))[0].encode(frame([2024, 2025, 2026]))


def test_parameters_take_such_names():
    assert list(learn_schema(frame(TUPLES), [("spend", "max")])[0].categories) == [1]
    assert list(learn_schema(frame([2023, 2024, 2025]), [2025, 0])[0].categories) == [0, 2]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_labels_are_put_in_the_known_order(table):
    y = table({"sad": [1, 0, 0], "calm": [0, 1, 1]})
    assert label_names(y) == ("sad", "calm")
    assert labels_in_order(y, ("calm", "sad")).tolist() == [[0, 1], [1, 0], [1, 0]]
    with pytest.raises(ValueError, match="y_val lacks columns 'glad'"):
        labels_in_order(y, ("calm", "glad"), "y_val")


@pytest.mark.parametrize("y", [VALUES, frame(None), pd.Series([1, 0], name="a"), pd.DataFrame({"a": [1, 0]})])
def test_other_targets_name_no_labels(y):
    assert label_names(y) == ()
