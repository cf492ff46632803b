import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stumpwise.data.quantiles import group_quantiles


@pytest.mark.parametrize("seed", range(20))
def test_each_groups_quantile_is_numpys(seed):
    random = np.random.default_rng(seed)
    n, level = random.integers(1, 400), random.choice([0.05, 0.5, 0.95, random.random()])
    values = np.round(random.normal(size=n), seed % 4)
    values = np.sort(values) if seed % 5 == 0 else values
    weights, groups = random.uniform(0.1, 3, n), random.integers(0, 7, n).astype(np.int32)
    expected = [
        np.quantile(values[own], level, weights=weights[own], method="inverted_cdf") if own.any() else 0
        for own in groups == np.arange(8)[:, None]
    ]
    assert_array_equal(group_quantiles(values, weights, groups, 8, level, np.empty((4, n))), expected)
