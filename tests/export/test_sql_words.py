"""Each database finds the words that the model does, or the query fails."""

import numpy as np
import pandas as pd
import pytest
from export.databases import DATABASES, DuckDb, PostgreSql
from export.runtimes import _run_sql, assert_agrees
from export.saved_models import SAVED, saved_rows
from slow_words import hard_texts

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, AdditiveClassifier, load


@pytest.fixture(params=DATABASES)
def database(request):
    return request.param()


@pytest.fixture
def agrees(database, tmp_path):
    return lambda model, X: assert_agrees(lambda *given: _run_sql(database, *given), model, X, tmp_path)


def on_texts(texts):
    """A model in which nearly every word counts, so that any that is misread shows."""
    X = pd.DataFrame({"it's text": texts})
    model = AdaBoostRegressor(n_estimators=600, algorithm="squared", max_features=0.1, random_state=0)
    return model.set_params(text_features=[0]).fit(X, np.random.default_rng(0).normal(size=len(X)))


@pytest.fixture(scope="module")
def hard():
    return on_texts(hard_texts(0, 3000))


def test_hard_texts(agrees, hard):
    schema = hard.model_.schema
    used = {schema.derived[j - 1][1] for j in hard.model_.learners.nodes["column"] if j > 0}
    assert {"不错", "<2 digits>"} <= used and any(word[0].isalpha() and " " in word for word in used)
    texts = [*hard_texts(1, 1000), None, "NA", " NA\xa0", "?", "free " * 3000 + "ДА"]
    agrees(hard, pd.DataFrame({"it's text": texts}))


def test_accents_that_stand_apart_are_joined_or_fail(database, agrees):
    model, X = on_texts(["café.", "café", "cafe.", "cafe"]), pd.DataFrame({"it's text": ["CAFE\u0301"]})
    if isinstance(database, DuckDb | PostgreSql):
        agrees(model, X)
        return
    with pytest.raises(database.errors, match="text has a combining character"):
        agrees(model, X)


def test_a_capital_sigma_starts_a_word(agrees):
    agrees(on_texts(["σας.", "σας", "ώρα.", "ώρα"]), pd.DataFrame({"it's text": ["Σας", "ΏΡΑ\nΣας", "ΏΡΑ"]}))


def test_a_capital_sigma_elsewhere_fails(database, agrees):
    with pytest.raises(database.errors, match="capital sigma"):
        agrees(on_texts(["σας.", "σας", "ώρα.", "ώρα"]), pd.DataFrame({"it's text": ["ΣΑΣ"]}))


@pytest.mark.parametrize("model", [AdaBoostClassifier(max_depth=3), AdditiveClassifier()], ids=["trees", "additive"])
def test_two_texts_among_other_columns(agrees, model):
    X = pd.DataFrame({"a": hard_texts(2, 300), "n": np.arange(300.0) % 7, "b": hard_texts(3, 300)})
    y = X.a.str.contains(r"[$£?!]").astype(int) + X.b.str.contains("不") + (X.n > 3)
    agrees(model.set_params(text_features=["a", "b"]).fit(X, y), X)


def test_a_model_of_format_1_takes_its_text_as_it_is(agrees):
    model = load(SAVED / "text.model.json")
    model.model_.learners.nodes["column"][0] = 9
    agrees(model._set_model(model.model_), saved_rows())


def test_real_messages(agrees, table):
    X, y = table("sms_spam.csv.gz")
    agrees(AdaBoostClassifier(n_estimators=300, algorithm="gentle").fit(X[:4000], y[:4000]), X[4000:])
