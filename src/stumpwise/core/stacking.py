"""Matrices, one below another."""

from collections.abc import Sequence

import numpy as np

from stumpwise.core.matrix import Matrix, as_matrix, is_sparse


def stacked(matrices: Sequence[Matrix]) -> Matrix:
    """Sparse if any of them is."""
    if not any(map(is_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy.sparse import csr_array, vstack

    return as_matrix(vstack([csr_array(matrix) for matrix in matrices], format="csr"))
