"""Training, framing and evaluating with marked boxes."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from slow_vision import SCENE_BOXES, clouds, finds_the_scene, marked_scenes, scene

from stumpwise import vision
from stumpwise.vision.cascade import Cascade, Frame
from stumpwise.vision.examples import cut_boxes, mine
from stumpwise.vision.features import Window
from stumpwise.vision.images import match, overlaps, reorient


def pixels(box, shape=(30, 40)):
    mask = np.zeros(shape, bool)
    mask[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = True
    return mask


def test_overlaps_are_those_of_the_pixels():
    boxes = np.random.default_rng(0).integers(1, 15, (20, 4))
    expected = [[(pixels(a) & pixels(b)).sum() / (pixels(a) | pixels(b)).sum() for b in boxes[:7]] for a in boxes]
    np.testing.assert_allclose(overlaps(boxes, boxes[:7]), expected)


def test_boxes_turn_with_their_picture():
    box, seen = [3, 5, 11, 7], set()
    for turn in range(8):
        image, (moved,) = reorient(pixels(box), np.array([box]), turn)
        np.testing.assert_array_equal(image, pixels(moved, image.shape))
        seen.add((image.shape, *moved))
    assert len(seen) == 8


def test_a_box_takes_its_best_object_and_an_object_is_hit_once():
    wanted = np.array([[0, 0, 10, 10], [2, 0, 10, 10], [50, 50, 10, 10]])
    found = np.array([[2, 0, 10, 10], [4, 0, 10, 10], [50, 50, 10, 5], [50, 50, 10, 10]])
    assert [side.tolist() for side in match(found, wanted, 0.5)] == [found[[0, 2]].tolist(), wanted[1:].tolist()]
    assert not len(match(found, wanted[:0], 0.5)[0]) and not len(match(found[:0], wanted, 0.5)[0])


def test_boxes_are_cut_with_their_surroundings_and_the_edge_beyond_the_picture(tmp_path):
    Image.fromarray(image := clouds(0)).save(path := tmp_path / "a.png")
    crops, _ = cut_boxes({path: [(30, 20, 12, 8), (0, 0, 12, 8)]}, None)
    np.testing.assert_array_equal(crops.patches, [image[20:28, 30:42], image[:8, :12]])
    np.testing.assert_array_equal(crops.with_margins, [image[14:34, 24:48], np.pad(image[:14, :18], (6, 0), "edge")])


def test_no_negative_is_mined_from_a_marked_object():
    image = np.zeros((60, 90), np.uint8)
    image[10:24, 50:64] = clouds(0)[:14, :14]  # all else is flat, which no cascade accepts
    cascade, box = Cascade(Window(12, 12)), np.array([[50, 10, 14, 14]])

    def fullest(boxes):
        return (mine(cascade, [(image, boxes)], 3000, True, np.random.default_rng(0), 1)[0] > 0).mean((1, 2)).max()

    assert fullest(box[:0]) == 1 and 0.3 < fullest(box) < 0.75


def test_whole_pictures_alone_train_a_detector(train, tmp_path):
    cascade = train(positives=marked_scenes(tmp_path), backgrounds=None, window=(12, 12))
    assert finds_the_scene(vision.detect(cascade, scene()))


def test_a_frame_is_learnt_saved_and_obeyed(trained, tmp_path):
    marked = marked_scenes(tmp_path)
    wider = {path: boxes + boxes[:, 2:3] * [-0.4, -0.2, 0.8, 0.8] for path, boxes in marked.items()}
    assert vision.evaluate(trained, marked).hits >= 11 and vision.evaluate(trained, wider).hits <= 1
    vision.save_cascade(vision.fit_frame(trained, wider), tmp_path / "framed.xml")
    framed = vision.load_cascade(tmp_path / "framed.xml")
    np.testing.assert_allclose(framed.frame, [-0.4, -0.2, 1.8, 1.8], atol=0.15)
    assert vision.evaluate(framed, wider).hits >= 11
    assert vision.fit_frame(framed, wider).frame == framed.frame


def test_sizes_are_those_of_the_framed_box_which_stays_in_the_picture(trained):
    framed = replace(trained, frame=Frame(-1, -1, 3, 3))
    boxes = np.array(vision.detect(framed, scene(), min_size=110))
    assert len(boxes) and (boxes[:, :2] >= 0).all() and (boxes[:, :2] + boxes[:, 2:4] <= (160, 120)).all()
    assert vision.detect(framed, scene(), max_size=90)[0].width == pytest.approx(3 * SCENE_BOXES[0][2], abs=15)


def test_opencv_passes_over_the_frame(cv2, trained, tmp_path):
    vision.save_cascade(replace(trained, frame=Frame(-1, -1, 3, 3)), path := tmp_path / "framed.xml")
    theirs = cv2.CascadeClassifier(str(path)).detectMultiScale(scene())
    assert sorted(map(tuple, theirs.tolist())) == sorted(box[:4] for box in vision.detect(trained, scene()))


@pytest.mark.parametrize("frame", [(0, 0, 0, 1), (0, 0, 1, -1), (1e20, 0, 1, 1)])
def test_a_damaged_frame_is_refused(trained, frame, tmp_path):
    vision.save_cascade(replace(trained, frame=Frame(*frame)), tmp_path / "bad.xml")
    with pytest.raises(ValueError, match="<frame>"):
        vision.load_cascade(tmp_path / "bad.xml")


@pytest.mark.parametrize(
    ("boxes", "message"),
    [([(1, 2, 3)], "must be rows"), ([(1, 2, 0, 5)], "must be rows"), ([(150, 0, 30, 30)], "outside .* 160 x 120")],
)
def test_bad_boxes(trained, boxes, message, tmp_path):
    Image.fromarray(scene()).save(path := tmp_path / "a.png")
    with pytest.raises(ValueError, match=message):
        vision.evaluate(trained, {path: boxes})


def test_too_little_to_learn_from(train, trained, tmp_path):
    Image.fromarray(scene()).save(path := tmp_path / "a.png")
    with pytest.raises(ValueError, match="finds 2 of the marked objects"):
        vision.fit_frame(trained, {path: SCENE_BOXES})
    with pytest.raises(ValueError, match="no picture has a box"):
        train(positives={path: []})
    with pytest.raises(ValueError, match="need backgrounds"):
        train(backgrounds=None)
