"""One process's shard of a table, kept as bin codes alone."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stumpwise.backends.sharded_rows import ShardedRows
from stumpwise.core.allreduce import AllReduce
from stumpwise.core.matrix import Looked, raw_view
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import histogram, partition, reweight
from stumpwise.tree.binning import Binned, bin_matrix, dense_panels, encode, lay_out
from stumpwise.tree.forest import find_leaves
from stumpwise.tree.layout import BIN, COLUMN, TARGETS, Bins, Growing, Queues
from stumpwise.tree.quantised import Predicts, QuantisedTable
from stumpwise.tree.rows import CpuRows

_BLOCK_CELLS = 1 << 20  # decoded at once


def agree_bins(sketch: Array, categorical: Array, max_bins: int) -> tuple[Array, ...]:
    """The columns, bins, steps and flags of `Bins`, from a matrix whose columns are spread as the table's are."""
    table = bin_matrix(sketch, categorical, max_bins, ThreadPool(1)).table
    return table.columns, table.bins, table.steps, table.flags


def encode_rows(X: Array, agreed: tuple[Array, ...]) -> Array:
    return encode(raw_view(X), X.shape, agreed[0].copy(), agreed[1], ThreadPool(1))[:, : len(X)]


def stand_ins(columns: Array, bins: Array) -> list[Array]:
    """For each column and bin code, a value that every split at a bin's edge treats as it does the bin's own."""
    return [
        np.append(bins["low" if column["categorical"] else "edge"][column["first"] :][: column["bins"]], np.nan)
        for column in columns[:-1]
    ]


def _binned_table(table: Array, categorical: bool = False) -> tuple[Array, Array, Array]:
    """The column, bins and codes of values that every shard knows."""
    agreed = agree_bins(table[:, None], np.array([categorical]), 255)
    return agreed[0][0], agreed[1][: agreed[0][0]["bins"]], encode_rows(table[:, None], agreed)[0]


def _laid_out(parts: list[tuple[Array, Array]]) -> tuple[Array, ...]:
    """What `agree_bins` would give for these columns, each with its bins."""
    columns = np.array([*(column for column, _ in parts), np.zeros((), COLUMN)], COLUMN)
    columns["first"] = np.cumsum([0, *(len(bins) + 1 for _, bins in parts)])
    room = np.zeros(1, BIN)  # for missing values
    return lay_out(columns, np.concatenate([part for _, bins in parts for part in (bins, room)], dtype=BIN), False)


