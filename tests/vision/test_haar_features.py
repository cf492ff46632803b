import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from slow_vision import feature_value

from stumpwise import AdaBoostClassifier
from stumpwise.vision import HaarFeatures
from stumpwise.vision.features import Catalogue, Window


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def test_the_number_of_features_is_the_published_one():
    assert len(Catalogue(Window(24, 24))) == 162_336


def test_every_feature_is_distinct_fits_and_ignores_brightness():
    catalogue, (width, height) = Catalogue(Window(7, 5)), (7, 5)
    features = catalogue.features(np.arange(len(catalogue)))
    expected = sum(
        (width - w + 1) * (height - h + 1)
        for across, down in ((2, 1), (1, 2), (3, 1), (1, 3), (2, 2))
        for w in range(across, width + 1, across)
        for h in range(down, height + 1, down)
    )
    assert len({feature.tobytes() for feature in features}) == expected
    boxes = features["rectangles"]
    assert (boxes >= 0).all() and (boxes[..., :2] + boxes[..., 2:] <= (width, height)).all()
    assert not (boxes[..., 2:].prod(axis=2) * features["weights"]).sum(axis=1).any()


@pytest.mark.parametrize("shape", [(1, 3, 3), (9, 5, 8), (65, 12, 7), (2, 256, 256)])
def test_values_match_plain_sums(shape):
    patches = noise(*shape) | np.uint8(128)  # bright, so that the largest window's squares overflow a signed integer
    haar = HaarFeatures(max_features=40, random_state=0).fit(patches)
    expected = [[feature_value(patch, feature) for feature in haar.features_] for patch in patches]
    np.testing.assert_allclose(haar.transform(patches), expected, rtol=1e-5, atol=1e-6)


def test_brightness_contrast_and_type_do_not_matter():
    patches = noise(5, 8, 8) // 2
    haar = HaarFeatures().fit(patches)
    np.testing.assert_allclose(haar.transform(patches * 2 + 1), haar.transform(patches), atol=1e-6)
    np.testing.assert_allclose(haar.transform(patches / 1e4 - 3), haar.transform(patches), atol=0.01)
    assert not haar.transform(np.full((1, 8, 8), 0.5)).any()


def test_threads_and_flat_rows_give_the_same_matrix(many_cores):
    patches = noise(3000, 12, 10)
    whole = HaarFeatures(n_jobs=1).fit_transform(patches)
    assert np.array_equal(whole, HaarFeatures((10, 12), n_jobs=3).fit_transform(patches.reshape(3000, -1)))


def test_a_pipeline_reads_digits():
    X, y = load_digits(return_X_y=True)
    model = make_pipeline(HaarFeatures(max_features=300, random_state=0), AdaBoostClassifier(n_jobs=1))
    assert clone(model).fit(X[:1000], y[:1000] == 8).score(X[1000:], y[1000:] == 8) > 0.94


def test_names_say_shape_size_and_place():
    haar = HaarFeatures().set_output(transform="pandas")
    patch = np.zeros((1, 4, 6), np.uint8)
    patch[0, 2:, 1:3] = 200
    frame = haar.fit_transform(patch)
    assert frame.columns.is_unique
    assert frame["edge_y_2x4_at_1_0"][0] == pytest.approx(800 / (8 * patch[0, 1:-1, 1:-1].std()))


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        (noise(3, 50), {}, "give window="),
        (noise(3, 2, 9), {}, "sides must be from 3 to 256"),
        (noise(3, 8, 9), {"window": (8, 9)}, "are 9 x 8 pixels, but the window is 8 x 9"),
        (noise(3, 8, 8), {"max_features": 0}, "max_features"),
        (np.full((3, 8, 8), np.nan), {}, "NaN"),
        (noise(0, 8, 8), {}, "0 sample"),
    ],
)
def test_bad_input_is_named(X, settings, message):
    with pytest.raises(ValueError, match=message):
        HaarFeatures(**settings).fit(X)


def test_transform_checks_the_fit_and_the_size():
    with pytest.raises(NotFittedError):
        HaarFeatures().transform(noise(1, 4, 4))
    with pytest.raises(ValueError, match="the window is 6 x 4"):
        HaarFeatures().fit(noise(1, 4, 6)).transform(noise(1, 6, 4))
