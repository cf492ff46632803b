"""Names for what users give to the estimators."""

from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike


class Shaped(Protocol):
    """A data frame, a sparse matrix, a Dask collection or an array on a GPU."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


TableLike: TypeAlias = ArrayLike | Shaped
