"""A matrix in memory as bin codes, by column and by row."""

from dataclasses import dataclass

import numpy as np

from stumpwise.core.matrix import Matrix, Raw, is_sparse, raw_view
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import binning_kernels
from stumpwise.tree.histogram import PANEL_COLUMNS
from stumpwise.tree.layout import BIN, COLUMN, RAGGED, SPARE_ROWS, UNLISTED, UNSORTED, Bins, Panels
from stumpwise.tree.values import SORT_SPACE

_BYTE_BINS = 255  # one more code stands for missing
_BINS_PER_ROOT = 1.5  # times the root of the rows: exact search then spends alike on bins' edges and on their insides
_PLAIN_BINS = 4  # so many bins of one value each cost no more than one that needs a bound and may be opened
_STORED_PER_BIN = 16  # values of a sparse column
_TALL, _TALL_BINS = 40_000, 1023  # with that many rows a column, opening coarse bins costs more than summing fine ones
_SAMPLE_PER_BIN = 100  # rows that place each edge when splits need not be exact
_SORT_CELLS = 1 << 21  # sorted at once by one thread
_LIST_DENSITY = 0.3  # with fewer cells than this outside their column's common bin, rows are kept as lists
_KEPT_SHARE = 0.6  # of a large matrix's cells, the most that are kept in sorted lists


@dataclass(frozen=True)
class Binned:
    raw: Raw
    table: Bins
    panels: Panels
    exact: bool
    widest: int  # rows in the largest bin that holds several values; 0 if there is nothing to search inside bins
    cells_per_row: float


def bin_matrix(X: Matrix, categorical: Array, max_bins: int | None, threads: ThreadPool) -> Binned:
    raw, exact = raw_view(X), max_bins is None
    cut = _bin_sparse if is_sparse(X) else _bin_dense
    columns, bins, codes, members = cut(X, raw, categorical, max_bins, threads)
    columns, bins, steps, flags = lay_out(columns, bins, exact)
    widest = int(bins["rows"][steps[flags & RAGGED > 0]].max(initial=0))
    if is_sparse(X):
        listed = np.where((bins["low"] == 0) & (bins["high"] == 0), 0, bins["rows"])
        table = Bins(columns, bins, steps, flags, codes, members, np.append(np.cumsum(listed) - listed, -1), X.shape[0])
    else:
        lists = _room_for_lists(columns, bins, codes, X.shape, widest, threads)
        table = Bins(columns, bins, steps, flags, codes, *lists, X.shape[0])
    uncommon = X.shape[1] - bins["rows"][columns["first"][:-1] + columns["common"][:-1]].sum() / X.shape[0]
    if is_sparse(X) or uncommon < _LIST_DENSITY * X.shape[1]:
        return Binned(raw, table, _list_panels(table, threads), exact, widest, uncommon)
    return Binned(raw, table, dense_panels(table, threads), exact, widest, X.shape[1])


def _is_tall(shape: tuple[int, ...]) -> bool:
    return shape[0] > _TALL * max(shape[1], 8)


def _room_for_lists(
    columns: Array, bins: Array, codes: Array, shape: tuple[int, ...], widest: int, threads: ThreadPool
) -> tuple[Array, Array]:
    """`Bins.members` and `member_start`. A tall table opens so many bins that it lists them all in one pass."""
    member_start, cells = np.full(len(bins) + 1, UNLISTED), shape[0] * shape[1]
    member_start[-1] = spills = threads.size * widest  # each worker has a stretch for lists that are not kept
    if not (widest and _is_tall(shape)):
        room = max(min(cells, 1 << 24), int(_KEPT_SHARE * cells)) if widest else 0
        return np.empty(spills + room, np.uint32), member_start
    ragged, sizes = np.flatnonzero(columns["ragged"]), bins["rows"] * columns["ragged"][bins["column"]].astype(np.int64)
    cursors, members = spills + np.cumsum(sizes) - sizes, np.empty(spills + sizes.sum(), np.uint32)
    member_start[:-1], member_start[-1] = np.where(sizes, UNSORTED - cursors, UNLISTED), len(members)

    def task(worker: int) -> None:
        for j in ragged[worker :: threads.size]:
            binning_kernels.list_by_bin(codes[j, : shape[0]], cursors[columns["first"][j] :], members)

    threads.run(task)
    return members, member_start


