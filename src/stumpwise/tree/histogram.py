"""Histograms: the sums of a node's rows in each bin of each column.

    cell[bin, c] = sum of value[row, c] over the node's rows that fall in that bin

A row's values are its weight in its class's channel, or w and w y for regression. Every split between two bins can be
judged from these sums alone, so the split search reads bins and not rows. Filling them is the only work that touches
every column of a row, and four things cut it down:

- Only the smaller of two children is summed. The other's histogram is their parent's less that one.
- The root's histogram can be carried over from the last round, scaled, and corrected by the rows that changed.
  `reweight` gives the formula.
- Columns are filled a panel at a time, so that the cells being added to stay in the fastest cache.
- Where most of the matrix holds its column's commonest value, a row lists only its other bins, and the common bin gets
  what they leave of the node's total.

Threads divide the panels. One thread therefore adds all of a cell's rows, in order, and no sum depends on the number of
threads.
"""

import numpy as np

from stumpwise.runtime.intrinsics import add_lanes, eight_bytes, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.structs import TARGETS, Worker

PANEL_COLUMNS = 8  # two-class histograms of this many columns fill the fastest cache
GRID_CELLS = 260  # for each column: one for every byte, and a few more so that columns do not share cache sets
_DRAWN_TOGETHER = 4  # columns in one pass. With one, rows that share a cell would each wait for the last
_GRID_ROWS = 400  # fewer rows do not repay copying the grid into the histogram
_BLOCK_ROWS = 1 << 14  # the values of this many rows stay in a core's own cache from one panel to the next
_AHEAD = 192  # rows to prefetch ahead, which is enough to hide a trip to memory


@kernel
def fill(worker: Worker, _: int) -> None:
    """Make the histogram of each queued job, in the worker's own panels."""
    panels, picked, tree = worker.panels, worker.picked, worker.tree
    columns, slots = worker.table.columns, worker.search.cells
    spec = tree.spec[0]
    width, values = spec.width, picked.values.reshape(-1)
    for index in range(spec.n_jobs):
        job = worker.queues.jobs[index]
        cells, count = slots[tree.work[job.node].slot], _packed_values(worker, job.carried)
        # A job with no rows still gets one turn, since its cells must be cleared or scaled.
        for start in range(job.start, max(job.stop, job.start + 1), _BLOCK_ROWS):
            rows = picked.rows[start : min(job.stop, start + _BLOCK_ROWS)]
            own, channel = values[start * count :], picked.channel[start : job.stop]
            for p in range(worker.first_panel, worker.last_panel):
                first, last = panels.first[p], panels.first[p + 1]
                low, high = worker.origins[first], worker.origins[last]
                if start == job.start:
                    _start_cells(cells[low:high], job, worker.factors)
                if len(worker.space.grid) and len(rows) >= _GRID_ROWS:
                    _add_rows_by_grid(cells, width, worker, p, rows, own, count, channel)
                else:
                    _add_rows(cells, width, worker, p, rows, own, count, channel)
                if spec.min_leaf > 1 and spec.form != TARGETS and not job.carried:
                    # Count the rows in each cell's last entry. Targets bring their count among their values.
                    _add_rows(cells[width - 1 :], width, worker, p, rows, picked.draws[start:], 1, channel[:0])
                if start + _BLOCK_ROWS < job.stop:
                    continue
                # That was the last block of rows, so finish the panel while it is still in the cache.
                if len(panels.indptr):
                    _fill_common(cells, width, columns[first : last + 1], tree.sums[job.node])
                if job.sibling >= 0:
                    _subtract(
                        slots[job.parent_slot, low:high], cells[low:high], slots[tree.work[job.sibling].slot, low:high]
                    )


