"""Training a cascade: each stage learns to reject the backgrounds that the earlier ones accept.

A stage must keep a share d of the objects that reach it, and may pass a share f of the backgrounds. The rates of K
stages multiply (Viola and Jones 2001):

    detection rate = d^K        false-alarm rate = f^K

So each stage can be weak. With d = 0.995 and f = 0.5, fifteen of them keep 93% of the objects and pass one window in
about 30,000. That holds for objects like the positives; others are kept less often.

To add a stage:

1. Make jittered copies of the positives, and mine windows of the backgrounds. Keep those that the cascade so far
   accepts, since no others will reach the new stage.
2. Add stumps on Haar features by Gentle AdaBoost (Friedman, Hastie and Tibshirani 2000). With y = +1 for an object and
   -1 for background, each side of a stump h votes the weighted mean of y, and each weight is multiplied by
   exp(-y h(x)). This runs through the same loop and tree engine as for tables.
3. After each stump, set the threshold as high as still keeps d of a second set of copies, which the stumps were not
   fitted to. Stop once at most f of the negatives pass it.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.loop import Run, TreeSource, make_link
from stumpwise.data.dataset import Dataset
from stumpwise.models.model import Round
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import BinnedMatrix, from_codes
from stumpwise.tree.forest import Tree
from stumpwise.vision.cascade import Cascade, Stage
from stumpwise.vision.examples import Crops, Scene, cut_boxes, empty_scenes, jitter_crops, mine, read_patches
from stumpwise.vision.features import (
    LEAST_CONTRAST,
    SPLIT,
    Catalogue,
    Patches,
    Window,
    check_counts,
    check_max_features,
    write_codes,
)
from stumpwise.vision.images import Marked, Pictures, as_patches

MOST_AREA = 64 * 64  # of a window, in pixels
MOST_PATCHES = 200_000  # for one stage
_FEWEST_SHARE = 0.02  # of the negatives wanted; a stage trained on fewer would only learn them by heart
# Few copies of the given negatives get past the earlier stages, so this many times the wanted number are made.
_LOOK_ALIKE_DRAWS = 4
_GAP = 1e-4  # scores closer than this may change places when OpenCV sums them in its own order

_BINS = 32  # later stumps make up for coarse thresholds, and each bin costs as much memory as 30 patches
_BIN_BYTES = 64  # of the engine's memory, for each bin of each feature
_MEMORY = 3_700_000_000  # bytes: all the features of a 24 x 24 window on 10,000 patches just fit
_THREAD_FEATURES = 200  # the fewest that are worth starting a thread for


@dataclass(frozen=True)
class CascadeSettings:
    """The settings of `train_cascade`, which says what they mean. Making one checks it."""

    n_stages: int = 15
    detection_rate: float = 0.995
    false_alarm_rate: float = 0.5
    max_stumps: int = 400
    n_positives: int = 5000
    n_negatives: int = 5000
    max_features: int | None = 20_000
    jitter: float = 1.0
    mirror: bool = True
    random_state: int | None = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        check_counts(**{name: getattr(self, name) for name in ("n_stages", "max_stumps", "n_positives", "n_negatives")})
        check_max_features(self.max_features)
        if not 0 < self.false_alarm_rate < self.detection_rate <= 1:
            raise ValueError(
                f"false_alarm_rate={self.false_alarm_rate} must be above 0 and below "
                f"detection_rate={self.detection_rate}, which must be at most 1"
            )
        if self.random_state is not None and not (isinstance(self.random_state, Integral) and self.random_state >= 0):
            raise ValueError(f"random_state must be None or a whole number from 0 up, not {self.random_state!r}")
        if self.n_positives + self.n_negatives > MOST_PATCHES:
            raise ValueError(f"n_positives and n_negatives together may be at most {MOST_PATCHES:,}")


class StageProgress(NamedTuple):
    """Where training stands, after a stump."""

    stage: int  # counted from 1
    stumps: int
    detection_rate: float  # of this stage alone, on copies of the positives that it was not fitted to
    false_alarm_rate: float  # of this stage alone, on its negatives
    n_negatives: int
    acceptance: float  # the share of background windows that the earlier stages accept
    cascade: Cascade | None = None  # once the stage is finished: all the stages so far


def train_cascade(
    positives: Pictures | Marked,
    backgrounds: Pictures | None = None,
    *,
    negatives: Pictures | None = None,
    window: tuple[int, int] | None = None,
    start: Cascade | None = None,
    progress: Callable[[StageProgress], object] = lambda progress: None,
    **settings: Any,
) -> Cascade:
    """Train a detector, each of whose stages learns to reject the backgrounds that the earlier ones accept.

    It ends early, with a warning, if the backgrounds give too few false alarms to learn from.

    Parameters
    ----------
    positives : path of a folder, sequence of pictures, or dict
        Pictures cropped to the object, all in the same way. Each is resized to the window. Or else whole pictures'
        boxes, as `read_boxes` returns them; then the rest of those pictures serves as background.
    backgrounds : path of a folder, or sequence of pictures, default=None
        Pictures of any size with no object in them. Cropped positives need them.
    negatives : path of a folder, or sequence of pictures, default=None
        Cropped pictures of things that only look like the object.
    window : (width, height), default=None
        By default the positives' median shape, shrunk to the area of 24 x 24 if it is larger.
    start : Cascade, default=None
        A cascade to add stages to.
    progress : callable, optional
        Called with a `StageProgress` after each stump, and again with its `cascade` set after each stage.
    **settings : dict
        Any of these, shown with their defaults.

        - ``n_stages=15``: stages in all, counting those of `start`.
        - ``detection_rate=0.995``: the least share of positives that each stage keeps.
        - ``false_alarm_rate=0.5``: the greatest share of negatives that each stage lets through.
        - ``max_stumps=400``: the most in one stage.
        - ``n_positives=5000``, ``n_negatives=5000``: patches for each stage.
        - ``max_features=20000``: Haar features, drawn afresh for each stage. None for as many as fit in 4 GB.
        - ``jitter=1.0``: how much the copies of the positives vary, from 0 to 2.
        - ``mirror=True``: flip positives, and flip and turn backgrounds.
        - ``random_state=0``: seeds every draw.
        - ``n_jobs=None``: threads; by default, one for each core. The cascade does not depend on it.

    Returns
    -------
    Cascade
        Ready for `detect` and `save_cascade`.

    References
    ----------
    .. [1] P. Viola and M. Jones, "Rapid object detection using a boosted cascade of simple features", 2001.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import train_cascade
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8))
    >>> bars[:, 3:5] += 127
    >>> background = np.hstack(noise.reshape(20, 80, 8))
    >>> cascade = train_cascade(bars, [background], n_stages=1, n_positives=200, n_negatives=200)
    >>> print(len(cascade.stages), cascade.window, cascade.predict(bars).all())
    1 8 x 8 True
    """
    checked = CascadeSettings(**settings)
    scenes = [] if backgrounds is None else empty_scenes(backgrounds)
    if start and window and tuple(window) != start.window:
        raise ValueError(f"the window is to be {Window(*window)}, but the cascade to go on with has {start.window}")
    if start:
        window = start.window
    if window and math.prod(window) > MOST_AREA:
        raise ValueError(f"a {Window(*window)} window is too large to train: the limit is {MOST_AREA:,} pixels in all")
    if isinstance(positives, Mapping):
        crops, own_scenes = cut_boxes(positives, window)
        scenes += own_scenes
    elif scenes:
        crops = Crops(read_patches(positives, "positives", window))
    else:
        raise ValueError("cropped positives need backgrounds: pictures with no object in them")
    cascade = start or Cascade(Window.of(crops.patches))
    look_alikes = crops.patches[:0] if negatives is None else read_patches(negatives, "negatives", cascade.window)
    trainer = _CascadeTrainer(checked, _without_flat(crops), look_alikes, scenes, progress)
    try:
        while len(cascade.stages) < checked.n_stages:
            cascade = trainer.add_stage(cascade)
    except _CannotContinue as reason:
        if not cascade.stages:
            raise ValueError(f"cannot train a cascade: {reason}") from None
        warnings.warn(f"Stopped after {len(cascade.stages)} of {checked.n_stages} stages: {reason}", stacklevel=2)
    return cascade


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
    check_counts(n_stumps=n_stumps)
    check_max_features(max_features)
    positives = as_patches(positives)
    window = Window.of(positives)
    negatives = as_patches(negatives, window)
    if not (len(positives) and len(negatives)):
        raise ValueError(
            f"training needs both kinds, but has {len(positives)} positives and {len(negatives)} negatives"
        )
    stage = _boost_stage(positives, negatives, n_stumps, max_features, np.random.default_rng(random_state), n_jobs)
    if stage is None:
        raise ValueError("no Haar feature tells the positives from the negatives")
    return Cascade(window, (stage,))


# Adding a stage


class _CannotContinue(Exception):
    """No further stage can be trained, for the reason given."""


@dataclass
class _CascadeTrainer:
    settings: CascadeSettings
    positives: Crops
    look_alikes: Array  # the patches of the given `negatives`
    scenes: Sequence[Scene]  # to mine
    progress: Callable[[StageProgress], object]

    def add_stage(self, cascade: Cascade) -> Cascade:
        settings, number = self.settings, len(cascade.stages) + 1
        # A stage depends on its seed and the earlier stages alone, so a resumed run ends as an unbroken one would.
        random = np.random.default_rng(None if settings.random_state is None else [settings.random_state, number])
        positives = self._accepted_copies(self.positives, settings.n_positives, cascade, random)
        # Stumps score the patches that they were fitted to too well, so the threshold is set on other copies.
        held_out = self._accepted_copies(self.positives, settings.n_positives, cascade, random)
        if not (len(positives) and len(held_out)):
            raise _CannotContinue("no positive passes the stages so far")
        negatives, acceptance = self._negatives(cascade, random)
        threshold, steps = _StageThreshold(held_out, negatives, settings.detection_rate), list[StageProgress]()

        def is_last(stump: Stage) -> bool:
            detection_rate, false_alarm_rate = threshold.add(stump)
            step = StageProgress(number, len(steps) + 1, detection_rate, false_alarm_rate, len(negatives), acceptance)
            steps.append(step)
            self.progress(step)
            return false_alarm_rate <= settings.false_alarm_rate

        stage = _boost_stage(
            positives, negatives, settings.max_stumps, settings.max_features, random, settings.n_jobs, is_last
        )
        if stage is None or steps[-1].false_alarm_rate >= steps[-1].detection_rate:
            advice = "Check that the backgrounds hold no objects, or raise max_stumps"
            raise _CannotContinue(f"stage {number} cannot tell the positives from the negatives. {advice}")
        if (rate := steps[-1].false_alarm_rate) > settings.false_alarm_rate:  # it still helps, so it is kept
            message = f"Stage {number} lets {rate:.1%} of its negatives through, above false_alarm_rate"
            warnings.warn(f"{message}, after {len(steps)} stumps (max_stumps={settings.max_stumps})", stacklevel=3)
        cascade = replace(cascade, stages=(*cascade.stages, stage._replace(threshold=float(threshold.value))))
        self.progress(steps[-1]._replace(cascade=cascade))
        return cascade

    def _accepted_copies(self, crops: Crops, count: int, cascade: Cascade, random: np.random.Generator) -> Array:
        """Those of `count` jittered copies that the cascade accepts."""
        copies = jitter_crops(crops, count, self.settings.jitter, self.settings.mirror, random)
        return copies[cascade.predict(copies)]

    def _negatives(self, cascade: Cascade, random: np.random.Generator) -> tuple[Array, float]:
        """A stage's negatives, and the share of the backgrounds' windows that the cascade accepts.

        Copies of the look-alikes make up at most half, and the rest are mined.
        """
        wanted, given = self.settings.n_negatives, self.look_alikes
        if len(given):
            copies = [self._accepted_copies(Crops(given), wanted, cascade, random) for _ in range(_LOOK_ALIKE_DRAWS)]
            given = np.concatenate(copies)[: wanted // 2]
        mined, acceptance = mine(
            cascade, self.scenes, wanted - len(given), self.settings.mirror, random, self.settings.n_jobs
        )
        if len(mined) < _FEWEST_SHARE * wanted:
            raise _CannotContinue(
                f"the backgrounds gave only {len(mined)} of the {wanted:,} negatives wanted. It takes "
                f"more pictures, larger than the {cascade.window} window and not flat, to go further"
            )
        return np.concatenate([given, mined]), acceptance


class _StageThreshold:
    """Follows a growing stage. Its `value` is a threshold that just keeps enough of the positives."""

    def __init__(self, positives: Array, negatives: Array, detection_rate: float) -> None:
        self._patches, self._n_positives = Patches(np.concatenate([positives, negatives])), len(positives)
        self._scores = np.zeros(self._patches.count)
        # The 1e-9 keeps a product that should be whole from being rounded up.
        self._may_lose = len(positives) - math.ceil(detection_rate * len(positives) - 1e-9)

    def add(self, stump: Stage) -> tuple[float, float]:
        """Add a stump's votes and move the threshold. Return the detection rate and the false-alarm rate."""
        split, (values,) = stump.splits[0], self._patches.values(stump.features)
        self._scores += np.where(values < split["threshold"], split["left_vote"], split["right_vote"])
        lowest_kept = np.partition(self._scores[: self._n_positives], self._may_lose)[self._may_lose]
        # Halfway down to the next score that is clearly lower, rounding cannot put a patch on the wrong side.
        next_lower = self._scores.max(where=self._scores < lowest_kept - _GAP, initial=lowest_kept - 1)
        self.value = (lowest_kept + next_lower) / 2
        passed = self._scores >= self.value
        return float(passed[: self._n_positives].mean()), float(passed[self._n_positives :].mean())


