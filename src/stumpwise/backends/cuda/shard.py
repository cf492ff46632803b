"""A table on the GPU: training on it, and predicting for it.

`DeviceRows` keeps the table as bin codes, and `DeviceShard` keeps its rows' weights and nodes while a tree grows. The
tree itself grows on the host, in `backends.shards`, from the sums that come back. Waiting for the GPU is what a small
round would spend its time on, so kernels are queued without waiting. A stump under exponential loss takes at most one
upload, one wait and one download, unless its histogram must be summed afresh.

The GPU holds two bytes for each cell, or four if a column has more than 255 bins, and at least 64 for each row.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cupy
import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.cuda import kernels
from stumpwise.backends.cuda.device import (
    BLOCK_CELLS,
    DeviceArray,
    blocks_for,
    capacity,
    check_gpu,
    check_memory,
    launch,
    launch_over,
    stretches,
    to_host,
    upload,
)
from stumpwise.backends.shards import QuantisedShard, ShardedRows, bin_values
from stumpwise.boosting import problem
from stumpwise.boosting import train as training
from stumpwise.boosting.loop import threads_for
from stumpwise.boosting.problem import Problem
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import LOCAL, Matrix, is_sparse, on_device, precision_for, refuse_cudf
from stumpwise.data.schema import Schema, checked_shape
from stumpwise.models.model import Model
from stumpwise.parameters import Mention, ParameterError, conflict
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import BinnedMatrix, cut_dense, edge_sample, lay_out
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import summable_ensemble
from stumpwise.tree.rows import PredictorLike, QuantisedTable
from stumpwise.tree.structs import CLASSES, PAIRS, TARGETS, GrowingTree, Queues

MOST_ROWS = 2**31 - 1
MOST_CHANNELS = 65_534  # so that a label is two bytes
_ROW_BYTES = 64  # about the least that a row takes beside its codes: weights, labels, its place, and temporaries
_FULL_SCALE = 2.0**61  # of a fixed-point sum, which leaves an int64 room for rounding
_LINKS = ("column", "left", "category_set", "missing_left", "output")  # as `kernels.add_trees` reads a node


def prepare(settings: Settings, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Problem:
    """As `boosting.problem.make_problem`, for arguments that may be on the GPU."""
    check_gpu()
    if validation := options.get("validation"):
        options["validation"] = tuple(map(to_host, validation))
    if on_device(X):
        if settings.categorical_features is not None:
            raise conflict("categorical_features", "an X that is on a GPU", "give X as a NumPy array or a data frame")
        options["read"] = _read
    return problem.make_problem(settings, X, to_host(y), to_host(sample_weight), **options)


def train(settings: Settings, prepared: Problem, **options: Any) -> Model:
    """As `boosting.train.train`."""
    return training.train(replace(settings, resample=False), prepared, placement=_OnGpu(), **options)


def raw_scores(model: Model, X: DeviceArray) -> Array:
    """What `Predictor.raw_scores` would say of the same matrix on the host."""
    return model.link.by_class(_device_scores(model, X).get())


def read_matrix(X: Any) -> DeviceArray:
    """Any library's array on the GPU as CuPy's, of floats. Floats are not copied."""
    refuse_cudf(X)
    X = X if isinstance(X, cupy.ndarray) else cupy.from_dlpack(X)
    checked_shape(X)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if X.device.id != (current := cupy.cuda.Device().id):
        raise ValueError(f"X is on GPU {X.device.id}, but the current one is {current}; set CUDA_VISIBLE_DEVICES")
    X = X.astype(precision_for(X.dtype), copy=False)
    return X if min(X.strides) > 0 else X.copy()  # Numba takes an array's memory to lie after its first element


def _read(X: Any) -> tuple[Schema, Matrix]:
    X = read_matrix(X)
    return Schema(X.shape[1]), X


class _OnGpu(training.Placement):
    """The training rows go to the GPU. Held-out rows are scored on the host."""

    def training_rows(self, settings: Settings, data: Dataset, categorical: Array) -> Dataset:
        if is_sparse(data.X):
            raise conflict(Mention("device", "cuda"), "a sparse matrix or a text column", "it takes dense tables")
        with threads_for(data.X, settings.n_jobs) as threads:
            return data._replace(X=DeviceRows(data.X, categorical, int(settings.max_bins or 255), threads))

    def held_rows(self, data: Dataset) -> Dataset:
        return data._replace(X=to_host(data.X))


# The table, and a tree's rows


class DeviceRows(QuantisedTable):
    """A table on the GPU, kept as bin codes alone."""

    allreduce, passes = LOCAL, kernels

    def __init__(self, X: Any, categorical: Array, max_bins: int, threads: ThreadPool) -> None:
        """X is a dense matrix, on the host or the GPU. Its bins are those that the CPU would give it."""
        self.shape = n_rows, n_columns = X.shape
        if n_rows > MOST_ROWS:
            raise ValueError(f"X has {n_rows:,} rows, and the limit on a GPU is {MOST_ROWS:,}")
        if on_device(X):
            sample = X[cupy.asarray(edge_sample(n_rows, max_bins))].get()
            columns, bins = cut_dense(sample, categorical, max_bins, threads)
            bins["rows"] = bins["rows"] * (n_rows / len(sample))
        else:
            columns, bins = cut_dense(X, categorical, max_bins, threads)
        kind = np.min_scalar_type(columns["bins"].max())
        n_words = -(-n_columns * kind.itemsize // 8)
        check_memory(n_rows * (16 * n_words + _ROW_BYTES) + 16 * min(BLOCK_CELLS, n_rows * n_columns))
        # A split reads one column of many rows, and a histogram all columns of a few. Each has its own copy, since
        # memory is fetched 32 bytes at a time.
        self._codes, self._words = cupy.empty((n_columns, n_rows), kind), cupy.empty((n_rows, n_words), np.int64)
        columns["missing"][:-1] = self._encode(X, columns, bins)
        self._layout = lay_out(columns, bins, False)
        values = bin_values(self._layout.columns, self._layout.bins)
        self._values, self._starts = upload(np.concatenate(values), np.cumsum([0, *map(len, values[:-1])])[:, None])

    def _encode(self, X: Any, columns: Array, bins: Array) -> Array:
        """Write the codes, and count each column's missing values."""
        table, missing = upload(columns["first"], columns["bins"], bins["edge"]), cupy.zeros(X.shape[1], np.int64)
        for part in stretches(*self.shape):
            block, bits = self.beside(X[part]), 8 * self._codes.dtype.itemsize
            tasks = len(block) * self._words.shape[1]
            launch_over(kernels.encode, tasks, block, part.start, *table, bits, self._codes, self._words)
            missing += cupy.isnan(block).sum(axis=0)
        return missing.get()

    def __getitem__(self, rows: slice) -> DeviceArray:
        """Values that every split at a bin's edge treats as it does the rows' own."""
        return self._values.take(self._codes[:, rows] + self._starts).T

    def beside(self, array: Array) -> DeviceArray:
        return cupy.asarray(array, order="C")

    def find_leaves(self, nodes: Array, sets: Array) -> Array:
        # Predict with a tree in which each leaf's value is its position among the leaves.
        nodes, places = nodes.copy(), np.cumsum(nodes["column"] < 0) - 1.0
        nodes["output"] = 0
        score = _scorer(nodes, sets, np.zeros(1, np.int64), places[:, None], np.zeros(1))
        return np.concatenate([score(self[part])[0].get() for part in stretches(*self.shape)]).astype(np.int32)

    def raw_scores(self, predictor: PredictorLike, n_jobs: int | None) -> DeviceArray:
        return _device_scores(predictor.model, self)

    def trees(self, threads: ThreadPool) -> tuple[BinnedMatrix, Any]:
        no_rows = np.empty((self.shape[1], 0), self._codes.dtype)  # the host is a shard that has none
        binned, _ = QuantisedShard([no_rows], self._layout, self.shape[0], LOCAL).trees(threads)
        shard = functools.partial(DeviceShard, self._codes, self._words, binned.table.columns["first"])
        return binned, functools.partial(ShardedRows, shard, LOCAL)