@kernel
def fill_allowed(worker: Worker, _: int) -> None:
    """Make each node's histogram for its allowed columns alone, reading the codes by column.

    It replaces `fill` when `max_features` draws very few columns. Nothing can then be subtracted or carried, since the
    next node draws other columns.
    """
    picked, tree, search, origins = worker.picked, worker.tree, worker.search, worker.origins
    spec, count, drawn = tree.spec[0], _packed_values(worker, False), worker.space.items[0]
    width, values = spec.width, picked.values.reshape(-1)
    for b in range(spec.n_batch):
        work, n_drawn = tree.work[search.batch[b]], 0
        cells, rows = search.cells[work.slot], picked.rows[work.start : work.stop]
        for j in range(worker.first, worker.last):
            if search.allowed[b, j]:
                own = cells[origins[j] : origins[j + 1]]
                for k in range(len(own)):
                    own[k] = 0.0
                drawn[n_drawn], n_drawn = j, n_drawn + 1
            if n_drawn == _DRAWN_TOGETHER or (n_drawn and j + 1 == worker.last):
                channel, which, n_drawn = picked.channel[work.start :], drawn[:n_drawn], 0
                _add_columns(cells, width, worker, which, rows, values[work.start * count :], count, channel)
                if spec.min_leaf > 1 and spec.form != TARGETS:
                    draws = picked.draws[work.start :]
                    _add_columns(cells[width - 1 :], width, worker, which, rows, draws, 1, channel[:0])


@inner
def _add_columns(
    cells: Array, width: int, worker: Worker, which: Array, rows: Array, values: Array, count: int, channel: Array
) -> None:
    """As `_add_rows`, for a few columns that are in no one panel."""
    codes, last, shifted = worker.table.codes, len(which) - 1, len(channel) > 0
    js = which[0], which[min(1, last)], which[min(2, last)], which[min(3, last)]
    starts = worker.origins[js[0]], worker.origins[js[1]], worker.origins[js[2]], worker.origins[js[3]]
    if count == 2 and width == 4:  # the search's own case, in a loop that is compiled for it alone
        for k in range(len(rows)):
            row, lanes = rows[k], _widened(values, 2 * k)
            for j in range(_DRAWN_TOGETHER):
                if j <= last:
                    add_lanes(cells, starts[j] + codes[js[j], row] * 4, lanes)
        return
    for k in range(len(rows)):
        row, shift = rows[k], channel[k] if shifted else 0
        for j in range(_DRAWN_TOGETHER):
            if j <= last:
                _add_values(cells, width, starts[j] + codes[js[j], row] * width + shift, values, k * count, count)


@inline
def _packed_values(worker: Worker, carried: bool) -> int:
    """How many values each of the `PickedRows` has."""
    implied = worker.tree.spec[0].form == TARGETS and not (carried or len(worker.rows.draws))
    return 2 if implied else worker.picked.values.shape[1]


@inline
def _start_cells(cells: Array, job: Record, factors: Array) -> None:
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
            cells[np.uint64(common * width + c)] = 0.0
        if width == 4:  # four sums at once, since each addition waits for the last
            w = x = y = z = 0.0
            for cell in range(first, stop):
                own = _four(cells, 4 * cell)
                w, x, y, z = w + own[0], x + own[1], y + own[2], z + own[3]
            add_lanes(cells, 4 * common, (total[0] - w, total[1] - x, total[2] - y, total[3] - z))
            continue
        for c in range(width):
            others = 0.0
            for cell in range(first, stop):
                others += cells[np.uint64(cell * width + c)]
            cells[np.uint64(common * width + c)] = total[c] - others


@inline
def _subtract(whole: Array, part: Array, rest: Array) -> None:
    for k in range(len(rest)):
        rest[k] = whole[k] - part[k]


@inner
def _add_rows(
    cells: Array, width: int, worker: Worker, p: int, rows: Array, values: Array, count: int, channel: Array
) -> None:
    """Add each row's `count` values to its cell in every column of panel p.

    If `channel` is not empty, a row has one value, which goes to that channel of the cell.
    """
    n, shifted, panels = len(rows), len(channel) > 0, worker.panels
    if len(panels.indptr):
        # Rows are kept as lists of their uncommon bins.
        indptr = panels.indptr[p]
        for k in range(n):
            shift, own = channel[k] if shifted else 0, panels.cells[indptr[rows[k]] : indptr[rows[k] + 1]]
            if count == 1:
                value = values[k]
                for e in range(len(own)):
                    cells[np.uint64(own[e] * width + shift)] += value
                continue
            for e in range(len(own)):
                _add_values(cells, width, own[e] * width, values, k * count, count)
        return
    codes, origins = panels.codes[p], worker.origins[panels.first[p] : panels.first[p + 1]]
    for k in range(n):
        prefetch(codes, rows[np.uint64(min(k + _AHEAD, n - 1))] * codes.shape[1])
        own = codes[rows[k]]
        if count == 1:
            _add_to_columns(cells, width, origins, own, (values[k],), channel[k] if shifted else 0)
        elif count == 2 and width == 4:
            _add_to_columns(cells, width, origins, own, _widened(values, 2 * k), 0)
        elif count == 2:
            _add_to_columns(cells, width, origins, own, _two(values, 2 * k), 0)
        else:
            for c in range(0, count - 2, 4):
                _add_to_columns(cells, width, origins, own, _four(values, k * count + c), c)
            if count & 2:
                _add_to_columns(cells, width, origins, own, _two(values, (k + 1) * count - 2), count - 2)


