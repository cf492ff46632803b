"""Where each worker's best gains are, so that nobody need look through them all again."""

import numpy as np

from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.gains import greatest
from stumpwise.tree.layout import (
    TINY,
)

TURN = 32  # steps that are tested at once
_NOWHERE = 2**31 - 1


@inline
def clear(peak: Record) -> None:
    peak.edge, peak.bound, peak.inside, peak.first, peak.stop = -1.0, -1.0, -1.0, _NOWHERE, 0


@inline
def any_from(gains: Array, least: float) -> bool:
    count = 0
    for t in range(len(gains)):
        count += gains[t] >= least
    return count > 0


@inner
def next_from(gains: Array, bounds: Array, least: float, t: int) -> int:
    """The first step from t on whose gain or bound is this great, or the end. `bounds` may be empty."""
    while t < len(gains):
        stop = min(t + TURN, len(gains))
        if any_from(gains[t:stop], least) or (len(bounds) and any_from(bounds[t:stop], least)):
            while gains[np.uint64(t)] < least and not (len(bounds) and bounds[np.uint64(t)] >= least):
                t += 1
            return t
        t = stop
    return t


@inline
def note_block(peak: Record, best: float, start: int, gains: Array, bounds: Array) -> None:
    """Take in the steps from `start` on, whose best gain that is."""
    top = greatest(bounds)
    if best > max(peak.edge, peak.bound) + 2 * TINY:
        peak.first = _NOWHERE
    peak.edge, peak.bound = max(peak.edge, best), max(peak.bound, top)
    least = max(peak.edge, 0.0) - 2 * TINY
    if max(best, top) < least:
        return
    stop = len(gains)
    while not (
        any_from(gains[max(stop - TURN, 0) : stop], least) or any_from(bounds[max(stop - TURN, 0) : stop], least)
    ):
        stop -= TURN
    peak.stop = start + stop
    if peak.first == _NOWHERE:
        peak.first = start + next_from(gains, bounds, least, 0)


@inline
def best_gains(peaks: Array, b: int) -> tuple[float, float]:
    """At an edge, and inside a bin."""
    edge = inside = -1.0
    for worker in range(len(peaks)):
        edge, inside = max(edge, peaks[worker, b].edge), max(inside, peaks[worker, b].inside)
    return edge, inside


@inline
def promising(peaks: Array, b: int, least: float, with_edges: bool) -> tuple[int, int]:
    """A range of steps that holds every bound that is this great, and perhaps every such gain."""
    first, stop = _NOWHERE, 0
    for worker in range(len(peaks)):
        peak = peaks[worker, b]
        if peak.bound >= least or (with_edges and peak.edge >= least):
            first, stop = min(first, peak.first), max(stop, peak.stop)
    return first, stop
