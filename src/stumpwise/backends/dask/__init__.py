"""Training on the workers of a Dask cluster. Nothing here imports Dask until it is given one of its collections.

Start at `cluster`, which runs a fit. `partitions` takes the user's collections apart and predicts for them, and
`sketch` decides the columns and bins that all workers share.
"""

from typing import Any


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask collection."""
    return hasattr(X, "__dask_graph__")