@inline
def _add_to_columns(
    cells: Array, width: int, origins: Array, own: Array, values: tuple[float, ...], shift: int
) -> None:
    """Add the values to one cell in each column. `own` has the row's codes, and `shift` is a place within a cell."""
    for j in range(PANEL_COLUMNS):  # a length that the compiler knows, so that it can unroll the loop
        if j == len(origins):
            break
        add_lanes(cells, origins[j] + own[j] * width + shift, values)


@inner
def _add_rows_by_grid(
    cells: Array, width: int, worker: Worker, p: int, rows: Array, values: Array, count: int, channel: Array
) -> None:
    """Do what `_add_rows` does in half the time, for cells that are two or four wide and codes of one byte.

    The rows are summed in a grid that has the same room for every column. The compiler knows its shape, so a cell's
    address takes no look-up, and a row's eight codes are read as one integer.
    """
    first, grid, codes = worker.panels.first[p], worker.space.grid, worker.panels.codes[p]
    n_columns = worker.panels.first[p + 1] - first
    flat, stride, last = codes.reshape(-1).view(np.uint8), codes.shape[1], len(rows) - 1
    # Codes are read two rows early, because the processor cannot read a cell until it knows where the rows before it
    # will write.
    following, after = eight_bytes(flat, rows[0] * stride), eight_bytes(flat, rows[1] * stride)
    for k in range(len(rows)):
        prefetch(flat, rows[np.uint64(min(k + _AHEAD, last))] * stride)
        own, following, after = following, after, eight_bytes(flat, rows[np.uint64(min(k + 2, last))] * stride)
        if count == 1:
            _add_to_grid(grid, 2, own, n_columns, (values[k],), channel[k])
        elif count == 2 and width == 4:
            _add_to_grid(grid, 4, own, n_columns, _widened(values, 2 * k), 0)
        elif count == 2:
            _add_to_grid(grid, 2, own, n_columns, _two(values, 2 * k), 0)
        else:
            _add_to_grid(grid, 4, own, n_columns, _four(values, 4 * k), 0)
    # Move the sums into the histogram, and leave the grid clear for the next call.
    for j in range(n_columns):
        out, part = cells[worker.origins[first + j] : worker.origins[first + j + 1]], grid[j * GRID_CELLS * width :]
        for k in range(len(out)):
            out[k], part[k] = out[k] + part[k], 0.0


@inline
def _add_to_grid(grid: Array, width: int, own: int, n_columns: int, values: tuple[float, ...], shift: int) -> None:
    """Add the values to one cell in each column of the grid. Byte j of `own` is the row's code in column j."""
    for j in range(PANEL_COLUMNS):
        if j == n_columns:
            break
        add_lanes(grid, (j * GRID_CELLS + ((own >> 8 * j) & 255)) * width + shift, values)


@inline
def _add_values(cells: Array, width: int, at: int, values: Array, start: int, count: int) -> None:
    """Add values[start : start + count] to cells[at:], up to four in an instruction. `count` is 1 or even."""
    if count == 1:
        cells[np.uint64(at)] += values[np.uint64(start)]
    elif count == 2 and width == 4:
        add_lanes(cells, at, _widened(values, start))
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
def _two(values: Array, at: int) -> tuple[float, ...]:
    return values[np.uint64(at)], values[np.uint64(at + 1)]


@inline
def _widened(values: Array, at: int) -> tuple[float, ...]:
    """A wide cell's values, from w and w y."""
    return values[np.uint64(at)], values[np.uint64(at + 1)], abs(values[np.uint64(at + 1)]), 1.0


@inline
def _four(values: Array, at: int) -> tuple[float, ...]:
    return values[np.uint64(at)], values[np.uint64(at + 1)], values[np.uint64(at + 2)], values[np.uint64(at + 3)]
