"""Random choices of rows."""

import numpy as np

from stumpwise.runtime.intrinsics import prefetch
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.types import Array

_AHEAD = 32  # draws; enough to hide a trip to memory
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def _mix(state: np.uint64) -> np.uint64:
    """SplitMix64's finaliser (Steele, Lea and Flood 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def uniform(seed: int, stream: int, index: int) -> float:
    """A number in [0, 1) that depends on these three alone, so that rows can be drawn anywhere and in any order."""
    start = _mix(_mix(np.uint64(seed) + _GOLDEN) + np.int64(stream).view(np.uint64))
    return np.int64(_mix(start + np.uint64(index) * _GOLDEN) >> np.uint64(11)) * 2.0**-53


@kernel
def fill_uniform(seed: int, stream: int, out: Array) -> None:
    for index in range(len(out)):
        out[index] = uniform(seed, stream, index)


@kernel
def draw_rows(weights: Array, uniforms: Array, cumulative: Array, guide: Array, out: Array, copies: Array) -> None:
    """The rows that numpy's legacy `choice` draws from these uniforms, found from a guide table and not by search.

    `copies` gets how often each row was drawn.
    """
    n, total = len(weights), 0.0
    for row in range(n):
        total += weights[row]
        cumulative[row], guide[row + 1], copies[row] = total, 0, 0.0
    guide[0] = guide[n + 1] = 0
    for row in range(n):
        cumulative[row] /= total
        guide[np.uint64(cumulative[row] * n) + np.uint64(1)] = row + 1
    for k in range(1, n + 1):
        guide[k] = max(guide[k], guide[k - 1])
    for k in range(len(out)):
        prefetch(guide, np.uint64(uniforms[np.uint64(min(k + 2 * _AHEAD, len(out) - 1))] * n))
        later = guide[np.uint64(uniforms[np.uint64(min(k + _AHEAD, len(out) - 1))] * n)]
        prefetch(cumulative, later)
        prefetch(copies, later)
        at = np.uint64(guide[np.uint64(uniforms[k] * n)])
        at += np.uint64(cumulative[at] <= uniforms[k])  # most draws end within two steps, taken without a branch
        at += np.uint64(cumulative[at] <= uniforms[k])
        while cumulative[at] <= uniforms[k]:
            at += np.uint64(1)
        out[k] = at
        copies[at] += 1.0
