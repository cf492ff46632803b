"""Which rows are copies, and which are held out."""

import made_up
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from stumpwise.core.copies import row_keys
from stumpwise.core.dataset import Dataset
from stumpwise.core.hashing import row_hashes
from stumpwise.core.splits import forward_splits, hashed_folds, hold_out, periods, stratified_folds

NONE = np.empty(0, int)


def keyed(X, y, groups=None, uncounted=NONE):
    return Dataset(X, y.astype(np.uint16), np.ones(len(y)), row_keys(X, y, uncounted, groups))


def test_a_rows_hash_depends_on_its_values_alone():
    X = made_up.rows(0)[0].astype(np.float32)
    hashes = row_hashes(X)
    assert len(set(hashes)) == len(X)
    for same in (X.astype(float), np.asfortranarray(X), csr_array(X), np.where(X == 0, np.float32(-0.0), X)):
        assert_array_equal(row_hashes(same), hashes)
    assert not np.isin(row_hashes(X[:, ::-1].copy()), hashes).any()


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("split", [lambda d: stratified_folds(d, 5, 1), lambda d: hashed_folds(d, 4, 1)])
def test_copies_go_where_one_row_would(split, layout):
    X, y, _ = made_up.rows(0, classes=3)
    rows = np.random.default_rng(0).permutation(np.arange(300).repeat(1 + np.arange(300) % 6))
    assert_array_equal(split(keyed(layout(X[rows]), y[rows])), split(keyed(X, y))[rows])


def test_rows_that_are_alike_by_chance_are_no_copies():
    random = np.random.default_rng(0)
    few_values = random.integers(0, 3, (500, 4)).astype(float)
    assert len(set(keyed(few_values, few_values[:, 0]).keys)) == 500
    places = random.normal(size=(80, 4))[codes := random.integers(0, 80, 500)]
    assert len(set(keyed(places, random.integers(0, 2, 500)).keys)) == 500  # their answers differ
    assert len(set(keyed(places, codes % 2, uncounted=np.arange(4)).keys)) == 500
    assert len(set(keyed(places, codes % 2).keys)) == len(set(codes))


def test_a_kind_of_row_that_fills_the_table_is_no_copy():
    X, y, _ = made_up.rows(0, 600)
    X[:200], y[:200] = np.nan, 0
    assert len(set(keyed(X, y).keys)) == 600


def test_groups_and_copies_are_joined():
    X, y, _ = made_up.rows(0, 60)
    X[2], y[2] = X[1], y[1]
    keys = keyed(X, y, np.arange(60) // 2).keys
    assert len(set(keys[:4])) == 1 and len(set(keys)) == 29


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_held_out_in_proportion_and_keeps_a_row(seed):
    y = np.repeat([0, 1, 2, 3], [200, 80, 19, 1])
    held = hold_out(keyed(made_up.rows(seed)[0], y), 0.25, seed)
    assert np.bincount(y, held).tolist() == [50, 20, 5, 0]


def test_copies_are_held_out_together_and_counted_as_rows():
    X, y, _ = made_up.rows(0)
    rows = np.arange(300).repeat(np.where(np.arange(300) % 10, 1, 12))
    held = hold_out(keyed(X[rows], y[rows]), 0.2, 0)
    assert not set(rows[held]) & set(rows[~held])
    assert np.bincount(y[rows], held) == pytest.approx(0.2 * np.bincount(y[rows]), abs=6.5)


def test_two_columns_of_many_categories_show_copies():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 400, (500, 2)).astype(float).repeat(4, axis=0), random.integers(0, 2, 500).repeat(4)
    assert len(set(keyed(X, y, uncounted=np.arange(2)).keys)) == len(np.unique(X, axis=0))


@pytest.mark.parametrize("seed", range(30))
def test_forward_splits_never_look_ahead_or_part_a_tie_or_a_key(seed):
    random = np.random.default_rng(seed)
    n_rows, count = random.integers(2, 200), random.integers(1, 7)
    times = random.geometric(random.uniform(0.02, 0.9), n_rows)
    shares = np.arange(1, count + 1) / (count + 1)
    data = Dataset(times[:, None], times, np.ones(n_rows), np.arange(n_rows))
    found = forward_splits(data, times, list(shares))
    assert len(found) == min(count, len(set(times)) - 1)
    for training, held in found:
        assert set(training) == set(np.flatnonzero(times < times[held].min()))
        assert set(held) == set(np.flatnonzero(np.isin(times, times[held])))
    keys = random.integers(n_rows, size=n_rows)
    for training, held in forward_splits(data._replace(keys=keys), times, list(shares)):
        assert not set(keys[training]) & set(keys[held])


def test_periods_of_distinct_times_are_the_shares():
    assert np.bincount(periods(np.arange(100)[::-1], [0.55, 0.8])).tolist() == [55, 25, 20]
