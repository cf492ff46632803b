"""What trees ask of rows that are kept only as bin codes."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol

from stumpwise.core.matrix import Matrix, QuantisedMatrix
from stumpwise.core.model import Model
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import Binned
from stumpwise.tree.rows import TreeRows


class Predicts(Protocol):
    """A `Predictor`."""

    model: Model

    @property
    def used_columns(self) -> Array: ...
    def raw_scores(self, X: Matrix, n_jobs: int | None = None) -> Array: ...


class QuantisedTable(QuantisedMatrix):
    @abstractmethod
    def raw_scores(self, predictor: Predicts, n_jobs: int | None) -> Array:
        """What the predictor says of its own rows."""

    @abstractmethod
    def trees(self, threads: ThreadPool) -> tuple[Binned, Callable[..., TreeRows]]:
        """The `Binned` that describes the whole table, and the maker of `TreeRows` for it."""
