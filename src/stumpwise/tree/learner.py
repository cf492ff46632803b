"""The built-in learner: stumps and trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stumpwise.core.sampling import Sample
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import layout, reweight
from stumpwise.tree.binning import Binned
from stumpwise.tree.grown import GrownTree
from stumpwise.tree.layout import CLASSES, JOB, NODE, PAIRS, SPEC, TARGETS, WORK, Growing, Queues
from stumpwise.tree.rows import CpuRows, TreeRows
from stumpwise.tree.side_by_side import SideBySide

UNLIMITED = 1 << 30
CRITERIA = {
    "gini": layout.GINI,
    "entropy": layout.ENTROPY,
    "log_loss": layout.ENTROPY,
    "error": layout.ERROR,
    "normaliser": layout.NORMALISER,
    "squared_error": layout.SQUARED,
}
_BATCH_BYTES = 1 << 19  # of histograms searched together: about what the cores' own caches hold
_MOST_SHIFTS = 64
_BLOCK_ROWS = 2048
_SHARED_ROWS = 30_000  # fewer are routed faster than they move between cores
_GROUP_CELLS = 1 << 25  # in trees that grow side by side in one call, which Ctrl-C waits for
_HELD_BYTES = 1 << 26  # of histograms kept for nodes that wait to be split


@dataclass(frozen=True)
class TreeShape:
    criterion: str
    max_depth: int
    max_leaves: int | None = None
    min_leaf: int = 1
    min_split: int = 2
    min_share: float = 0.0
    max_features: int | None = None


class TreeLearner:
    """Grows one tree after another on the same rows."""

    def __init__(
        self,
        binned: Binned,
        labels: Array | None,
        n_classes: int,
        shape: TreeShape,
        threads: ThreadPool,
        centre: float = 0.0,
        rows: Callable[..., TreeRows] = CpuRows,
    ) -> None:
        """Targets are summed about `centre`, so that a large offset costs no precision."""
        self._form = TARGETS if labels is None else PAIRS if labels.ndim == 2 else CLASSES
        self._channels = {TARGETS: 2, PAIRS: 2 * n_classes, CLASSES: max(2, n_classes)}[self._form]
        self._centre, self._changed, self._shifts = centre, -1, 0
        self._binned, self._shape, self.threads = binned, shape, threads
        self._choose_columns(binned, shape)
        self.n_seeds = int(self._form == TARGETS or self._wanted > 0)
        self._tree, self._queues = self._allocate(binned, shape, threads.size)
        self._rows = rows(binned, np.empty(0) if labels is None else labels, self._tree, self._queues, threads)

    def _choose_columns(self, binned: Binned, shape: TreeShape) -> None:
        self._wanted, self._by_column, self._usable = 0, False, np.empty(0, np.int64)
        if shape.max_features:
            self._usable = np.flatnonzero(np.diff(binned.table.columns["first"]) > 1)
            self._wanted = shape.max_features if shape.max_features < len(self._usable) else 0
            # Summing only the drawn columns forgoes subtraction and carrying, which spare most rows.
            spared = 0.05 if shape.max_depth == 1 and self._form != TARGETS else 0.3
            self._by_column = 0 < self._wanted < spared * binned.cells_per_row and len(binned.table.codes) > 0

    def _allocate(self, binned: Binned, shape: TreeShape, n_threads: int) -> tuple[Growing, Queues]:
        table, counted = binned.table, shape.min_leaf > 1
        width = self._channels + counted if self._form != TARGETS else 4 if counted or binned.widest else 2
        spec = np.zeros(1, SPEC)
        spec["form"], spec["criterion"], spec["exact"] = self._form, CRITERIA[shape.criterion], binned.exact
        spec["channels"], spec["width"], spec["subtract"] = self._channels, width, not self._by_column
        spec["min_leaf"], spec["min_split"] = shape.min_leaf, max(shape.min_split, 2 * shape.min_leaf)
        spec["max_depth"], spec["max_leaves"], spec["n_columns"] = shape.max_depth, shape.max_leaves or 0, self._wanted
        spec["min_share"], spec["block_rows"] = shape.min_share, max(_BLOCK_ROWS, 16 * width)
        spec["shared_rows"] = _SHARED_ROWS if n_threads > 1 else table.n_rows + 1
        size = 8 * width * (len(table.bins) + 1)
        spec["hold_rows"] = min(size / 16 / max(binned.cells_per_row, 1e-9), table.n_rows)
        leaves = min(2 ** min(shape.max_depth, 31), shape.max_leaves or UNLIMITED, table.n_rows + 1)
        # Enough nodes to share among threads.
        together = max(2, min(4, _HELD_BYTES // (4 * size)), _BATCH_BYTES // (2 * size))
        chosen = 1 if shape.max_leaves else max(1, min(leaves // 2, 64, together))
        slots = 2 * chosen + min(leaves, 64, max(2, _HELD_BYTES // size)) if shape.max_depth > 1 else 0
        lengths = (2 * chosen + 1, leaves, chosen, slots)
        batch, pending, choice, free = (np.zeros(length, np.int64) for length in lengths)
        most_code = table.bins["low"][table.columns["categorical"][table.bins["column"]]]
        set_bytes = int(np.fmax.reduce(most_code, initial=-1)) // 8 + 1
        n = min(2 * leaves + 2 * chosen, 1024)
        nodes, work, sets = np.zeros(n, NODE), np.zeros(n, WORK), np.zeros((n, set_bytes), np.uint8)
        tree = Growing(spec, nodes, work, np.zeros((n, width)), sets, np.zeros(n, np.int64))
        return tree, Queues(batch, np.zeros(2 * chosen, JOB), pending, choice, free, self._usable)

    def side_by_side(self, n_trees: int) -> SideBySide | None:
        """A quicker way to grow that many regression trees in each round, if they are small enough for it."""
        binned, tree, threads = self._binned, self._tree, self.threads
        n_rows, leaves = binned.table.n_rows, len(self._queues.pending)
        size = min(
            n_trees, int(_GROUP_CELLS // (n_rows * (binned.cells_per_row + 1) + leaves * len(binned.table.bins)))
        )
        roomy = 2 * leaves + 2 * len(self._queues.chosen) <= len(tree.nodes)
        if size < max(2, threads.size) or not roomy or not isinstance(self._rows, CpuRows):
            return None

        def make_rows() -> CpuRows:
            return CpuRows(binned, np.empty(0), *self._allocate(binned, self._shape, 1), ThreadPool(1))

        return SideBySide(make_rows, n_rows, size, threads)

    def fit(self, weights: Array, targets: Array | None, sample: Sample | None, seeds: Sequence[int]) -> GrownTree:
        self.set_weights(weights, targets - self._centre if self._centre and targets is not None else targets, sample)
        return self.grow(seeds)

    def set_weights(self, weights: Array, targets: Array | None = None, sample: Sample | None = None) -> None:
        self._rows.set_rows(weights, targets, sample)
        self._changed = -1

    def scale_weights(self, factors: Array) -> None:
        """Multiply each row's weight by factors[its leaf, its channel], ready for the next `grow`."""
        searched = len(self._leaves) > 1  # or there may be no histogram to carry
        self._changed = self._rows.scale(self._leaves, factors, searched and not self._by_column)

    @property
    def can_shift(self) -> bool:
        return self._shape.max_depth == 1 and isinstance(self._rows, CpuRows) and not self._by_column

    def shift_targets(self, values: Array) -> None:
        """Lower each row's target by values[its leaf], in place, ready for the next `grow`.

        The larger side's value goes into the centre, so only the other rows are read, and the histogram is carried.
        """
        assert isinstance(self._rows, CpuRows)
        work, worker = self._tree.work, self._rows.workers[0]
        self._shifts += 1
        # Targets far from zero would cost precision, and the bounds of an exact search loosen with every round.
        fresh = self._shifts < _MOST_SHIFTS and work[0]["mean"] ** 2 < work[0]["variance"]
        if fresh and len(values) == 2 and not work["listed"][1:3].all():
            small = int(work[2]["listed"])
            self._changed = reweight.shift_side(worker, 1 + small, 2 - small, values[small] - values[1 - small])
            self._centre -= values[1 - small]
            return
        worker.rows.targets -= (values - self._centre).take(self._rows.leaves(self._leaves))
        self._centre, self._shifts = 0.0, 0
        self.set_weights(worker.rows.weights, worker.rows.targets)

    def grow(self, seeds: Sequence[int]) -> GrownTree:
        fresh, seed = True, seeds[0] if seeds else 0
        while not (count := self._rows.grow(fresh, self._changed, seed)):
            fresh = False
            self._make_room()
        tree, row_leaves = self._tree, self._rows.leaves
        if self._form == TARGETS:
            grown = GrownTree.of_targets(
                tree.nodes[:count], tree.work, tree.sets, tree.leaves, self._centre, row_leaves
            )
        else:
            sums, classes = tree.sums[:count, : self._channels], self._form == CLASSES
            grown = GrownTree.of_weights(tree.nodes[:count], sums, tree.sets, tree.leaves, classes, row_leaves)
        self._leaves = grown.leaf_nodes
        return grown

    def _make_room(self) -> None:
        if self._tree.spec[0]["n_nodes"] + 2 * len(self._queues.chosen) > len(self._tree.nodes):
            self._tree.enlarge()
