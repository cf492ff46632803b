"""Names for the types of arrays: those that kernels take, and those that users give to the estimators."""

from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array, which kernels read and write by attribute


class Shaped(Protocol):
    """A data frame, a sparse matrix, a Dask collection or an array on a GPU."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


TableLike: TypeAlias = ArrayLike | Shaped
