"""Adding rows into histograms."""

import numpy as np

from stumpwise.runtime.intrinsics import add_four, add_two, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.layout import TARGETS, Worker

PANEL_COLUMNS = 8  # two-class histograms of this many fill the fastest cache
GRID_CELLS = 260  # for each column: every byte, and a little more so that columns do not share cache sets
_GRID_ROWS = 600
_AHEAD = 24  # rows; enough to hide a trip to memory


@inline
def _add_values(cells: Array, at: int, values: Array, start: int, count: int) -> None:
    if count == 1:
        cells[np.uint64(at)] += values[np.uint64(start)]
    elif count == 2:
        add_two(cells, at, values, start)
    elif count == 4:
        add_four(cells, at, values, start)
    else:
        for k in range(count >> 2):
            add_four(cells, at + 4 * k, values, start + 4 * k)
        if count & 2:
            add_two(cells, at + count - 2, values, start + count - 2)


@inner
def _add_rows(
    cells: Array, width: int, worker: Worker, p: int, rows: Array, values: Array, count: int, channel: Array
) -> None:
    """Add `count` values of each row to its cell in every column of panel p, starting at its channel if it has one."""
    n, shifted, panels = len(rows), len(channel) > 0, worker.panels
    if len(panels.indptr):
        indptr = panels.indptr[p]
        for k in range(n):
            shift, own = channel[k] if shifted else 0, panels.cells[indptr[rows[k]] : indptr[rows[k] + 1]]
            if count == 1:
                value = values[k]
                for e in range(len(own)):
                    cells[np.uint64(own[e] * width + shift)] += value
                continue
            for e in range(len(own)):
                _add_values(cells, own[e] * width, values, k * count, count)
        return
    codes, origins = panels.codes[p], worker.origins[panels.first[p] : panels.first[p + 1]]
    for k in range(n):
        prefetch(codes, rows[np.uint64(min(k + _AHEAD, n - 1))] * codes.shape[1])
        own = codes[rows[k]]
        if count == 1:
            shift, value = channel[k] if shifted else 0, values[k]
            for j in range(len(origins)):
                cells[np.uint64(origins[j] + own[j] * width + shift)] += value
        else:
            for j in range(len(origins)):
                _add_values(cells, origins[j] + own[j] * width, values, k * count, count)


@inline
def _add_to_grid(
    grid: Array, width: int, codes: Array, n_columns: int, rows: Array, values: Array, count: int, channel: Array
) -> None:
    for k in range(len(rows)):
        prefetch(codes, rows[np.uint64(min(k + _AHEAD, len(rows) - 1))] * codes.shape[1])
        own, shift, value = codes[rows[k]], channel[k] if count == 1 else 0, values[np.uint64(k * count)]
        for j in range(PANEL_COLUMNS):
            if j == n_columns:
                break
            at = np.uint64((j * GRID_CELLS + own[j]) * width + shift)
            if count == 1:
                grid[at] += value
            else:
                _add_values(grid, at, values, k * count, count)


@inner
def _add_many_rows(
    cells: Array, width: int, worker: Worker, p: int, rows: Array, values: Array, count: int, channel: Array
) -> None:
    """The same in half the time, through a grid whose shape the compiler knows. Cells are two or four wide."""
    first, grid, codes = worker.panels.first[p], worker.space.grid, worker.panels.codes[p]
    n_columns = worker.panels.first[p + 1] - first
    if count == 1:
        _add_to_grid(grid, 2, codes, n_columns, rows, values, 1, channel)
    elif count == 2:
        _add_to_grid(grid, 2, codes, n_columns, rows, values, 2, channel)
    else:
        _add_to_grid(grid, 4, codes, n_columns, rows, values, 4, channel)
    for j in range(n_columns):
        out, part = cells[worker.origins[first + j] : worker.origins[first + j + 1]], grid[j * GRID_CELLS * width :]
        for k in range(len(out)):
            out[k], part[k] = out[k] + part[k], 0.0


