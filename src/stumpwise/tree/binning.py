"""Binning: turning the matrix into small integer codes, once for the whole fit.

Each column's sorted values are cut into bins, never between equal values. Each category is a bin, and missing values
have a bin after the others. There are two ways to place the cuts:

- With `max_bins`, splits fall only between bins. The bins then hold equal numbers of rows, judged from a sample.
- For exact splits, the bins affect only the speed. More bins mean more edges to evaluate, and fewer mean more rows to
  read in each bin that is opened, so a column gets about 1.5 sqrt(rows), up to 255; or 1023 in a very tall table. The
  bound in `gains` is loosest in the tails, so the bins are narrower there. Edge k of n lies near the quantile
  (1 - cos(pi k / n)) / 2.

The codes are kept twice. `Bins` has them by column, for finding a split's rows, and `Panels` by row, for filling
histograms. If most cells hold their column's commonest value, the panels list only each row's other bins. A sparse
matrix is never made dense: it has no codes by column, and lists the rows of every bin but zero's.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, RawMatrix, is_sparse, raw_view
from stumpwise.runtime.intrinsics import aligned_zeros, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.feature_values import (
    SORT_SPACE,
    copy_stretch,
    count_below,
    midpoint,
    sort_items,
    sort_key,
    value_at,
)
from stumpwise.tree.histogram import PANEL_COLUMNS
from stumpwise.tree.structs import (
    BIN,
    COLUMN,
    CONTINUES,
    LAST_OF_VALUE,
    RAGGED,
    ROW,
    SPARE_ROWS,
    UNLISTED,
    UNSORTED,
    Bins,
    Panels,
)

# How many bins a column gets.
_BYTE_BINS = 255  # the most that fit a byte, since one more code stands for missing values
_BINS_PER_ROOT = 1.5  # times the root of the rows: the exact search then spends alike on bins' edges and their insides
_PLAIN_BINS = 4  # this many bins of one value each cost no more than one that needs a bound and may be opened
_STORED_PER_BIN = 16  # values of a sparse column
_TALL, _TALL_BINS = 40_000, 1023  # with that many rows a column, opening coarse bins costs more than summing fine ones
_SAMPLE_PER_BIN = 100  # rows that are sampled to place each edge, when splits need not be exact

# How the codes are stored.
_LIST_DENSITY = 0.3  # with under this share of cells outside their column's common bin, rows are kept as lists
_KEPT_SHARE = 0.6  # of a large matrix's cells, the most that the exact search may keep in sorted lists

# How the work is divided.
_SORT_CELLS = 1 << 21  # sorted at once by one thread
_TILE = 256  # rows that are handled together, so that a row-major matrix is read from the cache
_GUIDE = 1024  # cells of the even grid that tells the search for a value's bin where to start
_GRID = np.dtype([("low", "f8"), ("scale", "f8"), ("span", "i8")])  # span: the most bins that one cell touches


@dataclass(frozen=True)
class BinnedMatrix:
    """A matrix, ready for trees to grow on."""

    raw: RawMatrix  # the values themselves
    table: Bins
    panels: Panels
    exact: bool
    widest: int  # rows in the largest bin that holds several values; 0 if there is nothing to search inside bins
    cells_per_row: float  # the mean number of a histogram's cells that one row is added to


class BinLayout(NamedTuple):
    """The fields of `Bins` that say how the columns are cut, and nothing about any row."""

    columns: Array
    bins: Array
    steps: Array
    flags: Array


def bin_matrix(X: Matrix, categorical: Array, max_bins: int | None, threads: ThreadPool) -> BinnedMatrix:
    """Bin a dense or sparse matrix. `categorical` is a mask of its columns, and `max_bins=None` means exact splits."""
    raw, exact = raw_view(X), max_bins is None
    cut = _bin_sparse if is_sparse(X) else _bin_dense
    columns, bins, codes, members = cut(X, raw, categorical, max_bins, threads)
    columns, bins, steps, flags = lay_out(columns, bins, exact)
    widest = int(bins["rows"][steps[flags & RAGGED > 0]].max(initial=0))
    if is_sparse(X):
        listed = np.where((bins["low"] == 0) & (bins["high"] == 0), 0, bins["rows"])
        member_start = np.append(np.cumsum(listed) - listed, -1)
        table = Bins(columns, bins, steps, flags, codes, members, member_start, X.shape[0])
    else:
        lists = _room_for_lists(columns, bins, codes, X.shape, widest, threads)
        table = Bins(columns, bins, steps, flags, codes, *lists, X.shape[0])
    common_bins = columns["first"][:-1] + columns["common"][:-1]
    uncommon = X.shape[1] - bins["rows"][common_bins].sum() / X.shape[0]  # cells in the average row
    if is_sparse(X) or uncommon < _LIST_DENSITY * X.shape[1]:
        return BinnedMatrix(raw, table, _list_panels(table, threads), exact, widest, uncommon)
    return BinnedMatrix(raw, table, dense_panels(table, threads), exact, widest, X.shape[1])


def from_codes(codes: Array, edges: Array, counts: Array, n_rows: int, threads: ThreadPool) -> BinnedMatrix:
    """Take codes that were made elsewhere, for a matrix that is too large to hold.

    Splits then fall at bin edges, and every tree must see every row. `codes` is (columns, rows padded to 64). `edges`
    and the rough `counts` of rows are (columns, bins). No value may be missing.
    """
    columns, bins = np.zeros(len(edges) + 1, COLUMN), np.empty(edges.size, BIN)
    columns["first"], columns["bins"][:-1] = np.arange(len(columns)) * edges.shape[1], edges.shape[1]
    own = bins.reshape(edges.shape)
    own["low"] = own["high"] = own["edge"] = edges
    own["rows"], own["column"] = counts, np.arange(len(edges))[:, None]
    unlisted = np.empty(0, np.uint32), np.empty(0, np.int64)
    table = Bins(columns, bins, *_search_steps(columns, bins, False), codes, *unlisted, n_rows)
    return BinnedMatrix(raw_view(np.empty((0, 0))), table, dense_panels(table, threads), False, 0, len(edges))


def take_rows(binned: BinnedMatrix, rows: Array, threads: ThreadPool) -> BinnedMatrix:
    """A copy of some rows of a matrix that has dense panels, in the same bins."""
    whole, raw, shape = binned.table, binned.raw, (len(rows), len(binned.table.codes))
    codes = np.empty((shape[1], -(-len(rows) // 64) * 64), whole.codes.dtype)
    # Only the search inside bins reads the values, and the bins' counts.
    values = np.empty((shape[1] if binned.widest else 0, len(rows)), np.float32 if len(raw.singles) else np.float64)
    bins = np.frombuffer(bytearray(whole.bins), BIN) if binned.widest else whole.bins

    def copy(first: int, last: int) -> None:
        _take_codes(whole, rows, first, last, codes, bins[: len(bins) if binned.widest else 0])
        if binned.widest:
            copy_columns(raw, rows, np.arange(first, last), values[first:last])

    threads.over(shape[1], copy, len(rows))
    lists = _room_for_lists(whole.columns, bins, codes, shape, binned.widest, threads)
    table = Bins(whole.columns, bins, whole.steps, whole.flags, codes, *lists, len(rows))
    return replace(binned, raw=raw_view(values.T), table=table, panels=dense_panels(table, threads))


@kernel
def _take_codes(table: Bins, rows: Array, first: int, last: int, out: Array, bins: Array) -> None:
    """Copy the rows' codes in columns first:last. Unless `bins` is empty, count them there."""
    for j in range(first, last):
        codes, own, counted = table.codes[j], out[j], bins[table.columns[j].first : table.columns[j + 1].first]
        for i in range(len(rows)):
            own[i] = codes[rows[i]]
        for code in range(len(counted)):
            counted[code].rows = 0
        for i in range(len(rows) if len(bins) else 0):
            counted[own[i]].rows += 1


