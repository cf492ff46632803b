"""The additive solver's view of the rows: their folds and bags, and the cell that each falls in for every term.

The rows are sorted by fold, and a bag is a run of consecutive folds that may wrap round. So any bag is two ranges of
rows, and all the bags share one copy of the codes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, feature_values, is_sparse, raw_view
from stumpwise.data.schema import Schema
from stumpwise.data.splitter import Splitter
from stumpwise.models.terms import Axis, SpecialCodes
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import binning

FOLDS = 5
_FOLDS_OF_MANY = 4  # for a large table, since four bags share out evenly among threads
_AMPLE_ROWS = 200_000  # a bag needs no more than these, so a large table's bags take fewer folds
_COUNTED_ROWS = 10_000  # beyond so many rows, `Folds.n_units` hardly matters and is not worth counting


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows' folds, and the bags that are made of them. There are as many bags as folds."""

    order: Array  # the rows, fold after fold
    starts: Array  # of each fold in that order, then the number of rows
    taken: int  # bag k takes so many folds, from fold k on, wrapping round
    n_units: int  # rows, where duplicates and the rows of a group count once

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def is_large(self) -> bool:
        """Whether the rows are so many that a bag leaves out several folds."""
        return self.taken < self.count - 1

    def rows(self, fold: int) -> Array:
        return self.order[self.starts[fold] : self.starts[fold + 1]]

    def spans(self, first: int, length: int) -> Array:
        """The rows of `length` folds from `first` on, as two ranges. The second is empty unless they wrap round."""
        last = first + length
        wrapped = self.starts[max(0, last - self.count)]
        return np.array([[self.starts[first], self.starts[min(last, self.count)]], [0, wrapped]])

    def bags_without(self, fold: int) -> list[int]:
        """The bags that have not seen a fold; or, if there is only one fold, the only bag."""
        bags = [bag for bag in range(self.count) if (fold - bag) % self.count >= self.taken]
        return bags or [0]

    def variance(self, values: Array) -> Array:
        """The variance of the mean of the bags' values, which lie along the first axis.

        It is the delete-d jackknife's, since bags that share rows differ less than independent ones would.
        """
        return values.var(axis=0) * (self.taken / max(1, self.count - self.taken))


def make_folds(splitter: Splitter, seed: int) -> Folds:
    """Draw the folds. Those of a large table are not stratified, which is quicker."""
    is_large = len(splitter.keys) > _AMPLE_ROWS
    return folds_from_numbers(
        splitter, splitter.folds(_FOLDS_OF_MANY if is_large else FOLDS, seed, stratified=not is_large)
    )


def folds_from_numbers(splitter: Splitter, folds: Array) -> Folds:
    """Make the folds from each row's fold number, which is below 256. Empty folds are dropped."""
    n_rows = len(folds)
    sizes = np.bincount(folds)
    sizes = sizes[sizes > 0]
    taken = max(1, min(len(sizes) - 1, round(_AMPLE_ROWS * len(sizes) / n_rows)))
    n_units = n_rows if n_rows > _COUNTED_ROWS else len(np.unique(splitter.keys))
    return Folds(np.argsort(folds.astype(np.uint8), kind="stable"), np.append(0, sizes.cumsum()), taken, n_units)


ORDERED, CATEGORIES, PAIR = range(3)  # the kinds of term
_FEW_BINS, _BIN_ROWS = 255, 16  # a column gets more bins than the first only if each then has so many rows
_LISTED_SHARE = 0.05  # a sparse column with fewer rows than this that are not zero lists only those
_LARGEST = np.finfo(np.float64).max

# Where one term's cells and codes are, in a form that kernels can read. A sparse term has codes only for the rows that
# it lists. A pair's cell is its bin on the first axis × `width`, plus its bin on the second.
SLOT = np.dtype(
    [
        ("kind", "i8"),
        ("first", "i8"),  # its first cell among all terms' cells
        ("size", "i8"),
        ("start", "i8"),  # its codes are codes[start:stop]
        ("stop", "i8"),
        ("listed", "i8"),  # where its rows start in `members`; -1 if it has a code for every row
        ("common", "i8"),  # the bin of the rows that are not listed
        ("direction", "i8"),  # 1 if it may only rise along its first axis, -1 if it may only fall, or else 0
        ("across", "i8"),  # the same for its second axis
        ("width", "i8"),  # the bins of its second axis
        ("special", "i8"),  # the bins of special codes on its first axis, which like the last are outside any order
        ("other_special", "i8"),
        ("basis", "i8"),  # of its first axis, among `Design.bases`
        ("other_basis", "i8"),
    ]
)


class Design(NamedTuple):
    """Every row's cell in each of some terms."""

    slots: Array  # a SLOT for each term
    codes: Array
    members: Array = np.empty(0, np.uint32)  # the rows of the terms that list theirs
    # For each axis of a pair, three flat arrays: the matrix from its bins to its shapes, that matrix transposed, and
    # each shape's share of the prior variance.
    bases: Array = np.empty((0, 0, 0))

    @property
    def n_cells(self) -> int:
        return int(self.slots["size"].sum())

    def column(self, number: int, n_rows: int) -> Array:
        """Every row's bin in one term."""
        slot = self.slots[number]
        codes = self.codes[slot["start"] : slot["stop"]]
        if slot["listed"] < 0:
            return codes
        column = np.full(n_rows, slot["common"], codes.dtype)
        column[self.members[slot["listed"] :][: len(codes)]] = codes
        return column


