"""A number for each row that depends on its values alone."""

import numpy as np

from stumpwise.core.matrix import Matrix, Raw, raw_view
from stumpwise.core.sampling_kernels import uniform
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.types import Array

_MASK = (1 << 62) - 1
_TILE = 256  # rows handled together, so that a row-major matrix is read from the cache


@inline
def _add_cell(total: int, raw: Raw, at: int, column: int) -> int:
    """Zeros add nothing, so a sparse row and its dense twin agree."""
    value = np.float64(raw.singles[at]) if len(raw.singles) else raw.doubles[at]
    bits = np.float64(value).view(np.int64) if value == value else 1
    return (total + int(uniform(0, column, bits) * 2.0**53)) & _MASK if value != 0 else total


@kernel
def _hash_rows(raw: Raw, n_columns: int, out: Array) -> None:
    if len(raw.indptr):
        for row in range(len(out)):
            for at in range(raw.indptr[row], raw.indptr[row + 1]):
                out[row] = _add_cell(out[row], raw, at, np.int64(raw.indices[at]))
        return
    for start in range(0, len(out), _TILE):
        for j in range(n_columns):
            for row in range(start, min(start + _TILE, len(out))):
                out[row] = _add_cell(out[row], raw, row * raw.row_step + j * raw.column_step, j)


@kernel
def _scatter(keys: Array, seed: int, out: Array) -> None:
    for row in range(len(out)):
        out[row] = uniform(seed, -1, keys[row])


def row_hashes(X: Matrix) -> Array:
    out = np.zeros(X.shape[0], np.int64)
    _hash_rows(raw_view(X), X.shape[1], out)
    return out


def scattered(keys: Array, seed: int) -> Array:
    """A number in [0, 1) for each key, as if drawn at random."""
    out = np.empty(len(keys))
    _scatter(np.array(keys, np.int64), seed, out)
    return out
