"""What the search chooses, on which rows, and how it reports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV, AdaBoostRegressor, AdaBoostRegressorCV
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import make_problem
from stumpwise.training import candidates
from stumpwise.training.fit import SearchInterrupted, fit_model
from stumpwise.training.racing import as_additive_folds, default_splits
from stumpwise.training.search import SearchSettings
from stumpwise.tree.predictor import Predictor

SETTINGS = Settings(random_state=0)


def curves(n_rows=1000, together=0.0):
    """`together` weighs an effect of three columns, which no additive model has."""
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, size=(n_rows, 5))
    y = np.sin(3 * X[:, 0]) + X[:, 1] + X[:, 2] ** 2 + together * (X[:, 2:] > 0).all(axis=1)
    return X, y + 0.3 * random.normal(size=n_rows)


def labelled():
    X, y = curves(together=2)
    return make_problem(SETTINGS, X, y > 0.5)


def test_an_additive_model_wins_where_it_is_as_good():
    model = AdaBoostRegressorCV(random_state=0).fit(*curves(3000))
    assert model.best_params_ == {"algorithm": "squared", "additive_share": 1.0, "learning_rate": 0.1} and not len(
        model
    )


def test_a_blend_beats_both_of_its_parts_on_new_rows():
    X, y = curves(6000, together=1)
    blend, trees, terms = (
        AdaBoostRegressorCV(additive_share=share, random_state=0).fit(X[:1000], y[:1000]) for share in (None, 0, 1)
    )
    assert 0 < blend.best_params_["additive_share"] < 1
    assert blend.score(X[1000:], y[1000:]) > max(part.score(X[1000:], y[1000:]) for part in (trees, terms))


def test_the_choice_does_not_depend_on_threads():
    X, y = curves(3000, together=2)
    X = np.tile(X, 10)
    one, two = (AdaBoostClassifierCV(n_jobs=n_jobs, random_state=0).fit(X, y > 0.5) for n_jobs in (1, 2))
    assert one.best_params_ == two.best_params_
    assert_array_equal(one.predict_proba(X), two.predict_proba(X))


@pytest.fixture
def tall_from_few_rows(monkeypatch):
    """Tables of 10,000 rows are searched and drawn from as those of a million are."""
    for name, value in (("_SEARCHED_ROWS", 20), ("_DRAWN_ROWS", 10), ("_SEARCHED_OF_CLASS", 20)):
        monkeypatch.setattr(candidates, name, value)


@pytest.mark.parametrize("together", [0, 1, 5])
def test_a_tall_table_is_searched_on_a_part_and_fitted_on_all(tall_from_few_rows, together):
    X, y = curves(14_000, together)
    model = AdaBoostRegressorCV(random_state=0).fit(X[:10_000], y[:10_000])
    assert np.mean((model.predict(X[10_000:]) - y[10_000:]) ** 2) < 0.3**2 + 0.01 + 0.004 * together**2
    assert all(term.rows.sum() == 10_000 for term in model.model_.terms)
    assert (model.best_params_.get("additive_share") == 1) == (not together)
    assert model.best_params_.get("subsample") == (0.1 if together else None)
    again = AdaBoostRegressor(random_state=0, n_jobs=1, **model.best_params_).fit(X[:10_000], y[:10_000])
    assert_array_equal(again.predict(X), model.predict(X))


def test_the_part_that_is_searched_keeps_enough_of_a_rare_class(tall_from_few_rows):
    X, y = curves(10_000)
    sizes = [
        len(candidates.rows_to_search(make_problem(SETTINGS, X, y > np.quantile(y, q)).splittable(), 0).data.y)
        for q in (0.5, 0.993, 0.998)
    ]
    assert sizes == pytest.approx([2000, 10_000 * 20 / 70, 10_000], rel=0.05)


def test_every_row_of_a_very_rare_class_is_scored():
    X, y = curves(12_000)
    counts = [
        len(default_splits(make_problem(SETTINGS, X, y > np.quantile(y, q)).splittable(), 0)[0]) for q in (0.5, 0.998)
    ]
    assert counts == [1, 5]


@pytest.mark.parametrize("effect", ["level", "slope", "weekday"])
@pytest.mark.parametrize("kind", [AdaBoostRegressorCV, AdaBoostClassifierCV])
def test_sets_of_categories_are_tried_only_where_means_leave_something(kind, effect):
    random = np.random.default_rng(0)
    shop, day, x = random.integers(60, size=4000), random.integers(7, size=4000), random.normal(size=4000)
    effects = {"level": 0, "slope": random.normal(size=60)[shop] * x, "weekday": random.normal(size=(60, 7))[shop, day]}
    y = random.normal(size=60)[shop] + x + effects[effect] + 0.5 * random.normal(size=4000)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "day": pd.Categorical(day), "x": x})
    model = kind(random_state=0).fit(X, y if kind is AdaBoostRegressorCV else y > 0)
    tried = {params.get("category_splits") for params in model.cv_results_["params"]} - {None}
    assert tried == ({"means"} if effect == "level" else {"means", "sets", "both"})


def test_the_additive_model_is_stopped_on_the_folds_that_were_given():
    problem, groups = labelled().splittable(), np.arange(1000) // 7
    splits = list(GroupKFold(4).split(groups, groups=groups))
    folds = as_additive_folds(problem, splits)
    for number, (_, held) in enumerate(splits):
        assert_array_equal(folds.rows(number), held)
    assert as_additive_folds(problem, splits[:3]) is None
    assert as_additive_folds(problem, [(train[5:], held) for train, held in splits]) is None


def test_splits_in_time_order_score_an_additive_model_that_has_not_seen_the_later_rows():
    X, y = curves(600)
    assert AdaBoostRegressorCV(cv=TimeSeriesSplit(2), random_state=0).fit(X, y).best_params_["additive_share"] > 0.5
    X, y = np.column_stack([X, np.arange(600)]), y + 100 * (np.arange(600) >= 400)
    results = AdaBoostRegressorCV(cv=TimeSeriesSplit(2), additive_share=1, random_state=0).fit(X, y).cv_results_
    assert results["param_additive_share"][-1] == 1
    assert results["split0_test_score"][-1] > -1 and results["split1_test_score"][-1] == pytest.approx(-1e4, rel=0.05)


def test_progress_moves_often_and_only_forwards():
    seen = []
    fit_model(SearchSettings(SETTINGS), labelled(), progress=lambda done, total: seen.append(done / total))
    assert seen[0] == 0 and seen[-1] == 1
    assert 0 <= np.diff(seen).min() <= np.diff(seen).max() < 0.05


def interrupt_at(share):
    def progress(done, total):
        if done > share * total:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("share", [0.1, 0.3, 0.9])
def test_ctrl_c_leaves_the_best_model_so_far(share):
    problem = labelled()
    with pytest.raises(SearchInterrupted) as stopped:
        fit_model(SearchSettings(SETTINGS), problem, progress=interrupt_at(share))
    model = stopped.value.best_so_far().model
    right = Predictor(model).choices(problem.data.X) == problem.data.y
    assert right.mean() > AdaBoostClassifier(n_estimators=3).fit(*problem.data[:2]).score(*problem.data[:2])


def test_ctrl_c_before_any_model_offers_none():
    with pytest.raises(KeyboardInterrupt) as stopped:
        fit_model(SearchSettings(SETTINGS), labelled(), progress=interrupt_at(0))
    assert not isinstance(stopped.value, SearchInterrupted)
