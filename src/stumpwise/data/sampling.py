"""Which rows and seeds each round of boosting gets: subsampling, balanced sampling and resampling by weight.

The random numbers for rows are hashes of the seed, the round and the row (`uniform`). They keep no state, so they do
not depend on the order of the work. Rows that are held out of training altogether are drawn in `splitter`.

A subsample favours the rows that matter. Each is kept with the chance

    p = min(1, factor × size)

and then weighs 1 / p times as much, so that every sum is right on average. The factor makes the chances add up to the
share that was asked for. Under exponential loss a row's size is its weight w, which is AdaBoost's own idea. For a tree
that is fitted to targets z, it is w (|z| + floor): about its gradient, which gives the sums their least variance
(Ibragimov and Gusev 2019). The floor keeps the sums of w itself steady.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stumpwise.runtime.intrinsics import prefetch
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

_AHEAD = 32  # `draw_rows` prefetches so many draws ahead, to hide a trip to memory
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's step: 2⁶⁴ over the golden ratio
_PROBES = 4096  # rows from which a subsample's factor is found. Its size is then right to about 2%
_FLOOR = 0.3  # of the mean of |z|
_TILE = 1024  # rows whose draws stay in the fastest cache
_NO_TARGETS = np.empty(0)

SEED_LIMIT = 2**31 - 1


class Sample(NamedTuple):
    """The rows that one learner sees."""

    rows: Array  # distinct and ascending
    copies: Array | None = None  # when drawn with replacement: how often each row of the matrix was
    drawn: Array | None = None  # and the rows in the order drawn
    share: float | None = None  # when drawn by size: the share of all rows that was asked for


@dataclass
class Sampler:
    """Gives each round its seeds and its rows.

    A round keeps a share `chance` of the rows, by their size. If it differs by row, or with `resample`, it is instead
    each row's own chance. With `resample`, the round then draws as many rows as it kept, with replacement and by
    weight. If it keeps all rows (`thins` is false) and draws none, `samples` is false.
    """

    random: np.random.RandomState
    n_seeds: int
    chance: float | Array = 1.0
    resample: bool = False
    legacy_draws: int = 0  # AdaBoost.R2 draws this many rows from `random` itself, exactly as scikit-learn does
    threads: ThreadPool = field(default_factory=lambda: ThreadPool(1))

    def __post_init__(self) -> None:
        self.thins = isinstance(self.chance, np.ndarray) or self.chance < 1
        self.samples = self.thins or self.resample
        self._seed = self.random.randint(SEED_LIMIT) if self.samples and not self.legacy_draws else 0
        self._seeds: list[int] = []
        self._space: tuple[Array, ...] = ()

    def seeds(self, attempt: int = 0) -> list[int]:
        """The learner's seeds for the next round, or for another attempt at this one."""
        if attempt:
            return [(seed + attempt) % SEED_LIMIT for seed in self._seeds]
        self._seeds = [int(self.random.randint(SEED_LIMIT)) for _ in range(self.n_seeds)]
        return self._seeds

    def skip_round(self) -> None:
        """Use up one round's random numbers, so that a continued fit draws what an uninterrupted one would."""
        self.seeds()
        self.random.random_sample(self.legacy_draws)

    def draw(
        self, weights: Array, number: int, attempt: int = 0, targets: Array = _NO_TARGETS
    ) -> tuple[Array, Sample | None]:
        """The weights and rows to fit round `number` on, with None for all rows. The next draw may overwrite them.

        There is a weight for each row, or for each row and label. `targets` are residuals, if the tree has those.
        """
        if not self.samples:
            return weights, None
        n = len(weights)
        stream = 2 * (number + (attempt << 32))  # each attempt has two streams: one to keep rows, and one to draw them
        if self.legacy_draws:
            return self._resample(weights, self.random.random_sample(self.legacy_draws))
        if not (self.resample or isinstance(self.chance, np.ndarray)):
            return self._draw_by_size(weights, targets, self.chance, stream)
        kept = uniforms(self._seed, stream, n) < self.chance if self.thins else np.ones(n, bool)
        if not kept.any():
            return weights, None
        if isinstance(self.chance, np.ndarray):
            weights = (weights.T / self.chance).T  # each class keeps its share of the weight
        if self.resample:
            return self._resample((weights.T * kept).T, uniforms(self._seed, stream + 1, int(kept.sum())))
        return weights, Sample(kept.nonzero()[0])

    def _draw_by_size(self, weights: Array, targets: Array, share: float, stream: int) -> tuple[Array, Sample | None]:
        n, totals = len(weights), weights if weights.ndim == 1 else weights.sum(axis=1)
        self._space = self._space or (np.zeros(n), np.empty(n, np.uint32), np.empty(min(n, _PROBES)))
        fitted, rows, probes = self._space
        factor, floor = _plan_draw(totals, targets, share, self._seed, stream + 1, probes)
        parts = [rows[:0]] * self.threads.size

        def keep(worker: int, start: int, stop: int) -> None:
            end = _keep_rows(totals, targets, factor, floor, self._seed, stream, start, stop, rows, fitted)
            parts[worker] = rows[start:end]

        self.threads.over_parts(n, keep)
        if not len(kept := np.concatenate(parts)):
            return weights, None
        if weights.ndim == 2:
            by_label = weights.copy()
            by_label[kept] *= (fitted[kept] / totals[kept])[:, None]
            return by_label, Sample(kept, share=share)
        return fitted, Sample(kept, share=share)

    def _resample(self, weights: Array, chances: Array) -> tuple[Array, Sample]:
        """Draw a row for each of the uniforms in `chances`. A row's weight becomes the times that it was drawn."""
        n, totals = len(weights), weights if weights.ndim == 1 else weights.sum(axis=1)
        drawn, copies = np.empty(len(chances), np.uint32), np.empty(n)
        self._space = self._space or (np.empty(n), np.empty(n + 2, np.uint32))
        draw_rows(totals, chances, *self._space, drawn, copies)
        fitted = copies if weights.ndim == 1 else weights * (copies / np.maximum(totals, 1e-300))[:, None]
        return fitted, Sample((copies > 0).nonzero()[0], copies, drawn)


