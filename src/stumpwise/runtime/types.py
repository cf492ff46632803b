"""Names for what kernels take."""

from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike, NDArray

# MERGED runtime.types: Names for what kernels take.


Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array, which kernels read and write by attribute


# MERGED estimators.types: Names for what users give to the estimators.


class Shaped(Protocol):
    """A data frame, a sparse matrix, a Dask collection or an array on a GPU."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


TableLike: TypeAlias = ArrayLike | Shaped
