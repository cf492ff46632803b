"""Each of Arrow's types is the same column in every library that can hold it."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from stumpwise.data.inference import learn_schema

FAR = (dt.datetime(9999, 1, 1) - dt.datetime(1970, 1, 1)).total_seconds()
COLUMNS = {
    "decimal": (pa.array([Decimal("1.5"), None, Decimal(2)]), "number", [1.5, 2]),
    "integer": (pa.array([1, None, 2**53 + 1]), "number", [1, 2**53]),
    "half": (pa.array([1.5, None, 2]).cast(pa.float16()), "number", [1.5, 2]),
    "date": (pa.array([dt.date(1970, 1, 2), None, dt.date(9999, 1, 1)]), "datetime", [86400, FAR]),
    "far": (pa.array([dt.datetime(1970, 1, 2), None, dt.datetime(9999, 1, 1)]), "datetime", [86400, FAR]),
    "zoned": (pa.array([60, None, 120], pa.timestamp("s", "Asia/Tokyo")), "datetime", [60, 120]),
    "duration": (pa.array([1500, None, -2000], pa.duration("ms")), "duration", [1.5, -2]),
    "time": (pa.array([dt.time(1), None, dt.time(2)]), "duration", [3600, 7200]),
    "truth": (pa.array([True, None, False]), "category", [1, 0]),
    "view": (pa.array(["q", None, "p"], pa.string_view()), "category", [1, 0]),
    "numerals in a view": (pa.array(["10", None, "9"], pa.string_view()), "number", [10, 9]),
    "binary": (pa.array([b"q", None, b"p"]), "category", [1, 0]),
    "dictionary": (pa.array(["9", None, "10"]).dictionary_encode(), "category", [1, 0]),
}


def frames(column):
    table = pa.table({"x": column})
    chunked = pa.concat_tables([table[:1], table[1:]])
    in_pandas = [table.to_pandas(), chunked.to_pandas(types_mapper=pd.ArrowDtype)]
    return [chunked, table.to_batches()[0], *in_pandas, pl.from_arrow(table), pl.from_arrow(table).lazy()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("column", "kind", "values"), COLUMNS.values(), ids=COLUMNS)
def test_any_frame_follows_any_other(column, kind, values):
    for old in frames(column):
        schema, X = learn_schema(old)
        assert schema.kind(0) == kind
        for encoded in (X, *map(schema.encode, frames(column))):
            assert_array_equal(encoded[:, 0], [values[0], np.nan, values[1]])


def test_a_dictionary_of_integers_is_categories():
    tables = frames(pa.array([20, None, 10]).dictionary_encode())
    for old in tables[:4]:  # polars makes plain integers of them
        schema, _ = learn_schema(old)
        assert schema.categories == {0: (10, 20)}
        for new in tables:
            assert_array_equal(schema.encode(new)[:, 0], [1, np.nan, 0])


def test_chunks_may_have_dictionaries_of_their_own():
    chunks = [pa.array(cells, pa.string_view()).dictionary_encode() for cells in (["b", "a"], ["c", "b"])]
    assert learn_schema(pa.table({"x": pa.chunked_array(chunks)}))[1][:, 0].tolist() == [1, 0, 2, 1]


def test_lists_in_a_column_are_refused():
    table = pa.table({"x": [[1], [2]]})
    for X in (table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        with pytest.raises(ValueError, match="column 'x' holds .*not numbers"):
            learn_schema(X)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ([dt.datetime(1970, 1, 2), "NA", dt.datetime(9999, 1, 1)], "datetime", [86400, FAR]),
        ([dt.date(1970, 1, 2), None, dt.date(9999, 1, 1)], "datetime", [86400, FAR]),
        ([dt.timedelta(1), np.nan, dt.timedelta(0)], "duration", [86400, 0]),
        ([dt.time(2), None, dt.time(1)], "duration", [7200, 3600]),
        ([1.5, "?", "2"], "number", [1.5, 2]),
        ([Decimal("1.5"), None, 2], "number", [1.5, 2]),
    ],
)
def test_objects_are_the_same_column_wherever_they_are_held(cells, kind, values):
    array = np.array(cells, object)[:, None]
    for X in (array, pd.DataFrame(array, dtype=object), pl.DataFrame(pl.Series("x", cells, dtype=pl.Object))):
        schema, matrix = learn_schema(X)
        assert schema.kind(0) == kind
        for encoded in (matrix, schema.encode(X)):
            assert_array_equal(encoded[:, 0], [values[0], np.nan, values[1]])
