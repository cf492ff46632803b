"""Ordered categories keep their order."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import stumpwise
from stumpwise import AdaBoostRegressor, AdditiveRegressor, ScorecardClassifier
from stumpwise.data.inference import extend_schema, learn_schema, merge_schemas
from stumpwise.io.training_table import read_training

LEVELS = ("none", "low", "fair", "unused", "good", "high", "best")


def grades(values, levels=LEVELS):
    return pd.DataFrame({"grade": pd.Categorical(values, levels, ordered=True)})


def graded(n_rows=3000):
    """The risk rises with the grade, but for a dip at "good". Blanks are the riskiest."""
    random = np.random.default_rng(0)
    codes = random.choice([-1, 0, 1, 2, 4, 5, 6], n_rows)
    risk = np.array([0.1, 0.2, 0.6, 0, 0.1, 0.6, 0.7, 0.9])[codes]
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(codes, LEVELS, ordered=True), "z": random.normal(size=n_rows)})
    return X, random.random(n_rows) < risk


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        pa.table,
        lambda X: pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
        lambda X: pl.from_pandas(X).cast(pl.String).cast(pl.Enum(LEVELS)),
    ],
)
def test_the_schema_lists_them_in_order(convert):
    schema, X = learn_schema(convert(grades(["high", None, "none"])))
    assert (schema.ordered, schema.categories) == ({0}, {0: LEVELS})
    assert_array_equal(X[:, 0], [5, np.nan, 0])
    assert schema.encode(grades(["low"], LEVELS[::-1])).tolist() == [[1]]


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_parquet_keeps_the_order(writer, tmp_path):
    X, y = graded(60)
    table = X.assign(other=X.grade.cat.as_unordered(), y=y)
    if writer == "pandas":
        pq.write_table(pa.table(table), tmp_path / "t.parquet", row_group_size=7)
    else:
        pl.from_pandas(table).cast({"grade": pl.String}).cast({"grade": pl.Enum(LEVELS)}).write_parquet(
            tmp_path / "t.parquet"
        )
    schema, found = learn_schema(read_training(tmp_path / "t.parquet").features)
    assert (schema.ordered, schema.categories[0]) == ({0}, LEVELS)
    assert_array_equal(found[:, :2], learn_schema(X)[1])


def test_a_nominal_attribute_has_no_order(tmp_path):
    (tmp_path / "t.arff").write_text("@relation t\n@attribute x {b,a}\n@attribute y {n,y}\n@data\na,n\nb,y\n")
    assert not learn_schema(read_training(tmp_path / "t.arff").features)[0].ordered


def test_more_rows_and_partitions():
    schema = learn_schema(grades(["low"]))[0]
    assert extend_schema(schema, pd.DataFrame({"grade": ["best"]}))[0] == schema
    longer = extend_schema(schema, grades(["a", "z"], (*LEVELS, "z", "a")))[0]
    assert (longer.ordered, longer.categories[0]) == ({0}, (*LEVELS, "z", "a"))
    mixed = extend_schema(schema, grades(["a"], ("a", *LEVELS)))[0]
    assert (mixed.ordered, mixed.categories[0]) == (set(), (*LEVELS, "a"))
    assert merge_schemas([learn_schema(grades([None]))[0], schema]) == schema
    with pytest.raises(ValueError, match="'grade' is ordered, but its categories differ between partitions"):
        merge_schemas([schema, longer])


@pytest.mark.parametrize("with_text", [False, True])
def test_the_curve_is_that_of_their_codes(with_text, tmp_path):
    X, y = graded()
    X, y = X[X.grade != "none"], (y + X.z * (X.grade > "fair"))[X.grade != "none"]
    if with_text:  # which makes the matrix sparse
        X["note"] = [f"it was on day {k} of the long year" for k in range(len(X))]
    numbers = X.assign(grade=X.grade.cat.codes.replace(-1, np.nan))
    model = AdditiveRegressor(monotonic_cst={"grade": 1}, interactions=[("grade", "z")], random_state=0)
    expected = model.fit(numbers, y).predict(numbers)
    model.fit(X, y).save(tmp_path / "model.json")
    for copy in model, stumpwise.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert copy.model_.schema.ordered == {0}
        assert_allclose(copy.predict(X), expected, atol=1e-12)
        assert (np.diff(copy.predict(X.iloc[[0] * 7].assign(grade=LEVELS))) >= 0).all()
        assert copy.terms()["grade"]["bin"][0].startswith("none, low")


@pytest.mark.parametrize("sign", [0, 1])
def test_a_cards_bins_are_runs_of_neighbours(sign, tmp_path):
    X, y = graded()
    card = ScorecardClassifier(bad=True, monotonic_cst={"grade": sign}, random_state=0).fit(X, y)
    card.save(tmp_path / "card.csv")
    stumpwise.load(tmp_path / "card.csv").save(tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "card.csv").read_text()
    lines = pd.read_csv(tmp_path / "card.csv").query("column == 'grade'")
    *runs, last = lines["bin"]
    assert " or ".join(run.removeprefix("is ") for run in runs) == " or ".join(f'"{level}"' for level in LEVELS)
    assert (last, lines["points"].iloc[-1]) == ("missing or new", 0)
    assert lines["points"].is_monotonic_decreasing == bool(sign)


def test_intervals_are_in_their_own_order():
    schema = learn_schema(pd.DataFrame({"age": pd.cut([3, 150], [0, 5, 10, 100, 200])}))[0]
    assert schema.categories[0] == ("(0, 5]", "(5, 10]", "(10, 100]", "(100, 200]")


def test_a_blend_holds_their_curve(tmp_path):
    X, y = graded()
    AdaBoostRegressor(algorithm="squared", additive_share=0.9, random_state=0).fit(X, y).save(tmp_path / "model.json")
    found = stumpwise.load(tmp_path / "model.json").predict(X.iloc[[0] * 3].assign(grade=["fair", "good", "new"], z=0))
    assert_allclose(found, [0.6, 0.1, 0.9], atol=0.1)
