from itertools import combinations, pairwise

import numpy as np
import pytest

from stumpwise.additive import bin_labels, fit_card
from stumpwise.additive.fit_card import BinnedColumn, Limits, binnings
from stumpwise.data.schema import Schema
from stumpwise.models.terms import Axis, Term


@pytest.mark.parametrize("seed", range(10))
def test_the_bins_are_the_best_of_all_that_are_large_enough(seed):
    random = np.random.default_rng(seed)
    targets, weights, sizes = random.normal(size=9), random.random(9), random.dirichlet(np.ones(9))
    cells = Term((Axis(0, np.arange(7.0)),), targets, targets, sizes, sizes)
    found = binnings(targets, weights, BinnedColumn(cells, np.empty(0), 0), Limits(50, 4, 0.1))
    for n_bins in range(2, 5):
        errors = _errors(targets, weights, sizes, n_bins)
        assert (n_bins < len(found)) == bool(errors)
        if errors:
            assert weights @ np.square(targets - found[n_bins].values) == pytest.approx(min(errors))


def _errors(targets, weights, sizes, n_bins):
    def error(part):
        return weights[part] @ np.square(targets[part] - np.average(targets[part], weights=weights[part]))

    ways = [[slice(*ends) for ends in pairwise([0, *cuts, 8])] for cuts in combinations(range(1, 8), n_bins - 1)]
    return [sum(map(error, parts)) for parts in ways if all(sizes[part].sum() >= 0.1 for part in parts)]


@pytest.mark.parametrize(
    ("values", "kind", "first_bin"),
    [
        ([0, 1], "number", "<= 0"),
        ([0.2871, 0.3342], "number", "<= 0.3"),
        ([-5321, -4712], "number", "<= -5000"),
        ([1298, 1300], "number", "< 1300"),
        ([1e-9, 3.5e-9, np.inf], "number", "<= 2e-09"),
        ([1.5e9, 1.52e9], "datetime", "< 2018-01-01"),
        ([2.6 * 86400, 3.4 * 86400], "duration", "<= 3 days"),
    ],
)
def test_a_threshold_is_the_roundest_that_parts_the_values_and_reads_back_exactly(values, kind, first_bin):
    (edge,) = edges = fit_card.candidates(np.array(values, float), kind)
    assert values[0] <= edge < values[1]
    schema = Schema(1, times={} if kind == "number" else {0: kind})
    assert bin_labels.format_bins(Axis(0, edges), schema)[0] == first_bin
    assert bin_labels.parse_range(first_bin) == (-np.inf, edge, {kind})
