"""Our trees as scikit-learn's and theirs as ours, whatever its version."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, export_text

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, from_sklearn, load
from stumpwise.estimators import sklearn_import
from stumpwise.estimators.custom_learner import UserTable

with_categories = pytest.mark.skipif(
    "categorical_features" not in DecisionTreeClassifier().get_params(), reason="needs scikit-learn 1.10"
)


def table(n_kinds=8, spell=float, n_rows=500, seed=0):
    """Two columns of categories about one of numbers, and a signal that needs all three."""
    random = np.random.default_rng(seed)
    kind, size, few = random.integers(n_kinds, size=n_rows), random.normal(size=n_rows), random.integers(3, size=n_rows)
    X = np.array([[spell(7 * k - 9), x, j / 2] for k, x, j in zip(kind, size, few, strict=True)], object)
    return X.astype(float) if spell is float else X, 2.0 * (kind % 3 == 1) + size + (few == 1)


@pytest.mark.parametrize(
    "model",
    [AdaBoostClassifier(max_depth=3), AdaBoostClassifier(algorithm="logit"), AdaBoostRegressor(random_state=0)],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 30])
@pytest.mark.filterwarnings("error")
def test_a_members_tree_works_in_scikit_learns_own_code(model, n_classes):
    X, signal = table()
    X = X.astype(np.float32)
    model = clone(model).set_params(n_estimators=2).fit(X, signal.argsort().argsort() % n_classes)
    member = model[1][0] if isinstance(model[1], list) else model[1]
    assert_array_equal(member.tree_.apply(X), member.apply(X))
    assert_array_equal(DecisionTreeRegressor.apply(member, X), member.apply(X))
    assert export_text(member).count("<=") == member.get_n_leaves() - 1
    assert member.random_state > 0 and member.n_features_in_ == 3
    assert not is_classifier(member) or member.classes_.tolist() == list(range(n_classes))


@pytest.mark.parametrize(
    "settings", [{"max_depth": 0}, {"min_samples_split": 1}, {"class_weight": "even"}, {"criterion": "best"}], ids=str
)
def test_a_template_with_a_bad_value_is_refused(settings):
    X, signal = table()
    with pytest.raises(ValueError, match=f"'{next(iter(settings))}' parameter of DecisionTreeClassifier"):
        AdaBoostClassifier(DecisionTreeClassifier(**settings)).fit(X, signal > 1)


@pytest.mark.parametrize("rows", [np.array([2, 0, 2]), np.array([True, False, True])], ids=["numbers", "mask"])
@pytest.mark.parametrize("kind", ["numpy", "list", "sparse", "pandas", "polars", "arrow"])
def test_rows_are_chosen_from_any_table(kind, rows):
    X = np.arange(1.0, 7).reshape(3, 2)
    frame = pd.DataFrame(X, index=[2, 1, 0], columns=["a", "b"])
    given = {
        "numpy": lambda: X,
        "list": X.tolist,
        "sparse": lambda: csr_array(X),
        "pandas": lambda: frame,
        "polars": lambda: pl.DataFrame(X),
        "arrow": lambda: pytest.importorskip("pyarrow").table(frame.to_dict("list")),
    }[kind]()
    chosen = UserTable(given)[rows].X
    assert_array_equal(chosen.toarray() if kind == "sparse" else np.asarray(chosen), X[rows])


@with_categories
@pytest.mark.parametrize("spell", [float, "kind {}".format], ids=["numbers", "text"])
@pytest.mark.parametrize(
    ("booster", "tree", "n_kinds", "cuts"),
    [
        (ensemble.AdaBoostClassifier, DecisionTreeClassifier, 8, [1]),
        (ensemble.AdaBoostClassifier, ExtraTreeClassifier, 400, [0, 2]),  # these hash their categories
        (ensemble.AdaBoostRegressor, DecisionTreeRegressor, 200, None),  # each tree is fitted without some
    ],
)
@pytest.mark.parametrize("depth", [1, 4])
def test_splits_on_categories_are_converted(booster, tree, n_kinds, cuts, depth, spell, tmp_path):
    X, signal = table(n_kinds, spell)
    theirs = booster(tree(max_depth=depth, categorical_features=[0, 2]), n_estimators=15, random_state=0)
    theirs.fit(X, signal if cuts is None else np.digitize(signal, cuts))
    ours, rows = from_sklearn(theirs), np.concatenate([X, table(n_kinds + 2, spell, seed=1)[0]])
    assert (ours.model_.learners.nodes["category_set"] >= 0).any()
    ours.save(tmp_path / "model.json")
    for model in (ours, load(tmp_path / "model.json")):
        assert_array_equal(model.predict(rows), theirs.predict(rows))
        assert_array_equal(model[-1].predict(rows), theirs[-1].predict(rows))
        if cuts:
            assert_allclose(model.predict_proba(rows), theirs.predict_proba(rows), atol=1e-12)


@with_categories
def test_none_as_a_category_is_refused():
    X, signal = table(spell=lambda value: None if value < 0 else f"kind {value}")
    theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(categorical_features=[0])).fit(X, signal > 1)
    with pytest.raises(ValueError, match="'x0' has None as a category"):
        from_sklearn(theirs)


@with_categories
def test_a_template_that_splits_on_categories_is_boosted_as_it_is():
    X, signal = table()
    tree = DecisionTreeClassifier(max_depth=1, categorical_features=[0])
    ours, theirs = (
        kind(tree, n_estimators=10, random_state=0).fit(X, signal > 1)
        for kind in (AdaBoostClassifier, ensemble.AdaBoostClassifier)
    )
    assert ours[0].is_categorical_.tolist() == [True, False, False]
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)


def test_a_setting_that_is_not_known_is_refused_if_it_is_used(monkeypatch):
    X, signal = table()
    monkeypatch.setattr(sklearn_import, "_CONVERTIBLE_SETTINGS", sklearn_import._CONVERTIBLE_SETTINGS - {"ccp_alpha"})
    from_sklearn(ensemble.AdaBoostClassifier(n_estimators=2).fit(X, signal > 1))
    theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(ccp_alpha=0.1), n_estimators=2).fit(X, signal > 1)
    with pytest.raises(ValueError, match="cannot convert trees that set ccp_alpha"):
        from_sklearn(theirs)
