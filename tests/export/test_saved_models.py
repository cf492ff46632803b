import json

import numpy as np
import pytest
from export.kinds import KINDS, answers
from export.saved_models import SAVED, saved_rows

from stumpwise import load


@pytest.mark.parametrize("name", [*KINDS, "stumps", "packed", "text"])
def test_files_from_earlier_releases_predict_as_they_did(name):
    expected = json.loads((SAVED / f"{name}.expected.json").read_text())
    found = answers(load(SAVED / f"{name}.model.json"), saved_rows())
    assert found.keys() == expected.keys()
    for method, values in found.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, expected[method], rtol=1e-12, atol=1e-12)
        else:
            assert values.tolist() == expected[method]
