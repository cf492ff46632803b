import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from slow_vision import clouds

from stumpwise.vision import read_image
from stumpwise.vision.images import list_images

GREY = clouds(0, 40, 60)
GREY[0, :2] = 0, 255


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("L", "pgm"), ("RGB", "bmp"), ("RGBA", "png"), ("LA", "png"), ("P", "gif"), ("CMYK", "tif")],
)
def test_modes(tmp_path, mode, suffix):
    Image.fromarray(GREY).convert(mode).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(tmp_path / f"a.{suffix}"), GREY)


@pytest.mark.parametrize(
    ("deep", "suffix"),
    [
        (GREY * np.uint16(257), "png"),
        (GREY * np.uint16(16), "png"),  # twelve bits
        (GREY * np.uint16(257), "pgm"),
        ((GREY * np.uint16(257)).astype(">u2"), "tif"),
        (GREY / np.float32(255), "tif"),
    ],
)
def test_deep_pixels_are_scaled_not_clipped(tmp_path, deep, suffix):
    Image.fromarray(deep).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(tmp_path / f"a.{suffix}"), GREY)
    assert np.array_equal(read_image(deep), GREY)


def test_sixteen_bit_colour(cv2, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([GREY * np.uint16(257)] * 3))
    assert np.array_equal(read_image(tmp_path / "a.png"), GREY)


def test_what_is_transparent_is_white(tmp_path):
    pixels = np.dstack([GREY] * 3 + [np.where(np.indices(GREY.shape)[1] < 30, 0, 255).astype(np.uint8)])
    Image.fromarray(pixels).save(tmp_path / "a.png")
    for grey in (read_image(tmp_path / "a.png"), read_image(pixels)):
        assert (grey[:, :30] == 255).all() and np.array_equal(grey[:, 30:], GREY[:, 30:])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("orientation", "stored"), [(2, np.fliplr(GREY)), (6, np.rot90(GREY)), (8, np.rot90(GREY, 3))])
def test_exif_rotation(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[ImageOps.ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif, **{"quality": 100} if suffix == "jpg" else {})
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}").astype(int), GREY, atol=2)


@pytest.mark.parametrize("size", [(13_300, 13_300), (60_000, 60_000), (70_000, 10)])
def test_an_absurd_size_is_refused_from_the_header(tmp_path, size):
    Image.fromarray(GREY).save(path := tmp_path / "huge.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"huge\.png.*limit is 175 megapixels, and 65,535 pixels a side"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "gif", "bmp"])
def test_damaged_files_are_read_or_named(tmp_path, suffix):
    Image.fromarray(GREY).save(path := tmp_path / f"hurt.{suffix}")
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(30):
        data = bytearray(whole[: random.choice([len(whole), random.integers(1, len(whole))])])
        data[random.integers(min(len(data), 150))] = random.integers(256)
        path.write_bytes(data)
        try:
            assert read_image(path).dtype == np.uint8
        except ValueError as error:
            assert f"cannot read {path}: " in str(error)
            refused += 1
    assert refused


def test_only_listed_formats_are_opened(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", "EPS")
    with pytest.raises(ValueError, match="not a picture in one of the formats"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros(5), "shape"), (np.zeros((4, 4, 5)), "shape"), (np.zeros((0, 4)), "shape"), ([["a"]], "numbers"),
     (np.full((4, 4), np.inf), "infinity")],
)  # fmt: skip
def test_bad_arrays(array, message):
    with pytest.raises(ValueError, match=message):
        read_image(array)


def test_folders_are_searched_in_depth_without_hidden_files(tmp_path):
    for name in ("b.JPG", "in/a.pgm", "notes.txt", "._b.jpg", ".cache/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list_images(tmp_path) == [tmp_path / "b.JPG", tmp_path / "in/a.pgm"]
