"""A blend of an additive model and trees leaves Python like any other forest."""

import numpy as np
import pytest
from export.kinds import KINDS, estimator, mixed_table, new_rows, target
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose, assert_array_equal

from stumpwise import load


@pytest.mark.parametrize("share", [0.4, 1])
@pytest.mark.parametrize("kind", ["two-logit", "many-logit", "value-squared"])
def test_its_file_exports_and_contributions_agree_with_it(kind, share, tmp_path):
    (X, signal), new = mixed_table(), new_rows()
    model = estimator(kind, max_depth=3, n_estimators=8, additive_share=share).fit(X, target(KINDS[kind][0], signal))
    scores = getattr(model, "decision_function", model.predict)(new)
    assert_allclose(np.asarray(model.contributions(new)).sum(axis=1), scores, atol=1e-8)
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").predict(new), model.predict(new))
    for run in RUNTIMES:
        assert_agrees(run, model, new, tmp_path)
