"""A trained cascade, and what it makes of single patches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stumpwise.runtime.types import Array
from stumpwise.runtime.vectors import WIDTH
from stumpwise.vision import haar_kernels
from stumpwise.vision.features import FEATURE, Patches, Window, corner_points
from stumpwise.vision.images import as_patches

_LENIENCE = np.float32(1e-5)  # OpenCV takes this off every stage's threshold


class Stage(NamedTuple):
    """Boosted stumps or small trees. A window passes if their votes add up to the threshold."""

    features: Array  # FEATURE, one for each split
    splits: Array  # haar.SPLIT, tree after tree
    threshold: float


class Workspace:
    """What one thread needs to run a cascade on up to `most` windows at once."""

    def __init__(self, cascade: "Cascade", most: int) -> None:
        self._groups = np.empty((2, haar_kernels.TILE), np.int64)
        self._votes = np.zeros((cascade.largest_tree, haar_kernels.TILE * WIDTH), np.float32)
        self._found, self._totals = np.empty(most, np.int64), np.empty(most, np.float32)

    def scan(
        self, sheet: haar_kernels.Sheet, rules: haar_kernels.Stages, n_rows: int, length: int, skips: bool
    ) -> tuple[Array, Array]:
        """The windows that pass, and their last stage's sums. Both are good until the next call."""
        count = haar_kernels.scan(
            sheet, rules, n_rows, length, skips, self._groups, self._votes, self._found, self._totals
        )
        return self._found[:count], self._totals[:count]


@dataclass(frozen=True, eq=False, repr=False)
class Cascade:
    """Stages that a window must pass one after another. With none, it accepts every window that is not flat."""

    window: Window
    stages: tuple[Stage, ...] = ()

    def __repr__(self) -> str:
        return f"<Cascade of {len(self.stages)} stages and {self.n_features} features, for a {self.window} window>"

    @property
    def n_features(self) -> int:
        return sum(len(stage.features) for stage in self.stages)

    @cached_property
    def largest_tree(self) -> int:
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

    def rules(self, offsets: Array) -> haar_kernels.Stages:
        """The cascade for a sheet whose windows have their corner points at these offsets."""
        points, *rest = self._joined
        return haar_kernels.Stages(offsets.take(points), *rest)

    def _scan(self, patches: Patches) -> tuple[Array, Array]:
        space = Workspace(self, patches.count)
        return space.scan(patches.sheet, self.rules(patches.offsets), 1, patches.count, False)

    def predict(self, patches: Any) -> Array:
        """Whether the detector would accept each patch. The shape of `patches` is (count, height, width)."""
        integrals = Patches(as_patches(patches, self.window), skip_flat=True)
        accepted = np.zeros(integrals.count, bool)
        accepted[self._scan(integrals)[0]] = True
        return accepted

    def margins(self, patches: Any) -> Array:
        """For each patch and each stage, the votes' sum less the threshold."""
        integrals = Patches(as_patches(patches, self.window))
        margins = np.empty((integrals.count, len(self.stages)))
        for number, stage in enumerate(self.stages):
            lenient = Cascade(self.window, (stage._replace(threshold=-np.inf),))
            margins[:, number] = lenient._scan(integrals)[1] - np.float32(stage.threshold)
        return margins
