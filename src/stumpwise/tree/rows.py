"""The rows that a tree grows on.

`TreeRows` is all that the learner asks of them. `CpuRows` provides it for rows in this process's memory, worked on by
its threads. A `QuantisedTable` has its rows elsewhere, on a cluster or a GPU, and `backends` provides it for those.
"""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from stumpwise.data.matrix import Matrix, QuantisedMatrix
from stumpwise.data.sampling import Sample
from stumpwise.models.model import Model
from stumpwise.runtime.intrinsics import aligned_zeros
from stumpwise.runtime.jit import stage_address
from stumpwise.runtime.thread_pool import Pacer, ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import category_splitting, grower, histogram, partition, reweight, splitting
from stumpwise.tree.binning import BinnedMatrix, take_rows
from stumpwise.tree.feature_values import SORT_SPACE
from stumpwise.tree.gains import REALS, whole_vectors
from stumpwise.tree.structs import (
    CLASSES,
    CONTINUES,
    PAIRS,
    PEAK,
    RAGGED,
    TARGETS,
    GrowingTree,
    PickedRows,
    Queues,
    RawStruct,
    Scratch,
    SplitSearch,
    Team,
    WeightedRows,
    Worker,
)

_EMPTY = np.empty(0)
_CACHED_BYTES = 1 << 19  # of codes, which stay in a core's own cache beside their rows' weights


class TreeRows(Protocol):
    """Weighted rows: a tree grows on them, they say which leaf each is in, and their weights are scaled by leaf."""

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        """Take new weights, which may be changed in place later."""

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        """Start a tree if `fresh`, or else continue it. Return its number of nodes, or 0 if it needs another call.

        `changed` is what `scale` last returned, or -1 after `set_rows`.
        """

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        """Multiply weights by factors[leaf, channel], and normalise them.

        Returns how many rows correct the root's histogram if it is carried, which `carry` allows; or else -1.
        """

    def leaves(self, leaves: Array) -> Array:
        """For every row, the position in `leaves` of the node that it ends in. The tree must have seen them all."""


class PredictorLike(Protocol):
    """What a table needs of a `Predictor`, whose own module imports this one."""

    model: Model

    @property
    def used_columns(self) -> Array: ...
    def raw_scores(self, X: Matrix, n_jobs: int | None = None) -> Array: ...


class QuantisedTable(QuantisedMatrix):
    """A table that is kept only as bin codes, and that trees can grow on and predict for."""

    @abstractmethod
    def raw_scores(self, predictor: PredictorLike, n_jobs: int | None) -> Array:
        """The predictor's raw scores for the table's own rows."""

    @abstractmethod
    def trees(self, threads: ThreadPool) -> tuple[BinnedMatrix, Callable[..., TreeRows]]:
        """The `BinnedMatrix` that describes the whole table, and the maker of `TreeRows` for it."""


