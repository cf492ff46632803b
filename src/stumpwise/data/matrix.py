"""The matrices that training and prediction work on.

A `Matrix` is float32 or float64, and either a contiguous array or SciPy's CSR in canonical form. `as_matrix` makes one,
and `raw_view` hands it to kernels. Rows that are on a GPU or spread over a cluster are a `QuantisedMatrix` instead, and
totals over them go through an `AllReduce`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stumpwise.runtime.types import Array

Matrix: TypeAlias = Any  # SciPy is imported only by those who bring a sparse matrix


def as_matrix(X: Any) -> Matrix:
    """Numbers in a form that kernels read, copied only if they are not in one."""
    if is_sparse(X):
        X = X.tocsr().astype(precision_for(X.dtype), copy=False)
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X
    X = X.astype(precision_for(X.dtype), copy=False)
    return X if X.flags.forc and X.flags.aligned else X.copy()


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def precision_for(dtype: np.dtype) -> type:
    """The narrowest float that holds a dtype's values."""
    most_bytes = 4 if dtype.kind == "f" else 2  # a float32 holds every int16, but not every int32
    return np.float32 if dtype.itemsize <= most_bytes else np.float64


class LookupColumn(NamedTuple):
    """A column whose values are looked up in a short table: table[places]."""

    table: Array
    places: Array  # each row's place in the table
    categorical: bool = False


def with_columns(X: Matrix, blanked: Sequence[int], added: Sequence[LookupColumn]) -> Matrix:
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


def feature_values(X: Matrix, feature: int) -> Array:
    """One column of a dense or sparse matrix, as a dense array."""
    return X[:, [feature]].toarray()[:, 0] if is_sparse(X) else X[:, feature]


def category_codes(X: Matrix, j: int, count: int) -> Array:
    """Each row's code among `count` categories, or `count` where it is missing."""
    column = X.column(j) if isinstance(X, QuantisedMatrix) else feature_values(X, j)
    return np.fmin(column, count).astype(np.intp)  # fmin turns NaN into `count`


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """The matrices, one below another. The result is sparse if any of them is."""
    if not any(map(is_sparse, matrices)):
        return np.concatenate(matrices)
    from scipy.sparse import csr_array, vstack

    return as_matrix(vstack([csr_array(matrix) for matrix in matrices], format="csr"))


# Matrices for kernels


class RawMatrix(NamedTuple):
    """A matrix as kernels read it, uncopied.

    Numba compiles anew for each type of argument, so this one type serves both precisions and every layout. One of
    `singles` and `doubles` is empty. A dense cell is at row * row_step + column * column_step in the other.
    """

    singles: Array
    doubles: Array
    row_step: int
    column_step: int
    indptr: Array  # empty unless the matrix is CSR
    indices: Array


def read_only_view(array: Array) -> Array:
    """A read-only view. Kernels get every input this way, since Numba compiles anew for each writability."""
    view = array.view()
    view.flags.writeable = False
    return view


_NO_SINGLES, _NO_DOUBLES, _NO_INDPTR, _NO_INDICES = (
    read_only_view(np.empty(0, kind)) for kind in ("f4", "f8", "i8", "i4")
)


def raw_view(X: Matrix) -> RawMatrix:
    indptr, indices, row_step, column_step = _NO_INDPTR, _NO_INDICES, 0, 0
    if is_sparse(X):
        values = np.ascontiguousarray(X.data)
        indptr, indices = (
            read_only_view(np.ascontiguousarray(X.indptr, "i8")),
            read_only_view(np.ascontiguousarray(X.indices, "i4")),
        )
    else:
        values = X.ravel("A")
        row_step, column_step = (1, X.shape[0]) if X.flags.fnc else (X.shape[1], 1)
    if values.dtype == np.float32:
        return RawMatrix(read_only_view(values), _NO_DOUBLES, row_step, column_step, indptr, indices)
    return RawMatrix(_NO_SINGLES, read_only_view(values), row_step, column_step, indptr, indices)


# Rows on a GPU or a cluster


class AllReduce:
    """Sums and maxima over all the rows of a table, wherever they are.

    Every shard of a table runs the same training, and passes each total of its own rows through its `AllReduce`. This
    base class is for a table that is all in one place.
    """

    def sum(self, own: Any) -> Any:
        return own

    def max(self, own: Any) -> Any:
        return own


LOCAL = AllReduce()


class QuantisedMatrix(ABC):
    """Rows that are kept only as bin codes: a shard of a table, or a table on a device."""

    shape: tuple[int, int]  # of its own rows
    allreduce: AllReduce
    passes: ModuleType | None = None  # stands in for `weight_kernels`, if `beside` moves arrays off the host

    def beside(self, array: Array) -> Array:
        """An array with an entry for each row, put where the rows are."""
        return array

    def column(self, j: int) -> Array:
        """Values that every split treats as it does the rows' own."""
        raise NotImplementedError

    def with_columns(self, blanked: Sequence[int], added: Sequence[LookupColumn]) -> "QuantisedMatrix":
        """As the function `with_columns`. Rows that are quantised after that step need neither this nor `column`."""
        raise NotImplementedError

    @abstractmethod
    def find_leaves(self, nodes: Array, sets: Array) -> Array:
        """For each of its own rows, the place among a tree's leaves of the one that it ends in."""


def beside(X: Matrix, array: Array) -> Array:
    """An array with an entry for each row, put where the rows of X are."""
    return X.beside(array) if isinstance(X, QuantisedMatrix) else array


def on_device(X: Any) -> bool:
    """Whether it is in a GPU's memory, as cuDF's frames are, and as CuPy's, PyTorch's and JAX's arrays can be."""
    return _is_cudf(X) or (hasattr(X, "__cuda_array_interface__") and hasattr(X, "__dlpack__"))


def on_host(array: Any) -> Any:
    """CuPy's array as NumPy's. Anything else comes back as it is."""
    return array.get() if on_device(array) else array


def refuse_cudf(*given: Any) -> None:
    if any(map(_is_cudf, given)):
        raise ValueError(
            "cuDF frames and series are not supported. Give .to_cupy() for columns of numbers, which stays on the GPU, "
            "or else .to_pandas()"
        )


def _is_cudf(X: Any) -> bool:
    return type(X).__module__.partition(".")[0] == "cudf"