@inline
def _start(cells: Array, job: Record, factors: Array) -> None:
    """Clear the cells, or scale them by channel when the histogram is carried over from the last round."""
    if not job.carried:
        for k in range(len(cells)):
            cells[k] = 0.0
        return
    for start in range(0, len(cells), len(factors)):
        part = cells[start : start + len(factors)]
        for k in range(len(part)):
            part[k] *= factors[k]


@inline
def _fill_common(cells: Array, width: int, columns: Array, total: Array) -> None:
    """Give each column's common bin whatever the other bins leave of the total."""
    for j in range(len(columns) - 1):
        first, stop, common = columns[j].first, columns[j + 1].first, columns[j].first + columns[j].common
        for c in range(width):
            cells[np.uint64(common * width + c)] = others = 0.0
            for cell in range(first, stop):
                others += cells[np.uint64(cell * width + c)]
            cells[np.uint64(common * width + c)] = total[c] - others


@kernel
def fill(worker: Worker, _: int) -> None:
    """Do every job for the worker's panels. One thread adds all of a cell's rows, so threads never change a sum."""
    panels, picked, tree = worker.panels, worker.picked, worker.tree
    columns, slots = worker.table.columns, worker.search.cells
    spec, count = tree.spec[0], picked.values.shape[1]
    width, values = spec.width, picked.values.reshape(-1)
    for index in range(spec.n_jobs):
        job = worker.queues.jobs[index]
        cells, rows = slots[tree.work[job.node].slot], picked.rows[job.start : job.stop]
        own, channel = values[job.start * count :], picked.channel[job.start : job.stop]
        for p in range(worker.first_panel, worker.last_panel):
            first, last = panels.first[p], panels.first[p + 1]
            low, high = worker.origins[first], worker.origins[last]
            _start(cells[low:high], job, worker.factors)
            if len(worker.space.grid) and len(rows) >= _GRID_ROWS:
                _add_many_rows(cells, width, worker, p, rows, own, count, channel)
            else:
                _add_rows(cells, width, worker, p, rows, own, count, channel)
            if spec.min_leaf > 1 and spec.form != TARGETS and not job.carried:
                _add_rows(cells[width - 1 :], width, worker, p, rows, picked.copies[job.start :], 1, channel[:0])
            if len(panels.indptr):
                _fill_common(cells, width, columns[first : last + 1], tree.sums[job.node])
            if job.sibling >= 0:
                whole, part = slots[job.parent_slot, low:high], cells[low:high]
                rest = slots[tree.work[job.sibling].slot, low:high]
                for k in range(len(rest)):
                    rest[k] = whole[k] - part[k]


@kernel
def fill_allowed(worker: Worker, _: int) -> None:
    """Make each node's histograms for its allowed columns alone."""
    picked, tree, search = worker.picked, worker.tree, worker.search
    columns, codes = worker.table.columns, worker.table.codes
    spec, count = tree.spec[0], picked.values.shape[1]
    width, values, shifted = spec.width, picked.values.reshape(-1), len(picked.channel) > 0
    for b in range(spec.n_batch):
        work = tree.work[search.batch[b]]
        rows, channel = picked.rows[work.start : work.stop], picked.channel[work.start :]
        own, copies = values[work.start * count :], picked.copies[work.start :]
        for j in range(worker.first, worker.last):
            if not search.allowed[b, j]:
                continue
            cells, code = search.cells[work.slot, columns[j].first * width : columns[j + 1].first * width], codes[j]
            for k in range(len(cells)):
                cells[k] = 0.0
            for k in range(len(rows)):
                _add_values(cells, code[rows[k]] * width + (channel[k] if shifted else 0), own, k * count, count)
            if spec.min_leaf > 1 and spec.form != TARGETS:
                for k in range(len(rows)):
                    cells[code[rows[k]] * width + width - 1] += copies[k]