class CpuRows:
    """`TreeRows` in this process's memory."""

    def __init__(
        self, binned: BinnedMatrix, labels: Array, tree: GrowingTree, queues: Queues, threads: ThreadPool
    ) -> None:
        """`labels` holds class numbers, a 0/1 matrix of labels, or nothing for regression."""
        self._binned, self._tree, self._threads, self._labels = binned, tree, threads, labels
        spec, self._n = tree.spec[0], binned.table.n_rows
        self._form, self._channels = int(spec["form"]), int(spec["channels"])
        self.workers = make_workers(binned, labels, self._n, tree, queues, threads)
        self._rows, self._picked = self.workers[0].rows, self.workers[0].picked
        self._spec, self.widest = spec, binned.widest
        self.workers[0].team.program[0, 0] = stage_address(partition.do_part, self.workers[0]._numba_type_)
        self._pacer, self._seconds = Pacer(), 0.0  # spent so far on the tree that is growing
        self._noise = np.zeros(self._channels)  # as `reweight.plan_carry` tracks it
        self.plan = self._make_plan()

    def _make_plan(self) -> grower.GrowthPlan:
        """Choose the stages that this table needs. Only those are compiled."""

        def program(stages: list[tuple[Any, int]]) -> Array:
            kind = self.workers[0]._numba_type_
            calls = [(stage_address(stage, kind), argument) for stage, argument in stages]
            return np.array(calls, np.int64).reshape(-1, 2)

        fill = histogram.fill if self._tree.spec[0]["subtract"] else histogram.fill_allowed
        at_edges = [(fill, 0), (splitting.scan, splitting.AT_EDGES)]
        inside, sets = [], []
        if self._binned.widest:
            inside.append((splitting.scan, splitting.INSIDE))
        if any(len(worker.categorical) for worker in self.workers):
            at_edges.append((category_splitting.find_sets, category_splitting.SCAN))
            sets.append((category_splitting.find_sets, category_splitting.WRITE))
        return grower.GrowthPlan(
            self.workers[0],
            at_edges=program(at_edges),
            inside=program(inside),
            sets=program(sets),
            split=program([(partition.route, partition.SPLIT)]),
            row_cells=int(self._binned.cells_per_row + 1) * self._picked.values.shape[1],
        )

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        rows, labels, n = self._rows, self._labels, self._n
        if sample and sample.share and self._copies(sample.share):
            weights, targets = weights.take(sample.rows, 0), None if targets is None else targets.take(sample.rows)
            labels, n = labels.take(sample.rows, 0) if len(labels) else labels, len(sample.rows)
            self._use_table(take_rows(self._binned, sample.rows, self._threads), labels)
            sample = Sample(np.arange(n))
        elif self.workers[0].table is not self._binned.table:
            self._use_table(self._binned, labels)
        if self._form == PAIRS:  # each label's weight goes in its negative or its positive channel
            weights = np.stack([weights * ~labels, weights * labels], axis=2)
        if sample is not None:
            rows.order[: len(sample.rows)] = sample.rows
        if sample is not None or self._spec["max_depth"] > 1:
            self.make_labels()
        rows.scale[:], self._noise[:] = 1.0, 0.0
        rows.weights = np.ascontiguousarray(weights).reshape(n, -1)
        rows.targets = _EMPTY if targets is None else targets
        rows.draws = _EMPTY if sample is None or sample.copies is None else sample.copies
        root = self._tree.work[0]
        root["start"], root["listed"] = 0, sample is not None
        root["stop"] = n if sample is None else len(sample.rows)
        if n >= self._spec["shared_rows"] and not self._pacer.alone:
            self._threads.wake()
        partition.route(self.workers[0], 0)  # sum the root

    def _copies(self, share: float) -> bool:
        """Whether a subsample is worth a copy of its own. The tree is the same either way.

        In a table that outgrows the cache, each of its scattered rows would cost a trip to memory at every level.
        """
        return self._binned.panels.codes.nbytes * (1 - 2 * share) > _CACHED_BYTES

    def _use_table(self, binned: BinnedMatrix, labels: Array) -> None:
        raw = RawStruct(*binned.raw)
        for worker in self.workers:
            worker.table, worker.raw, worker.panels = binned.table, raw, binned.panels
        self._rows.label = self._rows.label[:0]
        if self._form == CLASSES:
            self._rows.channel = labels

    def make_labels(self) -> None:
        """Make room to mark each row's node. The exact search needs that to tell a node's rows from others in a bin."""
        if self.widest and not len(self._rows.label):
            self._rows.label = np.empty(self.workers[0].table.n_rows, np.int32)

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        self._spec["seed"], task = seed, changed if fresh else grower.GO_ON
        if self._threads.size == 1 or self._threads.crowded():
            self._spec["alone"] = True
            grower.grow(self.plan, task)
        else:
            self._grow_paced(task)
        return int(self._spec["n_nodes"]) if self._spec["finished"] else 0

    def _grow_paced(self, task: int) -> None:
        """Grow on all threads or on one, whichever has lately been quicker. The tree is the same.

        Whole trees are compared, since the last call for a large one may take no time at all.
        """
        started, self._spec["alone"] = time.perf_counter(), self._pacer.alone
        if not self._pacer.alone:
            self._threads.wake()
        grower.grow(self.plan, task)
        self._seconds += time.perf_counter() - started
        if self._spec["finished"]:
            self._pacer.record(self._seconds)
            self._seconds = 0.0

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        if carry:
            count = reweight.carry(self.workers[0], leaves, factors, self._noise, 0.0, self._threads)
            if count >= 0:
                return count
        self.rescale(leaves, factors / (self._tree.sums[leaves, : self._channels] * factors).sum())
        return -1

    def rescale(self, leaves: Array, factors: Array) -> None:
        """Multiply every row's weight, and sum the root afresh."""
        rows, leaf = self._rows, self.leaves(leaves)
        if self._form == CLASSES:
            weights = rows.weights[:, 0]
            weights *= (factors * rows.scale)[leaf, rows.channel]
        else:
            weights = (rows.weights * rows.scale * factors[leaf]).reshape(len(leaf), -1, 2).sum(axis=2)
        self.set_rows(np.maximum(weights, reweight.FLOOR, out=weights), None, None)

    def leaves(self, leaves: Array) -> Array:
        tree, out = self._tree, np.empty(self._n, np.int32)
        self._threads.over(
            self._n, lambda low, high: reweight.write_leaves(self._rows.order, tree.work, leaves, low, high, out)
        )
        return out


