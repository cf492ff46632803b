"""Fits that between them reach most of the engine. Run as a script, it saves their scores to the path given."""

import sys

import numpy as np
from scipy.sparse import csr_array

from stumpwise import AdaBoostClassifier, AdaBoostRegressor


def scores():
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(150, 3)), random.integers(0, 5, 150)])
    target = X[:, 0] + X[:, 1] * X[:, 2] + X[:, 3] % 2
    classes, X[::9, 1] = np.digitize(target, [0, 1]), np.nan
    tall = random.normal(size=(2100, 2))
    fits = [
        (AdaBoostClassifier(algorithm="SAMME", max_depth=1), X, target > 0),
        (AdaBoostClassifier(algorithm="SAMME.R", max_depth=3, categorical_features=[3]), X, classes),
        (AdaBoostClassifier(algorithm="logit", max_depth=2, min_samples_leaf=3), X, classes),
        (AdaBoostClassifier(max_depth=4, max_features=1, criterion="entropy", max_bins=16), X, classes),
        (AdaBoostClassifier(max_depth=2), csr_array(np.where(random.random(X.shape) < 0.3, X, 0)), target > 0),
        (AdaBoostClassifier(max_depth=2), tall, tall.sum(axis=1) > random.normal(size=len(tall))),
        (AdaBoostClassifier(max_depth=3, subsample=0.5, categorical_features=[3]), X, classes),
        (AdaBoostRegressor(algorithm="R2"), X, target),
        (AdaBoostRegressor(algorithm="squared", max_leaf_nodes=5, subsample=0.7), X, target),
    ]
    parts = []
    for model, rows, y in fits:
        model.set_params(n_estimators=3, random_state=0).fit(rows, y)
        score = getattr(model, "decision_function", model.predict)
        parts += [score(rows).ravel(), score(rows[:1]).ravel()]
    return np.concatenate(parts)


if __name__ == "__main__":
    np.save(sys.argv[1], scores())
