"""Rows in this process's memory, worked on by its threads."""

from typing import Any, NamedTuple

import numpy as np

from stumpwise.backends.binned import Binned
from stumpwise.kernels import categories, grower, histogram, partition, reweight, search
from stumpwise.kernels.gains import REALS
from stumpwise.kernels.jit import stage_address
from stumpwise.kernels.layout import (
    CLASSES,
    CONTINUES,
    PAIRS,
    RAGGED,
    Array,
    Growing,
    Lane,
    Picked,
    Queues,
    Rows,
    Scratch,
    Search,
    Values,
)
from stumpwise.kernels.values import SORT_SPACE
from stumpwise.model import find_leaves
from stumpwise.threads import Team

_NONE = np.empty(0)
_THREAD_ROWS = 30_000  # fewer rows than this are routed faster than threads can be told to


class Sample(NamedTuple):
    """The rows that one learner sees."""

    rows: Array  # distinct and ascending
    copies: Array | None = None  # when drawn with replacement: how often each row of the matrix was
    drawn: Array | None = None  # and the rows in the order drawn


def _search_space(binned: Binned, tree: Growing, queues: Queues, n_lanes: int) -> Search:
    table, batch, width = binned.table, queues.batch, tree.sums.shape[1]
    shape, slots = (len(batch), len(table.steps)), np.empty((len(queues.free) + 1, (len(table.bins) + 1) * width))
    slots[:, -width:] = 0  # the empty cell that runs of steps start from
    allowed = np.zeros((len(batch) if tree.spec[0]["n_columns"] else 0, len(table.columns) - 1), bool)
    bounds, peaks = np.empty(shape if binned.widest else (len(batch), 0)), np.empty((2, n_lanes, len(batch)))
    return Search(slots, batch, allowed, np.empty(shape), bounds, np.empty(shape), peaks)


def _scratch(binned: Binned, width: int, row_values: int, lane: int) -> Scratch:
    table, widest, n_bins = binned.table, binned.widest, binned.table.columns["bins"]
    most_categories = int(n_bins[table.columns["categorical"]].max(initial=0))
    length = max(SORT_SPACE, widest + 2, search.BLOCK + 2 * n_bins.max() + 2, categories.ORDERS * (most_categories + 1))
    items = np.empty((7, length), np.uint32)
    items[4] = np.arange(length)
    gridded = len(binned.panels.codes) and table.codes.itemsize == 1 and (row_values, width) in ((1, 2), (2, 2), (4, 4))
    return Scratch(
        reals=np.empty((REALS + 2, length)),
        keys=np.empty((2, length), np.uint64),
        items=items,
        cells=np.empty((widest + 2) * width),
        flags=np.full(2 * length, CONTINUES | RAGGED, np.uint8),
        spill=lane * widest,
        grid=np.zeros(histogram.PANEL_COLUMNS * histogram.GRID_CELLS * width if gridded else 0),
        sides=np.empty(n_bins.max() + 128, np.uint8),
        codes=np.empty(0 if len(table.codes) else table.n_rows + 64, table.codes.dtype),
    )


