"""Moving made-up rows until a forest's splits divide them as they did the training rows."""

from typing import NamedTuple

import numpy as np

from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.values import in_set

SPLIT = np.dtype(
    [
        ("node", "i8"),  # counted from the forest's first, as `left` is
        ("left", "i8"),
        ("place", "i8"),  # of its feature, among the lines of `bins`
        ("last", "i8"),  # the feature's bin for missing values
        ("cut", "i8"),  # bins below this go left
        ("category_set", "i8"),
        ("missing_left", "?"),
        ("left_share", "f8"),  # of its training rows
    ],
    align=True,
)


class Rows(NamedTuple):
    bins: Array  # by feature and row
    order: Array  # a node's rows are order[starts[node]:stops[node]]
    starts: Array
    stops: Array
    draws: Array  # random whole numbers, so many that they may be used again and again


@inline
def _goes_left(code: int, split: Record, sets: Array) -> bool:
    if code == split.last or (split.category_set >= 0 and code >= 8 * sets.shape[1]):
        return split.missing_left
    return in_set(sets[split.category_set], code) if split.category_set >= 0 else code < split.cut


@inline
def _draw(draws: Array, turn: int, count: int) -> int:
    return draws[turn % len(draws)] % count


@inner
def _partition(own: Array, bins: Array, split: Record, sets: Array) -> int:
    """Put the rows that go left first, and count them."""
    n_left = 0
    for i in range(len(own)):
        if _goes_left(np.int64(bins[own[i]]), split, sets):
            own[i], own[n_left] = own[n_left], own[i]
            n_left += 1
    return n_left


@inner
def _bin_across(split: Record, sets: Array, to_left: bool, across: Array, bins: Array, draw: int) -> int:
    """For a row that is to join those `across`: the category of one of them, or else the number nearest to the cut."""
    if len(across):
        code = bins[across[draw % len(across)]]
        if split.category_set >= 0 or code == split.last:
            return code
    if split.category_set < 0:
        return split.cut - 1 if to_left else split.cut
    for k in range(split.last):
        if _goes_left((draw + k) % split.last, split, sets) == to_left:
            return (draw + k) % split.last
    return split.last


@inner
def _move(split: Record, sets: Array, to_left: bool, count: int, here: Array, across: Array, rows: Rows) -> None:
    """Send so many of the rows `here` across. Numbers nearest the cut go first, which disturbs other splits least."""
    bins, turn, n_missing = rows.bins[split.place], 7 * split.node, 0
    for i in range(len(here)):
        other = i + _draw(rows.draws, turn + i, len(here) - i)
        here[i], here[other] = here[other], here[i]
    for i in range(count):  # the first are now a fair draw, in which missing values go in proportion
        if split.category_set >= 0 or bins[here[i]] == split.last:
            here[i], here[n_missing] = here[n_missing], here[i]
            n_missing += 1
    chosen = n_missing
    while chosen < count:
        nearest = split.last if to_left else -1
        for i in range(chosen, len(here)):
            code = np.int64(bins[here[i]])
            if code != split.last:
                nearest = min(nearest, code) if to_left else max(nearest, code)
        for i in range(chosen, len(here)):
            if bins[here[i]] == nearest and chosen < count:
                here[i], here[chosen] = here[chosen], here[i]
                chosen += 1
    for i in range(count):
        bins[here[i]] = _bin_across(split, sets, to_left, across, bins, rows.draws[(3 * turn + i) % len(rows.draws)])


@kernel
def match_splits(splits: Array, sets: Array, rows: Rows) -> None:
    """One split after another. A tree's are together, parents first, and its root starts with all the rows."""
    for k in range(len(splits)):
        split = splits[k]
        start, stop = rows.starts[split.node], rows.stops[split.node]
        own, bins = rows.order[start:stop], rows.bins[split.place]
        n_left = _partition(own, bins, split, sets)
        lacking = split.left_share * len(own) - n_left
        count = np.int64(abs(lacking) + 1e-6)  # a fraction of a row is let be
        if count:
            left, right = own[:n_left], own[n_left:]
            here, across = (right, left) if lacking > 0 else (left, right)
            _move(split, sets, lacking > 0, count, here, across, rows)
            n_left = _partition(own, bins, split, sets)
        rows.starts[split.left], rows.stops[split.left] = start, start + n_left
        rows.starts[split.left + 1], rows.stops[split.left + 1] = start + n_left, stop
