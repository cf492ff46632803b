"""Growing a tree on rows that are elsewhere, from their histograms alone.

Histograms add: a table's is the sum of its shards'. So every shard's process runs the whole of training on its own
rows, and wherever it needs a total, passes its part through an `AllReduce`. All then hold the same sums and make the
same decisions, so no tree is ever sent. A GPU is the case of one shard.

    Shard             what growing a tree asks of some rows
    ShardedRows       the `TreeRows` of the whole table, which runs the steps of `tree.grower` on the shards' sums
    QuantisedShard    one process's rows, kept as bin codes alone
    CpuShard          the `Shard` of those rows

The aim is few exchanges. Each batch of splits, usually a level of the tree, takes one: the children's sums, with the
histograms of the lighter ones. Under exponential loss a stump is read off the root's histogram. Its whole round is then
one exchange, the change to that histogram, or none if both sides vote alike.

Splits fall only at bin edges. Given the same edges, the model is that of one machine, up to ties.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from stumpwise.data.matrix import AllReduce, LookupColumn, raw_view
from stumpwise.data.sampling import Sample
from stumpwise.runtime.jit import kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array, Record
from stumpwise.tree import category_splitting, grower, histogram, partition, reweight, splitting
from stumpwise.tree.binning import BinLayout, BinnedMatrix, bin_matrix, dense_panels, encode, lay_out
from stumpwise.tree.forest import find_leaves
from stumpwise.tree.partition import STALE
from stumpwise.tree.rows import CpuRows, PredictorLike, QuantisedTable, make_workers
from stumpwise.tree.structs import BIN, COLUMN, PAIRS, TARGETS, TINY, Bins, GrowingTree, Queues

# A histogram's sums carry some roundings of the total weight. So if a class has rows on one side of a stump, but less
# than this share of the weight, the sides are summed from their rows.
_LEAST_SHARE = 1e-6
_BLOCK_CELLS = 1 << 20  # that are decoded at once
_ROOT = np.zeros(1, np.int64)  # as a list of nodes

# The steps that `grower.grow` takes in one call, for Python to take one at a time.
_plant = kernel(grower.plant)
_select_splits = kernel(grower.select_splits)
_queue_children = kernel(grower.queue_children)
_allow_columns = kernel(grower.allow_columns)
_list_leaves = kernel(grower.list_leaves)
_choose = kernel(splitting.choose)
_plan_carry = kernel(reweight.plan_carry)


class Shard(Protocol):
    """Some of a table's rows, as bin codes. Whatever changes their weights also puts them all back in the root.

    A node's moments are its count of rows, then its weight in each channel; for targets, its sums of w, wy and wyy.
    A histogram is laid out as in `SplitSearch.cells`.
    """

    def set_rows(self, weights: Array, targets: Array | None) -> None:
        """Take new weights, which may be changed in place later."""

    def split(self, tree: GrowingTree, chosen: Array, sides: list[Array]) -> None:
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


class ShardedRows:
    """`TreeRows` for the sum of all shards. Each shard's process has its own copy, and they all decide alike."""

    def __init__(
        self,
        make_shard: Callable[..., Shard],
        allreduce: AllReduce,
        binned: BinnedMatrix,
        labels: Array,
        tree: GrowingTree,
        queues: Queues,
        threads: ThreadPool,
    ) -> None:
        self._spec, self._tree, self._queues = tree.spec[0], tree, queues
        self._allreduce = allreduce
        self._spec["subtract"], self._spec["hold_rows"] = True, 0
        self._shard, self._table = make_shard(labels, tree, queues, threads), binned.table
        # These workers have no rows. They only search the summed histograms.
        self._workers = make_workers(binned, np.empty(0, np.uint16), 0, tree, queues, threads)
        self._cells, self._usual = self._workers[0].search.cells, self._workers[0].factors
        self._width = tree.sums.shape[1]
        self._channels, self._categorical = int(self._spec["channels"]), binned.table.columns["categorical"].any()
        self._scale, self._noise = np.ones((2, self._channels))
        # For each node that waits to be split: its bins' sides, and whether the search chose one for missing values.
        self._sides: dict[int, tuple[Array, bool]] = {}
        self._stumps = bool(self._spec["max_depth"] == 1 and self._spec["form"] != TARGETS)
        self._weights_per_row = self._channels // 2 if self._spec["form"] == PAIRS else 1
        self._counts: Array | None = None  # for stumps, the rows in each bin and channel
        self._unsent: Array | None = None  # the sides of a stump that the shard has not needed yet
        self._finest = int(binned.table.columns["bins"].argmax())  # the column whose cells are rounded least

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        assert sample is None
        if self._stumps and self._counts is None:
            # Reading a stump off the histogram takes each cell's count of rows, which a histogram of equal weights
            # gives. So unless these weights are equal, one such histogram is made first.
            most, least = self._allreduce.max(np.array([weights.max(), -weights.min()])) * (1, -1)
            if least < most:
                self._shard.set_rows(np.ones_like(weights), None)
                self._sum_root()
        self._shard.set_rows(weights, targets)

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        """Search one batch of nodes, and make the next splits."""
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
        """`Shard.sums` over all the shards, in one exchange."""
        moments, cells = self._shard.sums(nodes, wanted)
        total = self._allreduce.sum(np.concatenate([moments.ravel(), cells.ravel()]))
        return total[: moments.size].reshape(moments.shape), total[moments.size :].reshape(cells.shape)

    def _sum_root(self) -> None:
        [moments], [self._cells[0]] = self._sums([0], [0])
        self._scale[:], self._noise[:] = 1.0, 0.0
        self._set_moments(0, moments)
        if self._stumps and self._counts is None:
            each = self._tree.nodes[0]["weight"] / moments[0] / self._weights_per_row
            self._counts = np.rint(self._cells[0] / each)

    def _of_column(self, cells: Array, j: int) -> Array:
        """One column's part of a histogram, by bin and channel."""
        start, stop = self._table.columns["first"][j : j + 2]
        return cells.reshape(-1, self._width)[start:stop, : self._channels]

    def _set_moments(self, index: int, moments: Array) -> None:
        """Record a node's count of rows and its sums, as `tree.partition` would have."""
        node, work, sums = self._tree.nodes[index], self._tree.work[index], self._tree.sums[index]
        n_rows = moments[0]
        node["rows"], work["start"], work["stop"] = n_rows, 0, n_rows
        sums[: self._channels], sums[self._channels :] = moments[1 : 1 + self._channels], n_rows
        if self._spec["form"] != TARGETS:
            node["weight"] = moments[1:].sum()
            return
        mean, square = moments[2:] / moments[1]
        variance = square - mean**2
        node["weight"], work["mean"] = moments[1], mean
        work["variance"] = variance if variance > TINY * square else 0.0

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
                self._note_sides(index)

    def _note_sides(self, index: int) -> None:
        """Note what a split needs of its node's histogram, which may be gone when its turn comes."""
        node, work = self._tree.nodes[index], self._tree.work[index]
        column, stop = self._table.columns[node["column"]], self._table.columns[node["column"] + 1]["first"]
        bins, count = self._table.bins[column["first"] : stop], column["bins"]
        sides = np.append(np.arange(count) <= work["cut"], node["missing_left"])
        if column["categorical"]:
            sides[:count] = np.unpackbits(self._tree.sets[index], bitorder="little")[bins["low"][:count].astype(int)]
        cells = self._of_column(self._cells[work["slot"]], node["column"])
        weights = cells[:, : 1 if self._spec["form"] == TARGETS else self._channels].sum(axis=1)
        # Guess which side has fewer rows. The bins' counts tell for the root, and below it the weights must do.
        sizes = weights if index else bins["rows"]
        work["light"] = 2 * sizes[sides[: len(bins)]].sum() <= sizes.sum()
        self._sides[index] = sides, bool(column["categorical"] or weights[count:].sum() > TINY * node["weight"])

    def _split(self, chosen: Array) -> None:
        """Make the chosen splits, and fetch the children's sums and the histograms that they will need."""
        tree, noted = self._tree, [self._sides.pop(index) for index in chosen.tolist()]
        # The lighter children's histograms are asked for at once, in the same exchange, if they may be split again.
        light = tree.nodes["left"][chosen] + 1 - tree.work["light"][chosen]
        last = self._spec["n_nodes"] + 1 == 2 * self._spec["max_leaves"]
        wanted = [] if last else light[tree.work["depth"][light] < self._spec["max_depth"]].tolist()
        moments = self._read_stump(noted[0][0]) if self._stumps else None
        if moments is not None:
            self._unsent, known = noted[0][0], {}
        else:
            self._shard.split(tree, chosen, [sides for sides, _ in noted])
            moments, cells = self._sums((tree.nodes["left"][chosen, None] + (0, 1)).ravel().tolist(), wanted)
            known = dict(zip(wanted, cells, strict=True))
        for index, pair, (_, missing_decided) in zip(chosen, moments.reshape(len(chosen), 2, -1), noted, strict=True):
            self._set_children(index, pair, missing_decided)
        _queue_children(tree, self._queues)
        self._do_jobs(known)

    def _read_stump(self, sides: Array) -> Array | None:
        """The moments of the root's children, from its histogram; or None if that is not precise enough."""
        assert self._counts is not None
        root = self._tree.nodes[0]
        cells, counts = (self._of_column(part, root["column"]) for part in (self._cells[0], self._counts))
        both = np.array([sides, ~sides], float)[:, : len(cells)]
        weights, counts = both @ cells, both @ counts
        rows = counts.sum(axis=1) / self._weights_per_row
        if not rows.all() or weights[counts > 0].min() < _LEAST_SHARE * root["weight"]:
            return None
        return np.column_stack([rows, weights])

    def _send_stump(self) -> None:
        """Tell the shard of a stump that was read off the histogram, now that its rows are needed."""
        if self._unsent is not None:
            self._shard.split(self._tree, _ROOT, [self._unsent])
            self._unsent = None

    def _set_children(self, index: int, moments: Array, missing_decided: bool) -> None:
        """Record the sums of a node's children, and decide whether the heavier one's histogram can be derived."""
        node, work = self._tree.nodes[index], self._tree.work[index]
        for side in range(2):
            # Should rounding noise ever pass for a row, the empty child votes as its sibling does.
            own = moments[side] if moments[side, 0] else np.append(1.0, TINY * moments[1 - side, 1:])
            self._set_moments(node["left"] + side, own)
            child, weight = self._tree.work[node["left"] + side], self._tree.nodes[node["left"] + side]["weight"]
            heavy = side == work["light"]  # `light` is 1 when the left child, side 0, is the lighter
            child["derived"] = heavy and work["slot"] >= 0 and weight >= STALE * work["reference"]
            child["reference"] = work["reference"] if child["derived"] else weight
            child["listed"] = not (heavy and self._spec["max_depth"] == 1)
        if not missing_decided:
            node["missing_left"] = self._tree.nodes[node["left"]]["weight"] > (0.5 + 1e-9) * node["weight"]

    def _do_jobs(self, known: dict[int, Array]) -> None:
        """Put the next batch's histograms in their slots. Those that are `known` came with the children's sums."""
        jobs, slots = self._queues.jobs[: self._spec["n_jobs"]], self._tree.work["slot"]
        others = [node for node in jobs["node"].tolist() if node not in known]
        if others:  # heavier children that cannot be found by subtraction, which cost one more exchange
            known |= zip(others, self._sums(others, others)[1], strict=True)
        for job in jobs:
            self._cells[slots[job["node"]]] = known[job["node"]]
            if job["sibling"] >= 0:
                np.subtract(self._cells[job["parent_slot"]], known[job["node"]], out=self._cells[slots[job["sibling"]]])

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        """Carry the root's histogram as `tree.reweight` explains, with each shard supplying its own rows' change."""
        tree, totals = self._tree, (self._tree.sums[leaves, : self._channels] * factors).sum(axis=0)
        z = _plan_carry(tree, leaves, factors, self._scale, self._noise, self._usual) if carry else 0.0
        if z == 0:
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


