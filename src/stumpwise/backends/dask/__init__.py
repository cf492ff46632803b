"""Training on the workers of a Dask cluster. Nothing here imports Dask until it is given one of its collections."""

from typing import Any


def is_lazy(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")