class DeviceShard:
    """A `Shard` of every row. For targets, a row's values are w, wy and wyy; otherwise they are its weights.

    A true weight is the value times its channel's scale. Only `sums` and `carry` wait for the GPU, once each.
    """

    def __init__(
        self, codes: DeviceArray, words: DeviceArray, first: Array, labels: Array, tree: GrowingTree, queues: Queues,
        threads: ThreadPool,
    ) -> None:  # fmt: skip
        """`codes` is by column and `words` by row. `first` has each column's first bin, and then the number of bins."""
        spec, n = tree.spec[0], len(words)
        form, self._channels, self._width = (int(spec[name]) for name in ("form", "channels", "width"))
        if self._channels > MOST_CHANNELS:
            raise ParameterError(Mention("device", "cuda"), f" takes at most {MOST_CHANNELS // 2:,} classes or labels")
        self._tree, self._codes, self._words, self._counted = tree, codes, words, int(spec["min_leaf"] > 1)
        self._span = {CLASSES: self._channels, PAIRS: 2, TARGETS: 1}[form]
        self._size, self._bits = (int(first[-1]) + 1) * self._width, 8 * codes.dtype.itemsize
        slots, label_type = 3 if form == TARGETS else self._channels // self._span, np.min_scalar_type(self._span - 1)
        check_memory(n * (8 + 20 * slots) + 16 * self._size * len(queues.batch))
        [self._windows] = upload(_windows(first * self._width, 64 // self._bits))
        self._values, self._labels = cupy.empty((slots, n)), cupy.zeros((slots, n), label_type)
        if form != TARGETS:
            self._labels[:] = cupy.asarray(labels.reshape(n, slots)).T
        self._listed = cupy.empty(n, np.int32), cupy.empty((slots, n)), cupy.empty((slots, n), label_type)
        self._row_nodes = cupy.empty(n, np.uint8 if 2 * len(queues.pending) <= 256 else np.int32)
        self._blocks, self._n_codes = blocks_for(n), int(np.diff(first).max()) + 1
        self._scale = np.ones(self._span * slots)
        self._to_root()

    def _to_root(self) -> None:
        """Put every row back in the root. A row is in node _nodes[its key], so no row need be touched."""
        self._keys, self._nodes = self._codes[0], np.zeros(self._n_codes, np.int32)

    def _by_key(self, nodes: Any, numbers: Any = None) -> Array:
        """For each key, the number of its node among these, or -1. By default that is its position."""
        found = np.full(len(self._tree.nodes), -1, np.int32)
        found[nodes] = np.arange(len(nodes)) if numbers is None else numbers
        return found[self._nodes]

    def set_rows(self, weights: Any, targets: Any) -> None:
        weights, self._scale[:] = cupy.asarray(weights), 1.0
        self._to_root()
        if targets is None:
            self._values[:] = weights.reshape(len(weights), -1).T
            return
        self._values[0] = weights
        for power in (1, 2):
            weights = weights * targets
            self._values[power] = weights

    def split(self, tree: GrowingTree, chosen: Array, sides: list[Array]) -> None:
        table, split = np.zeros((len(sides), self._n_codes), np.uint8), tree.nodes[chosen]
        for row, own in zip(table, sides, strict=True):
            row[: len(own)] = own
        if chosen[0] == 0:  # the column's own codes tell the sides apart, so no row need be touched
            self._keys, self._nodes = self._codes[int(split["column"][0])], split["left"][0] + 1 - table[0]
            return
        which = self._by_key(chosen)
        moves = np.column_stack([np.where(which < 0, self._nodes, split["left"][which]), which, split["column"][which]])
        launch(kernels.route, self._blocks, self._keys, *upload(moves, table), self._codes, self._row_nodes)
        self._keys, self._nodes = self._row_nodes, np.arange(tree.spec[0]["n_nodes"], dtype=np.int32)

    def _list(self, kernel: Any, n_jobs: int, *tables: DeviceArray) -> DeviceArray:
        """Run one of the kernels that list rows. Return the lanes' ends."""
        ends = cupy.empty((n_jobs + 1, self._blocks * capacity()[1]), np.int64)
        launch(kernel, self._blocks, self._keys, *tables, self._values, self._labels, self._span, *self._listed, ends)
        return ends

    def _grid(self, parts: int, n_jobs: int) -> tuple[int, int, int]:
        """The blocks to launch: each of a job's parts reads all its rows, and together they fill the GPU."""
        return parts, min(self._blocks, -(-capacity()[0] // parts)), n_jobs

    def _histograms(self, ends: DeviceArray, scales: DeviceArray, counted: int) -> DeviceArray:
        """The histograms of the first jobs in the list, one for each row of `scales`, end to end."""
        out = cupy.zeros((len(scales), self._size), np.int64)
        launch(
            kernels.histogram, self._grid(len(self._windows), len(scales)), *self._listed, self._span, ends,
            self._words, self._bits, self._windows, scales, self._channels // self._span, counted, out,
        )  # fmt: skip
        return (out.reshape(len(scales), -1, self._width) / scales[:, None]).ravel()

    def sums(self, nodes: list[int], wanted: list[int]) -> tuple[Array, Array]:
        jobs = wanted + [node for node in nodes if node not in wanted]
        ends = self._list(kernels.list_rows, len(jobs), *upload(self._by_key(jobs), self._scale))
        grid = self._grid(1 + len(self._scale), len(jobs))
        parts = cupy.empty((len(jobs), grid[0], 2, grid[1]))
        launch(kernels.sum_listed, grid, *self._listed[1:], self._span, ends, parts)
        totals = parts.sum(axis=3)
        found = [totals[:, :, 0].ravel()]
        if wanted:
            scales = _scales(totals[: len(wanted), 1 : 1 + self._channels, 1], self._width)
            found.append(self._histograms(ends, scales, self._counted))
        # One download brings back both.
        moments, cells = np.split(cupy.concatenate(found).get(), [len(jobs) * grid[0]])
        return moments.reshape(len(jobs), -1)[[jobs.index(node) for node in nodes]], cells.reshape(-1, self._size)

    def carry(self, leaves: Array, factors: Array, z: float, usual: Array) -> Array:
        sums, ratios, change = self._tree.sums[leaves, : self._channels], factors / z / usual, np.zeros(self._size)
        self._scale *= usual
        if (moved := (ratios != 1).any(axis=1)).any():
            # The host knows the leaves' sums, so it can bound the change, and choose its scales, without asking the
            # GPU.
            bounds = (sums * usual * np.abs(ratios - 1)).sum(axis=0, keepdims=True)
            by_key = self._by_key(leaves[moved], np.flatnonzero(moved))
            *tables, scales = upload(by_key, ratios, self._scale, _scales(bounds, self._width))
            change = self._histograms(self._list(kernels.reweight, 1, *tables), scales, 0).get()
        self._to_root()
        return change

    def rescale(self, leaves: Array, factors: Array) -> None:
        self._list(kernels.reweight, 1, *upload(self._by_key(leaves), factors * self._scale, self._scale))
        self._scale[:] = 1.0
        self._to_root()

    def leaves(self, leaves: Array) -> DeviceArray:
        return cupy.asarray(self._by_key(leaves)).take(self._keys)


def _windows(origins: Array, per_word: int) -> Array:
    """Cut a histogram into windows that fit shared memory, as `kernels.histogram` takes them.

    `origins` has each column's first entry, and then the number of entries.
    """
    windows = []
    for w, first in enumerate(range(0, len(origins) - 1, per_word)):
        own = origins[first : first + per_word + 1]
        stride, starts = np.diff(own).max(), np.pad(own, (0, per_word + 1 - len(own)))[:-1]
        size = stride * (len(own) - 2) + own[-1] - own[-2]  # so a last word's unused codes fall outside
        for low in range(0, size, kernels.WINDOW):
            windows.append([low, min(kernels.WINDOW, size - low), w, stride, *starts])
    return np.array(windows, np.int64)


def _scales(bounds: Any, width: int) -> Any:
    """Powers of two that bring sums within bounds[job, channel] to fixed point, on the host or the GPU.

    Each node and channel has its own, so that light nodes and rare classes lose no precision.
    """
    bounds, scales = np.maximum(bounds, 1e-280), np.zeros((len(bounds), width), like=bounds)
    scales[:, : bounds.shape[1]] = _FULL_SCALE * np.frexp(bounds)[0] / bounds
    scales[:, bounds.shape[1] :] = 1.0  # for counts of rows
    return scales


# Prediction


def _device_scores(model: Model, X: Any) -> DeviceArray:
    """Scores by row, or the weighted median. X is a matrix on the GPU, or `DeviceRows`."""
    link, forest, weights = summable_ensemble(model)
    base, median = link.base, link.combine == "median"
    assert isinstance(forest, Forest)
    nodes, out = forest.nodes.copy(), cupy.empty((X.shape[0], len(base)))
    if median:  # each tree has a score of its own
        nodes["output"], base = np.repeat(np.arange(len(forest)), np.diff(forest.starts)), np.zeros(len(forest))
    score = _scorer(nodes, forest.sets, forest.starts[:-1], forest.values, base)
    for part in stretches(X.shape[0], max(X.shape[1], len(base))):
        out[part] = (_weighted_median(score(X[part]), weights) if median else score(X[part])).T
    return out


def _scorer(
    nodes: Array, sets: Array, roots: Array, values: Array, base: Array
) -> Callable[[DeviceArray], DeviceArray]:
    """A function from a matrix to scores[output, row]: `base` plus the values of the leaves that the row ends in."""
    members = np.unpackbits(sets, axis=1, bitorder="little") if sets.size else np.zeros((1, 1), np.uint8)
    links = np.column_stack([nodes[name] for name in _LINKS])
    start, *trees = upload(base[:, None], roots, links, nodes["threshold"], members, values)

    def score(X: DeviceArray) -> DeviceArray:
        scores = cupy.zeros((len(base), len(X))) + start
        launch_over(kernels.add_trees, len(X), X, *trees, scores)
        return scores

    return score


def _weighted_median(values: DeviceArray, weights: Array) -> DeviceArray:
    """The lower weighted median of each column."""
    order = values.argsort(axis=0)
    place = (cupy.asarray(weights).take(order).cumsum(axis=0) < float(weights.sum() / 2)).sum(axis=0, keepdims=True)
    return cupy.take_along_axis(values, cupy.take_along_axis(order, place, 0), 0)