def from_codes(codes: Array, edges: Array, counts: Array, n_rows: int, threads: ThreadPool) -> Binned:
    """For a matrix that is too large to hold. Splits fall at bin edges, and every tree must see every row.

    `codes` is (columns, rows padded to 64). `edges` and rough `counts` are (columns, bins). Nothing is missing.
    """
    columns, bins = np.zeros(len(edges) + 1, COLUMN), np.empty(edges.size, BIN)
    columns["first"], columns["bins"][:-1] = np.arange(len(columns)) * edges.shape[1], edges.shape[1]
    own = bins.reshape(edges.shape)
    own["low"] = own["high"] = own["edge"] = edges
    own["rows"], own["column"] = counts, np.arange(len(edges))[:, None]
    unlisted = np.empty(0, np.uint32), np.empty(0, np.int64)
    table = Bins(columns, bins, *_search_steps(columns, bins, False), codes, *unlisted, n_rows)
    return Binned(raw_view(np.empty((0, 0))), table, dense_panels(table, threads), False, 0, len(edges))


def lay_out(columns: Array, bins: Array, exact: bool) -> tuple[Array, ...]:
    """The columns, bins, steps and flags of `Bins`, once the cut columns' missing values are counted."""
    columns, bins = _compact(columns, bins)
    return columns, bins, *_search_steps(columns, bins, exact)


def _search_steps(columns: Array, bins: Array, exact: bool) -> tuple[Array, Array]:
    steps, flags = np.empty(2 * (len(bins) + len(columns)), np.uint32), np.empty(2 * (len(bins) + len(columns)), "u1")
    n_steps = binning_kernels.write_steps(columns, bins, exact, steps, flags)
    return steps[:n_steps].copy(), flags[:n_steps].copy()


def _make_room(limits: Array, categorical: Array) -> tuple[Array, Array]:
    columns = np.zeros(len(limits) + 1, COLUMN)
    columns["categorical"][:-1] = categorical
    columns["first"][1:] = np.cumsum(limits + 2)
    return columns, np.zeros(columns["first"][-1], BIN)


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


def edge_sample(n_rows: int, max_bins: int | None) -> Array:
    """The rows that place the bins' edges."""
    if max_bins and n_rows > (size := _SAMPLE_PER_BIN * max(max_bins, _BYTE_BINS)):
        # One row at random from each stretch: evenly spaced rows could fall in step with periodic data.
        return ((np.arange(size) + np.random.default_rng(0).random(size)) * (n_rows / size)).astype(np.uint32)
    return np.arange(n_rows, dtype=np.uint32)


def cut_dense(X: Array, categorical: Array, max_bins: int | None, threads: ThreadPool) -> tuple[Array, Array]:
    raw, (n_rows, n_columns) = raw_view(X), X.shape
    limit = min(max_bins, n_rows) if max_bins else min(_BYTE_BINS, max(2, int(_BINS_PER_ROOT * n_rows**0.5)))
    if not max_bins and _is_tall(X.shape):
        limit = _TALL_BINS
    limits = np.full(n_columns, limit if max_bins else max(limit, min(_BYTE_BINS, _PLAIN_BINS * limit)))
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
            binning_kernels.copy_columns(raw, rows, group, space)
            space[: len(group)].sort(axis=1)
            binning_kernels.cut_columns(space, group, limit, limits, max_bins is None, columns, bins)

    threads.run(lambda worker: cut(np.flatnonzero(~categorical), sample, worker))
    if len(sample) < n_rows:
        bins["rows"] = bins["rows"] * (n_rows / len(sample))
    if categorical.any():
        threads.run(lambda worker: cut(np.flatnonzero(categorical), every_row, worker))
    return columns, bins


def _bin_dense(X: Array, raw: Raw, categorical: Array, max_bins: int | None, threads: ThreadPool) -> tuple[Array, ...]:
    columns, bins = cut_dense(X, categorical, max_bins, threads)
    return columns, bins, encode(raw, X.shape, columns, bins, threads), np.empty(0, np.uint32)


def _code_type(columns: Array) -> type:
    return np.uint8 if columns["bins"].max() <= _BYTE_BINS else np.uint16


