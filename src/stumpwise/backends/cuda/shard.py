"""The rows of a tree that grows on the host: their weights, their nodes and their histograms."""

import functools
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
from stumpwise.backends.cuda.predictor import device_scores, scorer
from stumpwise.backends.shards import QuantisedShard, ShardedRows, stand_ins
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
from stumpwise.tree.binning import Binned, cut_dense, edge_sample, lay_out
from stumpwise.tree.rows import PredictorLike, QuantisedTable
from stumpwise.tree.structs import CLASSES, PAIRS, TARGETS, GrowingTree, Queues

# MERGED backends.cuda.shard: The rows of a tree that grows on the host: their weights, their nodes and their
# histograms.


MOST_CHANNELS = 65_534  # so that a label is two bytes
_FULL_SCALE = 2.0**61  # of a fixed-point sum


def _windows(origins: Array, per_word: int) -> Array:
    """As `kernels.histogram` takes them. `origins` has each column's first entry, and then the number of entries."""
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
        self._places = cupy.empty(n, np.uint8 if 2 * len(queues.pending) <= 256 else np.int32)
        self._blocks, self._n_codes = blocks_for(n), int(np.diff(first).max()) + 1
        self._scale = np.ones(self._span * slots)
        self._to_root()

    def _to_root(self) -> None:
        """A row is in node _nodes[its key]."""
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
        for power in range(3):
            self._values[power] = weights = weights * targets if power else weights

    def split(self, tree: GrowingTree, chosen: Array, sides: list[Array]) -> None:
        table, split = np.zeros((len(sides), self._n_codes), np.uint8), tree.nodes[chosen]
        for row, own in zip(table, sides, strict=True):
            row[: len(own)] = own
        if chosen[0] == 0:  # the column's own codes tell the sides apart, so no row need be touched
            self._keys, self._nodes = self._codes[int(split["column"][0])], split["left"][0] + 1 - table[0]
            return
        which = self._by_key(chosen)
        moves = np.column_stack([np.where(which < 0, self._nodes, split["left"][which]), which, split["column"][which]])
        launch(kernels.route, self._blocks, self._keys, *upload(moves, table), self._codes, self._places)
        self._keys, self._nodes = self._places, np.arange(tree.spec[0]["n_nodes"], dtype=np.int32)

    def _list(self, kernel: Any, n_jobs: int, *tables: DeviceArray) -> DeviceArray:
        """Run one of the kernels that list rows. Return the lanes' ends."""
        ends = cupy.empty((n_jobs + 1, self._blocks * capacity()[1]), np.int64)
        launch(kernel, self._blocks, self._keys, *tables, self._values, self._labels, self._span, *self._listed, ends)
        return ends

    def _grid(self, parts: int, n_jobs: int) -> tuple[int, int, int]:
        """Each of a job's parts reads all its rows, and together they fill the GPU."""
        return parts, min(self._blocks, -(-capacity()[0] // parts)), n_jobs

    def _histograms(self, ends: DeviceArray, scales: DeviceArray, counted: int) -> DeviceArray:
        """Of the first jobs in the list, one for each row of `scales`."""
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
        moments, cells = np.split(cupy.concatenate(found).get(), [len(jobs) * grid[0]])
        return moments.reshape(len(jobs), -1)[[jobs.index(node) for node in nodes]], cells.reshape(-1, self._size)

    def carry(self, leaves: Array, factors: Array, z: float, usual: Array) -> Array:
        sums, ratios, change = self._tree.sums[leaves, : self._channels], factors / z / usual, np.zeros(self._size)
        self._scale *= usual
        if (moved := (ratios != 1).any(axis=1)).any():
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


# MERGED backends.cuda.table: A table on the GPU, kept as bin codes alone.


MOST_ROWS = 2**31 - 1
_ROW_BYTES = 64  # about the least that a row takes beside its codes: weights, labels, its place, and temporaries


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


class DeviceRows(QuantisedTable):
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
        self._agreed = columns, bins, *_ = lay_out(columns, bins, False)
        values = stand_ins(columns, bins)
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
        nodes, places = nodes.copy(), np.cumsum(nodes["column"] < 0) - 1.0
        nodes["output"] = 0
        score = scorer(nodes, sets, np.zeros(1, np.int64), places[:, None], np.zeros(1))
        return np.concatenate([score(self[part])[0].get() for part in stretches(*self.shape)]).astype(np.int32)

    def raw_scores(self, predictor: PredictorLike, n_jobs: int | None) -> DeviceArray:
        return device_scores(predictor.model, self)

    def trees(self, threads: ThreadPool) -> tuple[Binned, Any]:
        no_rows = np.empty((self.shape[1], 0), self._codes.dtype)  # the host is a shard that has none
        binned, _ = QuantisedShard([no_rows], self._agreed, self.shape[0], LOCAL).trees(threads)
        shard = functools.partial(DeviceShard, self._codes, self._words, binned.table.columns["first"])
        return binned, functools.partial(ShardedRows, shard, LOCAL)


# MERGED backends.cuda.training: The GPU's part in a fit: taking its arrays, and putting the training rows on it.


def _read(X: Any) -> tuple[Schema, Matrix]:
    X = read_matrix(X)
    return Schema(X.shape[1]), X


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


class _OnGpu(training.Placement):
    """The training rows go to the GPU. Held-out rows are scored on the host."""

    def training_rows(self, settings: Settings, data: Dataset, categorical: Array) -> Dataset:
        if is_sparse(data.X):
            raise conflict(Mention("device", "cuda"), "a sparse matrix or a text column", "it takes dense tables")
        with threads_for(data.X, settings.n_jobs) as threads:
            return data._replace(X=DeviceRows(data.X, categorical, int(settings.max_bins or 255), threads))

    def held_rows(self, data: Dataset) -> Dataset:
        return data._replace(X=to_host(data.X))


def train(settings: Settings, prepared: Problem, **options: Any) -> Model:
    """As `boosting.train.train`."""
    return training.train(replace(settings, resample=False), prepared, placement=_OnGpu(), **options)
