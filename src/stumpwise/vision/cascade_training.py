"""Training a cascade: each stage learns to reject the backgrounds that the earlier ones accept."""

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
from stumpwise.tree.binning import Binned, from_codes
from stumpwise.tree.forest import Tree
from stumpwise.vision import features
from stumpwise.vision.cascade import Cascade, Stage
from stumpwise.vision.examples import Crops, cut_boxes, empty_scenes, mine, read_patches, vary
from stumpwise.vision.features import LEAST_CONTRAST, Catalogue, Patches, Window, check_counts
from stumpwise.vision.images import Marked, Picture, Pictures, as_patches

# MERGED vision.stages: Boosting one stage: Gentle AdaBoost on stumps, through the same loop and engine as for tables.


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
        features.write_codes(patches.sheet, *located, patches.count, codes[own], edges[own], counts[own], space)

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
        split = np.array([(0, root["threshold"], 0, 0, *votes)], features.SPLIT)
        stumps.append(Stage(catalogue.features(numbers[[root["column"]]]), split, 0.0))
        return "target_error" if is_last(stumps[-1]) else None

    with ThreadPool(thread_count(n_jobs, len(numbers) // _THREAD_FEATURES)) as threads:
        trees = TreeSource(_bin(patches, catalogue, numbers, threads), threads)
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


# MERGED vision.training: Training a cascade: each stage learns to reject the backgrounds that the earlier ones accept.


MOST_AREA = 64 * 64
MOST_PATCHES = 200_000
_FEWEST_SHARE = 0.02  # of the negatives wanted; a stage trained on fewer would only learn them by heart
_DRAWS = 4  # of as many copies of the given negatives as a stage takes in all: few get past the earlier stages
_GAP = 1e-4  # scores closer than this may change places when OpenCV sums them in its own order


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
        check_counts(max_features=1 if self.max_features is None else self.max_features)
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


class _Threshold:
    """Follows a growing stage, with the highest threshold that keeps enough positives."""

    def __init__(self, positives: Array, negatives: Array, detection_rate: float) -> None:
        self._patches, self._count = Patches(np.concatenate([positives, negatives])), len(positives)
        self._scores = np.zeros(self._patches.count)
        self._lost = len(positives) - math.ceil(detection_rate * len(positives) - 1e-9)

    def add(self, stump: Stage) -> tuple[float, float]:
        """Return the detection rate and the false-alarm rate."""
        split, (values,) = stump.splits[0], self._patches.values(stump.features)
        self._scores += np.where(values < split["threshold"], split["left_vote"], split["right_vote"])
        lowest = np.partition(self._scores[: self._count], self._lost)[self._lost]
        self.value = (lowest + self._scores.max(where=self._scores < lowest - _GAP, initial=lowest - 1)) / 2
        passed = self._scores >= self.value
        return float(passed[: self._count].mean()), float(passed[self._count :].mean())


class _Spent(Exception):
    """No further stage can be trained, for the reason given."""


@dataclass
class _CascadeTrainer:
    recipe: CascadeSettings
    positives: Crops
    negatives: Array
    scenes: Sequence[tuple[Picture, Array]]  # pictures to mine, each with the boxes to keep away from
    progress: Callable[[StageProgress], object]

    def _vary(self, crops: Crops, count: int, cascade: Cascade, random: np.random.Generator) -> Array:
        """Those of `count` varied copies that the cascade accepts."""
        copies = vary(crops, count, self.recipe.jitter, self.recipe.mirror, random)
        return copies[cascade.predict(copies)]

    def _negatives(self, cascade: Cascade, random: np.random.Generator) -> tuple[Array, float]:
        wanted, given = self.recipe.n_negatives, self.negatives
        if len(given):
            copies = [self._vary(Crops(given), wanted, cascade, random) for _ in range(_DRAWS)]
            given = np.concatenate(copies)[: wanted // 2]
        mined, acceptance = mine(
            cascade, self.scenes, wanted - len(given), self.recipe.mirror, random, self.recipe.n_jobs
        )
        if len(mined) < _FEWEST_SHARE * wanted:
            raise _Spent(
                f"the backgrounds gave only {len(mined)} of the {wanted:,} negatives wanted. It takes "
                f"more pictures, larger than the {cascade.window} window and not flat, to go further"
            )
        return np.concatenate([given, mined]), acceptance

    def add_stage(self, cascade: Cascade) -> Cascade:
        recipe, number = self.recipe, len(cascade.stages) + 1
        # A stage depends on its seed and the earlier stages alone, so a resumed run ends as an unbroken one would.
        random = np.random.default_rng(None if recipe.random_state is None else [recipe.random_state, number])
        fitted, held = (self._vary(self.positives, recipe.n_positives, cascade, random) for _ in range(2))
        if not (len(fitted) and len(held)):
            raise _Spent("no positive passes the stages so far")
        negatives, acceptance = self._negatives(cascade, random)
        threshold, steps = _Threshold(held, negatives, recipe.detection_rate), list[StageProgress]()

        def is_last(stump: Stage) -> bool:
            steps.append(StageProgress(number, len(steps) + 1, *threshold.add(stump), len(negatives), acceptance))
            self.progress(steps[-1])
            return steps[-1].false_alarm_rate <= recipe.false_alarm_rate

        stage = boost_stage(fitted, negatives, recipe.max_stumps, recipe.max_features, random, recipe.n_jobs, is_last)
        if stage is None or steps[-1].false_alarm_rate >= steps[-1].detection_rate:
            advice = "Check that the backgrounds hold no objects, or raise max_stumps"
            raise _Spent(f"stage {number} cannot tell the positives from the negatives. {advice}")
        if (rate := steps[-1].false_alarm_rate) > recipe.false_alarm_rate:
            message = f"Stage {number} lets {rate:.1%} of its negatives through, above false_alarm_rate"
            warnings.warn(f"{message}, after {len(steps)} stumps (max_stumps={recipe.max_stumps})", stacklevel=3)
        cascade = replace(cascade, stages=(*cascade.stages, stage._replace(threshold=float(threshold.value))))
        self.progress(steps[-1]._replace(cascade=cascade))
        return cascade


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
    recipe, scenes = CascadeSettings(**settings), [] if backgrounds is None else empty_scenes(backgrounds)
    if start and window and tuple(window) != start.window:
        raise ValueError(f"the window is to be {Window(*window)}, but the cascade to go on with has {start.window}")
    if (window := start.window if start else window) and math.prod(window) > MOST_AREA:
        raise ValueError(f"a {Window(*window)} window is too large to train: the limit is {MOST_AREA:,} pixels in all")
    if isinstance(positives, Mapping):
        crops, own_scenes = cut_boxes(positives, window)
        scenes += own_scenes
    elif scenes:
        crops = Crops(read_patches(positives, "positives", window))
    else:
        raise ValueError("cropped positives need backgrounds: pictures with no object in them")
    cascade = start or Cascade(Window.of(crops.patches))
    given = crops.patches[:0] if negatives is None else read_patches(negatives, "negatives", cascade.window)
    trainer = _CascadeTrainer(recipe, _without_flat(crops), given, scenes, progress)
    try:
        while len(cascade.stages) < recipe.n_stages:
            cascade = trainer.add_stage(cascade)
    except _Spent as reason:
        if not cascade.stages:
            raise ValueError(f"cannot train a cascade: {reason}") from None
        warnings.warn(f"Stopped after {len(cascade.stages)} of {recipe.n_stages} stages: {reason}", stacklevel=2)
    return cascade


def _without_flat(crops: Crops) -> Crops:
    patches = np.ascontiguousarray(crops.patches)
    kept = crops.wide[Cascade(Window.of(patches)).predict(patches)]
    rule = f"too flat to be detected: the standard deviation of their pixels must be above {LEAST_CONTRAST}"
    if not len(kept):
        raise ValueError(f"all the positives are {rule}")
    if len(kept) < len(patches):
        warnings.warn(f"{len(patches) - len(kept)} of {len(patches)} positives are left out as {rule}", stacklevel=3)
    return crops._replace(wide=kept)
