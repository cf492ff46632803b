"""Kernels mean the same to the faster compiler, to stock Numba and to plain Python."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from runtime import small_fits

HERE = Path(__file__).parent
other_modes = pytest.mark.parametrize("switch", ["STUMPWISE_STOCK_NUMBA", "NUMBA_DISABLE_JIT"])


def python(*arguments, **variables):
    result = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@other_modes
@pytest.mark.slow
def test_fits_and_predictions_are_the_same(switch, tmp_path):
    python(small_fits.__file__, tmp_path / "scores.npy", **{switch: "1"})
    assert_allclose(np.load(tmp_path / "scores.npy"), small_fits.scores(), rtol=0, atol=1e-12)


@other_modes
@pytest.mark.slow
def test_indexing_and_intrinsics_are_the_same(switch):
    files = HERE / "test_indexing.py", HERE / "test_intrinsics.py"
    python("-m", "pytest", "-q", "--all", "-p", "no:cacheprovider", *files, **{switch: "1"})


@pytest.mark.parametrize(
    "series, stock, expected", [((0, 68), "", True), ((0, 68), "1", False), ((0, 67), "", False), ((1, 0), "", False)]
)
def test_the_faster_compiler_is_not_even_imported_on_other_versions(series, stock, expected):
    code = f"""
import sys, types, numba
numba.version_info = types.SimpleNamespace(short={series})
import stumpwise.tree.learner
print("stumpwise.runtime.fast_compiler" in sys.modules)
"""
    assert python("-c", code, STUMPWISE_STOCK_NUMBA=stock).strip() == str(expected)
