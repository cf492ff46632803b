"""Rows in this process's memory, worked on by its threads."""

from typing import NamedTuple

import numpy as np

from stumpwise.backends.binned import Binned
from stumpwise.kernels import categories, histogram, partition, predict, reweight, search
from stumpwise.kernels.gains import REALS
from stumpwise.kernels.layout import CLASSES, CONTINUES, PAIRS, Array, Growing, Picked, Queues, Rows, Scratch, Search
from stumpwise.kernels.values import SORT_SPACE
from stumpwise.matrix import frozen
from stumpwise.threads import Team

_NONE = np.empty(0)
_THREAD_ROWS = 3000  # fewer rows than this are split faster than threads can be told to


class Sample(NamedTuple):
    """The rows that one learner sees."""

    rows: Array  # distinct and ascending
    copies: Array | None = None  # when drawn with replacement: how often each row of the matrix was
    drawn: Array | None = None  # and the rows in the order drawn


class CpuRows:
    """Weighted rows: sums a set of them, finds its best split, routes it, and scales weights."""

    def __init__(self, binned: Binned, labels: Array, tree: Growing, queues: Queues, team: Team) -> None:
        """`labels` holds class numbers, a 0/1 matrix of labels, or nothing for regression."""
        self._binned, self._table, self._team, self._queues, self._labels = binned, binned.table, team, queues, labels
        spec, n = tree.spec[0], binned.table.n_rows
        self._form, self._channels, self._width = int(spec["form"]), int(spec["channels"]), int(spec["width"])
        channel = labels if self._form == CLASSES else np.empty(0, np.uint16)
        values = {CLASSES: 1, PAIRS: self._channels}.get(self._form, self._width)
        self._rows = Rows(
            np.empty((0, 0)), np.ones(self._channels), channel, _NONE, _NONE, np.empty(n, np.uint32), np.empty(0, "i4")
        )
        self._picked = Picked(
            np.empty(n, np.uint32), np.empty((n, values)), np.empty_like(channel), np.ones(n * (spec["min_leaf"] > 1))
        )
        self._labelled = binned.widest > 0 and spec["max_depth"] > 1
        self._sample: Sample | None = None
        self._carry_state = np.zeros((3, self._channels))
        self._usual = np.ones(self._width * -(-256 // self._width))
        self._make_search_space()

    def _make_search_space(self) -> None:
        table, batch, lanes, widest = self._table, self._queues.batch, self._team.size, self._binned.widest
        columns, shape = table.columns, (len(batch), len(table.steps))
        slots = np.empty((len(self._queues.free) + 1, (len(table.bins) + 1) * self._width))
        slots[:, -self._width :] = 0  # the empty cell that runs of steps start from
        bounds = np.empty(shape if widest else (len(batch), 0))
        peaks, allowed = np.empty((2, lanes, len(batch))), np.empty((0, 0), bool)
        self._search = Search(slots, batch, allowed, np.empty(shape), bounds, np.empty(shape), peaks)
        self._origins = columns["first"] * self._width
        most_bins, categorical = int(columns["bins"].max()), np.flatnonzero(columns["categorical"])
        length = max(SORT_SPACE, widest + 2, search.BLOCK + 2 * most_bins + 2)
        length = max(length, categories.ORDERS * (int(columns["bins"][categorical].max(initial=0)) + 1))
        self._spaces, self._lanes, self._categorical = [], [], []
        for lane in range(lanes):
            items, cells = np.empty((7, length), np.uint32), np.empty((widest + 2) * self._width)
            items[4] = np.arange(length)
            reals, keys = np.empty((REALS + 1, length)), np.empty((2, length), np.uint64)
            self._spaces.append(Scratch(reals, keys, items, cells, np.full(2 * length, CONTINUES, "u1"), lane * widest))
            panels = self._team.share(len(self._binned.panels.first) - 1, lane)
            first, last = self._binned.panels.first[list(panels)].tolist()
            self._lanes.append((*panels, first, last))
            self._categorical.append(categorical[(categorical >= first) & (categorical < last)])
        self._any_categorical = len(categorical) > 0
        self._sides = list(np.empty((lanes, most_bins + 128), np.uint8))
        self._spare_codes = list(np.empty((lanes, 0 if len(table.codes) else table.n_rows + 64), table.codes.dtype))

    def restrict_columns(self, allowed: Array) -> None:
        """From now on search only the columns that `allowed` marks for each node of the batch."""
        self._search.allowed = allowed

    def set_rows(self, tree: Growing, weights: Array, targets: Array | None, sample: Sample | None) -> None:
        """Take new weights, which may be changed in place later, and sum the root."""
        n, order, label = self._table.n_rows, self._rows.order, self._rows.label
        if self._form == PAIRS:
            weights = np.stack([weights * ~self._labels, weights * self._labels], axis=2)
        count = n if sample is None else len(sample.rows)
        order[:count] = np.arange(n, dtype=np.uint32) if sample is None else sample.rows
        if not len(label) and (self._labelled or (self._binned.widest and sample is not None)):
            self._rows.label = np.zeros(n, np.int32)
        self._sample, self._rows.scale[:], self._carry_state[:] = sample, 1.0, 0.0
        self._rows.weights = weights.reshape(n, -1)
        if targets is not None:
            self._rows.targets = targets
        if sample is not None or len(self._rows.copies):
            self._rows.copies = _NONE if sample is None or sample.copies is None else sample.copies
        root = tree.work[0]
        root["start"], root["stop"], root["listed"] = 0, count, sample is not None
        partition.pick_node(self._rows, self._picked, tree, 0)

    def start_tree(self) -> None:
        label = self._rows.label
        if len(label):
            label.fill(0 if self._sample is None else -1)
            if self._sample is not None:
                label[self._sample.rows] = 0

    def search(self, tree: Growing, by_column: bool) -> None:
        """Make the planned histograms and find the best split of each node in the batch."""
        table, found, panels, picked = self._table, self._search, self._binned.panels, self._picked

        def at_edges(lane: int) -> None:
            first_panel, last_panel, first, last = self._lanes[lane]
            if by_column:
                histogram.fill_allowed(table.columns, table.codes, picked, tree, found, first, last)
            else:
                histogram.fill(
                    table.columns, self._origins, panels, picked, tree, self._queues.jobs, found.cells, self._usual,
                    first_panel, last_panel,
                )  # fmt: skip
            search.scan_edges(table, tree, found, self._spaces[lane].reals, lane, first, last)
            if self._any_categorical:
                categories.scan_categories(table, self._categorical[lane], tree, found, self._spaces[lane], lane)

        self._team.run(at_edges)
        if self._binned.widest:
            raw, rows = self._binned.raw, self._rows
            self._team.run(lambda lane: search.open_bins(table, raw, rows, tree, found, self._spaces[lane], lane))
        search.choose(table, tree, found)
        if self._any_categorical:
            categories.write_sets(table, tree, found, self._spaces[0])

    def split(self, tree: Growing, count: int) -> None:
        """Route the rows of the `count` chosen nodes to their children, and sum the children."""
        lanes = self._team.size if count > 1 and self._table.n_rows > _THREAD_ROWS else 1

        def task(lane: int) -> None:
            partition.split_nodes(
                self._table, self._binned.raw, self._rows, self._picked, tree, self._queues.chosen, self._sides[lane],
                self._spare_codes[lane], lane, lanes,
            )  # fmt: skip

        if lanes == 1:
            task(0)
        else:
            self._team.run(task)

    def scale(self, tree: Growing, leaves: Array, factors: Array, carry: bool) -> int:
        """Multiply weights by factors[leaf, channel]. Return how many rows changed, or -1 if the root was resummed."""
        rows = self._rows
        if (
            carry
            and (n := reweight.carry(rows, self._picked, tree, leaves, factors, self._carry_state, self._usual)) >= 0
        ):
            return n
        factors = factors / (tree.sums[leaves, : self._channels] * factors).sum()
        leaf = self.leaves(tree, leaves)
        if self._form == CLASSES:
            weights = rows.weights[:, 0] * rows.scale[rows.channel]
            weights *= factors[leaf, rows.channel]
        else:
            weights = (rows.weights * rows.scale * factors[leaf]).reshape(len(leaf), -1, 2).sum(axis=2)
        self.set_rows(tree, np.maximum(weights, reweight.FLOOR, out=weights), None, None)
        return -1

    def leaves(self, tree: Growing, leaves: Array) -> Array:
        """For every row, the position in `leaves` of the node that it ends in."""
        out = np.full(self._table.n_rows, -1, np.int32)
        reweight.write_leaves(self._rows.order, tree.work, leaves, out)
        if self._sample is not None:
            unseen = np.flatnonzero(out < 0)
            ends, position = np.empty(len(unseen), np.uint32), np.empty(leaves[-1] + 1, np.int32)

            def task(lane: int) -> None:
                part = slice(*self._team.share(len(unseen), lane))
                predict.descend(self._binned.raw, frozen(tree.nodes), frozen(tree.sets), unseen[part], ends[part])

            self._team.run(task, len(unseen) > _THREAD_ROWS)
            position[leaves] = np.arange(len(leaves))
            out[unseen] = position[ends]
        return out
