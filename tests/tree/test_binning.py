import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tree.engine import LAYOUTS, binned_as, codes_of, make_matrix, own_bins

from stumpwise.tree.structs import LAST_OF_VALUE, ROW


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("max_bins", [None, 8, 400])
def test_each_bin_describes_the_values_between_its_edges(layout, max_bins):
    X = make_matrix(3000, layout)
    table = binned_as(X, layout, max_bins).table
    codes = codes_of(X, table)
    assert_array_equal(table.columns["missing"][:-1], np.isnan(X).sum(axis=0))
    for j in range(X.shape[1]):
        bins = own_bins(table, j)
        values = [X[codes[:, j] == code, j] for code in range(len(bins))]
        assert_array_equal(bins["rows"], [len(own) for own in values])
        assert_array_equal(bins["low"], [own.min() for own in values])
        assert_array_equal(bins["high"], [own.max() for own in values])
        assert_allclose(bins["edge"], np.append(bins["high"][:-1] / 2 + bins["low"][1:] / 2, np.inf), rtol=2**-22)
        assert len(bins) <= (max_bins or 255)


@pytest.mark.parametrize("n_rows", [1, 70, 3000, 30_000], ids=["one", "few", "guided", "sampled"])
@pytest.mark.parametrize("max_bins", [None, 8, 400])
@pytest.mark.parametrize("dtype, order", [("f8", "C"), ("f4", "F")])
def test_codes_are_those_of_a_binary_search(n_rows, max_bins, dtype, order):
    X = make_matrix(n_rows).astype(dtype, order=order)
    X[1:3, 0] = [np.inf, -np.inf][: n_rows - 1]
    table = binned_as(X, "dense", max_bins).table
    assert_array_equal(table.codes[:, :n_rows].T, codes_of(X, table))


def test_few_values_and_all_categories_get_a_bin_each():
    X = make_matrix(3000)
    assert_array_equal(own_bins(binned_as(X, "dense", 32).table, 1)["low"], np.unique(X[:, 1]))
    assert_array_equal(own_bins(binned_as(X, "dense", 2).table, 4)["low"], np.arange(7))


def test_a_limited_number_of_bins_share_the_rows_evenly():
    assert_array_equal(own_bins(binned_as(make_matrix(3000), "dense", 10).table, 0)["rows"], [300] * 10)


def test_neighbouring_floats_are_told_apart():
    X = make_matrix(4)
    X[:, 0] = 1 + np.arange(4) * np.finfo(float).eps
    assert_array_equal(binned_as(X, "dense", 4).table.codes[0, :4], np.arange(4))


def test_a_sparse_bin_lists_its_rows_in_order_of_value():
    X = make_matrix(3000, "sparse")
    table = binned_as(X, "sparse").table
    codes = codes_of(X, table)
    for j, column in enumerate(table.columns[:-1]):
        for code in set(range(column["bins"])) - {column["common"]}:
            cell = column["first"] + code
            members = table.members[table.member_start[cell] :][: table.bins["rows"][cell]]
            rows = np.flatnonzero(codes[:, j] == code)
            rows = rows[np.argsort(X[rows, j], kind="stable")]
            assert_array_equal(members & ROW, rows)
            assert_array_equal(members >= LAST_OF_VALUE, np.diff(X[rows, j], append=np.inf) > 0)


@pytest.mark.parametrize("n_workers", [1, 3])
def test_dense_panels_hold_the_codes_by_row(n_workers):
    X = make_matrix(3000)
    binned = binned_as(X, "dense", n_workers=n_workers)
    parts = [
        codes[: len(X), :width] for codes, width in zip(binned.panels.codes, np.diff(binned.panels.first), strict=True)
    ]
    assert_array_equal(np.hstack(parts), codes_of(X, binned.table))


@pytest.mark.parametrize("layout", ["mostly zero", "sparse"])
@pytest.mark.parametrize("n_workers", [1, 3])
def test_listed_panels_hold_each_rows_uncommon_bins(layout, n_workers):
    X = make_matrix(300, layout)
    binned = binned_as(X, layout, n_workers=n_workers)
    columns, panels = binned.table.columns[:-1], binned.panels
    for row, codes in enumerate(codes_of(X, binned.table)):
        listed = np.concatenate([panels.cells[starts[row] : starts[row + 1]] for starts in panels.indptr])
        assert_array_equal(listed, (columns["first"] + codes)[codes != columns["common"]])