def make_slots(sizes: Sequence[int], lengths: Sequence[int] | Array) -> Array:
    """The slots of terms with so many cells and so many codes, laid end to end."""
    slots = np.zeros(len(sizes), SLOT)
    slots["size"], slots["stop"], slots["listed"], slots["width"] = sizes, np.cumsum(lengths), -1, 1
    slots["first"], slots["start"] = np.cumsum(sizes) - sizes, slots["stop"] - lengths
    return slots


class BinnedTerms(NamedTuple):
    axes: list[Axis]
    design: Design
    extents: list[Array]  # for each feature, the `low` and the `high` value in each of its bins


def bin_terms(
    X: Matrix, schema: Schema, special: Mapping[int, SpecialCodes], max_bins: int, order: Array, threads: ThreadPool
) -> BinnedTerms:
    """Bin every feature, and make the design with the rows in this `order`.

    Numbers get bins of about equal rows, and each category gets its own. Ordered categories are cut by their codes, as
    numbers are, so a bin is a run of neighbours and a category without rows scores as a neighbour does.
    """
    max_bins = min(max_bins, max(_FEW_BINS, len(order) // _BIN_ROWS))
    apart = {j: _cut_without_codes(X, j, codes, max_bins, threads) for j, codes in special.items()}
    return (_from_sparse if is_sparse(X) else _from_dense)(X, schema, apart, max_bins, order, threads)


def make_design(axes: Sequence[Axis], codes: Array, lengths: Sequence[int] | Array) -> Design:
    slots = make_slots([axis.size for axis in axes], lengths)
    slots["kind"] = [ORDERED if axis.groups is None else CATEGORIES for axis in axes]
    slots["special"] = [len(axis.special) for axis in axes]
    return Design(slots, codes.ravel())


class _Cut(NamedTuple):
    """One feature's entries in `BinnedTerms`."""

    axis: Axis
    extents: Array


def _cut_of_numbers(j: int, bins: Array, special: SpecialCodes = ()) -> _Cut:
    edges = np.maximum(bins["edge"][:-1], -_LARGEST)  # a file cannot hold an infinite one
    return _Cut(Axis(j, edges, special=special), bins)


def _cut_without_codes(X: Matrix, j: int, special: SpecialCodes, max_bins: int, threads: ThreadPool) -> _Cut:
    """A column's bins, with edges that are placed by its ordinary values alone."""
    ordinary = Axis(j, np.empty(0), special=special).ordinary_values(feature_values(X, j))
    columns, bins = binning.cut_dense(ordinary[:, None], np.zeros(1, bool), max_bins, threads)
    return _cut_of_numbers(j, bins[: columns["bins"][0]], special)


def _cuts(schema: Schema, apart: Mapping[int, _Cut], columns: Array, bins: Array) -> tuple[list[Axis], list[Array]]:
    """The axes and extents of all the features: those that were cut `apart`, and the others from their `bins`."""
    cuts = []
    for j, (first, count) in enumerate(columns[["first", "bins"]][:-1].tolist()):
        own = bins[first : first + count]
        if j in schema.categories and j not in schema.ordered:
            cuts.append(_Cut(Axis(j, groups=np.arange(len(schema.categories[j]))), own))
        else:
            cuts.append(apart.get(j) or _cut_of_numbers(j, own))
    return [cut.axis for cut in cuts], [cut.extents for cut in cuts]


def _from_dense(
    X: Array, schema: Schema, apart: Mapping[int, _Cut], max_bins: int, order: Array, threads: ThreadPool
) -> BinnedTerms:
    columns, bins = binning.cut_dense(X, np.zeros(X.shape[1], bool), max_bins, threads)
    columns["bins"][:-1] = np.maximum(columns["bins"][:-1], 1)  # so that a wholly missing column falls in its last bin
    axes, extents = _cuts(schema, apart, columns, bins)
    codes = binning.encode(raw_view(X), X.shape, columns, bins, threads).astype(np.uint16, copy=False)

    def arrange(worker: int) -> None:
        for j in range(*threads.share(len(axes), worker)):
            own = axes[j].bins(X[:, j]) if j in apart or axes[j].groups is not None else codes[j]
            codes[j, : len(order)] = own.take(order)

    threads.run(arrange)
    design = make_design(axes, codes, [codes.shape[1]] * len(axes))
    design.slots["stop"] = design.slots["start"] + len(order)  # the rest is padding
    return BinnedTerms(axes, design, extents)


def _from_sparse(
    X: Matrix, schema: Schema, apart: Mapping[int, _Cut], max_bins: int, order: Array, threads: ThreadPool
) -> BinnedTerms:
    table = binning.bin_matrix(X, schema.unordered, max_bins, threads).table
    (axes, extents), n_rows = _cuts(schema, apart, table.columns, table.bins), len(order)
    by_column = X[order].tocsc()
    by_column.eliminate_zeros()
    stored = np.diff(by_column.indptr)
    listed = (stored < _LISTED_SHARE * n_rows) & ~schema.categorical
    listed[0] = False  # a term that lists its rows cannot move the base, so one must not
    lengths = np.where(listed, stored, n_rows)
    design = make_design(axes, np.empty(lengths.sum(), np.uint16), lengths)
    design.slots["listed"] = np.where(listed, by_column.indptr[:-1], -1)
    for j, (axis, slot) in enumerate(zip(axes, design.slots, strict=True)):
        part, out = slice(*by_column.indptr[j : j + 2]), design.codes[slot["start"] : slot["stop"]]
        found = axis.bins(np.append(by_column.data[part], 0))  # the last is the bin of zero
        out[:] = slot["common"] = found[-1]
        if listed[j]:
            out[:] = found[:-1]
        else:
            out[by_column.indices[part]] = found[:-1]
    design = design._replace(members=by_column.indices.astype(np.uint32))
    return BinnedTerms(axes, design, extents)
