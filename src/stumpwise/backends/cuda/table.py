"""A table on the GPU, kept as bin codes alone."""

import functools
from typing import Any

import cupy
import numpy as np

from stumpwise.backends.cpu_shard import QuantisedShard, stand_ins
from stumpwise.backends.cuda import kernels, passes
from stumpwise.backends.cuda.device import BLOCK_CELLS, DeviceArray, check_memory, launch_over, stretches, upload
from stumpwise.backends.cuda.forest import device_scores, scorer
from stumpwise.backends.cuda.shard import DeviceShard
from stumpwise.backends.sharded_rows import ShardedRows
from stumpwise.core.allreduce import LOCAL
from stumpwise.core.matrix import on_device, precision_for, refuse_cudf
from stumpwise.core.schema import checked_shape
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import Binned, cut_dense, edge_sample, lay_out
from stumpwise.tree.quantised import Predicts, QuantisedTable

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
    allreduce, passes = LOCAL, passes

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

    def raw_scores(self, predictor: Predicts, n_jobs: int | None) -> DeviceArray:
        return device_scores(predictor.model, self)

    def trees(self, threads: ThreadPool) -> tuple[Binned, Any]:
        no_rows = np.empty((self.shape[1], 0), self._codes.dtype)  # the host is a shard that has none
        binned, _ = QuantisedShard([no_rows], self._agreed, self.shape[0], LOCAL).trees(threads)
        shard = functools.partial(DeviceShard, self._codes, self._words, binned.table.columns["first"])
        return binned, functools.partial(ShardedRows, shard, LOCAL)
