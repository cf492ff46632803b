"""Which rows are duplicates, and which are held out."""

import numpy as np
import pytest
import synthetic_tables
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from stumpwise.data.splitter import Splitter, find_duplicates, periods, row_hashes, rows_never_tie


def splitter(X, y, groups=None):
    return Splitter.of(find_duplicates(X, y).keys, y.astype(np.uint16), groups)


def parted(X, y):
    """The share of the repeats that may be parted from their like."""
    kinds = len(np.unique(row_hashes(X)))
    return (len(set(find_duplicates(X, y).keys)) - kinds) / (len(y) - kinds)


def test_a_rows_hash_depends_on_its_values_alone():
    X = synthetic_tables.rows(0)[0].astype(np.float32)
    hashes = row_hashes(X)
    assert len(set(hashes)) == len(X)
    for same in (X.astype(float), np.asfortranarray(X), csr_array(X), np.where(X == 0, np.float32(-0.0), X)):
        assert_array_equal(row_hashes(same), hashes)
    assert not np.isin(row_hashes(X[:, ::-1].copy()), hashes).any()


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("stratified", [True, False])
def test_duplicates_go_where_one_row_would(stratified, layout):
    X, y, _ = synthetic_tables.rows(0, classes=3)
    rows = np.random.default_rng(0).permutation(np.arange(300).repeat(1 + np.arange(300) % 6))
    found = splitter(layout(X[rows]), y[rows]).folds(5, 1, stratified)
    assert_array_equal(found, splitter(X, y).folds(5, 1, stratified)[rows])


@pytest.mark.parametrize("repeats", [2, 5, 50, 1000])
@pytest.mark.parametrize("relabelled", [0, 0.04, 0.5])
def test_duplicates_stay_together_whatever_their_number_and_targets(repeats, relabelled):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(80, 4)).repeat(repeats, axis=0), random.integers(2, size=80).repeat(repeats)
    assert parted(X, y ^ (random.random(len(y)) < relabelled)) == 0


def test_rows_that_repeat_by_nature_are_parted():
    random = np.random.default_rng(0)
    y = random.integers(2, size=2000)
    assert parted(random.integers(0, 3, (2000, 4)).astype(float), y) == 1
    lent = random.integers(1, 9, 2000) * 100.0
    assert parted(np.column_stack([lent, lent * random.integers(1, 4, 2000) / 4]), y) == 1
    shops = np.column_stack([np.arange(40), random.normal(size=(40, 3))])
    assert parted(shops[random.integers(40, size=2000)], y) > 0.8


def test_the_share_that_is_parted_falls_smoothly_as_codes_get_finer():
    random = np.random.default_rng(0)
    y = random.integers(2, size=3000)
    shares = [parted(random.integers(0, levels, (1000, 3)).repeat(3, axis=0) * 1.0, y) for levels in range(4, 30)]
    assert shares[0] == 1 and shares[-1] < 0.02
    assert np.abs(np.diff(shares)).max() < 0.3


def test_a_table_of_counts_becomes_its_cases_but_weighted_measurements_do_not():
    random = np.random.default_rng(0)
    X, y, counts = np.arange(20.0).repeat(2)[:, None], np.tile([0, 1], 20), random.integers(2, 90, 40) * 1.0
    keys, repeats = find_duplicates(X, y, counts)
    assert_array_equal(repeats, counts)
    assert len(set(keys)) == counts.sum()
    assert find_duplicates(random.normal(size=(40, 3)), y, counts).repeats is None


@pytest.mark.parametrize("seed", range(10))
def test_weights_on_ordinary_rows_are_not_counts(seed):
    random = np.random.default_rng(seed)
    survey, weights = random.integers(8, size=(100, 3)) * 1.0, random.integers(1000, 90_000, 100) * 1.0
    assert find_duplicates(survey, random.integers(2, size=100), weights).repeats is None
    grid = np.indices((10, 10)).reshape(2, -1).T * 1.0
    for X in (grid, grid[:, :1]):  # means of groups, and a panel
        assert find_duplicates(X, random.normal(size=100), weights).repeats is None


def test_a_row_of_zeros_that_fills_the_table_is_parted_but_a_few_oversampled_rows_are_not():
    X, y, _ = synthetic_tables.rows(0, 600)
    rows = np.append(np.arange(600), np.arange(3).repeat(200))
    assert parted(X[rows], y[rows]) == 0
    X[:200] = 0
    assert parted(X, y) == 1


def test_a_serial_number_does_not_part_duplicates():
    random = np.random.default_rng(0)
    X = np.column_stack([random.permutation(400), random.normal(size=(400, 5))]).repeat(20, axis=0)
    assert parted(X, random.integers(2, size=400).repeat(20)) == 0


def test_only_fine_measurements_are_never_alike():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 5))
    assert rows_never_tie(X) and rows_never_tie(csr_array(X))
    assert not rows_never_tie(X[:, :1]) and not rows_never_tie(np.unique(X.round(), axis=0))
    assert not rows_never_tie(np.vstack([X, X[:1]]))


def test_groups_and_duplicates_are_joined():
    X, y, _ = synthetic_tables.rows(0, 60)
    X[2], y[2] = X[1], y[1]
    keys = splitter(X, y, np.arange(60) // 2).keys
    assert len(set(keys[:4])) == 1 and len(set(keys)) == 29


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_held_out_in_proportion_and_keeps_a_row(seed):
    y = np.repeat([0, 1, 2, 3], [200, 80, 19, 1])
    _, held = splitter(synthetic_tables.rows(seed)[0], y).hold_out(0.25, seed)
    assert np.bincount(y[held], minlength=4).tolist() == [50, 20, 5, 0]


def test_duplicates_are_held_out_together_and_counted_as_rows():
    X, y, _ = synthetic_tables.rows(0)
    rows = np.arange(300).repeat(np.where(np.arange(300) % 10, 1, 12))
    training, held = splitter(X[rows], y[rows]).hold_out(0.2, 0)
    assert not set(rows[held]) & set(rows[training])
    assert np.bincount(y[rows[held]]) == pytest.approx(0.2 * np.bincount(y[rows]), abs=6.5)


def test_two_columns_of_many_categories_show_duplicates():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 400, (500, 2)).astype(float).repeat(4, axis=0), random.integers(0, 2, 500).repeat(4)
    assert parted(X, y) < 0.01


@pytest.mark.parametrize("seed", range(30))
def test_forward_splits_never_look_ahead_or_part_a_tie_or_a_key(seed):
    random = np.random.default_rng(seed)
    n_rows, count = random.integers(2, 200), random.integers(1, 7)
    times = random.geometric(random.uniform(0.02, 0.9), n_rows)
    shares = np.arange(1, count + 1) / (count + 1)
    found = Splitter.of(np.arange(n_rows), times, times=times).forward(list(shares))
    assert len(found) == min(count, len(set(times)) - 1)
    for training, held in found:
        assert set(training) == set(np.flatnonzero(times < times[held].min()))
        assert set(held) == set(np.flatnonzero(np.isin(times, times[held])))
    keys = random.integers(n_rows, size=n_rows)
    for training, held in Splitter.of(keys, times, times=times).forward(list(shares)):
        assert not set(keys[training]) & set(keys[held])


def test_periods_of_distinct_times_are_the_shares():
    assert np.bincount(periods(np.arange(100)[::-1], [0.55, 0.8])).tolist() == [55, 25, 20]
