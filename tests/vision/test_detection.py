import numpy as np
import pytest
from slow_vision import accepts, clouds, finds_the_scene, random_cascade, scene, stage_sum

from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.vision import Cascade, detect, detection, load_cascade, read_image, save_cascade
from stumpwise.vision.detection import Level, cut_strips, pyramid, scan
from stumpwise.vision.features import Window


def boxes_of(found):
    return sorted(tuple(map(int, box[:4])) for box in found)


@pytest.mark.parametrize("seed", range(3))
def test_patches_are_judged_as_by_the_slow_cascade(seed):
    cascade, patches = random_cascade(seed), clouds(seed, 7 * 101, 9).reshape(101, 7, 9)
    patches[::10] //= 8  # too flat
    expected = [[stage_sum(patch, stage) - stage.threshold for stage in cascade.stages] for patch in patches]
    np.testing.assert_allclose(cascade.margins(patches), expected, atol=1e-5)
    accepted = cascade.predict(patches)
    assert accepted.tolist() == [accepts(cascade, patch) for patch in patches]
    assert accepted.any()


@pytest.mark.parametrize("shape", [(7, 9), (215, 14), (20, 71)])
def test_the_scan_visits_every_window(shape):
    cascade, image = random_cascade(1, n_stages=2), read_image(clouds(0, *shape))
    levels = [*pyramid(shape, cascade.window, 2.1), Level(np.float32(1), *shape, 1)]
    expected = []
    for level in levels:
        small = level.cut(image, 0, 0, np.empty((level.height, level.width), np.uint8))
        places = ((y, x) for y in range(0, level.height - 6, level.step) for x in range(0, level.width - 8, level.step))
        expected += [(level, y, x) for y, x in places if accepts(cascade, small[y : y + 7, x : x + 9])]

    def keep(hits):
        return [(hits.strip.level, y, x) for y, x in zip(*hits.corners(), strict=True)]

    with ThreadPool(2) as threads:
        assert sum(scan(cascade, image, cut_strips(levels, cascade.window), threads, False, keep), []) == expected


@pytest.mark.parametrize("size", [(120, 160), (109, 145), (60, 80), (7, 9)])
def test_shrinking_is_opencvs(cv2, size):
    image, level = read_image(clouds(0)), Level(np.float32(1), *size, 1)
    expected = cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR_EXACT)
    assert np.array_equal(level.cut(image, 0, 0, np.empty(size, np.uint8)), expected)
    assert np.array_equal(level.cut(image, 2, 3, np.empty((4, 5), np.uint8)), expected[2:6, 3:8])


@pytest.mark.parametrize("seed", range(5))
def test_merging_is_opencvs(cv2, seed):
    random = np.random.default_rng(seed)
    centres = np.column_stack([random.integers(150, size=(30, 2)), random.integers(20, 90, (30, 1)).repeat(2, 1)])
    boxes = centres[random.integers(30, size=150)] + random.integers(-4, 5, (150, 4))
    for least in (1, 3):
        expected, sizes = cv2.groupRectangles(boxes.tolist(), least, 0.2)
        merged = np.column_stack(detection.merge(boxes, least))
        assert sorted(merged.tolist()) == sorted(np.column_stack([expected, sizes]).tolist())


@pytest.mark.parametrize("name", ["frontalface_default", "frontalface_alt2", "eye"])
def test_stock_cascades_find_opencvs_boxes(cv2, stock, data_file, name):
    ours, theirs = load_cascade(stock(name)), cv2.CascadeClassifier(str(stock(name)))
    for photo in ("2008_002506.jpg", "2008_001322.jpg"):
        grey = read_image(data_file(f"faces/photos/{photo}"))
        assert boxes_of(detect(ours, grey)) == boxes_of(theirs.detectMultiScale(grey)) != []


def test_opencv_finds_the_same_boxes_with_our_file(cv2, trained, tmp_path):
    save_cascade(trained, tmp_path / "ours.xml")
    theirs = cv2.CascadeClassifier(str(tmp_path / "ours.xml"))
    for least in (0, 3):
        expected = theirs.detectMultiScale(scene(), 1.1, least)
        assert boxes_of(detect(trained, scene(), min_neighbors=least)) == boxes_of(expected) != []


def test_objects_are_found_on_any_number_of_threads(trained, many_cores):
    assert finds_the_scene(detect(trained, scene()))
    large = np.tile(scene(), (4, 2))
    assert detect(trained, large, n_jobs=1) == detect(trained, large, n_jobs=3)


def test_sizes_can_be_limited(trained):
    def widths(**sizes):
        return {box.width for box in detect(trained, scene(), min_neighbors=0, **sizes)}

    assert min(widths()) < 30 < max(widths())
    assert min(widths(min_size=30)) >= 30 >= max(widths(max_size=30))
    assert widths(min_size=47, max_size=47) == {46}  # no size that is tried is 47
    assert widths(min_size=500) == set()


@pytest.mark.parametrize("shape", [(1, 1), (11, 500), (500, 11)])
def test_a_picture_smaller_than_the_window_has_no_boxes(trained, shape):
    assert detect(trained, np.zeros(shape, np.uint8)) == []


def test_boxes_stay_inside_the_picture():
    boxes = np.array(detect(Cascade(Window(9, 7)), clouds(0, 47, 61), min_neighbors=0))
    assert (boxes[:, :2] + boxes[:, 2:4]).max(axis=0).tolist() == [61, 47]


def test_a_cascade_that_accepts_everything_is_stopped():
    with pytest.raises(ValueError, match="more than 500,000 windows"):
        detect(Cascade(Window(9, 7)), np.tile(clouds(0), (6, 6)), n_jobs=2)


@pytest.mark.parametrize(
    "settings",
    [{"scale_factor": 1}, {"scale_factor": np.nan}, {"min_neighbors": -1}, {"max_size": 5}],
    ids=str,
)
def test_bad_settings_are_named(trained, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        detect(trained, scene(), **settings)
