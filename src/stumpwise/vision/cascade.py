"""A trained cascade, and what it makes of single patches.

A cascade is a chain of boosted classifiers, its stages (Viola and Jones 2001). It accepts a window x if

    sum of the votes of the stage's stumps on x  >=  the stage's threshold,  in every stage.

The first stage that fails ends the work. Nearly all of a picture's windows are background, and fail in the first few
stages, so a window costs on average a small part of the cascade's features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.runtime.intrinsics import WIDTH
from stumpwise.runtime.types import Array
from stumpwise.vision.features import (
    FEATURE,
    SPLIT,
    TILE,
    FlatCascade,
    IntegralImages,
    Patches,
    Window,
    corner_points,
    scan_windows,
)
from stumpwise.vision.images import as_patches

_LENIENCE = np.float32(1e-5)  # OpenCV takes this off every stage's threshold


class Stage(NamedTuple):
    """Boosted stumps or small trees. A window passes if their votes add up to the threshold."""

    features: Array  # FEATURE, one for each split
    splits: Array  # SPLIT, tree after tree
    threshold: float


class Frame(NamedTuple):
    """Where the box that is reported lies, in widths and heights of the window from its top left.

    Attributes
    ----------
    left : float
        Below 0, it starts left of the window.
    top : float
        Below 0, it starts above the window.
    width : float
        Above 1, it is wider than the window.
    height : float
        Above 1, it is higher than the window.
    """

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Cascade:
    """A trained detector: stages that a window must pass one after another.

    Training and `load_cascade` make them. One with no stages accepts every window that is not flat.

    Parameters
    ----------
    window : Window
        The `width` and `height` of the patches that it takes, and so of the smallest object that it finds.
    stages : tuple of Stage, default=()
        Each has boosted stumps or small trees, whose votes must add up to its `threshold`.
    frame : Frame, default=None
        Where the reported box lies in the window, if it is not the window itself. `fit_frame` sets it.

    See Also
    --------
    train_cascade : Trains one.
    detect : Runs one over a picture.

    References
    ----------
    .. [1] P. Viola and M. Jones, "Rapid object detection using a boosted cascade of simple features", 2001.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8))
    >>> bars[:, 3:5] += 127
    >>> cascade = train_classifier(bars, noise, n_stumps=5)
    >>> cascade.predict([bars[0], noise[0]])
    array([ True, False])
    >>> cascade.margins(bars).shape
    (200, 1)
    """

    window: Window
    stages: tuple[Stage, ...] = ()
    frame: Frame | None = None

    def __repr__(self) -> str:
        return f"<Cascade of {len(self.stages)} stages and {self.n_features} features, for a {self.window} window>"

    @property
    def n_features(self) -> int:
        """The count of Haar features in all the stages, one for each split."""
        return sum(len(stage.features) for stage in self.stages)

    @cached_property
    def _largest_tree(self) -> int:
        return 1 + max((int(stage.splits["place"].max()) for stage in self.stages), default=0)

    @cached_property
    def _flat_arrays(self) -> tuple[Array, ...]:
        """The fields of a `FlatCascade`, but with the corners' numbers where that has their offsets."""
        features = np.concatenate([np.empty(0, FEATURE), *(stage.features for stage in self.stages)])
        return (
            corner_points(features["rectangles"], self.window).reshape(-1, 12).astype(np.intp),
            features["weights"].copy(),
            np.concatenate([np.empty(0, SPLIT), *(stage.splits for stage in self.stages)]),
            np.cumsum([0, *(len(stage.splits) for stage in self.stages)]),
            np.array([stage.threshold for stage in self.stages], np.float32) - _LENIENCE,
        )

    def _scan(self, patches: Patches) -> tuple[Array, Array]:
        buffers = ScanBuffers(self, patches.count)
        return buffers.scan(patches.integrals, flatten_cascade(self, patches.offsets), 1, patches.count, skips=False)

    def predict(self, patches: ArrayLike) -> Array:
        """Say whether the detector would accept each patch.

        Parameters
        ----------
        patches : array-like of shape (count, height, width)
            Grey patches of the window's size.

        Returns
        -------
        ndarray of shape (count,)
            True for a patch that passes every stage and is not flat.
        """
        integrated = Patches(as_patches(patches, self.window), skip_flat=True)
        accepted = np.zeros(integrated.count, bool)
        accepted[self._scan(integrated)[0]] = True
        return accepted

    def margins(self, patches: ArrayLike) -> Array:
        """Compute how far each patch is from each stage's threshold.

        Parameters
        ----------
        patches : array-like of shape (count, height, width)
            Grey patches of the window's size.

        Returns
        -------
        ndarray of shape (count, n_stages)
            The sum of the stage's votes, less its threshold.
        """
        integrated = Patches(as_patches(patches, self.window))
        margins = np.empty((integrated.count, len(self.stages)))
        for number, stage in enumerate(self.stages):
            # A scan gives sums only for the patches that pass, so the stage runs alone and lets all through.
            lenient = Cascade(self.window, (stage._replace(threshold=-np.inf),))
            margins[:, number] = lenient._scan(integrated)[1] - np.float32(stage.threshold)
        return margins


def flatten_cascade(cascade: Cascade, offsets: Array) -> FlatCascade:
    """The cascade as kernels take it, for integral images whose windows have their corner points at these offsets."""
    points, *rest = cascade._flat_arrays
    return FlatCascade(offsets.take(points), *rest)


class ScanBuffers:
    """What one thread needs to run a cascade on up to `most` windows at once."""

    def __init__(self, cascade: "Cascade", most: int) -> None:
        self._groups = np.empty((2, TILE), np.int64)
        self._votes = np.zeros((cascade._largest_tree, TILE * WIDTH), np.float32)
        self._found, self._totals = np.empty(most, np.int64), np.empty(most, np.float32)

    def scan(
        self, integrals: IntegralImages, stages: FlatCascade, n_rows: int, length: int, skips: bool
    ) -> tuple[Array, Array]:
        """The windows that pass, and their last stage's sums. The next call overwrites both."""
        count = scan_windows(
            integrals, stages, n_rows, length, skips, self._groups, self._votes, self._found, self._totals
        )
        return self._found[:count], self._totals[:count]
