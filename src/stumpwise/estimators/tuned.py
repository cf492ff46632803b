"""Training with parameters that a search chooses."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from stumpwise.backends.dask import is_lazy
from stumpwise.boosting.problem import Problem
from stumpwise.core.checks import conflict
from stumpwise.core.columns import collected
from stumpwise.core.model import Model
from stumpwise.core.splitter import Split
from stumpwise.core.targets import read_weights, scored_targets
from stumpwise.estimators.base import reporter
from stumpwise.estimators.mending import Mending
from stumpwise.estimators.own_learner import Table
from stumpwise.estimators.watching import needs_numbers, takes_weights
from stumpwise.runtime.types import Array
from stumpwise.training.fit import fit, prepare
from stumpwise.tuning.search import Search, starting_settings
from stumpwise.tuning.trials import Scorer, Trial, Unscorable


def _results(trials: list[Trial]) -> dict[str, Any]:
    """A row for each candidate and number of rounds that was scored, under GridSearchCV's names."""
    rows = [(trial, point) for trial in trials for point in trial.points]
    params = [point.params for _, point in rows]
    scores, by_fold = (
        np.array([point.score for _, point in rows]),
        np.array([point.scores.by_fold for _, point in rows]),
    )
    names = dict.fromkeys(name for row in params for name in row)
    return {
        "params": params,
        **{f"param_{name}": np.array([row.get(name) for row in params], object) for name in names},
        **{f"split{k}_test_score": column for k, column in enumerate(by_fold.T)},
        "mean_test_score": scores,
        "std_test_score": by_fold.std(axis=1),
        "rank_test_score": 1 + (scores > scores[:, None]).sum(axis=1),
        "mean_fit_time": np.array([point.seconds for _, point in rows]) / by_fold.shape[1],
        "outcome": np.array([trial.outcome for trial, _ in rows]),
    }


def _checked_groups(groups: Any, y: Any) -> Array | None:
    if groups is None:
        return None
    checked, n_rows = np.asarray(groups), np.shape(y)[0]
    if checked.shape != (n_rows,):
        raise ValueError(f"groups must have one value for each of the {n_rows:,} rows, not the shape {checked.shape}")
    if (checked == checked[:1]).all():
        raise ValueError("groups has only one group, so no rows can be held out")
    return checked


class Tuned(Mending):
    """Searches for the parameters that are None."""

    _plain: Any
    cv: Any
    scoring: Any
    time_limit: float | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Search for the best settings, then train on every row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a list of rows, a pandas, polars or Arrow table, or a sparse matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Labels of any type, a matrix of 0 and 1 for many labels, or numbers for regression.
        sample_weight : array-like of shape (n_samples,), default=None
            Numbers from 0 up. By default, rows weigh the same.
        groups : array-like of shape (n_samples,), default=None
            Each row's group. No fold divides one, unless `cv` is a splitter, which is then given them.

        Returns
        -------
        self
            The fitted estimator.
        """
        if is_lazy(X):
            raise conflict(
                "a search", "a Dask collection", "search on a sample, and give best_params_ to the plain estimator"
            )
        own = ("cv", "scoring", "time_limit")
        given = {name: value for name, value in self.get_params().items() if value is not None and name not in own}
        settings = starting_settings(self._task, given)
        X = collected(X)
        problem = prepare(settings, X, y, sample_weight).splittable(_checked_groups(groups, y))
        y = scored_targets(y, self._task, problem.schema.target_unit)
        search = Search(
            settings,
            given,
            self.time_limit,
            self._splits(X, y, groups, problem),
            scorer=None if self.scoring is None else self._scorer(X, y, sample_weight, problem),
            constant_scorer=None if self.scoring is None else partial(self._score_constant, X),
        )
        model, _, selection, _ = fit(search, problem, progress=reporter("step") if settings.verbose else None)
        assert selection
        self._adopt(model)
        self.best_params_, self.cv_results_ = selection.params, _results(selection.trials)
        points = [point for trial in selection.trials for point in trial.points]
        self.best_index_ = next(k for k, point in enumerate(points) if point is selection.point)
        self.best_score_ = selection.point.score
        return self

    def _splits(self, X: Any, y: Any, groups: Any, problem: Problem) -> list[Split] | None:
        """The user's folds, numbered among the problem's rows."""
        if self.cv is None:
            return None
        folds = check_cv(self.cv, y, classifier=self._task.one_class_each)
        if isinstance(self.cv, Integral):
            splits = problem.splitter.splits(folds.get_n_splits(), 0)
        else:
            everyone = np.arange(np.shape(y)[0])
            sides = (
                [np.isin(problem.given_rows, everyone[rows]) for rows in split] for split in folds.split(X, y, groups)
            )
            splits = [(np.flatnonzero(training), np.flatnonzero(held)) for training, held in sides]
        if not (usable := [(train, test) for train, test in splits if len(train) and len(test)]):
            raise ValueError("cv gave no split with rows on both sides")
        return usable

    def _score_constant(self, X: Any, y: Array, constant: float) -> float:
        rows = Table(X)[np.zeros(len(y), int)].X
        model = DummyRegressor(strategy="constant", constant=constant).fit(rows, y)
        return float(check_scoring(model, self.scoring)(model, rows, y))

    def _scorer(self, X: Any, y: Any, sample_weight: Any, problem: Problem) -> Scorer:
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one scorer's name or a callable, not {self.scoring!r}")
        scorer, original = check_scoring(self._plain(), self.scoring), problem.given_rows
        tables = Table(X), Table(y)
        weighted = sample_weight is not None and takes_weights(scorer)
        # Without class_weight, which is about training. The rows that a count became share its weight.
        weights = read_weights(sample_weight, np.shape(y)[0])[original] / np.bincount(original)[original]

        def score(model: Model, rows: Array) -> float:
            options = {"sample_weight": weights[rows]} if weighted else {}
            X_held, y_held = (table[original[rows]].X for table in tables)
            if needs_numbers(self.scoring, problem.classes):
                model, y_held = replace(model, link=replace(model.link, classes=np.arange(2))), problem.data.y[rows]
            try:
                return float(scorer(self._plain(n_jobs=self.n_jobs)._adopt(model), X_held, y_held, **options))
            except ValueError as error:
                advice = ". A fold may lack a class, which the default scoring allows for" * self._task.has_classes
                raise Unscorable(f"no candidate could be scored: {str(error).rstrip('.')}{advice}") from error

        return score
