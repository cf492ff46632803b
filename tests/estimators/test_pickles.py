"""A pickle of built-in trees opens in later releases."""

import copy
import inspect
import json
import pickle
import pickletools
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import sklearn
from export.kinds import answers
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import stumpwise
from stumpwise import AdaBoostClassifier
from stumpwise.training.warm_start import rows_trained_on

X = np.random.default_rng(0).normal(size=(60, 2))
Y = (X.sum(axis=1) > 0).astype(int)
PUBLIC = [name for name in stumpwise.__all__ if inspect.isclass(getattr(stumpwise, name))]


def quick(name):
    model = getattr(stumpwise, name)(random_state=0, **({"bad": 1} if name == "ScorecardClassifier" else {}))
    return model.set_params(n_estimators=3, max_depth=2, cv=2) if "cv" in model.get_params() else model


def named_in(pickled):
    """The classes and functions that a pickle imports, besides NumPy's for arrays. Protocol 3 spells each one out."""
    names = {name.replace(" ", ".") for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL"}
    return {name for name in names if not name.startswith("numpy.")}


def assert_same(restored, model):
    assert type(restored) is type(model) and repr(restored) == repr(model)
    assert_equal(answers(restored, X), answers(model, X))


@pytest.mark.parametrize("name", PUBLIC)
def test_it_names_only_the_public_class(name):
    model = quick(name).fit(X, Y)
    learned = {key: value for key, value in vars(model).items() if key.endswith("_")}
    list(model.estimators_)
    pickled = pickle.dumps(model, 3)
    assert named_in(pickled) == {f"stumpwise.{name}"}
    restored = pickle.loads(pickled)
    assert_same(restored, model)
    assert_equal({key: getattr(restored, key) for key in learned}, learned)
    assert named_in(pickle.dumps(quick(name), 3)) == {f"stumpwise.{name}"}


def test_a_tree_as_the_template_is_held_as_its_settings():
    tree = DecisionTreeClassifier(max_depth=2, class_weight={0: 2, 1: 1})
    for model in (AdaBoostClassifier(tree), AdaBoostClassifier(tree).fit(X, Y)):
        pickled = pickle.dumps(model, 3)
        assert named_in(pickled) == {"stumpwise.AdaBoostClassifier"}
        assert pickle.loads(pickled).estimator.get_params() == tree.get_params()


def test_a_pipeline_opens_in_a_release_with_another_version_and_another_parameter(monkeypatch):
    pipeline = make_pipeline(StandardScaler(), AdaBoostClassifier(max_depth=2)).fit(X, Y)
    pickled = pickle.dumps(pipeline, 3)
    assert {name for name in named_in(pickled) if "stumpwise" in name} == {"stumpwise.AdaBoostClassifier"}

    class Later(AdaBoostClassifier):
        def __init__(self, *, max_depth=None, novelty=7):
            self.max_depth, self.novelty = max_depth, novelty

    monkeypatch.setattr(stumpwise, "__version__", "99.0")
    monkeypatch.setitem(vars(stumpwise), "AdaBoostClassifier", Later)
    restored = pickle.loads(pickled)
    assert clone(restored[-1]).get_params() == {"max_depth": 2, "novelty": 7}
    assert_array_equal(restored.predict_proba(X), pipeline.predict_proba(X))


@pytest.mark.parametrize("name", ["format-1", "format-2", "layout-1"])
def test_a_pickle_from_an_earlier_release_opens(name):
    """Never regenerate these files: they stand for the pickles that users have kept."""
    rows, kept = pickle.loads((Path(__file__).parent / "pickles" / f"{name}.pickle").read_bytes())
    for model, shown, expected in kept:
        assert {one: repr(model.get_params()[one]) for one in shown} == shown
        assert_array_equal(model.predict(rows), expected["predict"], strict=True)
        for method in expected.keys() - {"predict"}:
            assert_allclose(getattr(model, method)(rows), expected[method], rtol=1e-12)
        assert len(clone(model).fit(rows, expected["predict"]).predict(rows)) == len(rows)
    searched = kept[-1][0]
    assert searched.cv_results_["mean_test_score"][searched.best_index_] == searched.best_score_


@pytest.mark.parametrize(
    "labels",
    [
        np.array([Decimal(1), Decimal(2)]),
        np.array(["a", "b"], "U9"),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array([1, 2], np.longdouble),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type_across_releases(labels, monkeypatch):
    model = AdaBoostClassifier().fit(X, labels[Y])
    pickled = pickle.dumps(model)
    monkeypatch.setattr(stumpwise, "__version__", "99.0")
    assert_array_equal(pickle.loads(pickled).predict(X), model.predict(X), strict=True)


def test_a_learner_of_ones_own_opens_only_in_the_same_release(monkeypatch):
    model = AdaBoostClassifier(GaussianNB(), n_estimators=3).fit(X, Y)
    pickled = pickle.dumps(model)
    assert_same(pickle.loads(pickled), model)
    monkeypatch.setattr(stumpwise, "__version__", "99.0")
    with pytest.raises(ValueError, match="might predict differently"):
        pickle.loads(pickled)


def test_a_learner_of_ones_own_opens_although_the_modules_that_it_names_have_moved(monkeypatch):
    """Commit 0e3f67d wrote this file, with SAMME, SAMME.R, many labels and AdaBoost.R2. Never regenerate it."""
    pickled = (Path(__file__).parent / "pickles" / "own-learner.pickle").read_bytes()
    assert "stumpwise.estimators.own_learner.OwnWeakLearner" in named_in(pickled)
    with monkeypatch.context() as patch:  # the versions that wrote it, since it opens with no others
        patch.setattr(stumpwise, "__version__", "0.1.0")
        patch.setattr(sklearn, "__version__", "1.9.1")
        rows, kept = pickle.loads(pickled)
    for model, expected in kept:
        assert rows_trained_on(model.model_) == len(rows)
        for restored in (model, pickle.loads(pickle.dumps(model))):
            for method, values in expected.items():
                if values.dtype.kind == "f":
                    assert_allclose(getattr(restored, method)(rows), values, rtol=1e-12)
                else:
                    assert_array_equal(getattr(restored, method)(rows), values, strict=True)


def test_a_model_that_the_file_format_refuses_still_pickles():
    model = AdaBoostClassifier().fit(X, Y)
    model._set_model(replace(model.model_, link=replace(model.model_.link, temperature=1e200)))
    assert_same(copy.deepcopy(model), model)


def test_a_pickle_from_a_later_format_asks_for_an_upgrade():
    state = AdaBoostClassifier().fit(X, Y).__getstate__()
    state["model"]["document"] = json.dumps(json.loads(state["model"]["document"]) | {"version": 999})
    with pytest.raises(ValueError, match="cannot load the pickled model: .*upgrade stumpwise"):
        AdaBoostClassifier().__setstate__(state)
