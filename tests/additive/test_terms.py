"""Terms as data, and the trees that are made of them."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from additive.untidy import TASKS, estimator, fitted, new_rows, rows
from numpy.testing import assert_allclose

from stumpwise.additive.fit_terms import fit_terms
from stumpwise.additive.settings import AdditiveSettings
from stumpwise.boosting.problem import make_problem
from stumpwise.export.model_file import from_document, to_document
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.term_trees import model_of_terms, whole_forest


def cells(term, encoded):
    return tuple(axis.bins(encoded[:, axis.feature]) for axis in term.axes)


def looked_up(model, X):
    encoded = model.schema.encode(X)
    return model.link.base + sum(term.values[cells(term, encoded)] for term in model.terms)


@pytest.mark.parametrize("task", TASKS)
def test_the_trees_add_up_to_the_tables(task):
    model, X = from_document(to_document(fitted(task).model_)), new_rows()
    assert_allclose(Predictor(model).raw_scores(model.schema.encode(X)), looked_up(model, X), atol=1e-12)
    assert len(whole_forest(model).nodes) < 2 * sum(term.values.size for term in model.terms)


@pytest.mark.parametrize("task", TASKS)
def test_terms_are_centred_and_count_their_rows(task):
    (X, y), weights = rows(task), np.arange(3000) % 3 + 0.5
    model = estimator(task, interactions=2).fit(X, y, weights).model_
    for term in model.terms:
        own = cells(term, model.schema.encode(X))
        assert_allclose(np.average(term.values[own], axis=0, weights=weights), 0, atol=1e-12)
        counted = {"rows": 1, "weights": weights} | ({"positives": weights * (y == "yes")} if task == "two" else {})
        for name, each in counted.items():
            expected = np.zeros(term.rows.shape)
            np.add.at(expected, own, each)
            assert_allclose(getattr(term, name), expected)
        assert (term.positives is None) == (task != "two")


@pytest.mark.parametrize("task", TASKS)
def test_what_training_never_saw_scores_zero(task):
    model = fitted(task).model_
    X = rows(task)[0].assign(age=np.nan, day=None, region="abroad", shop=None, noise=np.nan, empty=3.0, income=np.nan)
    income = model.terms[1]
    assert np.abs(income.values[-1]).max() > 1  # its blanks were seen, and matter
    assert_allclose(looked_up(model, X[:1])[0], model.link.base + income.values[-1])


def test_a_new_category_scores_zero_although_training_had_missing_values():
    X, y = rows("regression")
    X, y = X[["region"]].mask(X["age"] > 1), y + 5 * (X["age"] > 1)
    model = estimator("regression").fit(X, y)
    assert model.predict(X[:1].assign(region="abroad")) == pytest.approx(y.mean(), abs=0.01)


def test_the_band_is_about_the_size_of_the_error():
    random, errors = np.random.default_rng(0), []
    for _ in range(20):
        X = np.arange(1000)[:, None] % 10
        model = estimator("regression", categorical_features=[0]).fit(X, X[:, 0] + random.normal(size=1000) + 0.0)
        (term,) = model.model_.terms
        errors.append([term.values[:-1, 0] - np.arange(10) + 4.5, term.spread[:-1, 0]])
    error, band = np.sqrt(np.square(errors).mean(axis=(0, 2)))
    assert band == pytest.approx(error, rel=0.25)


def test_edited_terms_become_a_model():
    X, y = rows("two")
    options = AdditiveSettings(interactions=0, random_state=0)
    problem = make_problem(options.settings(), X, y)
    link, terms, _ = fit_terms(options, problem)
    edited = replace(terms[3], values=np.array([[1.0], [2], [2], [3], [-7]]))
    model = model_of_terms(problem.schema, replace(link, base=np.array([10.0])), [edited])
    new = X[:4].assign(region=["east", "south", "west", "abroad"])
    assert Predictor(model).raw_scores(model.schema.encode(new)).ravel().tolist() == [11, 12, 13, 3]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"axes": [{"feature": 99, "edges": []}]}, "a column that it does not have"),
        ({"axes": [{"feature": 0, "edges": [2, 1]}]}, "out of order"),
        ({"axes": []}, "neither one column nor two"),
        ({"values": [0.5]}, "terms.values has 1 values"),
        ({"rows": None}, "terms.rows is not a list"),
    ],
)
def test_a_damaged_term_is_refused_on_loading(damage, cause):
    document = to_document(fitted("two").model_)
    document["terms"][0] |= damage
    with pytest.raises(ValueError, match=cause):
        from_document(document)


@pytest.mark.parametrize("task", TASKS)
def test_the_terms_are_saved_once_and_are_no_rounds(task):
    document = to_document(fitted(task).model_)
    assert document["terms"] and document["trees"]["sizes"] == document["nodes"]["column"] == []
    assert len(fitted(task)) == 0


def test_the_engine_needs_no_scikit_learn():
    code = "import sys, stumpwise.additive; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