# Random numbers and draws


def uniforms(seed: int, stream: int, count: int) -> Array:
    out = np.empty(count)
    fill_uniform(seed, stream, out)
    return out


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


@inline
def _size(weights: Array, targets: Array, floor: float, row: int) -> float:
    return weights[row] * (abs(targets[row]) + floor) if len(targets) else weights[row]


@inline
def _probed_row(n_rows: int, n_probes: int, seed: int, stream: int, k: int) -> int:
    """A row at random from the k-th stretch, since evenly spaced rows could fall in step with periodic data."""
    start, stop = k * n_rows // n_probes, (k + 1) * n_rows // n_probes
    return start + int(uniform(seed, stream, k) * (stop - start))


@kernel
def _plan_draw(
    weights: Array, targets: Array, share: float, seed: int, stream: int, sizes: Array
) -> tuple[float, float]:
    """The factor and the floor that keep this share of the rows, as some of them show. `sizes` is work space.

    The sum of the chances is concave in the factor, so Newton's method rises to the answer from below.
    """
    weight = gradient = 0.0
    for k in range(len(sizes) if len(targets) else 0):
        row = _probed_row(len(weights), len(sizes), seed, stream, k)
        weight, gradient = weight + weights[row], gradient + _size(weights, targets, 0.0, row)
    floor = _FLOOR * gradient / weight if gradient > 0 else 1.0
    for k in range(len(sizes)):
        sizes[k] = _size(weights, targets, floor, _probed_row(len(weights), len(sizes), seed, stream, k))
    wanted, factor = share * len(sizes), 0.0
    while True:
        certain, rest = 0, 1e-300
        for size in sizes:
            certain, rest = certain + (size * factor >= 1), rest + (size if size * factor < 1 else 0.0)
        if not certain + rest * factor < 0.99 * wanted:
            return factor, floor
        factor = (wanted - certain) / rest


@kernel
def _keep_rows(
    weights: Array, targets: Array, factor: float, floor: float, seed: int, stream: int, start: int, stop: int,
    rows: Array, fitted: Array,
) -> int:  # fmt: skip
    """List those of rows start:stop that are kept, from rows[start] on, and write their weights. Return the end."""
    end = np.uint64(start)
    for first in range(start, stop, _TILE):
        # The draws get a loop of their own, which is compiled to vector instructions.
        kept, own, own_targets = rows[first : min(stop, first + _TILE)], weights[first:], targets[first:]
        for i in range(len(kept)):
            kept[i] = uniform(seed, stream, first + i) < factor * _size(own, own_targets, floor, i)
        before = end
        for i in range(len(kept)):  # every row is written, and one that is not kept is overwritten by the next
            step, rows[end] = kept[i], first + i
            end += np.uint64(step)
        for row in rows[before:end]:
            fitted[row] = weights[row] / min(1.0, factor * _size(weights, targets, floor, row))
    return np.int64(end)  # type: ignore[return-value]


@kernel
def draw_rows(weights: Array, uniforms: Array, cumulative: Array, guide: Array, out: Array, copies: Array) -> None:
    """Draw rows with replacement, in proportion to their weights, as NumPy's legacy `choice` does from these uniforms.

    A uniform u draws the first row whose cumulative share of the weight exceeds u. In place of a binary search,
    guide[k] holds the first row whose cumulative share reaches k / n. A draw starts at guide[floor(u n)] and walks
    forward, which takes about one step on average.

    `out` gets the rows, and `copies` how often each was drawn. `cumulative` and `guide` are work space, of n and n + 2
    entries.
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
        # A draw reads the guide and then the row that it names, so the guide is fetched twice as far ahead.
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
