"""Learners of a user's own. `pickles/own-learner.pickle` names these classes, so they must stay here as they are.

They keep only arrays, so that pickle does not depend on the version of scikit-learn.
"""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class NearestMean(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight):
        X, self.classes_ = np.asarray(X), np.unique(y)
        self.means_ = np.array([np.average(X[y == k], axis=0, weights=sample_weight[y == k]) for k in self.classes_])
        return self

    def predict_proba(self, X):
        closeness = np.exp(-np.square(np.asarray(X)[:, None] - self.means_).sum(axis=2))
        return closeness / closeness.sum(axis=1, keepdims=True)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class Line(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.coef_ = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        return np.asarray(X) @ self.coef_
