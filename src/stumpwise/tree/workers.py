"""Laying out each thread's share of the columns, and the space that it works in."""

import numpy as np

from stumpwise.runtime.memory import aligned_zeros
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import category_splitting, histogram, passes, splitting
from stumpwise.tree.binning import Binned
from stumpwise.tree.gains import REALS, whole_vectors
from stumpwise.tree.layout import (
    CLASSES,
    CONTINUES,
    PAIRS,
    PEAK,
    RAGGED,
    Growing,
    Picked,
    Queues,
    Rows,
    Scratch,
    Search,
    Team,
    Values,
    Worker,
)
from stumpwise.tree.values import SORT_SPACE

NONE = np.empty(0)


def _search_space(binned: Binned, tree: Growing, queues: Queues, n_workers: int) -> Search:
    table, batch, width = binned.table, queues.batch, tree.sums.shape[1]
    shape, size = (len(batch), len(table.steps)), (len(table.bins) + 1) * width  # the last cell stays empty
    slots = aligned_zeros((len(queues.free) + 1, size))
    allowed = np.zeros((len(batch) if tree.spec[0]["n_columns"] else 0, len(table.columns) - 1), bool)
    bounds, peaks = np.empty(shape if binned.widest else (len(batch), 0)), np.empty((n_workers, len(batch)), PEAK)
    return Search(slots, batch, allowed, np.empty(shape), bounds, np.empty(shape), peaks)


def _scratch(binned: Binned, width: int, row_values: int, worker: int) -> Scratch:
    table, widest, n_bins = binned.table, binned.widest, binned.table.columns["bins"]
    most_categories = int(n_bins[table.columns["categorical"]].max(initial=0))
    length = max(
        SORT_SPACE,
        widest + 2,
        splitting.BLOCK + 2 * n_bins.max() + 2,
        category_splitting.ORDERS * (most_categories + 1),
    )
    length = whole_vectors(length)
    items = np.empty((7, length), np.uint32)
    items[4] = np.arange(length)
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


def _row_space(tree: Growing, labels: Array, n: int) -> tuple[Rows, Picked]:
    form, channels, width, min_leaf = (int(tree.spec[0][name]) for name in ("form", "channels", "width", "min_leaf"))
    channel = labels[:n] if form == CLASSES else np.empty(0, np.uint16)
    values = np.empty((n, {CLASSES: 1, PAIRS: channels}.get(form, width)))
    return (
        Rows(np.empty((0, 0)), np.ones(channels), channel, NONE, NONE, np.empty(n, np.uint32), np.empty(0, np.int32)),
        Picked(np.empty(n, np.uint32), values, np.empty_like(channel), np.ones(n * (min_leaf > 1))),
    )


def make_workers(
    binned: Binned, labels: Array, n_rows: int, tree: Growing, queues: Queues, threads: ThreadPool
) -> list[Worker]:
    """With room for `n_rows` rows. All but a worker's space and its columns is shared."""
    table, count, width, workers = binned.table, threads.size, tree.sums.shape[1], []
    (rows, picked), found = _row_space(tree, labels, n_rows), _search_space(binned, tree, queues, count)
    spaces = [_scratch(binned, width, picked.values.shape[1], worker) for worker in range(count)]
    blocks = max(count, n_rows // int(tree.spec[0]["block_rows"]) + 1)
    partial = np.empty((count, blocks, max(width + 1, passes.TARGET_SUMS)))
    team = Team(threads.task_queue, np.zeros(count, np.int64), np.zeros((1, 2), np.int64), partial, spaces[0])
    shared = (table, Values(*binned.raw), binned.panels, rows, picked, tree, queues, found, team)
    origins, factors = table.columns["first"] * width, np.ones(width * -(-256 // width))
    categorical = np.flatnonzero(table.columns["categorical"])
    for worker, space in enumerate(spaces):
        panels = threads.share(len(binned.panels.first) - 1, worker)
        first, last = binned.panels.first[list(panels)].tolist()
        own = categorical[(categorical >= first) & (categorical < last)]
        workers.append(Worker(*shared, space, origins, factors, own, worker, count, *panels, first, last))
    team.workers[:] = [worker.address for worker in workers]
    return workers
