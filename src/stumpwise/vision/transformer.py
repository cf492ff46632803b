"""Haar features as a scikit-learn transformer."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.vision.features import Catalogue, Patches, Window, check_counts
from stumpwise.vision.images import as_patches

_THREAD_CELLS = 1 << 18


class HaarFeatures(TransformerMixin, BaseEstimator):
    """Turn grey patches into their Haar features, which neither brightness nor contrast changes.

    X is (patches, height, width), or has a patch's pixels in each row.

    Parameters
    ----------
    window : (width, height), optional
        Needed only for rows of pixels that do not make a square.
    max_features : int, optional
        Draw this many features at random. A 24 x 24 window has 162,336, each of four bytes for every patch.
    random_state : int, optional
        The seed of that draw.
    n_jobs : int, optional
        Threads. By default, one for each core.

    Attributes
    ----------
    window_ : (width, height)
    features_ : structured array
        For each feature, three `rectangles` (left, top, width, height) and their `weights`.
    """

    def __init__(
        self,
        window: tuple[int, int] | None = None,
        *,
        max_features: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.window, self.max_features, self.random_state, self.n_jobs = window, max_features, random_state, n_jobs

    def _patches(self, X: Any, window: tuple[int, int] | None, reset: bool) -> Array:
        if np.ndim(X) == 3:
            X = as_patches(X, window and Window(*window))
            window, X = Window.of(X), X.reshape(len(X), math.prod(X.shape[1:]))
        rows = validate_data(self, X, reset=reset)
        width, height = window or (math.isqrt(rows.shape[1]),) * 2
        if width * height != rows.shape[1]:
            raise ValueError(f"rows of {rows.shape[1]} pixels are not {width} x {height}: give window=(width, height)")
        return as_patches(rows.reshape(-1, height, width))

    def fit(self, X: Any, y: Any = None) -> Self:
        check_counts(max_features=1 if self.max_features is None else self.max_features)
        self.window_ = Window.of(self._patches(X, self.window, reset=True))
        catalogue = Catalogue(self.window_)
        numbers = catalogue.draw(self.max_features, np.random.default_rng(self.random_state))
        self.features_, self._shapes = catalogue.features(numbers), catalogue.shapes(numbers)
        return self

    def transform(self, X: Any) -> Array:
        """A float32 matrix with a row for each patch and a column for each feature."""
        check_is_fitted(self)
        patches = Patches(self._patches(X, self.window_, reset=False))
        out = np.empty((len(self.features_), patches.count), np.float32)
        with ThreadPool(thread_count(self.n_jobs, out.size // _THREAD_CELLS)) as threads:
            patches.in_blocks(len(out), threads, lambda own: patches.values(self.features_[own], out[own]))
        return out.T

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as edge_y_6x4_at_3_5: the shape, its width and height, and its left and top."""
        check_is_fitted(self)
        wholes = self.features_["rectangles"][:, 0].tolist()
        names = (f"{shape}_{w}x{h}_at_{x}_{y}" for shape, (x, y, w, h) in zip(self._shapes, wholes, strict=True))
        return np.fromiter(names, object, len(wholes))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.transformer_tags.preserves_dtype = True, ["float32"]
        return tags
