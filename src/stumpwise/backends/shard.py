"""What growing a tree asks of rows that are elsewhere."""

from typing import Protocol

from stumpwise.runtime.types import Array
from stumpwise.tree.layout import Growing


class Shard(Protocol):
    """Some of a table's rows, as bin codes. Whatever changes their weights also puts them all back in the root.

    A node's moments are its count of rows, then its weight in each channel; for targets, its sums of w, wy and wyy.
    A histogram is laid out as in `Search.cells`.
    """

    def set_rows(self, weights: Array, targets: Array | None) -> None:
        """Take new weights, which may be changed in place later."""

    def split(self, tree: Growing, chosen: Array, sides: list[Array]) -> None:
        """Send the nodes' rows to their children.

        For each node, `sides` says which bin codes go left. The child that `work.light` names is likely the smaller.
        """

    def sums(self, nodes: list[int], wanted: list[int]) -> tuple[Array, Array]:
        """The moments of the root or of the latest children, and the histograms of those that are `wanted`."""

    def carry(self, leaves: Array, factors: Array, z: float, usual: Array) -> Array:
        """Multiply weights by factors[leaf, channel] / z.

        Returns what the root's histogram lacks once it has been scaled by usual[channel].
        """

    def rescale(self, leaves: Array, factors: Array) -> None:
        """Multiply weights by factors[leaf, channel]. The next root is summed afresh."""

    def leaves(self, leaves: Array) -> Array:
        """For every row, the position in `leaves` of the node that it ends in."""
