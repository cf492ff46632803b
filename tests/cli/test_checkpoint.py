import numpy as np
import pytest
from sklearn.datasets import make_classification

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import make_problem
from stumpwise.boosting.train import train
from stumpwise.export.model_file import from_document, to_document
from stumpwise.models.tasks import REGRESSION
from stumpwise.tree.predictor import Predictor


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"subsample": 0.7},
        {"algorithm": "logit"},
        {"algorithm": "gentle", "early_stopping": True, "n_iter_no_change": 4},
        {"algorithm": "squared", "multi_class": "ovr"},
        {"multi_class": "ovo"},
        {"task": REGRESSION, "algorithm": "R2", "max_depth": 2},
    ],
    ids=str,
)
def test_training_resumes_from_any_checkpoint(parameters):
    X, y = make_classification(400, 6, n_informative=4, n_classes=3, flip_y=0.2, random_state=0)
    settings = Settings(n_estimators=20, random_state=0, **parameters)
    problem, saved = make_problem(settings, X, y + X[:, 0] if not settings.task.has_classes else y), []
    whole = train(settings, problem, checkpoint=lambda so_far: saved.append(to_document(so_far())))
    for document in saved[2::5]:
        resumed = train(settings, problem, previous=from_document(document))
        np.testing.assert_allclose(Predictor(resumed).raw_scores(X), Predictor(whole).raw_scores(X), atol=1e-8)
    assert len(saved) > 5
