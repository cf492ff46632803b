"""Indexing in a kernel against NumPy's. test_compilers.py runs this under every compiler."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stumpwise.runtime.jit import inner, kernel


@inner
def _total(values):
    total = 0
    for k in range(len(values)):
        total += (k + 1) * values[k]
    return total


def written(x, grid, out):
    out[0], out[1], out[2] = x[-1], _total(x[:-1]), _total(x[-2:])
    out[3], out[4], out[5] = grid[-1, -2], _total(grid[-1]), _total(grid[-2, 1:-1])
    out[-1], grid[-1, -1] = _total(grid[:-1][-1]), 99


def computed(x, grid, i, j, out):
    out[0], out[1], out[2] = x[i], grid[i, i], _total(x[i:j])
    out[3], out[4], out[5] = _total(x[j:]), _total(grid[i, :j]), len(grid[j:i])
    x[i] = 99


def assert_as_numpy(compiled, plain, *indices):
    results = []
    for function in (compiled, plain):
        x, grid, out = np.arange(1, 7) ** 2, np.arange(20).reshape(4, 5), np.zeros(7, np.int64)
        function(x, grid, *indices, out)
        results.append(np.concatenate([x, grid.ravel(), out]))
    assert_array_equal(*results)


def test_negative_indices_and_slice_ends_count_from_the_end():
    assert_as_numpy(kernel(written), written)


@pytest.mark.parametrize("kind", [int, np.int32])
def test_so_do_those_that_are_known_only_at_run_time(kind):
    compiled = kernel(computed)
    for i in range(-4, 4):
        for j in range(-8, 9):
            assert_as_numpy(compiled, computed, kind(i), kind(j))
