"""Columns that have become blank or unseen are noticed, and ordinary gaps are not."""

import numpy as np
import pandas as pd
import pytest

from stumpwise.data.inference import learn_schema
from stumpwise.data.schema import describe_mostly_missing, mostly_missing_columns


def table(n_rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": random.normal(size=n_rows),
            "town": random.choice(["a", "b", "c"], n_rows),
            "ticket": [f"T{number}" for number in random.integers(10_000, size=n_rows)],
            "patchy": np.where(random.random(n_rows) < 0.4, np.nan, 1.0),
            "rare": np.where(random.random(n_rows) < 0.9, np.nan, 1.0),
            "remark": [" ".join(random.choice(["we", "did", "not", "like", "it"], 8)) for _ in range(n_rows)],
        }
    )


@pytest.fixture(params=["with text", "without"])
def lost(request):
    dropped = ["remark"] if request.param == "without" else []
    schema, _ = learn_schema(table(1000, 0).drop(columns=dropped), None, "auto")
    return lambda X: [schema.name(j) for j in mostly_missing_columns(schema, schema.encode(X.drop(columns=dropped)))]


def test_rows_like_those_of_training_raise_no_alarm(lost):
    for seed in range(1, 40):
        assert lost(table([10, 20, 50, 700][seed % 4], seed)) == []


@pytest.mark.parametrize(("name", "value"), [("size", np.nan), ("town", "A"), ("town", None), ("patchy", np.nan)])
def test_a_lost_column_is_noticed_but_not_in_a_handful_of_rows(lost, name, value):
    X = table(2000, 1).assign(**{name: value})
    assert lost(X) == lost(X[:30]) == [name]
    assert lost(X[:9]) == []


def test_most_rows_are_enough(lost):
    X = table(200, 1)
    assert lost(X.assign(town=X.town.where(X.index % 4 == 0, "new"))) == ["town"]
    assert lost(X.assign(town=X.town.where(X.index % 4 != 0, "new"))) == []


def test_the_message_names_the_columns():
    schema, _ = learn_schema(table(100, 0), None, "auto")
    X = schema.encode(table(50, 1).assign(size="", remark="ganz andere Worte"))
    assert describe_mostly_missing(schema, mostly_missing_columns(schema, X)).startswith(
        "columns 'size', 'remark' are blank or unseen"
    )
