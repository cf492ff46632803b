"""The rounds' learners, as `estimators_` gives them."""

import synthetic_tables

from stumpwise import AdaBoostClassifier


def test_learners_are_kept_until_the_next_fit():
    X, y, _ = synthetic_tables.rows(0, classes=2)
    model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    first = model.estimators_
    assert model.estimators_ is first
    assert len(model.set_params(n_estimators=2).fit(X, y).estimators_) == 2
