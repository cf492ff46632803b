import numpy as np
import pytest
from export.kinds import KINDS, fitted, new_rows

from stumpwise.tree.predictor import Predictor, RunningScores


@pytest.mark.parametrize("depth", [1, 7])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "value-squared"])
def test_votes_add_up_to_the_same_bits_however_they_are_added(kind, depth):
    model = fitted(kind, depth).model_
    X, predictor = model.schema.encode(new_rows()), Predictor(model)
    *_, staged = predictor.staged(X)
    np.testing.assert_array_equal(predictor.raw_scores(X), staged)
    unrounded = RunningScores(model.link, X)
    unrounded.add(model.learners, model.weights)
    if model.link.combine != "vote":  # where a pair is tied, rounding decides a whole win
        np.testing.assert_allclose(staged, unrounded.current(), rtol=0, atol=1e-11)
