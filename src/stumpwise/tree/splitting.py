"""Finding each node's best split: at bin edges, then inside the bins that might hold a better one."""

import math

import numpy as np

from stumpwise.core.sampling_kernels import uniform
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array
from stumpwise.tree.exact import open_bins, run_start
from stumpwise.tree.gains import evaluate
from stumpwise.tree.layout import (
    TARGETS,
    TINY,
    Bins,
    Growing,
    Search,
    Worker,
)
from stumpwise.tree.peaks import best_gains, clear, next_from, note_block, promising

AT_EDGES, INSIDE = 0, 1
_PLAIN, _RAGGED, _BARRED = range(3)
_SHARE_STEPS = 1000.0
BLOCK = 512  # steps evaluated together, so that the work space stays in the fastest cache


@inline
def _kind(search: Search, columns: Array, b: int, j: int) -> int:
    """Neighbouring columns of one kind are evaluated together."""
    if len(search.allowed) and not search.allowed[b, j]:
        return _BARRED
    return _RAGGED if columns[j].ragged else _PLAIN


@inline
def _scan_edges(worker: Worker) -> None:
    """Evaluate the splits between bins in the worker's columns, for each node of the batch."""
    table, tree, search, space = worker.table, worker.tree, worker.search, worker.space
    first, last = worker.first, worker.last
    spec, columns = tree.spec[0], table.columns
    for b in range(spec.n_batch):
        index, peak, j = search.batch[b], search.peaks[worker.number, b], first
        clear(peak)
        node, work = tree.nodes[index], tree.work[index]
        while j < last:
            start, kind = columns[j].step, _kind(search, columns, b, j)
            j += 1
            while j < last and columns[j].step - start < BLOCK and _kind(search, columns, b, j) == kind:
                j += 1
            stop = columns[j].step
            gains, bounds = search.gains[b, start:stop], search.bounds[b, start:stop]
            if kind != _BARRED and stop > start:
                cells, steps, flags = search.cells[work.slot], table.steps[start:stop], table.flags[start:stop]
                wanted = bounds[: len(bounds) * (kind == _RAGGED)]
                best = evaluate(cells, steps, flags, tree.sums[index], node, work, spec, space, gains, wanted)
                note_block(peak, best, start, gains, wanted)
            else:
                for t in range(len(gains)):
                    gains[t] = -1.0
            if kind != _RAGGED:
                for t in range(len(bounds)):
                    bounds[t] = -1.0


@kernel
def scan(worker: Worker, where: int) -> None:
    if where == AT_EDGES:
        _scan_edges(worker)
    else:
        open_bins(worker)


@inner
def _column_of(columns: Array, step: int) -> int:
    low, high = 0, len(columns) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if columns[middle].step <= step:
            low = middle
        else:
            high = middle
    return low


@inline
def _pick_tied(columns: Array, tree: Growing, index: int, gains: Array, bounds: Array, tied: float, first: int) -> int:
    """The lowest tied step of a column: at the root the lowest column, as in the textbook, and below it any.

    Small nodes tie often. Were the lowest column always to win there, all trees would err alike. The hash is of the
    node's share of the weight, which changes every round, rounded so that the order of sums has no say.
    """
    picked = t = next_from(gains, bounds, tied, first)
    if tree.work[index].depth == 0:
        return picked
    share = int(np.rint(_SHARE_STEPS * math.log(tree.nodes[0].weight / max(tree.nodes[index].weight, 1e-290))))
    count = 0
    while t < len(gains):
        count += 1
        if uniform(share, tree.work[index].path, count) * count < 1:
            picked = t
        t = next_from(gains, bounds, tied, columns[_column_of(columns, t) + 1].step)
    return picked


@inner
def choose(table: Bins, tree: Growing, search: Search) -> None:
    """Give each node one of the splits that are tied for its best."""
    spec = tree.spec[0]
    for b in range(spec.n_batch):
        node, work = tree.nodes[search.batch[b]], tree.work[search.batch[b]]
        edge, inside = best_gains(search.peaks, b)
        best = max(edge, inside)
        if best < 0:
            continue
        # A bound left unopened is below every tied gain, so only true gains count as tied.
        tied = max(best - TINY, 0.0)
        # As for opening bins, not from `tied`: the normaliser's floor on sums lets a gain pass its bound by a little.
        first, stop = promising(search.peaks, b, max(edge, 0.0) - 2 * TINY, True)
        gains, bounds = search.gains[b, :stop], search.bounds[b, : stop * (inside >= tied)]
        t = _pick_tied(table.columns, tree, search.batch[b], gains, bounds, tied, first)
        node.column = _column_of(table.columns, t)
        node.gain = best * node.weight * (work.variance if spec.form == TARGETS else 1.0)
        column = table.columns[node.column]
        if column.categorical:
            continue
        work.cut, work.inside = table.steps[t] - column.first, inside >= tied and bounds[t] >= tied
        node.missing_left = run_start(table, node.column, t) > column.step
        if work.cut == column.bins:  # the missing rows alone: the same split as all other rows against them
            work.cut, node.missing_left = column.bins - 1, False
        node.threshold = search.places[b, t] if work.inside else table.bins[column.first + work.cut].edge
