"""Which worker trains on which partition."""

import numpy as np

from stumpwise.backends.dask.partitions import place


def test_only_what_evens_the_load_is_moved():
    assert place([5] * 6, [["a"]] * 4 + [["b"]] * 2) == {"a": [1, 2, 3], "b": [4, 5, 0]}
    assert place([9, 1, 0, -1], [["a"], ["b"], ["c"], ["c"]]) == {"a": [0, 2], "b": [1]}


def test_each_partition_is_placed_once_and_loads_differ_by_at_most_one():
    random = np.random.default_rng(0)
    for _ in range(50):
        sizes = random.integers(1, 100, random.integers(1, 30)).tolist()
        homes = place(sizes, random.choice(list("aaabc"), (len(sizes), 1)).tolist())
        assert sorted(sum(homes.values(), [])) == list(range(len(sizes)))
        loads = [sum(sizes[number] for number in own) for own in homes.values()]
        assert min(loads) > 0 and max(loads) - min(loads) <= max(sizes)
