"""Adding rows into histograms."""

import numpy as np

from stumpwise.runtime.intrinsics import add_lanes, eight_bytes, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.structs import TARGETS, Worker

PANEL_COLUMNS = 8  # two-class histograms of this many fill the fastest cache
GRID_CELLS = 260  # for each column: every byte, and a little more so that columns do not share cache sets
_GRID_ROWS = 400
_BLOCK_ROWS = 1 << 14  # whose values stay in a core's own cache from one panel to the next
_AHEAD = 192  # rows; enough to hide a trip to memory


@inline
def _two(values: Array, at: int) -> tuple[float, ...]:
    return values[np.uint64(at)], values[np.uint64(at + 1)]


@inline
def _four(values: Array, at: int) -> tuple[float, ...]:
    return values[np.uint64(at)], values[np.uint64(at + 1)], values[np.uint64(at + 2)], values[np.uint64(at + 3)]


@inline
def _add_values(cells: Array, at: int, values: Array, start: int, count: int) -> None:
    if count == 1:
        cells[np.uint64(at)] += values[np.uint64(start)]
    elif count == 2:
        add_lanes(cells, at, _two(values, start))
    elif count == 4:
        add_lanes(cells, at, _four(values, start))
    else:
        for k in range(count >> 2):
            add_lanes(cells, at + 4 * k, _four(values, start + 4 * k))
        if count & 2:
            add_lanes(cells, at + count - 2, _two(values, start + count - 2))


@inline
def _add_to_columns(
    cells: Array, width: int, origins: Array, own: Array, values: tuple[float, ...], shift: int
) -> None:
    for j in range(PANEL_COLUMNS):  # a length that the compiler knows
        if j == len(origins):
            break
        add_lanes(cells, origins[j] + own[j] * width + shift, values)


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
            _add_to_columns(cells, width, origins, own, (values[k],), channel[k] if shifted else 0)
        elif count == 2:
            _add_to_columns(cells, width, origins, own, _two(values, 2 * k), 0)
        else:
            for c in range(0, count - 2, 4):
                _add_to_columns(cells, width, origins, own, _four(values, k * count + c), c)
            if count & 2:
                _add_to_columns(cells, width, origins, own, _two(values, (k + 1) * count - 2), count - 2)


@inline
def _add_to_grid(grid: Array, width: int, own: int, n_columns: int, values: tuple[float, ...], shift: int) -> None:
    """`own` has a row's code for each column in a byte."""
    for j in range(PANEL_COLUMNS):
        if j == n_columns:
            break
        add_lanes(grid, (j * GRID_CELLS + ((own >> 8 * j) & 255)) * width + shift, values)


@inner
def _add_many_rows(
    cells: Array, width: int, worker: Worker, p: int, rows: Array, values: Array, count: int, channel: Array
) -> None:
    """The same in half the time, through a grid whose shape the compiler knows. Cells are two or four wide."""
    first, grid, codes = worker.panels.first[p], worker.space.grid, worker.panels.codes[p]
    n_columns = worker.panels.first[p + 1] - first
    flat, stride, last = codes.reshape(-1).view(np.uint8), codes.shape[1], len(rows) - 1
    # Codes are read two rows early. A cell cannot be read until it is known where the rows before it will write.
    following, after = eight_bytes(flat, rows[0] * stride), eight_bytes(flat, rows[1] * stride)
    for k in range(len(rows)):
        prefetch(flat, rows[np.uint64(min(k + _AHEAD, last))] * stride)
        own, following, after = following, after, eight_bytes(flat, rows[np.uint64(min(k + 2, last))] * stride)
        if count == 1:
            _add_to_grid(grid, 2, own, n_columns, (values[k],), channel[k])
        elif count == 2:
            _add_to_grid(grid, 2, own, n_columns, _two(values, 2 * k), 0)
        else:
            _add_to_grid(grid, 4, own, n_columns, _four(values, 4 * k), 0)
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


@inline
def _subtract(whole: Array, part: Array, rest: Array) -> None:
    for k in range(len(rest)):
        rest[k] = whole[k] - part[k]


@kernel
def fill(worker: Worker, _: int) -> None:
    """Do every job for the worker's panels. One thread adds all of a cell's rows, so threads never change a sum."""
    panels, picked, tree = worker.panels, worker.picked, worker.tree
    columns, slots = worker.table.columns, worker.search.cells
    spec, count = tree.spec[0], picked.values.shape[1]
    width, values = spec.width, picked.values.reshape(-1)
    for index in range(spec.n_jobs):
        job = worker.queues.jobs[index]
        cells = slots[tree.work[job.node].slot]
        for start in range(job.start, max(job.stop, job.start + 1), _BLOCK_ROWS):
            rows = picked.rows[start : min(job.stop, start + _BLOCK_ROWS)]
            own, channel = values[start * count :], picked.channel[start : job.stop]
            for p in range(worker.first_panel, worker.last_panel):
                first, last = panels.first[p], panels.first[p + 1]
                low, high = worker.origins[first], worker.origins[last]
                if start == job.start:
                    _start(cells[low:high], job, worker.factors)
                if len(worker.space.grid) and len(rows) >= _GRID_ROWS:
                    _add_many_rows(cells, width, worker, p, rows, own, count, channel)
                else:
                    _add_rows(cells, width, worker, p, rows, own, count, channel)
                if spec.min_leaf > 1 and spec.form != TARGETS and not job.carried:
                    _add_rows(cells[width - 1 :], width, worker, p, rows, picked.copies[start:], 1, channel[:0])
                if start + _BLOCK_ROWS < job.stop:
                    continue
                if len(panels.indptr):
                    _fill_common(cells, width, columns[first : last + 1], tree.sums[job.node])
                if job.sibling >= 0:
                    _subtract(
                        slots[job.parent_slot, low:high], cells[low:high], slots[tree.work[job.sibling].slot, low:high]
                    )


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
