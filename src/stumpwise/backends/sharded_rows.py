"""Growing a tree on rows that are elsewhere, from their histograms alone, with one exchange for each level."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from stumpwise.core.allreduce import AllReduce
from stumpwise.core.sampling import Sample
from stumpwise.runtime.jit import kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import category_splitting, growth, reweight, splitting
from stumpwise.tree.binning import Binned
from stumpwise.tree.layout import TARGETS, TINY, Growing, Queues
from stumpwise.tree.partition import STALE
from stumpwise.tree.workers import make_workers

# The steps that grower.grow takes in one call, to be taken one at a time.
_plant, _select_splits, _queue_children, _allow_columns, _list_leaves, _choose, _plan_carry = map(
    kernel,
    (
        growth.plant,
        growth.select_splits,
        growth.queue_children,
        growth.allow_columns,
        growth.list_leaves,
        splitting.choose,
        reweight.plan_carry,
    ),
)


class Shard(Protocol):
    """Some of a table's rows, as bin codes.

    A node's moments are its count of rows, then its weight in each channel; for targets, its sums of w, wy and wyy.
    A histogram is laid out as in `Search.cells`.
    """

    def set_rows(self, weights: Array, targets: Array | None) -> None:
        """Take new weights, which may be changed in place later."""

    def start(self, carried: bool) -> tuple[Array, Array]:
        """Put every row in the root. Return its moments and histogram, or only what `carry` changed of that."""

    def split(self, tree: Growing, chosen: Array, sides: list[Array]) -> Array:
        """Send the nodes' rows to their children, and return the children's moments, each left before its right.

        For each node, `sides` says which bin codes go left. The child that `work.light` names is likely the smaller.
        """

    def histograms(self, nodes: list[int]) -> Array:
        """Of children from the latest `split`. A stump's are never asked for."""

    def carry(self, leaves: Array, factors: Array, z: float, usual: Array) -> None:
        """Multiply weights by factors[leaf, channel] / z. The histogram is scaled by usual[channel] elsewhere."""

    def rescale(self, leaves: Array, factors: Array) -> None:
        """Multiply weights by factors[leaf, channel]. The next root is summed afresh."""

    def leaves(self, leaves: Array) -> Array:
        """For every row, the position in `leaves` of the node that it ends in."""


