"""The rows of a tree that grows on the host: their weights, their nodes and their histograms."""

from typing import Any

import cupy
import numpy as np

from stumpwise.backends.cuda import kernels
from stumpwise.backends.cuda.device import DeviceArray, check_memory, launch, upload
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.layout import CLASSES, PAIRS, TARGETS, Growing, Queues

TILE = 1 << 14  # rows for one block: enough to repay its writing out a window of the histogram
MOST_CHANNELS = 65_534  # a grid is at most 65,535 blocks high
_BITS = 61  # of a fixed-point sum


def _tiles(ranges: Array) -> Array:
    """Rows of (job, start, stop) that cover each job's (start, stop)."""
    counts = -((ranges[:, 0] - ranges[:, 1]) // TILE)
    jobs = np.repeat(np.arange(len(ranges)), counts)
    starts = ranges[jobs, 0] + TILE * (np.arange(len(jobs)) - (np.cumsum(counts) - counts)[jobs])
    return np.column_stack([jobs, starts, np.minimum(starts + TILE, ranges[jobs, 1])])


class DeviceShard:
    """A `Shard` of every row. For targets, a row's values are w, wy and wyy; otherwise they are its weights."""

    def __init__(
        self, codes: DeviceArray, first: Array, labels: Array, tree: Growing, queues: Queues, threads: ThreadPool
    ) -> None:
        """`codes` is by row, and `first` has each column's first bin and then the number of bins."""
        spec, n = tree.spec[0], len(codes)
        self._form, self._channels, self._width = (int(spec[name]) for name in ("form", "channels", "width"))
        self._codes, self._counted = codes, bool(spec["min_leaf"] > 1)
        self._span = {CLASSES: self._channels, PAIRS: 2, TARGETS: 1}[self._form]
        if self._channels > MOST_CHANNELS:
            raise ValueError(f"device='cuda' takes at most {MOST_CHANNELS // 2:,} classes or labels")
        origins, slots = first * self._width, 3 if self._form == TARGETS else self._channels // self._span
        self._size, lows = int(origins[-1]) + self._width, np.arange(0, origins[-1], kernels.WINDOW)
        check_memory(n * (13 + 10 * slots) + 8 * self._size * len(queues.batch))
        ends = np.searchsorted(origins, lows, "right") - 1, np.searchsorted(origins[:-1], lows + kernels.WINDOW)
        self._origins, self._windows = upload(origins, np.column_stack(ends))
        self._values, self._labels = cupy.empty((n, slots)), cupy.zeros((n, slots), np.uint16)
        if self._form != TARGETS:
            self._labels[:] = cupy.asarray(labels.reshape(n, slots))
        self._spare, self._goes_left = cupy.empty(n, np.int32), cupy.empty(n, bool)
        self._moments: dict[int, Array] = {}

    def set_rows(self, weights: Any, targets: Any) -> None:
        weights = cupy.asarray(weights)
        if targets is None:
            self._values[:] = weights.reshape(self._values.shape)
            return
        for power in range(3):
            self._values[:, power] = weights = weights * targets if power else weights

    def _ranges_of(self, nodes: Any) -> Array:
        return np.array([self._ranges[node] for node in nodes], np.int64).reshape(-1, 2)

    def _sum_sides(self, tiles: Array, placed: DeviceArray, n_jobs: int) -> Array:
        """Moments by job and side."""
        parts = cupy.empty((len(tiles), 2, 1 + self._span * self._values.shape[1]))
        arguments = placed, self._order, self._goes_left, self._values, self._labels, self._span, parts
        launch(kernels.sum_sides, (len(tiles), parts.shape[2]), *arguments)
        sums = np.zeros((n_jobs, *parts.shape[1:]))
        np.add.at(sums, tiles[:, 0], parts.get())
        return sums

    def start(self, carried: bool) -> tuple[Array, Array]:
        self._order, self._ranges = cupy.arange(len(self._codes), dtype=np.int32), {0: (0, len(self._codes))}
        if carried:
            return np.empty(0), self._change
        self._goes_left.fill(True)
        tiles = _tiles(self._ranges_of([0]))
        self._moments[0] = self._sum_sides(tiles, upload(tiles)[0], 1)[0, 0]
        return self._moments[0], self.histograms([0])[0]

    def split(self, tree: Growing, chosen: Array, sides: list[Array]) -> Array:
        ranges, table = self._ranges_of(chosen), np.zeros((len(sides), max(map(len, sides))), bool)
        for row, own in zip(table, sides, strict=True):
            row[: len(own)] = own
        tiles, low = _tiles(ranges), int(ranges.min())
        placed, bounds, columns, lookup = upload(tiles, ranges, tree.nodes["column"][chosen], table)
        marks = self._goes_left
        launch(kernels.mark_sides, len(tiles), placed, self._order, self._codes, columns, lookup, marks, self._spare)
        moments = self._sum_sides(tiles, placed, len(chosen))
        lefts = marks[low : int(ranges.max())].cumsum(dtype=np.int32)
        launch(kernels.partition, len(tiles), placed, bounds, self._spare, marks, lefts, low, self._order)
        for left, (start, stop), pair in zip(tree.nodes["left"][chosen].tolist(), ranges, moments, strict=True):
            middle = start + int(pair[0, 0])
            self._ranges |= {left: (start, middle), left + 1: (middle, stop)}
            self._moments |= {left: pair[0], left + 1: pair[1]}
        return moments.reshape(2 * len(chosen), -1)

    def _bounds(self, nodes: Any) -> Array:
        """For each node and channel, at least the sum of its rows' magnitudes."""
        sums = np.array([self._moments[node][1:] for node in nodes])
        if self._form == TARGETS:  # by Cauchy and Schwarz; the squares of tiny targets may have underflowed
            return np.column_stack([sums[:, 0], np.sqrt(sums[:, 0]) * np.sqrt(sums[:, 2] + 1e-300)])
        return sums

    def _fill(self, nodes: Any, factors: Array, bounds: Array, counted: bool) -> Array:
        """Histograms of values times factors[node, channel]: one for each row of `bounds`, whose sums stay within it.

        Each has a unit of its own for each channel, so that light nodes and rare classes lose no precision.
        """
        units, scales = np.ones((len(bounds), self._width)), np.zeros((len(nodes), self._width))
        units[:, : self._channels] = np.ldexp(1.0, np.maximum(np.frexp(bounds)[1] - _BITS, -1022))
        scales[:, : self._channels] = factors / units[:, : self._channels]
        ranges = self._ranges_of(nodes) * scales.any(axis=1, keepdims=True)
        tiles, out = _tiles(ranges), cupy.zeros((len(bounds), self._size), np.int64)
        if len(tiles):
            placed, multipliers = upload(tiles, scales)
            launch(
                kernels.histogram, (len(tiles), len(self._windows)), placed, self._order, self._codes, self._origins,
                self._windows, self._values, self._labels, self._span, self._channels // self._span, multipliers,
                counted, out,
            )  # fmt: skip
        return (out.get().reshape(len(bounds), -1, self._width) * units[:, None]).reshape(len(bounds), -1)

    def histograms(self, nodes: list[int]) -> Array:
        if not nodes:
            return np.empty((0, self._size))
        return self._fill(nodes, np.ones(1), self._bounds(nodes), self._counted)

    def carry(self, leaves: Array, factors: Array, z: float, usual: Array) -> None:
        sums = self._bounds(leaves)
        excess = np.where(sums > 0, factors / z - usual, 0.0)  # zero for most rows, which the kernel then skips
        self._change = self._fill(leaves, excess, (sums * np.abs(excess)).sum(axis=0, keepdims=True), False)[0]
        self.rescale(leaves, factors / z)

    def rescale(self, leaves: Array, factors: Array) -> None:
        tiles, multipliers = upload(_tiles(self._ranges_of(leaves)), factors)
        launch(kernels.reweight, len(tiles), tiles, self._order, self._labels, self._span, multipliers, self._values)

    def leaves(self, leaves: Array) -> DeviceArray:
        [tiles], out = upload(_tiles(self._ranges_of(leaves))), cupy.empty(len(self._codes), np.int32)
        launch(kernels.write_jobs, len(tiles), tiles, self._order, out)
        return out
