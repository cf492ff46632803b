"""The warm-up: the smallest work that calls every kernel of a default `stumpwise fit` and its report.

Before the first fit on a machine, `runtime.warmup` runs this to learn which kernels to compile, and for which types.
It runs as plain Python while the user waits, so every row and round counts.
"""

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.inspection.contributions import contributions
from stumpwise.models.tasks import TASKS
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.training.fit import fit_model, prepare_problem
from stumpwise.tree.predictor import Predictor

_TREES = {"n_estimators": 1, "max_leaf_nodes": 3, "max_bins": 255, "random_state": 0}


def _fit_and_predict(task: str, X: np.ndarray, y: np.ndarray, **parameters: object) -> None:
    settings = Settings.for_task(TASKS[task], _TREES | {"categorical_features": [1]} | parameters)
    problem = prepare_problem(settings, X, y)
    model = fit_model(settings, problem).model
    Predictor(model).raw_scores(problem.data.X)
    model.learners[-1].votes(problem.data.X)
    contributions(model, problem.data.X[:1])


def warm_up() -> None:
    rows = np.arange(12)
    X = np.column_stack([rows // 3, rows % 2]).astype(float)
    _fit_and_predict("classification", X, rows // 4, algorithm="logit", calibration=1.0)
    _fit_and_predict("classification", X, rows // 6, algorithm="logit", calibration=1.0, additive_share=0.5)
    _fit_and_predict("regression", X, rows / 2, algorithm="squared", n_estimators=2)
    _fit_and_predict("regression", X, rows / 2, algorithm="poisson", additive_share=0.5)
    # On a wide table, a split looks at only some of the columns.
    _fit_and_predict("regression", np.tile(X, 4), rows / 2, algorithm="squared", max_features=1)
    with ThreadPool(2) as threads:  # plain Python fits on one thread, so the pool's kernels need a call of their own
        threads.run(int)