class ShardedRows:
    """`TreeRows` for the sum of all shards. Each shard's process has its own copy, and they all decide alike."""

    def __init__(
        self,
        make_shard: Callable[..., Shard],
        allreduce: AllReduce,
        binned: Binned,
        labels: Array,
        tree: Growing,
        queues: Queues,
        threads: ThreadPool,
    ) -> None:
        self._spec, self._tree, self._queues = tree.spec[0], tree, queues
        self._allreduce = allreduce
        self._spec["subtract"], self._spec["hold_rows"] = True, 0
        self._shard, self._table = make_shard(labels, tree, queues, threads), binned.table
        self._workers = make_workers(binned, np.empty(0, np.uint16), 0, tree, queues, threads)
        self._cells, self._usual = self._workers[0].search.cells, self._workers[0].factors
        self._width = tree.sums.shape[1]
        self._channels, self._categorical = int(self._spec["channels"]), binned.table.columns["categorical"].any()
        self._scale, self._noise = np.ones((2, self._channels))
        # For each node that waits: its sides, and whether the side for missing values is settled.
        self._plans: dict[int, tuple[Array, bool]] = {}

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        assert sample is None
        self._shard.set_rows(weights, targets)

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        tree, queues = self._tree, self._queues
        if fresh:
            self._start(changed >= 0)
        if self._spec["n_batch"]:
            self._search(seed)
        if not (count := _select_splits(tree, queues)):
            _list_leaves(tree)
            return int(self._spec["n_nodes"])
        self._split(queues.chosen[:count].copy())
        return 0

    def _exchange(self, moments: Array, cells: Array) -> tuple[Array, Array]:
        total = self._allreduce.sum(np.concatenate([moments.ravel(), cells.ravel()]))
        return total[: moments.size].reshape(moments.shape), total[moments.size :].reshape(cells.shape)

    def _start(self, carried: bool) -> None:
        moments, cells = self._exchange(*self._shard.start(carried))
        if carried:
            cells += (self._cells[0].reshape(-1, self._width) * self._usual[: self._width]).ravel()
        else:
            self._scale[:], self._noise[:] = 1.0, 0.0
            self._describe(0, moments)
        self._cells[0], self._tree.work[0]["listed"] = cells, True
        _plant(self._tree, self._queues, -1)

    def _describe(self, index: int, moments: Array) -> None:
        node, work, sums = self._tree.nodes[index], self._tree.work[index], self._tree.sums[index]
        sums[:], node["rows"], work["start"], work["stop"] = moments[0], moments[0], 0, moments[0]
        sums[: self._channels] = moments[1 : 1 + self._channels]
        node["weight"] = moments[1] if self._spec["form"] == TARGETS else moments[1:].sum()
        if self._spec["form"] == TARGETS:
            mean, square = moments[2:] / moments[1]
            work["mean"], work["variance"] = mean, square - mean**2 if square - mean**2 > TINY * square else 0.0

    def _search(self, seed: int) -> None:
        tree, workers = self._tree, self._workers
        _allow_columns(tree, self._queues, seed, workers[0].search.allowed)
        for worker in workers:
            splitting.scan(worker, splitting.AT_EDGES)
            if len(worker.categorical):
                category_splitting.find_sets(worker, category_splitting.SCAN)
        _choose(self._table, tree, workers[0].search)
        if self._categorical:
            category_splitting.find_sets(workers[0], category_splitting.WRITE)
        for index in self._queues.batch[: self._spec["n_batch"]].tolist():
            if tree.nodes[index]["column"] >= 0:
                self._plan(index)

    def _plan(self, index: int) -> None:
        """Note what a split needs of its node's histogram, which may be gone when its turn comes."""
        node, work = self._tree.nodes[index], self._tree.work[index]
        column, stop = self._table.columns[node["column"]], self._table.columns[node["column"] + 1]["first"]
        bins, count = self._table.bins[column["first"] : stop], column["bins"]
        sides = np.append(np.arange(count) <= work["cut"], node["missing_left"])
        if column["categorical"]:
            sides[:count] = np.unpackbits(self._tree.sets[index], bitorder="little")[bins["low"][:count].astype(int)]
        cells = self._cells[work["slot"]].reshape(-1, self._width)[column["first"] : stop]
        weights = cells[:, : 1 if self._spec["form"] == TARGETS else self._channels].sum(axis=1)
        sizes = weights if index else bins["rows"]
        work["light"] = 2 * sizes[sides[: len(bins)]].sum() <= sizes.sum()
        self._plans[index] = sides, bool(column["categorical"] or weights[count:].sum() > TINY * node["weight"])

    def _split(self, chosen: Array) -> None:
        tree, plans = self._tree, [self._plans.pop(index) for index in chosen.tolist()]
        moments = self._shard.split(tree, chosen, [sides for sides, _ in plans])
        light = tree.nodes["left"][chosen] + 1 - tree.work["light"][chosen]
        last = self._spec["n_nodes"] + 1 == 2 * self._spec["max_leaves"]
        wanted = [] if last else light[tree.work["depth"][light] < self._spec["max_depth"]].tolist()
        moments, cells = self._exchange(moments, self._shard.histograms(wanted))
        for index, pair, (_, settled) in zip(chosen, moments.reshape(len(chosen), 2, -1), plans, strict=True):
            self._describe_children(index, pair, settled)
        _queue_children(tree, self._queues)
        self._do_jobs(dict(zip(wanted, cells, strict=True)))

    def _describe_children(self, index: int, moments: Array, settled: bool) -> None:
        node, work = self._tree.nodes[index], self._tree.work[index]
        for side in range(2):
            # Should rounding noise ever pass for a row, the empty child votes as its sibling does.
            own = moments[side] if moments[side, 0] else np.append(1.0, TINY * moments[1 - side, 1:])
            self._describe(node["left"] + side, own)
            child, weight = self._tree.work[node["left"] + side], self._tree.nodes[node["left"] + side]["weight"]
            heavy = side == work["light"]
            child["derived"] = heavy and work["slot"] >= 0 and weight >= STALE * work["reference"]
            child["reference"] = work["reference"] if child["derived"] else weight
            child["listed"] = not (heavy and self._spec["max_depth"] == 1)
        if not settled:
            node["missing_left"] = self._tree.nodes[node["left"]]["weight"] > (0.5 + 1e-9) * node["weight"]

    def _do_jobs(self, known: dict[int, Array]) -> None:
        jobs, slots = self._queues.jobs[: self._spec["n_jobs"]], self._tree.work["slot"]
        if others := [node for node in jobs["node"].tolist() if node not in known]:  # too light to find by subtraction
            known |= zip(others, self._allreduce.sum(self._shard.histograms(others)), strict=True)
        for job in jobs:
            self._cells[slots[job["node"]]] = known[job["node"]]
            if job["sibling"] >= 0:
                np.subtract(self._cells[job["parent_slot"]], known[job["node"]], out=self._cells[slots[job["sibling"]]])

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        tree, totals = self._tree, (self._tree.sums[leaves, : self._channels] * factors).sum(axis=0)
        if not (z := carry and _plan_carry(tree, leaves, factors, self._scale, self._noise, self._usual)):
            self._shard.rescale(leaves, factors / totals.sum())
            return -1
        self._shard.carry(leaves, factors, z, self._usual[: self._channels])
        self._scale *= self._usual[: self._channels]
        tree.sums[0, : self._channels], tree.nodes[0]["weight"] = totals / z, 1.0
        return 0

    def leaves(self, leaves: Array) -> Array:
        return self._shard.leaves(leaves)
