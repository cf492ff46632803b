"""Haar features as a scikit-learn transformer. `stumpwise.vision.features` has their formula."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.vision.features import Catalogue, Patches, Window, check_max_features
from stumpwise.vision.images import as_patches

_THREAD_CELLS = 1 << 18  # the fewest values that are worth starting a thread for


class HaarFeatures(TransformerMixin, BaseEstimator):
    """Turn grey patches into their Haar features, which neither brightness nor contrast changes.

    There are five shapes, at every size and place in the window. A feature is a weighted sum of rectangles, divided by
    the area and the standard deviation of the window less its one-pixel border.

    Parameters
    ----------
    window : (width, height), default=None
        Needed only for rows of pixels that do not make a square.
    max_features : int, default=None
        Draw this many features at random. A 24 x 24 window has 162,336, each of four bytes for every patch.
    random_state : int or Generator, default=None
        Seeds that draw.
    n_jobs : int, default=None
        Threads; by default, one for each core.

    Attributes
    ----------
    window_ : Window
        The patches' `width` and `height`.
    features_ : structured array
        For each feature, three `rectangles` (left, top, width, height) and their `weights`.
    n_features_in_ : int
        The number of pixels in a patch.

    See Also
    --------
    train_classifier : Boosts Haar features without holding their matrix.

    References
    ----------
    .. [1] P. Viola and M. Jones, "Rapid object detection using a boosted cascade of simple features", 2001.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from stumpwise.vision import HaarFeatures
    >>> HaarFeatures(max_features=100, random_state=0).fit_transform(load_digits().images).shape
    (1797, 100)
    """

    def __init__(
        self,
        window: tuple[int, int] | None = None,
        *,
        max_features: int | None = None,
        random_state: int | np.random.Generator | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.window, self.max_features, self.random_state, self.n_jobs = window, max_features, random_state, n_jobs

    def _patches(self, X: ArrayLike, window: tuple[int, int] | None, reset: bool) -> Array:
        """X as bytes of shape (count, height, width). scikit-learn checks it as rows of pixels."""
        if np.ndim(X) == 3:
            X = as_patches(X, Window(*window) if window else None)
            window, X = Window.of(X), X.reshape(len(X), math.prod(X.shape[1:]))
        rows = validate_data(self, X, reset=reset)
        side = math.isqrt(rows.shape[1])
        width, height = window or (side, side)
        if width * height != rows.shape[1]:
            raise ValueError(f"rows of {rows.shape[1]} pixels are not {width} x {height}: give window=(width, height)")
        return as_patches(rows.reshape(-1, height, width))

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Choose the features for patches of this size.

        Parameters
        ----------
        X : array-like of shape (n_patches, height, width) or (n_patches, n_pixels)
            Grey patches. Only their shape matters.
        y : object, default=None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        check_max_features(self.max_features)
        self.window_ = Window.of(self._patches(X, self.window, reset=True))
        catalogue = Catalogue(self.window_)
        numbers = catalogue.draw(self.max_features, np.random.default_rng(self.random_state))
        self.features_, self._shapes = catalogue.features(numbers), catalogue.shapes(numbers)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Compute each feature on each patch.

        Parameters
        ----------
        X : array-like of shape (n_patches, height, width) or (n_patches, n_pixels)
            Grey patches of the size that `fit` was given.

        Returns
        -------
        ndarray of shape (n_patches, n_features)
            Of float32.
        """
        check_is_fitted(self)
        patches = Patches(self._patches(X, self.window_, reset=False))
        out = np.empty((len(self.features_), patches.count), np.float32)
        with ThreadPool(thread_count(self.n_jobs, out.size // _THREAD_CELLS)) as threads:
            patches.in_blocks(len(out), threads, lambda own: patches.values(self.features_[own], out[own]))
        return out.T

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the features.

        Parameters
        ----------
        input_features : object, default=None
            Ignored.

        Returns
        -------
        ndarray of str objects
            Such as edge_y_6x4_at_3_5: the shape, its width and height, and its left and top.
        """
        check_is_fitted(self)
        wholes = self.features_["rectangles"][:, 0].tolist()
        names = (f"{shape}_{w}x{h}_at_{x}_{y}" for shape, (x, y, w, h) in zip(self._shapes, wholes, strict=True))
        return np.fromiter(names, object, len(wholes))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array, tags.transformer_tags.preserves_dtype = True, ["float32"]
        return tags
