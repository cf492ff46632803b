"""Sums and maxima over all the rows, wherever they are."""

from typing import Any


class AllReduce:
    """Every shard of a table runs the same training, and passes each total of its own rows through its pool.

    This one is for a table that is all in one place.
    """

    def sum(self, own: Any) -> Any:
        return own

    def max(self, own: Any) -> Any:
        return own


LOCAL = AllReduce()
