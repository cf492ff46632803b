"""Rows in this process's memory, worked on by its threads."""

import time
from typing import Any, Protocol

import numpy as np

from stumpwise.core.sampling import Sample
from stumpwise.runtime.jit import stage_address
from stumpwise.runtime.pacing import Pacer
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import category_splitting, grower, histogram, partition, passes, reweight, splitting
from stumpwise.tree.binning import Binned
from stumpwise.tree.forest import find_leaves
from stumpwise.tree.layout import CLASSES, PAIRS, Growing, Queues
from stumpwise.tree.workers import NONE, make_workers


class TreeRows(Protocol):
    """Weighted rows: a tree grows on them, they say which leaf each is in, and their weights are scaled by leaf."""

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        """Take new weights, which may be changed in place later."""

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        """Start a tree or go on with it. Return its number of nodes, or 0 if it needs another call."""

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        """Multiply weights by factors[leaf, channel]. Return how many rows changed, or -1 if all count as new."""

    def leaves(self, leaves: Array) -> Array:
        """For every row, the position in `leaves` of the node that it ends in."""


class CpuRows:
    def __init__(self, binned: Binned, labels: Array, tree: Growing, queues: Queues, threads: ThreadPool) -> None:
        """`labels` holds class numbers, a 0/1 matrix of labels, or nothing for regression."""
        self._binned, self._tree, self._threads, self._labels = binned, tree, threads, labels
        spec, self._n = tree.spec[0], binned.table.n_rows
        self._form, self._channels = int(spec["form"]), int(spec["channels"])
        self.workers = make_workers(binned, labels, self._n, tree, queues, threads)
        self._rows, self._picked = self.workers[0].rows, self.workers[0].picked
        self._spec, self.widest = spec, binned.widest
        self.workers[0].team.program[0, 0] = stage_address(passes.do_part, self.workers[0]._numba_type_)
        self._sample: Sample | None = None
        self._pacer = Pacer()
        self._carry_state = np.zeros((2, self._channels))
        self.plan = self._make_plan()

    def _make_plan(self) -> grower.Plan:
        def program(*stages: tuple[Any, int], wanted: object = True) -> Array:
            kind = self.workers[0]._numba_type_
            return np.array([(stage_address(s, kind), a) for s, a in stages if wanted], np.int64).reshape(-1, 2)

        fill = histogram.fill if self._tree.spec[0]["subtract"] else histogram.fill_allowed
        categorical = any(len(worker.categorical) for worker in self.workers)
        sets = [(category_splitting.find_sets, category_splitting.SCAN)] if categorical else []
        return grower.Plan(
            self.workers[0],
            at_edges=program((fill, 0), (splitting.scan, splitting.AT_EDGES), *sets),
            inside=program((splitting.scan, splitting.INSIDE), wanted=self._binned.widest),
            sets=program((category_splitting.find_sets, category_splitting.WRITE), wanted=categorical),
            split=program((partition.route, partition.SPLIT)),
            row_cells=int(self._binned.cells_per_row + 1) * self._picked.values.shape[1],
        )

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        rows, n = self._rows, self._n
        if self._form == PAIRS:
            weights = np.stack([weights * ~self._labels, weights * self._labels], axis=2)
        if sample is not None:
            rows.order[: len(sample.rows)] = sample.rows
        if sample is not None or self._spec["max_depth"] > 1:
            self.make_labels()
        self._sample, rows.scale[:], self._carry_state[:] = sample, 1.0, 0.0
        rows.weights = np.ascontiguousarray(weights).reshape(n, -1)
        rows.targets = NONE if targets is None else targets
        rows.copies = NONE if sample is None or sample.copies is None else sample.copies
        root = self._tree.work[0]
        root["start"], root["stop"], root["listed"] = 0, n if sample is None else len(sample.rows), sample is not None
        if self._n >= self._spec["shared_rows"] and not self._pacer.alone:
            self._threads.wake()
        partition.route(self.workers[0], 0)

    def make_labels(self) -> None:
        """An exact search needs them to tell a node's rows from the others in a bin."""
        if self.widest and not len(self._rows.label):
            self._rows.label = np.empty(self._n, np.int32)

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        self._spec["seed"], task = seed, changed if fresh else grower.GO_ON
        if self._threads.size == 1:
            grower.grow(self.plan, task)
        else:
            self._grow_paced(task)
        return int(self._spec["n_nodes"]) if self._spec["finished"] else 0

    def _grow_paced(self, task: int) -> None:
        started, self._spec["alone"] = time.perf_counter(), self._pacer.alone
        if not self._pacer.alone:
            self._threads.wake()
        grower.grow(self.plan, task)
        self._pacer.record(time.perf_counter() - started)

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        if (
            carry
            and (count := reweight.carry(self.workers[0], leaves, factors, self._carry_state, 0.0, self._threads)) >= 0
        ):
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
        if self._sample is not None:
            out.fill(-1)
        self._threads.over(
            self._n, lambda low, high: reweight.write_leaves(self._rows.order, tree.work, leaves, low, high, out)
        )
        if self._sample is not None:
            unseen, nodes = (out < 0).nonzero()[0].astype(np.uint32), tree.nodes[: 2 * len(leaves) - 1]
            raw = self._binned.raw
            self._threads.over(
                len(unseen), lambda low, high: find_leaves(raw, nodes, tree.sets, unseen[low:high], out), 8
            )
        return out