def make_workers(
    binned: BinnedMatrix, labels: Array, n_rows: int, tree: GrowingTree, queues: Queues, threads: ThreadPool
) -> list[Worker]:
    """A `Worker` for each thread, with room for `n_rows` rows. They share everything but their scratch and columns."""
    table, count, width = binned.table, threads.size, tree.sums.shape[1]
    rows, picked = _row_space(tree, labels, n_rows)
    search = _search_space(binned, tree, queues, count)
    spaces = [_scratch(binned, width, picked.values.shape[1], worker) for worker in range(count)]
    blocks = max(count, n_rows // int(tree.spec[0]["block_rows"]) + 1)
    partial = np.empty((count, blocks, max(width + 1, partition.TARGET_SUMS)))
    team = Team(threads.task_queue, np.zeros(count, np.int64), np.zeros((1, 2), np.int64), partial, spaces[0])
    shared = (table, RawStruct(*binned.raw), binned.panels, rows, picked, tree, queues, search, team)
    origins = table.columns["first"] * width
    factors = np.ones(width * -(-256 // width))  # whole cells, and at least 256 numbers
    categorical = np.flatnonzero(table.columns["categorical"])
    workers = []
    for worker, space in enumerate(spaces):
        panels = threads.share(len(binned.panels.first) - 1, worker)
        first, last = binned.panels.first[list(panels)].tolist()
        own = categorical[(categorical >= first) & (categorical < last)]
        workers.append(Worker(*shared, space, origins, factors, own, worker, count, *panels, first, last))
    team.workers[:] = [worker.address for worker in workers]
    return workers


def _row_space(tree: GrowingTree, labels: Array, n: int) -> tuple[WeightedRows, PickedRows]:
    form, channels, width, min_leaf = (int(tree.spec[0][name]) for name in ("form", "channels", "width", "min_leaf"))
    channel = labels[:n] if form == CLASSES else np.empty(0, np.uint16)
    row_values = {CLASSES: 1, PAIRS: channels, TARGETS: width}[form]
    rows = WeightedRows(
        weights=np.empty((0, 0)),
        scale=np.ones(channels),
        channel=channel,
        targets=_EMPTY,
        draws=_EMPTY,
        order=np.empty(n, np.uint32),
        label=np.empty(0, np.int32),
    )
    picked = PickedRows(
        rows=np.empty(n, np.uint32),
        values=np.empty((n, row_values)),
        channel=np.empty_like(channel),
        draws=np.ones(n if min_leaf > 1 else 0),
    )
    return rows, picked


def _search_space(binned: BinnedMatrix, tree: GrowingTree, queues: Queues, n_workers: int) -> SplitSearch:
    table, n_batch, width = binned.table, len(queues.batch), tree.sums.shape[1]
    by_step = n_batch, len(table.steps)
    return SplitSearch(
        cells=aligned_zeros((len(queues.free) + 1, (len(table.bins) + 1) * width)),  # the last cell stays empty
        batch=queues.batch,
        allowed=np.zeros((n_batch if tree.spec[0]["n_columns"] else 0, len(table.columns) - 1), bool),
        gains=np.empty(by_step),
        bounds=np.empty(by_step if binned.widest else (n_batch, 0)),
        places=np.empty(by_step),
        peaks=np.empty((n_workers, n_batch), PEAK),
    )


def _scratch(binned: BinnedMatrix, width: int, row_values: int, worker: int) -> Scratch:
    table, widest, n_bins = binned.table, binned.widest, binned.table.columns["bins"]
    most_categories = int(n_bins[table.columns["categorical"]].max(initial=0))
    # Room for the longest use: a sort, the values in a bin, a block of steps, or every order of a column's categories.
    length = max(
        SORT_SPACE,
        widest + 2,
        splitting.BLOCK + 2 * n_bins.max() + 2,
        category_splitting.ORDERS * (most_categories + 1),
    )
    length = whole_vectors(length)
    items = np.empty((7, length), np.uint32)
    items[4] = np.arange(length)  # the steps inside a bin take its cells in order
    gridded = len(binned.panels.codes) and table.codes.itemsize == 1 and (row_values, width) in ((1, 2), (2, 2), (4, 4))
    return Scratch(
        reals=aligned_zeros((REALS + 2, length)),
        left=aligned_zeros(((width + 1) * length,)),
        keys=np.empty((2, length), np.uint64),
        items=items,
        cells=np.empty((max(widest, most_categories) + 2) * width),
        flags=np.full(2 * length, CONTINUES | RAGGED, np.uint8),
        spill=worker * widest,
        grid=aligned_zeros((histogram.PANEL_COLUMNS * histogram.GRID_CELLS * width if gridded else 0,)),
        sides=np.empty(n_bins.max() + 128, np.uint8),
        codes=np.empty(0 if len(table.codes) else table.n_rows + 64, table.codes.dtype),
    )