def encode(raw: Raw, shape: tuple[int, ...], columns: Array, bins: Array, threads: ThreadPool) -> Array:
    codes: Array = np.empty((shape[1], -(-shape[0] // 64) * 64), _code_type(columns))
    guided = shape[1] if shape[0] > 2 * binning_kernels.GUIDE else 0
    grids, guides = np.empty(guided, binning_kernels.GRID), np.empty((guided, binning_kernels.GUIDE), codes.dtype)
    coder = binning_kernels.Coder(columns, bins["edge"].copy(), grids, guides)
    spaces = np.zeros((threads.size, 3, max(binning_kernels.TILE, shape[1])), np.int64)
    binning_kernels.encode(raw, coder, codes, 0, 0, spaces[0])
    step = threads.size * max(binning_kernels.TILE, _SORT_CELLS * 4 // shape[1])  # short calls keep Ctrl-C prompt
    for start in range(0, shape[0], step):

        def task(worker: int, start: int = start) -> None:
            low, high = threads.share(min(step, shape[0] - start), worker)
            if high > low:
                binning_kernels.encode(raw, coder, codes, start + low, start + high, spaces[worker])

        threads.run(task)
    columns["missing"][:-1] = spaces[:, 2, : shape[1]].sum(axis=0)
    return codes


def _bin_sparse(
    X: Matrix, raw: Raw, categorical: Array, max_bins: int | None, threads: ThreadPool
) -> tuple[Array, ...]:
    by_column = X.tocsc()
    by_column.eliminate_zeros()
    indptr, values = by_column.indptr.astype(np.int64), by_column.data
    members = by_column.indices.astype(np.int32, copy=False).view(np.uint32)
    stored = np.diff(indptr)
    limits = np.minimum(stored + 1, max_bins) if max_bins else np.minimum(2 + stored // _STORED_PER_BIN, _BYTE_BINS)
    limits = np.where(categorical, stored + 2, limits)
    columns, bins = _make_room(limits, categorical)
    ends = np.searchsorted(indptr, np.arange(threads.size + 1) * (indptr[-1] / threads.size))
    ends[-1], length = len(stored), max(SORT_SPACE, stored.max())

    def cut(worker: int) -> None:
        first, last = ends[worker : worker + 2]
        keys, items, old = np.empty((2, length), np.uint64), np.empty((7, length), np.uint32), np.empty((2, length))
        binning_kernels.sort_sparse(indptr[first : last + 1], values, members, keys, items, old)
        binning_kernels.cut_sparse(
            indptr[first : last + 1], values, X.shape[0], limits[first:], not max_bins, columns[first:], bins
        )

    threads.run(cut)
    return columns, bins, np.empty((0, 0), _code_type(columns)), members


def dense_panels(table: Bins, threads: ThreadPool) -> Panels:
    n_columns = len(table.codes)
    count = threads.size * -(-n_columns // (threads.size * PANEL_COLUMNS))
    first = np.arange(count + 1) * n_columns // count
    codes = np.empty((count, table.n_rows + SPARE_ROWS, -(-n_columns // count)), table.codes.dtype)
    panels = Panels(first, codes, np.empty((0, 0), np.int64), np.empty(0, np.uint32))
    threads.run(lambda worker: binning_kernels.fill_panels(table.codes, panels, *threads.share(count, worker)))
    return panels


def _list_panels(table: Bins, threads: ThreadPool) -> Panels:
    first = np.searchsorted(table.columns["step"], np.arange(threads.size + 1) * (len(table.steps) / threads.size))
    first[-1] = len(table.columns) - 1
    counts = np.zeros((threads.size, table.n_rows + 1), np.int64)

    def list_rows(cursors: Array, cells: Array) -> None:
        threads.run(lambda k: binning_kernels.list_rows(table, first[k], first[k + 1], cursors[k], cells))

    list_rows(counts[:, 1:], np.empty(0, np.uint32))
    indptr = counts.cumsum().reshape(counts.shape)
    cells, counts[:] = np.empty(indptr[-1, -1], np.uint32), indptr
    list_rows(counts, cells)
    return Panels(first, np.empty((0, 0, 0), table.codes.dtype), indptr, cells)
