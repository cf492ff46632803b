"""Boosting one stage: Gentle AdaBoost on stumps, through the same loop and engine as for tables."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.runs import Run, Trees, make_link
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Round
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import Binned, from_codes
from stumpwise.tree.forest import Tree
from stumpwise.vision import haar_kernels
from stumpwise.vision.cascade import Cascade, Stage
from stumpwise.vision.features import Catalogue, Patches, Window, check_counts
from stumpwise.vision.images import as_patches

_BINS = 32  # later stumps make up for coarse thresholds, and each bin costs as much memory as 30 patches
_BIN_BYTES = 64
_MEMORY = 3_700_000_000  # bytes: all the features of a 24 x 24 window on 10,000 patches just fit
_THREAD_FEATURES = 200  # the fewest that are worth starting a thread for


def features_that_fit(patches: Patches) -> int:
    integrals = 4 * patches.sheet.sums.nbytes  # of sums and squares, here and for setting a stage's threshold
    each = 2 * patches.padded + _BINS * _BIN_BYTES  # the engine keeps codes by column and by row
    return max(_MEMORY - integrals, _MEMORY // 10) // each


def _bin(patches: Patches, catalogue: Catalogue, numbers: Array, threads: ThreadPool) -> Binned:
    codes = np.empty((len(numbers), patches.padded), np.uint8)
    edges, counts = np.empty((len(numbers), _BINS), np.float32), np.empty((len(numbers), _BINS), np.int32)

    def encode(own: slice) -> None:
        located, space = patches.locate(catalogue.features(numbers[own])), np.empty(patches.padded, np.float32)
        haar_kernels.write_codes(patches.sheet, *located, patches.count, codes[own], edges[own], counts[own], space)

    patches.in_blocks(len(numbers), threads, encode)
    return from_codes(codes, edges, counts, patches.count, threads)


def boost_stage(
    positives: Array,
    negatives: Array,
    most_stumps: int,
    max_features: int | None,
    random: np.random.Generator,
    n_jobs: int | None,
    is_last: Callable[[Stage], bool] = lambda stump: False,
) -> Stage | None:
    """A stage whose threshold is 0, or None if no feature tells the two kinds of patches apart.

    `is_last` sees each new stump, as a stage of its own, and says whether to stop there.
    """
    patches = Patches(np.concatenate([positives, negatives]))
    catalogue, stumps = Catalogue(patches.window), []
    numbers = catalogue.draw(max_features or features_that_fit(patches), random)
    y = np.repeat(np.array([1, 0], np.uint16), [len(positives), len(negatives)])
    data = Dataset(np.broadcast_to(0, (len(y), len(numbers))), y, 1 / np.bincount(y)[y])  # of X, only the shape is read
    settings = Settings(algorithm="gentle", max_bins=_BINS)

    def after_round(latest: Round) -> str | None:
        (tree,) = latest.learners
        assert isinstance(tree, Tree)
        if len(tree.nodes) == 1:
            return "no_better_than_chance"
        root, votes = tree.nodes[0], tree.leaf_votes.values[:, 0]
        split = np.array([(0, root["threshold"], 0, 0, *votes)], haar_kernels.SPLIT)
        stumps.append(Stage(catalogue.features(numbers[[root["column"]]]), split, 0.0))
        return "target_error" if is_last(stumps[-1]) else None

    with ThreadPool(thread_count(n_jobs, len(numbers) // _THREAD_FEATURES)) as threads:
        trees = Trees(_bin(patches, catalogue, numbers, threads), threads)
        run = Run(settings, make_link(settings, np.arange(2), data), data, trees, np.random.RandomState(0))
        run.advance(most_stumps, after_round)
    if not stumps:
        return None
    return Stage(np.concatenate([stump.features for stump in stumps]), np.concatenate([s.splits for s in stumps]), 0.0)


def train_classifier(
    positives: ArrayLike,
    negatives: ArrayLike,
    n_stumps: int = 200,
    *,
    max_features: int | None = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Cascade:
    """Train one boosted classifier of patches: Gentle AdaBoost on stumps of Haar features.

    The two kinds of patches start with equal weight in all.

    Parameters
    ----------
    positives : array-like of shape (n_positives, height, width)
        Grey patches of the object.
    negatives : array-like of shape (n_negatives, height, width)
        Grey patches of anything else.
    n_stumps : int, default=200
        The most rounds.
    max_features : int, default=None
        Draw this many Haar features at random. By default all, or as many as fit in 4 GB.
    random_state : int or None, default=0
        Seeds that draw.
    n_jobs : int, default=None
        Threads; by default, one for each core.

    Returns
    -------
    Cascade
        Of one stage, whose threshold is 0.

    References
    ----------
    .. [1] P. Viola and M. Jones, "Rapid object detection using a boosted cascade of simple features", 2001.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8))
    >>> bars[:, 3:5] += 127
    >>> cascade = train_classifier(bars[:100], noise[:100], n_stumps=5)
    >>> print(cascade.predict(bars[100:]).mean() > 0.95, cascade.predict(noise[100:]).mean() < 0.05)
    True True
    """
    check_counts(n_stumps=n_stumps, max_features=1 if max_features is None else max_features)
    positives = as_patches(positives)
    window = Window.of(positives)
    negatives = as_patches(negatives, window)
    if not (len(positives) and len(negatives)):
        raise ValueError(
            f"training needs both kinds, but has {len(positives)} positives and {len(negatives)} negatives"
        )
    stage = boost_stage(positives, negatives, n_stumps, max_features, np.random.default_rng(random_state), n_jobs)
    if stage is None:
        raise ValueError("no Haar feature tells the positives from the negatives")
    return Cascade(window, (stage,))