def _bin_dense(
    X: Array, raw: RawMatrix, categorical: Array, max_bins: int | None, threads: ThreadPool
) -> tuple[Array, ...]:
    """Returns the columns, bins and codes, and an empty array for `Bins.members`."""
    columns, bins = cut_dense(X, categorical, max_bins, threads)
    return columns, bins, encode(raw, X.shape, columns, bins, threads), np.empty(0, np.uint32)


def _bin_sparse(
    X: Matrix, raw: RawMatrix, categorical: Array, max_bins: int | None, threads: ThreadPool
) -> tuple[Array, ...]:
    """Returns the columns and bins, an empty array for the codes, and every column's rows in order of value."""
    by_column = X.tocsc()
    by_column.eliminate_zeros()
    indptr, values = by_column.indptr.astype(np.int64), by_column.data
    members = by_column.indices.astype(np.int32, copy=False).view(np.uint32)
    stored = np.diff(indptr)
    limits = np.minimum(stored + 1, max_bins) if max_bins else np.minimum(2 + stored // _STORED_PER_BIN, _BYTE_BINS)
    limits = np.where(categorical, stored + 2, limits)
    columns, bins = _make_room(limits, categorical)
    # Give each thread a range of columns with about the same number of stored values.
    ends = np.searchsorted(indptr, np.arange(threads.size + 1) * (indptr[-1] / threads.size))
    ends[-1], length = len(stored), max(SORT_SPACE, stored.max())

    def cut(worker: int) -> None:
        first, last = ends[worker : worker + 2]
        keys, items, old = np.empty((2, length), np.uint64), np.empty((7, length), np.uint32), np.empty((2, length))
        sort_sparse(indptr[first : last + 1], values, members, keys, items, old)
        cut_sparse(indptr[first : last + 1], values, X.shape[0], limits[first:], not max_bins, columns[first:], bins)

    threads.run(cut)
    return columns, bins, np.empty((0, 0), _code_type(columns)), members


def _is_tall(shape: tuple[int, ...]) -> bool:
    return shape[0] > _TALL * max(shape[1], 8)


def _code_type(columns: Array) -> type:
    return np.uint8 if columns["bins"].max() <= _BYTE_BINS else np.uint16


# Cutting columns into bins


def cut_dense(X: Array, categorical: Array, max_bins: int | None, threads: ThreadPool) -> tuple[Array, Array]:
    """Cut each column of a dense matrix into bins. Returns COLUMN and BIN records, with spare room for `lay_out`."""
    raw, (n_rows, n_columns) = raw_view(X), X.shape
    # A column with up to `room` distinct values gets a bin for each, and needs no bounds. Any other gets `limit` bins.
    if max_bins:
        limit = room = min(max_bins, n_rows)
    elif _is_tall(X.shape):
        limit = _TALL_BINS
        room = max(limit, _BYTE_BINS)
    else:
        limit = min(_BYTE_BINS, max(2, int(_BINS_PER_ROOT * n_rows**0.5)))
        room = min(_BYTE_BINS, _PLAIN_BINS * limit)
    limits = np.full(n_columns, room)
    for j in np.flatnonzero(categorical):
        limits[j] = np.fmax.reduce(X[:, j], initial=0) + 1
    columns, bins = _make_room(limits, categorical)
    every_row, sample = edge_sample(n_rows, None), edge_sample(n_rows, max_bins)

    def cut(which: Array, rows: Array, worker: int) -> None:
        which = which[slice(*threads.share(len(which), worker))]
        step = max(1, _SORT_CELLS // len(rows), 4)
        space = np.empty((min(step, len(which)), len(rows)), X.dtype)
        for start in range(0, len(which), step):
            group = which[start : start + step]
            copy_columns(raw, rows, group, space)
            space[: len(group)].sort(axis=1)
            cut_columns(space, group, limit, limits, max_bins is None, columns, bins)

    threads.run(lambda worker: cut(np.flatnonzero(~categorical), sample, worker))
    if len(sample) < n_rows:
        bins["rows"] = bins["rows"] * (n_rows / len(sample))
    if categorical.any():  # from every row, since a sample could miss a category
        threads.run(lambda worker: cut(np.flatnonzero(categorical), every_row, worker))
    return columns, bins


def edge_sample(n_rows: int, max_bins: int | None) -> Array:
    """The rows that place the bins' edges: all of them for exact splits, and otherwise a sample of a large table."""
    if max_bins and n_rows > (size := _SAMPLE_PER_BIN * max(max_bins, _BYTE_BINS)):
        # One row at random from each stretch: evenly spaced rows could fall in step with periodic data.
        return ((np.arange(size) + np.random.default_rng(0).random(size)) * (n_rows / size)).astype(np.uint32)
    return np.arange(n_rows, dtype=np.uint32)


def _make_room(limits: Array, categorical: Array) -> tuple[Array, Array]:
    """Empty records for columns that will have up to these numbers of bins."""
    columns = np.zeros(len(limits) + 1, COLUMN)
    columns["categorical"][:-1] = categorical
    columns["first"][1:] = np.cumsum(limits + 2)
    return columns, np.zeros(columns["first"][-1], BIN)


@kernel
def copy_columns(raw: RawMatrix, rows: Array, columns: Array, out: Array) -> None:
    """Write out[k, i] = X[rows[i], columns[k]]."""
    for start in range(0, len(rows), _TILE):
        tile = rows[start : start + _TILE]
        for k in range(len(columns)):
            target = out[k, start:]
            for i in range(len(tile)):
                target[i] = value_at(raw, tile[i], columns[k])


@kernel
def cut_columns(
    values: Array, which: Array, limit: int, rooms: Array, exact: bool, columns: Array, bins: Array
) -> None:
    """Bin the columns `which`, given as sorted rows of `values`. Missing values are sorted last."""
    for k in range(len(which)):
        column = columns[which[k]]
        present = count_below(values[k], np.inf, True)
        count = _cut(values[k, :present], limit, exact, bins[column.first :], rooms[which[k]])
        _finish_column(column, bins[column.first :], count, values.shape[1] - present)


@kernel
def sort_sparse(indptr: Array, values: Array, rows: Array, keys: Array, items: Array, old: Array) -> None:
    """Sort each column of a CSC matrix by value, in place, and mark its rows with LAST_OF_VALUE."""
    for j in range(len(indptr) - 1):
        start, count = indptr[j], indptr[j + 1] - indptr[j]
        for k in range(count):
            keys[0, k], items[0, k] = sort_key(values[start + k]), k
            old[0, k], old[1, k] = values[start + k], rows[start + k]
        sort_items(keys, items, count)
        for k in range(count):
            last = k + 1 == count or keys[0, k] != keys[0, k + 1]
            values[start + k] = old[0, items[0, k]]
            rows[start + k] = np.int64(old[1, items[0, k]]) + (LAST_OF_VALUE if last else 0)


@kernel
def cut_sparse(
    indptr: Array, values: Array, n_rows: int, limits: Array, exact: bool, columns: Array, bins: Array
) -> None:
    """Bin sorted CSC columns. Zero gets a bin of its own, the common one, whose rows are never listed."""
    for j in range(len(indptr) - 1):
        stored, own = values[indptr[j] : indptr[j + 1]], bins[columns[j].first :]
        present, negative = count_below(stored, np.inf, True), count_below(stored, 0.0, False)
        if len(stored) == n_rows:
            _finish_column(columns[j], own, _cut(stored[:present], limits[j], exact, own, 0), n_rows - present)
            continue
        # The negative values get their share of the bins, then zero gets one, and the positive values the rest.
        below = max(1, (limits[j] - 2) * negative // max(1, present)) if negative else 0
        zero = _cut(stored[:negative], negative if columns[j].categorical else below, exact, own, 0)
        own[zero].low, own[zero].high, own[zero].rows = 0.0, 0.0, n_rows - len(stored)
        count = zero + 1 + _cut(stored[negative:present], max(1, limits[j] - 1 - zero), exact, own[zero + 1 :], 0)
        _finish_column(columns[j], own, count, len(stored) - present)
        columns[j].common = zero


@inner
def _cut(values: Array, limit: int, exact: bool, bins: Array, room: int) -> int:
    """Cut sorted values into at most `limit` bins, never between equal values. Return how many bins there are.

    If there are at most `room` distinct values, each gets a bin. Equal values can make a bin larger than planned, so
    each bin's size is planned anew from the rows and bins that remain.
    """
    n, distinct = len(values), 1
    for k in range(1, n):
        distinct += values[k] != values[k - 1]
    start = count = 0
    limit = room if distinct <= room else limit
    while start < n:
        size = -((start - n) // (limit - count))
        if distinct <= limit:
            size = 1
        elif exact:
            # The quantile q is at the angle acos(1 - 2q). Equal steps in that angle make the bins narrow in the tails.
            angle = math.acos(1 - 2 * start / n)
            size = max(1, int(n * (1 - math.cos(angle + (math.pi - angle) / (limit - count))) / 2 + 0.5) - start)
        last = values[min(n, start + size) - 1]
        stop = start + count_below(values[start:], last, True)
        if count + 1 < limit and stop - start > size:
            run = start + count_below(values[start:], last, False)
            if run > start and stop - run > size:  # a frequent value gets a bin of its own
                stop = run
        bins[count].low, bins[count].high, bins[count].rows = values[start], values[stop - 1], stop - start
        start, count = stop, count + 1
    return count


@inline
def _finish_column(column: Record, bins: Array, count: int, missing: int) -> None:
    """Record a column's numbers of bins and missing values, its commonest bin, and its bins' edges."""
    column.bins, column.missing, column.common = count, missing, 0
    for k in range(count):
        bins[k].edge = midpoint(bins[k].high, bins[k + 1].low) if k + 1 < count else np.inf
        if bins[k].rows > bins[column.common].rows:
            column.common = k


# Turning values into codes


@dataclass
class BinEncoder(Struct):
    """What turns values into bin codes. A few rows are not worth grids and guides, which are then empty."""

    columns: Array
    edges: Array  # of all bins
    grids: Array  # for each column
    guides: Array  # (columns, cells of a grid): the first bin that a value in the cell can be in


def encode(raw: RawMatrix, shape: tuple[int, ...], columns: Array, bins: Array, threads: ThreadPool) -> Array:
    """The matrix's bin codes, as (columns, rows padded to 64). It also counts missing values into `columns`."""
    codes = aligned_zeros((shape[1], -(-shape[0] // 64) * 64), _code_type(columns))
    guided = shape[1] if shape[0] > 2 * _GUIDE else 0
    grids, guides = np.empty(guided, _GRID), np.empty((guided, _GUIDE), codes.dtype)
    encoder = BinEncoder(columns, bins["edge"].copy(), grids, guides)
    spaces = np.zeros((threads.size, 3, max(_TILE, shape[1])), np.int64)
    write_codes(raw, encoder, codes, 0, 0, spaces[0])
    step = threads.size * max(_TILE, _SORT_CELLS * 4 // shape[1])  # short calls keep Ctrl-C prompt
    for start in range(0, shape[0], step):

        def task(worker: int, start: int = start) -> None:
            low, high = threads.share(min(step, shape[0] - start), worker)
            if high > low:
                write_codes(raw, encoder, codes, start + low, start + high, spaces[worker])

        threads.run(task)
    columns["missing"][:-1] = spaces[:, 2, : shape[1]].sum(axis=0)
    return codes


@kernel
def write_codes(raw: RawMatrix, encoder: BinEncoder, codes: Array, start: int, stop: int, space: Array) -> None:
    """Write the bin codes of rows start:stop, and count each column's missing values into space[2].

    A value's code is the number of its column's edges that are below it. The column's guide narrows that down to a few
    neighbouring bins, and a binary search finishes it. Called with no rows, this writes the guides instead.
    """
    values, places, missing, columns = space[0].view(np.float64), space[1], space[2], encoder.columns
    if start == stop == 0:
        for j in range(len(encoder.grids)):
            edges = encoder.edges[columns[j].first :][: max(1, columns[j].bins)]
            _write_guide(edges, encoder.guides[j], encoder.grids[j])
    for first_row in range(start, stop, _TILE):
        count = min(_TILE, stop - first_row)
        for j in range(len(columns) - 1):
            own, length, out = encoder.edges[columns[j].first :], columns[j].bins, codes[j, first_row:]
            copy_stretch(raw, first_row, j, j % 8 == 0, values[:count])  # eight columns share a cache line
            if len(encoder.grids):
                guide, grid = encoder.guides[j], encoder.grids[j]
                low, scale, length = grid.low, grid.scale, grid.span
                for i in range(count):
                    places[i] = _grid_cell(values[i], low, scale)
                for i in range(count):
                    places[i] = guide[np.uint64(places[i])]
            else:
                for i in range(count):
                    places[i] = 0
            while length > 2:  # one level of every row's binary search at a time, so that the searches overlap
                half = length >> 1
                middle = own[half - 1 :]
                for i in range(count):
                    places[i] += half * (middle[np.uint64(places[i])] < values[i])
                length -= half
            absent, missing_code = 0, columns[j].bins
            for i in range(count):
                out[i] = places[i] + (own[np.uint64(places[i])] < values[i])
            for i in range(count):
                absent += values[i] != values[i]
            if absent:
                for i in range(count):
                    out[i] = out[i] if values[i] == values[i] else missing_code
            missing[j] += absent


@inline
def _write_guide(edges: Array, guide: Array, grid: Record) -> None:
    """Lay an even grid over a column, and note for each cell where the search for a value's bin need start."""
    trim = (len(edges) - 1) // 50  # a long tail is left to the end cells
    width = max(edges[max(len(edges) - 2 - trim, 0)] - edges[trim], 1e-300)
    grid.low, grid.scale, grid.span, below = edges[trim] - width / 4, _GUIDE / (1.5 * width), 1, 0
    for cell in range(_GUIDE):
        guide[cell] = below
        while below < len(edges) - 1 and _grid_cell(edges[below], grid.low, grid.scale) <= cell:
            below += 1
        grid.span = max(grid.span, below + 1 - guide[cell])
    # Every search covers `span` bins, so none may start too near the end.
    for cell in range(_GUIDE):
        guide[cell] = min(guide[cell], len(edges) - grid.span)


@inline
def _grid_cell(value: float, low: float, scale: float) -> int:
    """The cell of the grid that a value is in. It never falls as the value rises, and NaN is in cell 0."""
    place = (value - low) * scale
    place = place if place > 0 else 0.0
    return np.int32(place if place < _GUIDE - 1 else _GUIDE - 1)  # type: ignore[return-value]


# Laying out the split search


def lay_out(columns: Array, bins: Array, exact: bool) -> BinLayout:
    """Finish columns that have been cut, once their missing values have been counted."""
    columns, bins = _compact(columns, bins)
    return BinLayout(columns, bins, *_search_steps(columns, bins, exact))


def _compact(columns: Array, bins: Array) -> tuple[Array, Array]:
    """Drop the room that columns did not use, and add a bin for missing values where there are some."""
    own = columns[:-1]
    missing = own["first"] + own["bins"]
    bins["rows"][missing], bins["low"][missing] = own["missing"], np.nan
    sizes = own["bins"] + (own["missing"] > 0)
    first = np.cumsum(sizes) - sizes
    bins = bins.take(np.repeat(own["first"] - first, sizes) + np.arange(sizes.sum()))
    bins["column"] = np.repeat(np.arange(len(own)), sizes)
    columns["first"] = np.append(first, len(bins))
    return columns, bins


def _search_steps(columns: Array, bins: Array, exact: bool) -> tuple[Array, Array]:
    steps, flags = np.empty(2 * (len(bins) + len(columns)), np.uint32), np.empty(2 * (len(bins) + len(columns)), "u1")
    n_steps = write_steps(columns, bins, exact, steps, flags)
    return steps[:n_steps].copy(), flags[:n_steps].copy()


@kernel
def write_steps(columns: Array, bins: Array, exact: bool, steps: Array, flags: Array) -> int:
    """Lay out the split search as runs of cells, whose running sums are the left sides of all splits.

    A numeric column's run adds its bins in order, with missing values on the right. If it has any, a second run starts
    from their cell, which puts them on the left. A categorical column has a single step, to hold the result of
    `category_splitting`. Returns the number of steps.
    """
    at, empty = 0, len(bins)  # a histogram's last cell is always empty
    for j in range(len(columns) - 1):
        column = columns[j]
        column.step, column.ragged = at, False
        if column.categorical:
            steps[at], flags[at] = empty, 0
            at += 1
            continue
        for run in range(2 if column.missing else 1):
            begun = 0
            for cell in range(column.first, column.first + column.bins):
                ragged = exact and bins[cell].low != bins[cell].high
                column.ragged |= ragged
                # The second run opens with the missing values. A ragged first bin needs a step before it for its bound,
                # so there the first run opens with the empty cell.
                if not begun and (run or ragged):
                    steps[at], flags[at] = column.first + column.bins if run else empty, 0
                    at, begun = at + 1, CONTINUES
                steps[at], flags[at] = cell, begun | (RAGGED if ragged else 0)
                at, begun = at + 1, CONTINUES
    columns[len(columns) - 1].step = at
    return at


def _room_for_lists(
    columns: Array, bins: Array, codes: Array, shape: tuple[int, ...], widest: int, threads: ThreadPool
) -> tuple[Array, Array]:
    """Make `Bins.members` and `Bins.member_start` for a dense matrix.

    The exact search usually lists a bin's rows when it first opens the bin, which reads the whole column. A tall table
    opens so many bins that they are all listed here, in one pass, at four bytes a cell. They are still sorted only when
    opened.
    """
    member_start, cells = np.full(len(bins) + 1, UNLISTED), shape[0] * shape[1]
    member_start[-1] = spills = threads.size * widest  # each worker has a stretch for lists that are not kept
    if not (widest and _is_tall(shape)):
        room = max(min(cells, 1 << 24), int(_KEPT_SHARE * cells)) if widest else 0
        return np.empty(spills + room, np.uint32), member_start
    ragged = np.flatnonzero(columns["ragged"])
    sizes = np.where(columns["ragged"][bins["column"]], bins["rows"], 0).astype(np.int64)
    cursors, members = spills + np.cumsum(sizes) - sizes, np.empty(spills + sizes.sum(), np.uint32)
    member_start[:-1], member_start[-1] = np.where(sizes, UNSORTED - cursors, UNLISTED), len(members)

    def task(worker: int) -> None:
        for j in ragged[worker :: threads.size]:
            list_by_bin(codes[j, : shape[0]], cursors[columns["first"][j] :], members)

    threads.run(task)
    return members, member_start


@kernel
def list_by_bin(codes: Array, cursors: Array, members: Array) -> None:
    """Append each row to its bin's list, at members[cursors[its code]]."""
    for row in range(len(codes)):
        at = np.uint64(cursors[codes[row]])
        prefetch(members, at + np.uint64(16))
        members[at], cursors[codes[row]] = row, at + np.uint64(1)


# The codes by row


def dense_panels(table: Bins, threads: ThreadPool) -> Panels:
    """Copy the codes into panels of about equal width. Every thread gets the same number of panels."""
    n_columns = len(table.codes)
    count = threads.size * -(-n_columns // (threads.size * PANEL_COLUMNS))
    first = np.arange(count + 1) * n_columns // count
    codes = np.empty((count, table.n_rows + SPARE_ROWS, -(-n_columns // count)), table.codes.dtype)
    panels = Panels(first, codes, np.empty((0, 0), np.int64), np.empty(0, np.uint32))
    threads.run(lambda worker: fill_panels(table.codes, panels, *threads.share(count, worker)))
    return panels


@kernel
def fill_panels(codes: Array, panels: Panels, first_panel: int, last_panel: int) -> None:
    n_rows = panels.codes.shape[1] - SPARE_ROWS
    for p in range(first_panel, last_panel):
        for start in range(0, n_rows, 8 * _TILE):
            for j in range(panels.first[p], panels.first[p + 1]):
                source, out = codes[j, start:], panels.codes[p, start:, j - panels.first[p]]
                for i in range(min(8 * _TILE, n_rows - start)):
                    out[i] = source[i]


def _list_panels(table: Bins, threads: ThreadPool) -> Panels:
    """Make one panel for each thread, in which each row is a list of its uncommon bins."""
    first = np.searchsorted(table.columns["step"], np.arange(threads.size + 1) * (len(table.steps) / threads.size))
    first[-1] = len(table.columns) - 1
    counts = np.zeros((threads.size, table.n_rows + 1), np.int64)

    def list_rows(cursors: Array, cells: Array) -> None:
        threads.run(lambda k: list_panel_rows(table, first[k], first[k + 1], cursors[k], cells))

    # One pass counts each row's bins, and a second writes them.
    list_rows(counts[:, 1:], np.empty(0, np.uint32))
    indptr = counts.cumsum().reshape(counts.shape)
    cells, counts[:] = np.empty(indptr[-1, -1], np.uint32), indptr
    list_rows(counts, cells)
    return Panels(first, np.empty((0, 0, 0), table.codes.dtype), indptr, cells)


@kernel
def list_panel_rows(table: Bins, first_column: int, last_column: int, cursor: Array, cells: Array) -> None:
    """Append each row's uncommon bins at its cursor. With no `cells`, only count them."""
    for j in range(first_column, last_column):
        first, common = table.columns[j].first, table.columns[j].common
        if len(table.codes):
            codes = table.codes[j]
            for row in range(table.n_rows):
                if codes[row] != common:
                    if len(cells):
                        cells[cursor[row]] = first + codes[row]
                    cursor[row] += 1
            continue
        for cell in range(first, table.columns[j + 1].first):
            if cell != first + common:
                for k in range(table.member_start[cell], table.member_start[cell] + table.bins[cell].rows):
                    row = table.members[k] & ROW
                    if len(cells):
                        cells[cursor[row]] = cell
                    cursor[row] += 1
