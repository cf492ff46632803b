"""Reading one column of categories from any matrix, and making a matrix with more columns."""

from collections.abc import Sequence

import numpy as np

from stumpwise.core.matrix import Looked, Matrix, QuantisedMatrix, as_matrix, is_sparse
from stumpwise.runtime.types import Array


def category_codes(X: Matrix, j: int, count: int) -> Array:
    """Each row's code among `count` categories, or `count` where it is missing."""
    column = X.column(j) if isinstance(X, QuantisedMatrix) else X[:, [j]].toarray()[:, 0] if is_sparse(X) else X[:, j]
    return np.fmin(column, count).astype(np.intp)


def with_columns(X: Matrix, blanked: Sequence[int], added: Sequence[Looked]) -> Matrix:
    """A copy in which the columns `blanked` are zero, and which ends in the columns `added`."""
    if isinstance(X, QuantisedMatrix):
        return X.with_columns(blanked, added)
    width = 0 if is_sparse(X) else X.shape[1]
    dense = np.empty((X.shape[0], width + len(added)), order="F")
    for j, (table, places, _) in enumerate(added, width):
        dense[:, j] = table[places]
    if not is_sparse(X):
        dense[:, :width] = X
        dense[:, blanked] = 0
        return dense
    from scipy.sparse import csr_array, hstack

    whole = hstack([X, csr_array(dense)], format="csr")
    whole.data[np.isin(whole.indices, blanked)] = 0
    whole.eliminate_zeros()
    return as_matrix(whole)
