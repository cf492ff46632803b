"""Growing a tree on rows that are elsewhere, from their histograms alone, with one exchange for each level."""

from collections.abc import Callable

import numpy as np

from stumpwise.backends.shard import Shard
from stumpwise.core.allreduce import AllReduce
from stumpwise.core.sampling import Sample
from stumpwise.runtime.jit import kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import category_splitting, growth, reweight, splitting
from stumpwise.tree.binning import Binned
from stumpwise.tree.layout import PAIRS, TARGETS, TINY, Growing, Queues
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


# A histogram's sums carry some roundings of the total weight, so a smaller share of it is summed from its rows.
_LEAST_SHARE = 1e-6
_ROOT = np.zeros(1, np.int64)


@kernel
def _carry_cells(cells: Array, usual: Array, change: Array) -> None:
    """`usual` holds the channels' factors, repeated. NumPy is slow to broadcast over so few."""
    for start in range(0, len(cells), len(usual)):
        part, added = cells[start : start + len(usual)], change[start:]
        for k in range(len(part)):
            part[k] = part[k] * usual[k] + added[k]


class ShardedRows:
    """`TreeRows` for the sum of all shards. Each shard's process has its own copy, and they all decide alike.

    A stump on classes is read off the root's histogram. Its round's one exchange is then the change to that histogram.
    """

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
        self._stumps = bool(self._spec["max_depth"] == 1 and self._spec["form"] != TARGETS)
        self._slots = self._channels // 2 if self._spec["form"] == PAIRS else 1  # the weights that a row has
        self._counts: Array | None = None  # for stumps, the rows in each bin and channel
        self._unsent: Array | None = None  # the sides of a stump that the shard has not needed yet
        self._finest = int(binned.table.columns["bins"].argmax())  # the column whose cells are rounded least

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        assert sample is None
        if self._stumps and self._counts is None:
            most, least = self._allreduce.max(np.array([weights.max(), -weights.min()])) * (1, -1)
            if least < most:  # the first histogram must be of equal weights, to count the rows
                self._shard.set_rows(np.ones_like(weights), None)
                self._sum_root()
        self._shard.set_rows(weights, targets)

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        tree, queues = self._tree, self._queues
        if fresh:
            if changed < 0:
                self._sum_root()
            tree.work[0]["listed"], self._unsent = True, None
            _plant(tree, queues, -1)
        if self._spec["n_batch"]:
            self._search(seed)
        if not (count := _select_splits(tree, queues)):
            _list_leaves(tree)
            return int(self._spec["n_nodes"])
        self._split(queues.chosen[:count].copy())
        return 0

    def _sums(self, nodes: list[int], wanted: list[int]) -> tuple[Array, Array]:
        moments, cells = self._shard.sums(nodes, wanted)
        total = self._allreduce.sum(np.concatenate([moments.ravel(), cells.ravel()]))
        return total[: moments.size].reshape(moments.shape), total[moments.size :].reshape(cells.shape)

    def _sum_root(self) -> None:
        [moments], [self._cells[0]] = self._sums([0], [0])
        self._scale[:], self._noise[:] = 1.0, 0.0
        self._describe(0, moments)
        if self._stumps and self._counts is None:
            each = self._tree.nodes[0]["weight"] / moments[0] / self._slots
            self._counts = np.rint(self._cells[0] / each)

    def _of_column(self, cells: Array, j: int) -> Array:
        """One column's part of a histogram, by bin and channel."""
        start, stop = self._table.columns["first"][j : j + 2]
        return cells.reshape(-1, self._width)[start:stop, : self._channels]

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
        cells = self._of_column(self._cells[work["slot"]], node["column"])
        weights = cells[:, : 1 if self._spec["form"] == TARGETS else self._channels].sum(axis=1)
        sizes = weights if index else bins["rows"]
        work["light"] = 2 * sizes[sides[: len(bins)]].sum() <= sizes.sum()
        self._plans[index] = sides, bool(column["categorical"] or weights[count:].sum() > TINY * node["weight"])

    def _split(self, chosen: Array) -> None:
        tree, plans = self._tree, [self._plans.pop(index) for index in chosen.tolist()]
        light = tree.nodes["left"][chosen] + 1 - tree.work["light"][chosen]
        last = self._spec["n_nodes"] + 1 == 2 * self._spec["max_leaves"]
        wanted = [] if last else light[tree.work["depth"][light] < self._spec["max_depth"]].tolist()
        if self._stumps and (moments := self._read_stump(plans[0][0])) is not None:
            self._unsent, known = plans[0][0], {}
        else:
            self._shard.split(tree, chosen, [sides for sides, _ in plans])
            moments, cells = self._sums((tree.nodes["left"][chosen, None] + (0, 1)).ravel().tolist(), wanted)
            known = dict(zip(wanted, cells, strict=True))
        for index, pair, (_, settled) in zip(chosen, moments.reshape(len(chosen), 2, -1), plans, strict=True):
            self._describe_children(index, pair, settled)
        _queue_children(tree, self._queues)
        self._do_jobs(known)

    def _read_stump(self, sides: Array) -> Array | None:
        """The moments of the root's children, from its histogram; or None if that is not precise enough."""
        assert self._counts is not None
        root = self._tree.nodes[0]
        cells, counts = (self._of_column(part, root["column"]) for part in (self._cells[0], self._counts))
        both = np.array([sides, ~sides], float)[:, : len(cells)]
        weights, counts = both @ cells, both @ counts
        rows = counts.sum(axis=1) / self._slots
        if not rows.all() or weights[counts > 0].min() < _LEAST_SHARE * root["weight"]:
            return None
        return np.column_stack([rows, weights])

    def _send_stump(self) -> None:
        if self._unsent is not None:
            self._shard.split(self._tree, _ROOT, [self._unsent])
            self._unsent = None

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
            known |= zip(others, self._sums(others, others)[1], strict=True)
        for job in jobs:
            self._cells[slots[job["node"]]] = known[job["node"]]
            if job["sibling"] >= 0:
                np.subtract(self._cells[job["parent_slot"]], known[job["node"]], out=self._cells[slots[job["sibling"]]])

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        tree, totals = self._tree, (self._tree.sums[leaves, : self._channels] * factors).sum(axis=0)
        if not (z := carry and _plan_carry(tree, leaves, factors, self._scale, self._noise, self._usual)):
            self._send_stump()
            self._shard.rescale(leaves, factors / totals.sum())
            return -1
        read_off, usual = self._unsent is not None, self._usual[: self._channels]
        if read_off and (factors == factors[0]).all():  # both sides vote alike, so no shard has anything to report
            change = self._shard.carry(_ROOT, factors[:1], z, usual)
        else:
            self._send_stump()
            change = self._allreduce.sum(self._shard.carry(leaves, factors, z, usual))
        _carry_cells(self._cells[0], self._usual, change)
        self._scale *= usual
        # A great factor would magnify the rounding in sums that were read off the histogram, but not in the change.
        sums = self._of_column(self._cells[0], self._finest).sum(axis=0) if read_off else totals / z
        tree.sums[0, : self._channels], tree.nodes[0]["weight"] = sums, sums.sum()
        return 0

    def leaves(self, leaves: Array) -> Array:
        self._send_stump()
        return self._shard.leaves(leaves)