class QuantisedShard(QuantisedTable):
    def __init__(self, parts: list[Array], agreed: tuple[Array, ...], n_rows: int, allreduce: AllReduce) -> None:
        """`parts` are matrices of codes by column, and `n_rows` counts the rows of all shards."""
        self.shape = sum(part.shape[1] for part in parts), len(parts[0])
        self.allreduce = allreduce
        self._n_rows = n_rows
        self._agreed = agreed
        codes = np.zeros((self.shape[1], -(-self.shape[0] // 64) * 64), parts[0].dtype)
        self._codes = np.concatenate(parts, axis=1, out=codes[:, : self.shape[0]])
        columns, bins, steps, flags = agreed
        unlisted = np.empty(0, np.uint32), np.empty(0, np.int64)
        self._table = Bins(columns, bins, steps, flags, codes, *unlisted, self.shape[0])
        self._values = stand_ins(columns, bins)

    def __getitem__(self, rows: Array) -> "QuantisedShard":
        """Every shard must take some at once, if only none."""
        return QuantisedShard([self._codes[:, rows]], self._agreed, int(self.allreduce.sum(len(rows))), self.allreduce)

    def column(self, j: int) -> Array:
        return self._values[j].take(self._codes[j], mode="clip")

    def with_columns(self, blanked: Sequence[int], added: Sequence[Looked]) -> "QuantisedShard":
        columns, bins = self._agreed[:2]
        parts = [(column, bins[column["first"] :][: column["bins"]]) for column in columns[:-1]]
        tables = [_binned_table(table, categorical) for table, _, categorical in added]
        kind = np.result_type(self._codes, *(table_codes for *_, table_codes in tables))
        codes = np.empty((self.shape[1] + len(added), self.shape[0]), kind)
        codes[: self.shape[1]] = self._codes
        for j in blanked:
            parts[j], codes[j] = _binned_table(np.zeros(1))[:2], 0
        for j, (looked, (column, own, table_codes)) in enumerate(zip(added, tables, strict=True), self.shape[1]):
            parts.append((column, own))
            codes[j] = table_codes[looked.places]
        return QuantisedShard([codes], _laid_out(parts), self._n_rows, self.allreduce)

    def _blocks(self, used: Array, width: int) -> Any:
        """Stretches of rows, each with a matrix `width` wide that has values in the columns `used`, or in all."""
        step = max(256, _BLOCK_CELLS // max(1, len(used), width // 8))
        block = np.empty((0, 0))
        for start in range(0, self.shape[0], step):
            part = slice(start, min(start + step, self.shape[0]))
            if len(block) != part.stop - start:  # in Dask's workers, each large array is fresh memory, which is slow
                block = np.zeros((part.stop - start, width or max(1, len(used))), order="F")
                places = np.empty(len(block), np.intp)  # which `take` would make anew for each column
            for k, j in enumerate(used.tolist()):
                places[:] = self._table.codes[j, part]
                self._values[j].take(places, out=block[:, j if width else k], mode="clip")
            yield part, block

    def find_leaves(self, nodes: Array, sets: Array) -> Array:
        nodes, splits, out = nodes.copy(), nodes["column"] >= 0, np.empty(self.shape[0], np.int32)
        used, nodes["column"][splits] = np.unique(nodes["column"][splits], return_inverse=True)
        for part, block in self._blocks(used, 0):
            find_leaves(raw_view(block), nodes, sets, np.arange(len(block), dtype=np.uint32), out[part])
        return out

    def raw_scores(self, predictor: Predicts, n_jobs: int | None) -> Array:
        out = np.empty((self.shape[0], len(predictor.model.link.base)))
        for part, block in self._blocks(predictor.used_columns, self.shape[1]):
            out[part] = predictor.raw_scores(block, n_jobs)
        return out

    def trees(self, threads: ThreadPool) -> tuple[Binned, Any]:
        own = Binned(
            raw_view(np.empty((0, 0))), self._table, dense_panels(self._table, threads), False, 0, self.shape[1]
        )
        whole = replace(own, table=replace(self._table, n_rows=self._n_rows))
        return whole, functools.partial(ShardedRows, functools.partial(CpuShard, own), self.allreduce)


class CpuShard:
    """Follows a tree that grows elsewhere, in a copy whose sums are of its own rows."""

    def __init__(self, binned: Binned, labels: Array, tree: Growing, queues: Queues, threads: ThreadPool) -> None:
        self._tree = Growing(*(getattr(tree, name).copy() for name in tree.__dataclass_fields__))
        self._queues = Queues(*(getattr(queues, name).copy() for name in queues.__dataclass_fields__))
        self._spec, self._threads = self._tree.spec[0], threads
        self._picked = {0}  # the nodes whose rows are packed, ready for a histogram
        self._spec["shard"] = True
        self._rows = CpuRows(binned, labels, self._tree, self._queues, threads)
        self._worker, self._state = self._rows.workers[0], np.zeros((2, self._spec["channels"]))
        self.leaves = self._rows.leaves

    def set_rows(self, weights: Array, targets: Array | None) -> None:
        self._rows.set_rows(weights, targets, None)
        self._picked = {0}

    def rescale(self, leaves: Array, factors: Array) -> None:
        self._rows.rescale(leaves, factors)
        self._picked = {0}

    def _moments(self, nodes: Any) -> Array:
        tree = self._tree
        parts = [tree.nodes["rows"][nodes], tree.sums[nodes, : self._spec["channels"]]]
        if self._spec["form"] == TARGETS:
            parts.append(tree.sums[nodes, 0] * (tree.work["variance"][nodes] + tree.work["mean"][nodes] ** 2))
        return np.column_stack(parts)

    def _fill(self, ranges: list[tuple[int, ...]], carried: bool) -> Array:
        cells, self._spec["n_jobs"] = self._worker.search.cells[: len(ranges)], len(ranges)
        for slot, (node, start, stop) in enumerate(ranges):
            self._queues.jobs[slot], self._tree.work[node]["slot"] = (node, start, stop, -1, -1, carried), slot
        if carried:
            cells[:] = 0
        if ranges:
            self._threads.run(lambda worker: histogram.fill(self._rows.workers[worker], 0))
        return cells

    def split(self, tree: Growing, chosen: Array, sides: list[Array]) -> None:
        own, children = self._tree, (tree.nodes["left"][chosen, None] + (0, 1)).ravel()
        while len(own.nodes) < len(tree.nodes):
            own.enlarge()
        for name in ("column", "left", "missing_left"):
            own.nodes[name][chosen] = tree.nodes[name][chosen]
        for name, nodes in (("cut", chosen), ("light", chosen), ("depth", children)):
            own.work[name][nodes] = tree.work[name][nodes]
        own.work["slot"][chosen], own.sets[chosen] = 0, tree.sets[chosen]
        self._queues.chosen[: len(chosen)], self._spec["n_chosen"] = chosen, len(chosen)
        self._threads.run(lambda worker: partition.route(self._rows.workers[worker], partition.SPLIT))
        self._picked = set((children[1::2] - tree.work["light"][chosen]).tolist())

    def sums(self, nodes: list[int], wanted: list[int]) -> tuple[Array, Array]:
        for node in set(wanted) - self._picked:
            partition.route(self._worker, node)
        ranges = [(node, *self._tree.work[["start", "stop"]][node].item()) for node in wanted]
        return self._moments(nodes), self._fill(ranges, False)

    def carry(self, leaves: Array, factors: Array, z: float, usual: Array) -> Array:
        self._worker.factors[: len(usual)] = usual
        changed = reweight.carry(self._worker, leaves, factors, self._state, z)
        return self._fill([(0, 0, changed)], True)[0]
