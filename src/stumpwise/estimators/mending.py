"""Correcting a fitted estimator."""

import warnings
from dataclasses import replace
from typing import Any, Self

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.mending import mend
from stumpwise.boosting.problem import prepare
from stumpwise.estimators.base import Fitted
from stumpwise.tree.forest import Forest


class Mending(Fitted):
    def mend(self, X: Any, y: Any, *, X_old: Any, y_old: Any) -> Self:
        """Correct the answers for some cases, and keep the rest.

        It adds trees that vote only where the cases lie. Where five or more cases agree, in a region without an old
        row that the model has right, the whole region is corrected, and so are new rows in it. Any other case gets a
        tight box of its own. No old row that the model has right changes its prediction or its probabilities; for
        regression no old row does, unless it is one of the cases.

        Parameters
        ----------
        X : table of shape (n_cases, n_features)
            The cases. They may hold new categories. Of a new kind of row, give the ones that the model has right too:
            they show where the correction should end.
        y : array-like of shape (n_cases,) or (n_cases, n_labels)
            Their right answers, among the model's classes.
        X_old : table of shape (n_samples, n_features)
            The rows that the model was trained on, or a fair sample of at least 1,000. With fewer, each case is
            corrected alone.
        y_old : array-like of shape (n_samples,) or (n_samples, n_labels)
            Their answers.

        Returns
        -------
        self
            The estimator, corrected in place.

        Warns
        -----
        UserWarning
            If a case stays wrong because an identical row has another answer.

        Examples
        --------
        >>> from sklearn.datasets import load_breast_cancer
        >>> from stumpwise import AdaBoostClassifier
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = AdaBoostClassifier().fit(X[:400], y[:400])
        >>> wrong = model.predict(X) != y
        >>> model.mend(X[wrong], y[wrong], X_old=X[:400], y_old=y[:400]).score(X[wrong], y[wrong])
        1.0
        """
        model = self.model_
        if not isinstance(model.learners, Forest):
            raise ValueError("only a model of built-in trees can be mended, and this one boosts a learner of your own")
        settings = Settings.for_task(self._task, {})
        old = prepare(settings, X_old, y_old, previous=model)
        cases = prepare(settings, X, y, previous=replace(model, schema=old.schema))
        mended = mend(replace(model, schema=cases.schema), old.data, cases.data, self.n_jobs)
        if len(left := mended.contradicted):
            warnings.warn(
                f"{len(left):,} case(s) stay wrong, first at position {left[0]}, because an identical row has another "
                "answer. Correct or remove that row, or train with a column that tells them apart.",
                stacklevel=2,
            )
        return self._adopt(mended.model)