@kernel
def _carry_cells(cells: Array, usual: Array, change: Array) -> None:
    """Multiply a histogram by its channels' usual factors, and add the change.

    `usual` holds those factors repeated, since NumPy is slow to broadcast over so few.
    """
    for start in range(0, len(cells), len(usual)):
        part, added = cells[start : start + len(usual)], change[start:]
        for k in range(len(part)):
            part[k] = part[k] * usual[k] + added[k]


# A shard in this process's memory


class QuantisedShard(QuantisedTable):
    """One process's rows of a table, as bin codes. Where values are needed, each code stands for one in its bin."""

    def __init__(self, parts: list[Array], layout: BinLayout, n_rows: int, allreduce: AllReduce) -> None:
        """`parts` are matrices of codes by column, and `n_rows` counts the rows of all shards."""
        self.shape = sum(part.shape[1] for part in parts), len(parts[0])
        self.allreduce = allreduce
        self._n_rows = n_rows
        self._layout = layout
        codes = np.zeros((self.shape[1], -(-self.shape[0] // 64) * 64), parts[0].dtype)
        self._codes = np.concatenate(parts, axis=1, out=codes[:, : self.shape[0]])
        columns, bins, steps, flags = layout
        unlisted = np.empty(0, np.uint32), np.empty(0, np.int64)
        self._table = Bins(columns, bins, steps, flags, codes, *unlisted, self.shape[0])
        self._values = bin_values(columns, bins)

    def __getitem__(self, rows: Array) -> "QuantisedShard":
        """Some of the rows. This makes an exchange, so every shard must call it, if only to take no rows."""
        return QuantisedShard([self._codes[:, rows]], self._layout, int(self.allreduce.sum(len(rows))), self.allreduce)

    def column(self, j: int) -> Array:
        return self._values[j].take(self._codes[j], mode="clip")

    def with_columns(self, zeroed: Sequence[int], added: Sequence[LookupColumn]) -> "QuantisedShard":
        """Every shard has the same lookup tables, so all bin the added columns alike with no exchange."""
        parts = [(column, _own_bins(column, self._layout.bins)) for column in self._layout.columns[:-1]]
        tables = [_bin_lookup_table(table, categorical) for table, _, categorical in added]
        kind = np.result_type(self._codes, *(table_codes for *_, table_codes in tables))
        codes = np.empty((self.shape[1] + len(added), self.shape[0]), kind)
        codes[: self.shape[1]] = self._codes
        for j in zeroed:
            parts[j], codes[j] = _bin_lookup_table(np.zeros(1))[:2], 0
        for j, (looked, (column, own, table_codes)) in enumerate(zip(added, tables, strict=True), self.shape[1]):
            parts.append((column, own))
            codes[j] = table_codes[looked.places]
        return QuantisedShard([codes], _join_columns(parts), self._n_rows, self.allreduce)

    def _decoded_blocks(self, used: Array, width: int) -> Iterator[tuple[slice, Array]]:
        """Stretches of rows, each with a matrix of values for the columns `used`.

        The matrix is `width` wide and has those columns in their own places; or if `width` is 0, has only those. It is
        overwritten by the next stretch.
        """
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
        for part, block in self._decoded_blocks(used, 0):
            find_leaves(raw_view(block), nodes, sets, np.arange(len(block), dtype=np.uint32), out[part])
        return out

    def raw_scores(self, predictor: PredictorLike, n_jobs: int | None) -> Array:
        out = np.empty((self.shape[0], len(predictor.model.link.base)))
        for part, block in self._decoded_blocks(predictor.used_columns, self.shape[1]):
            out[part] = predictor.raw_scores(block, n_jobs)
        return out

    def trees(self, threads: ThreadPool) -> tuple[BinnedMatrix, Any]:
        own = BinnedMatrix(
            raw_view(np.empty((0, 0))), self._table, dense_panels(self._table, threads), False, 0, self.shape[1]
        )
        whole = replace(own, table=replace(self._table, n_rows=self._n_rows))
        return whole, functools.partial(ShardedRows, functools.partial(CpuShard, own), self.allreduce)


class CpuShard:
    """The `Shard` of a `QuantisedShard`, which runs the ordinary kernels of `tree` on its rows.

    It keeps its own copy of the growing tree. The splits are copied into that, and its sums are of these rows alone.
    """

    def __init__(
        self, binned: BinnedMatrix, labels: Array, tree: GrowingTree, queues: Queues, threads: ThreadPool
    ) -> None:
        self._tree = GrowingTree(*(getattr(tree, name).copy() for name in tree.__dataclass_fields__))
        self._queues = Queues(*(getattr(queues, name).copy() for name in queues.__dataclass_fields__))
        self._spec, self._threads = self._tree.spec[0], threads
        self._picked = {0}  # the nodes whose rows are packed, ready for a histogram
        self._spec["shard"] = True
        self._rows = CpuRows(binned, labels, self._tree, self._queues, threads)
        self._worker, self._noise = self._rows.workers[0], np.zeros(self._spec["channels"])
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
        """Make a histogram for each (node, start, stop) of the picked rows.

        With `carried` the cells start from zero, so the result is only the change.
        """
        cells, self._spec["n_jobs"] = self._worker.search.cells[: len(ranges)], len(ranges)
        for slot, (node, start, stop) in enumerate(ranges):
            self._queues.jobs[slot], self._tree.work[node]["slot"] = (node, start, stop, -1, -1, carried), slot
        if carried:
            cells[:] = 0
        if ranges:
            self._threads.run(lambda worker: histogram.fill(self._rows.workers[worker], 0))
        return cells

    def split(self, tree: GrowingTree, chosen: Array, sides: list[Array]) -> None:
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
        changed = reweight.carry(self._worker, leaves, factors, self._noise, z)
        return self._fill([(0, 0, changed)], True)[0]


def bin_layout(sketch: Array, categorical: Array, max_bins: int) -> BinLayout:
    """The bins that all shards share, from a matrix whose columns are distributed as the table's are."""
    table = bin_matrix(sketch, categorical, max_bins, ThreadPool(1)).table
    return BinLayout(table.columns, table.bins, table.steps, table.flags)


def encode_rows(X: Array, layout: BinLayout) -> Array:
    """The bin codes of some rows, by column."""
    columns = layout.columns.copy()  # `encode` counts these rows' missing values into it
    return encode(raw_view(X), X.shape, columns, layout.bins, ThreadPool(1))[:, : len(X)]


def bin_values(columns: Array, bins: Array) -> list[Array]:
    """For each column and bin code, a value that every split at a bin's edge treats as it does the bin's own."""
    values = []
    for column in columns[:-1]:
        own = _own_bins(column, bins)
        values.append(np.append(own["low"] if column["categorical"] else own["edge"], np.nan))
    return values


def _own_bins(column: Record, bins: Array) -> Array:
    """A column's bins, without that of its missing values."""
    return bins[column["first"] : column["first"] + column["bins"]]


def _bin_lookup_table(table: Array, categorical: bool = False) -> tuple[Array, Array, Array]:
    """The column, bins and codes of a short list of values that every shard knows."""
    layout = bin_layout(table[:, None], np.array([categorical]), 255)
    column = layout.columns[0]
    return column, _own_bins(column, layout.bins), encode_rows(table[:, None], layout)[0]


def _join_columns(parts: list[tuple[Array, Array]]) -> BinLayout:
    """The layout of these columns, each given with its own bins."""
    columns = np.array([*(column for column, _ in parts), np.zeros((), COLUMN)], COLUMN)
    columns["first"] = np.cumsum([0, *(len(bins) + 1 for _, bins in parts)])
    room = np.zeros(1, BIN)  # for missing values
    return lay_out(columns, np.concatenate([part for _, bins in parts for part in (bins, room)], dtype=BIN), False)