class CpuRows:
    """Weighted rows: grows a tree on them, says which leaf each is in, and scales their weights."""

    def __init__(self, binned: Binned, labels: Array, tree: Growing, queues: Queues, team: Team) -> None:
        """`labels` holds class numbers, a 0/1 matrix of labels, or nothing for regression."""
        self._binned, self._tree, self._team, self._labels = binned, tree, team, labels
        spec, self._n = tree.spec[0], binned.table.n_rows
        self._form, self._channels, width = int(spec["form"]), int(spec["channels"]), int(spec["width"])
        n, channel = self._n, labels if self._form == CLASSES else np.empty(0, np.uint16)
        values = np.empty((n, {CLASSES: 1, PAIRS: self._channels}.get(self._form, width)))
        self._rows = Rows(
            np.empty((0, 0)), np.ones(self._channels), channel, _NONE, _NONE, np.empty(n, np.uint32), np.empty(0, "i4")
        )
        self._picked = Picked(
            np.empty(n, np.uint32), values, np.empty_like(channel), np.ones(n * (spec["min_leaf"] > 1))
        )
        self._labelled = binned.widest > 0 and spec["max_depth"] > 1
        self._sample: Sample | None = None
        self._carry_state, self._usual = np.zeros((3, self._channels)), np.ones(width * -(-256 // width))
        self.lanes = self._make_lanes(queues)
        self._plan = self._make_plan()

    def _make_lanes(self, queues: Queues) -> list[Lane]:
        binned, tree, count, lanes = self._binned, self._tree, self._team.size, []
        found, width = _search_space(binned, tree, queues, count), tree.sums.shape[1]
        shared = (binned.table, Values(*binned.raw), binned.panels, self._rows, self._picked, tree, queues, found)
        origins, categorical = (
            binned.table.columns["first"] * width,
            np.flatnonzero(binned.table.columns["categorical"]),
        )
        for lane in range(count):
            panels = self._team.share(len(binned.panels.first) - 1, lane)
            first, last = binned.panels.first[list(panels)].tolist()
            space, own = _scratch(binned, width, self._picked.values.shape[1], lane), categorical[categorical >= first]
            lanes.append(Lane(*shared, space, origins, self._usual, own[own < last], lane, count, *panels, first, last))
        return lanes

    def _make_plan(self) -> grower.Plan:
        def program(*stages: tuple[Any, int], wanted: object = True) -> Array:
            kind = self.lanes[0]._numba_type_
            return np.array([(stage_address(s, kind), a) for s, a in stages if wanted], np.int64).reshape(-1, 2)

        fill = histogram.fill if self._tree.spec[0]["subtract"] else histogram.fill_allowed
        categorical = any(len(lane.categorical) for lane in self.lanes)
        sets = [(categories.find_sets, categories.SCAN)] if categorical else []
        return grower.Plan(
            self.lanes[0],
            np.array([lane.address for lane in self.lanes]),
            self._team.board,
            at_edges=program((fill, 0), (search.scan, search.AT_EDGES), *sets),
            inside=program((search.scan, search.INSIDE), wanted=self._binned.widest),
            sets=program((categories.find_sets, categories.WRITE), wanted=categorical),
            split=program((partition.route, partition.SPLIT)),
            row_cells=int(self._binned.cells_per_row + 1) * self._picked.values.shape[1],
        )

    def set_rows(self, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        """Take new weights, which may be changed in place later, and sum the root."""
        rows, n = self._rows, self._n
        if self._form == PAIRS:
            weights = np.stack([weights * ~self._labels, weights * self._labels], axis=2)
        if sample is not None:
            rows.order[: len(sample.rows)] = sample.rows
        if not len(rows.label) and (self._labelled or (self._binned.widest and sample is not None)):
            rows.label = np.empty(n, np.int32)
        self._sample, rows.scale[:], self._carry_state[:] = sample, 1.0, 0.0
        rows.weights = np.ascontiguousarray(weights).reshape(n, -1)
        rows.targets = _NONE if targets is None else targets
        rows.copies = _NONE if sample is None or sample.copies is None else sample.copies
        root = self._tree.work[0]
        root["start"], root["stop"], root["listed"] = 0, n if sample is None else len(sample.rows), sample is not None
        partition.route(self.lanes[0], partition.ROOT)

    def grow(self, fresh: bool, changed: int, seed: int) -> int:
        """Start a tree or go on with it. Return its number of nodes, or 0 if it needs another call."""
        self._team.wake()
        if fresh and len(label := self._rows.label):
            label.fill(0 if self._sample is None else -1)
            if self._sample is not None:
                label[self._sample.rows] = 0
        return grower.grow(self._plan, fresh, changed, seed)

    def scale(self, leaves: Array, factors: Array, carry: bool) -> int:
        """Multiply weights by factors[leaf, channel]. Return how many rows changed, or -1 if the root was resummed."""
        rows, tree = self._rows, self._tree
        if (
            carry
            and (n := reweight.carry(rows, self._picked, tree, leaves, factors, self._carry_state, self._usual)) >= 0
        ):
            return n
        factors = factors / (tree.sums[leaves, : self._channels] * factors).sum()
        leaf = self.leaves(leaves)
        if self._form == CLASSES:
            weights = rows.weights[:, 0]
            weights *= (factors * rows.scale)[leaf, rows.channel]
        else:
            weights = (rows.weights * rows.scale * factors[leaf]).reshape(len(leaf), -1, 2).sum(axis=2)
        self.set_rows(np.maximum(weights, reweight.FLOOR, out=weights), None, None)
        return -1

    def leaves(self, leaves: Array) -> Array:
        """For every row, the position in `leaves` of the node that it ends in."""
        tree, out = self._tree, np.empty(self._n, np.int32)
        if self._sample is not None:
            out.fill(-1)
        reweight.write_leaves(self._rows.order, tree.work, leaves, out)
        if self._sample is not None:
            unseen, nodes = (out < 0).nonzero()[0].astype(np.uint32), tree.nodes[: 2 * len(leaves) - 1]

            def task(lane: int) -> None:
                find_leaves(
                    self._binned.raw, nodes, tree.sets, unseen[slice(*self._team.share(len(unseen), lane))], out
                )

            if len(unseen) > _THREAD_ROWS:
                self._team.run(task)
            else:
                find_leaves(self._binned.raw, nodes, tree.sets, unseen, out)
        return out
