"""A trained cascade, and what it makes of single patches."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.runtime.intrinsics import WIDTH
from stumpwise.runtime.types import Array
from stumpwise.vision import features as haar_kernels
from stumpwise.vision.features import FEATURE, Patches, Window, corner_points
from stumpwise.vision.images import as_patches

_LENIENCE = np.float32(1e-5)  # OpenCV takes this off every stage's threshold


class Stage(NamedTuple):
    """Boosted stumps or small trees. A window passes if their votes add up to the threshold."""

    features: Array  # FEATURE, one for each split
    splits: Array  # haar_kernels.SPLIT, tree after tree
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


class Workspace:
    """What one thread needs to run a cascade on up to `most` windows at once."""

    def __init__(self, cascade: "Cascade", most: int) -> None:
        self._groups = np.empty((2, haar_kernels.TILE), np.int64)
        self._votes = np.zeros((cascade._largest_tree, haar_kernels.TILE * WIDTH), np.float32)
        self._found, self._totals = np.empty(most, np.int64), np.empty(most, np.float32)

    def scan(
        self, sheet: haar_kernels.Sheet, stages: haar_kernels.Stages, n_rows: int, length: int, skips: bool
    ) -> tuple[Array, Array]:
        """The windows that pass, and their last stage's sums. Both are good until the next call."""
        count = haar_kernels.scan(
            sheet, stages, n_rows, length, skips, self._groups, self._votes, self._found, self._totals
        )
        return self._found[:count], self._totals[:count]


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
    def _joined(self) -> tuple[Array, ...]:
        features = np.concatenate([np.empty(0, FEATURE), *(stage.features for stage in self.stages)])
        return (
            corner_points(features["rectangles"], self.window).reshape(-1, 12).astype(np.intp),
            features["weights"].copy(),
            np.concatenate([np.empty(0, haar_kernels.SPLIT), *(stage.splits for stage in self.stages)]),
            np.cumsum([0, *(len(stage.splits) for stage in self.stages)]),
            np.array([stage.threshold for stage in self.stages], np.float32) - _LENIENCE,
        )

    def _scan(self, patches: Patches) -> tuple[Array, Array]:
        space = Workspace(self, patches.count)
        return space.scan(patches.sheet, kernel_stages(self, patches.offsets), 1, patches.count, False)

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
        integrals = Patches(as_patches(patches, self.window), skip_flat=True)
        accepted = np.zeros(integrals.count, bool)
        accepted[self._scan(integrals)[0]] = True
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
        integrals = Patches(as_patches(patches, self.window))
        margins = np.empty((integrals.count, len(self.stages)))
        for number, stage in enumerate(self.stages):
            lenient = Cascade(self.window, (stage._replace(threshold=-np.inf),))
            margins[:, number] = lenient._scan(integrals)[1] - np.float32(stage.threshold)
        return margins


def kernel_stages(cascade: Cascade, offsets: Array) -> haar_kernels.Stages:
    """The cascade as kernels take it, for a sheet whose windows have their corner points at these offsets."""
    points, *rest = cascade._joined
    return haar_kernels.Stages(offsets.take(points), *rest)
