"""Every kind of table and label, and bad ones."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import synthetic_tables
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from stumpwise import AdaBoostClassifier, AdaBoostRegressor

RANDOM = np.random.default_rng(0)
WHOLE = RANDOM.integers(0, 100, (200, 4))
LABELS = (WHOLE[:, 0] + WHOLE[:, 2] + RANDOM.integers(0, 60, 200) > 130).astype(int)


def fitted(X, y=LABELS, **parameters):
    return AdaBoostClassifier(n_estimators=20, max_depth=2, **parameters).fit(X, y)


def mapped(X, folder):
    np.save(folder / "X.npy", X.astype(float))
    return np.load(folder / "X.npy", mmap_mode="r")


LAYOUTS = {
    **{kind: lambda X, _, kind=kind: X.astype(kind) for kind in ("u1", "i2", "i8", "f2", "f4", ">f8", "g", "O", "U")},
    **{kind: lambda X, _, kind=kind: getattr(sparse, kind)(X) for kind in ("csr_matrix", "csc_array", "coo_array")},
    "fortran": lambda X, _: np.asfortranarray(X, float),
    "strided": lambda X, _: X.astype(float).repeat(2, axis=1)[:, ::2],
    "reversed": lambda X, _: X.astype(float)[::-1].copy()[::-1],
    "mapped": mapped,
    "lists": lambda X, _: X.tolist(),
    "pandas": lambda X, _: pd.DataFrame(X),
    "nullable": lambda X, _: pd.DataFrame(X).astype("Int64"),
    "arrow-backed": lambda X, _: pd.DataFrame(X).astype("int64[pyarrow]"),
    "polars": lambda X, _: pl.DataFrame(X),
    "arrow": lambda X, _: pl.DataFrame(X).to_arrow(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numbers_in_any_layout(layout, tmp_path):
    X, plain = LAYOUTS[layout](WHOLE, tmp_path), WHOLE.astype(float)
    assert_array_equal(fitted(X).predict_proba(X), fitted(plain).predict_proba(plain))


def mixed():
    return {
        "count": [None if value % 7 == 0 else int(value) for value in WHOLE[:, 0]],
        "town": [[None, "Köln", "北京", "007", "7"][value % 5] for value in WHOLE[:, 1]],
        "seen": [datetime.datetime(2024, 1, 1) + datetime.timedelta(seconds=int(value)) for value in WHOLE[:, 2]],
        "member": (WHOLE[:, 3] > 50).tolist(),
    }


FRAMES = {
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "category": lambda columns: pd.DataFrame(columns).astype({"town": "category"}),
    "zoned": lambda columns: pd.DataFrame(columns).assign(
        seen=lambda X: X.seen.dt.tz_localize("UTC").dt.tz_convert("+08:00")
    ),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars categorical": lambda columns: pl.DataFrame(columns).cast({"town": pl.Categorical}),
    "arrow": pa.table,
    "reordered": lambda columns: pd.DataFrame(columns).iloc[:, ::-1],
}


@pytest.mark.parametrize("frame", FRAMES)
def test_mixed_columns_in_any_frame(frame):
    X, plain = FRAMES[frame](mixed()), pd.DataFrame(mixed())
    model = fitted(plain)
    assert [model.model_.schema.kind(j) for j in range(4)] == ["number", "category", "datetime", "category"]
    assert_array_equal(model.predict_proba(X), model.predict_proba(plain))
    assert_array_equal(fitted(X).predict(plain), model.predict(plain))


@pytest.mark.filterwarnings("ignore:column 'town' is blank or unseen")
def test_an_unseen_category_is_missing():
    X = pd.DataFrame(mixed())
    model = fitted(X, X.town.isna() | (X.town == "7"))
    assert model.predict(X.assign(town="Paris")).all() and not model.predict(X.assign(town="007")).any()


def test_thousands_of_categories():
    codes = np.arange(30_000) % 3000
    X, y = pd.DataFrame({"shop": pd.Categorical(codes)}), RANDOM.integers(0, 2, 3000)[codes]
    assert AdaBoostClassifier(n_estimators=1).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    "classes",
    [
        np.array(values, kind)
        for values, kind in [
            ([-1, 1], "i1"),
            ([0, 1], "?"),
            ([2, 5], "f4"),
            (["no", "是"], "U"),
            (["a", "b"], "O"),
            ([b"a", b"b"], "S"),
            (["2024-01-01", "2025-01-01"], "M8[D]"),
            ([1, 2**63 + 1], "u8"),
        ]
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_come_back_in_their_type(classes):
    predicted = fitted(WHOLE, classes[LABELS]).predict(WHOLE)
    assert predicted.dtype == classes.dtype
    assert_array_equal(predicted, classes[fitted(WHOLE).predict(WHOLE)])


def test_sparse_input_is_never_made_dense():
    X = sparse.random_array((20_000, 20_000), density=5e-4, format="csr", random_state=np.random.default_rng(0))
    y = X[:, :500].sum(axis=1) > 0
    fitted(X[:100], y[:100]).predict(X[:100])
    tracemalloc.start()
    fitted(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # against 3,200 MB


def test_the_input_is_left_as_it_was():
    X, y, w = synthetic_tables.rows(0)
    table = sparse.csr_array(X)
    table.data[::5] = 0
    given = (X, y, w, table.data, table.indices)
    before = [part.copy() for part in given]
    for algorithm in ("SAMME", "logit"):
        for data in (X, table):
            AdaBoostClassifier(algorithm=algorithm, class_weight="balanced").fit(data, y, w)
    for part, original in zip(given, before, strict=True):
        assert_array_equal(part, original)


@pytest.mark.parametrize(
    "X, y, weights, cause",
    [
        (np.empty((0, 3)), [], None, "empty"),
        ([[1, 2], [3]], [0, 1], None, "ragged"),
        ([1, 2], [0, 1], None, "two dimensions"),
        ([[1], [2]], [0, 1, 1], None, "2 rows and 3 targets"),
        ([[1], [2]], [0, np.nan], None, "missing"),
        ([[1], [2]], ["a", None], None, "missing"),
        ([[1], [2]], pd.array(["a", pd.NA]), None, "missing"),
        ([[1], [2]], [0.5, 1], None, "continuous"),
        ([[1], [2]], [0, 1], [1, -1], "Negative"),
        ([[1], [2]], [0, 1], [1, np.nan], "NaN"),
        ([[1], [2]], [0, 1], [0, 0], "zero"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), [0, 1], None, "several columns named 'a'"),
        (
            pd.DataFrame({"id": np.char.add("n", np.arange(70_000).astype(str))}),
            np.arange(70_000) % 2,
            None,
            "limit is 65,535",
        ),
        (np.ones((70_000, 1)), np.arange(70_000), None, "limit is 65,535"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_training_input_is_named(X, y, weights, cause):
    with pytest.raises(ValueError, match=cause):
        AdaBoostClassifier().fit(X, y, weights)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda X: X.drop(columns="town"), "lacks columns 'town'"),
        (lambda X: X.assign(extra=1), "unexpected columns 'extra'"),
        (lambda X: X.assign(count="many"), "'count' held a number"),
        (lambda X: X.assign(seen=5), "'seen' held a datetime"),
        (lambda X: X.assign(town=7), "'town' held text"),
    ],
)
def test_wrong_columns_at_prediction_are_named(change, cause):
    X = pd.DataFrame(mixed())
    with pytest.raises(ValueError, match=cause):
        fitted(X).predict(change(X))


@pytest.mark.parametrize(
    "parameters",
    [
        {"estimator": DecisionTreeClassifier(), "max_depth": 2},
        {"estimator": GaussianNB(), "algorithm": "gentle"},
        {"estimator": LogisticRegression(), "max_bins": 16},
        {"algorithm": "logit", "max_weight": 2},
        {"algorithm": "gentle", "criterion": "error"},
    ],
)
def test_settings_that_clash_are_both_named(parameters):
    with pytest.raises(ValueError) as error:
        AdaBoostClassifier(**parameters).fit(WHOLE, LABELS)
    assert all(name in str(error.value) for name in parameters)


@pytest.mark.parametrize(
    "kind, column",
    [
        ("datetime", pd.Series([datetime.date(2020, 1, k) for k in (1, 2, 3, 4)], dtype=pd.ArrowDtype(pa.date32()))),
        ("duration", pd.Series([datetime.timedelta(k) for k in (1, 2, 3, 4)], dtype=object)),
    ],
)
def test_times_in_other_types(kind, column):
    model = AdaBoostClassifier().fit(X := pd.DataFrame({"t": column}), [0, 0, 1, 1])
    assert model.model_.schema.times == {0: kind} and model.predict(X).tolist() == [0, 0, 1, 1]


def test_names_of_mixed_types_are_still_matched():
    X = pd.DataFrame({0: [1.0, 2, 3, 4], "b": [4.0, 3, 2, 1]})
    assert AdaBoostClassifier().fit(X, [0, 0, 1, 1]).predict(X[["b", 0]]).tolist() == [0, 0, 1, 1]


def test_targets_too_small_to_square_are_refused():
    with pytest.raises(ValueError, match="nearer zero than the limit"):
        AdaBoostRegressor().fit([[0], [1]], [1e-150, 2e-150])