def _without_flat(crops: Crops) -> Crops:
    """Leave out the positives that detection would never look at. A cascade of no stages rejects just those."""
    patches = np.ascontiguousarray(crops.patches)
    kept = crops.with_margins[Cascade(Window.of(patches)).predict(patches)]
    rule = f"too flat to be detected: the standard deviation of their pixels must be above {LEAST_CONTRAST}"
    if not len(kept):
        raise ValueError(f"all the positives are {rule}")
    if len(kept) < len(patches):
        warnings.warn(f"{len(patches) - len(kept)} of {len(patches)} positives are left out as {rule}", stacklevel=3)
    return crops._replace(with_margins=kept)


# Boosting the stumps of one stage


def _boost_stage(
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
    numbers = catalogue.draw(max_features or _features_that_fit(patches), random)
    y = np.repeat(np.array([1, 0], np.uint16), [len(positives), len(negatives)])
    # The engine reads the binned features, and only the shape of X. Each class starts with the same weight in all.
    data = Dataset(np.broadcast_to(0, (len(y), len(numbers))), y, 1 / np.bincount(y)[y])
    settings = Settings(algorithm="gentle", max_bins=_BINS)

    def after_round(latest: Round) -> str | None:
        """Keep the round's stump, and return any reason to stop."""
        (tree,) = latest.learners
        assert isinstance(tree, Tree)
        if len(tree.nodes) == 1:
            return "no_better_than_chance"
        root, votes = tree.nodes[0], tree.leaf_votes.values[:, 0]
        split = np.array([(0, root["threshold"], 0, 0, *votes)], SPLIT)
        stumps.append(Stage(catalogue.features(numbers[[root["column"]]]), split, 0.0))
        return "target_error" if is_last(stumps[-1]) else None

    with ThreadPool(thread_count(n_jobs, len(numbers) // _THREAD_FEATURES)) as threads:
        trees = TreeSource(_bin_features(patches, catalogue, numbers, threads), threads)
        run = Run(settings, make_link(settings, np.arange(2), data), data, trees, np.random.RandomState(0))
        run.advance(most_stumps, after_round)
    if not stumps:
        return None
    return Stage(np.concatenate([stump.features for stump in stumps]), np.concatenate([s.splits for s in stumps]), 0.0)


def _features_that_fit(patches: Patches) -> int:
    """How many features can be boosted on these patches within `_MEMORY`."""
    integrals = 4 * patches.integrals.sums.nbytes  # of sums and squares, here and for setting a stage's threshold
    each = 2 * patches.padded + _BINS * _BIN_BYTES  # the engine keeps each code twice: by column and by row
    return max(_MEMORY - integrals, _MEMORY // 10) // each


def _bin_features(patches: Patches, catalogue: Catalogue, numbers: Array, threads: ThreadPool) -> BinnedMatrix:
    """The table that the engine trains on: a row for each patch, and a column of bin codes for each feature."""
    codes = np.empty((len(numbers), patches.padded), np.uint8)
    edges, counts = np.empty((len(numbers), _BINS), np.float32), np.empty((len(numbers), _BINS), np.int32)

    def encode(own: slice) -> None:
        located, space = patches.locate(catalogue.features(numbers[own])), np.empty(patches.padded, np.float32)
        write_codes(patches.integrals, *located, patches.count, codes[own], edges[own], counts[own], space)

    patches.in_blocks(len(numbers), threads, encode)
    return from_codes(codes, edges, counts, patches.count, threads)
