"""The smallest work that calls every kernel of a default `stumpwise fit` and its report. See `runtime.warmup`.

It is played as plain Python while the user waits, so every row and round counts.
"""

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.inspection.contributions import contributions
from stumpwise.models.tasks import TASKS
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.training.fit import fit, prepare
from stumpwise.tree.predictor import Predictor

_TREES = {"n_estimators": 1, "max_leaf_nodes": 3, "max_bins": 255, "random_state": 0}


def _fit(task: str, X: np.ndarray, y: np.ndarray, **parameters: object) -> None:
    settings = Settings.for_task(TASKS[task], _TREES | {"categorical_features": [1]} | parameters)
    problem = prepare(settings, X, y)
    model = fit(settings, problem).model
    Predictor(model).raw_scores(problem.data.X)
    model.learners[-1].votes(problem.data.X)
    contributions(model, problem.data.X[:1])


def warm_up() -> None:
    rows = np.arange(12)
    X = np.column_stack([rows // 3, rows % 2]).astype(float)
    _fit("classification", X, rows // 4, algorithm="logit", calibration=1.0)
    _fit("classification", X, rows // 6, algorithm="logit", calibration=1.0, additive_share=0.5)
    _fit("regression", X, rows / 2, algorithm="squared", n_estimators=2)
    _fit("regression", np.tile(X, 4), rows / 2, algorithm="squared", max_features=1)  # as on a wide table
    with ThreadPool(2) as threads:  # which plain Python would never ask for
        threads.run(int)
