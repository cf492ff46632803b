"""Slow, obvious Haar features and cascades, and made-up pictures to try them on."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from stumpwise.vision.cascade import Cascade, Stage
from stumpwise.vision.features import SPLIT, Catalogue, Window


def feature_value(patch, feature):
    inside = patch[1:-1, 1:-1].astype(float)
    boxes = zip(feature["rectangles"], feature["weights"], strict=True)
    total = sum(weight * float(patch[y : y + h, x : x + w].sum()) for (x, y, w, h), weight in boxes)
    return total / max(inside.size * inside.std(), 1)


def stage_sum(patch, stage):
    total = 0.0
    for root in np.flatnonzero(stage.splits["place"] == 0):
        at = root
        while True:
            split = stage.splits[at]
            side = "left" if feature_value(patch, stage.features[at]) < split["threshold"] else "right"
            if not split[side]:
                break
            at = root + split[side]
        total += float(split[f"{side}_vote"])
    return total


def accepts(cascade, patch):
    return patch[1:-1, 1:-1].std() > 10 and all(stage_sum(patch, stage) >= stage.threshold for stage in cascade.stages)


def random_cascade(seed, window=(9, 7), n_stages=3):
    """Each stage has two stumps, a chain of two splits and a full tree of three."""
    random, catalogue = np.random.default_rng(seed), Catalogue(Window(*window))
    links = [(0, 0, 0), (0, 0, 1), (1, 0, 0), (0, 2, 1), (1, 0, 0), (2, 0, 0), (0, 0, 0)]

    def stage():
        splits = [
            (place, random.normal(0, 0.02), left, right, random.normal() * (not left), random.normal() * (not right))
            for place, left, right in links
        ]
        splits = np.array(splits, SPLIT)
        middle = (splits["left_vote"] + splits["right_vote"]).sum() / 3
        return Stage(catalogue.features(catalogue.draw(len(links), random)), splits, float(np.float32(middle - 0.3)))

    return Cascade(Window(*window), tuple(stage() for _ in range(n_stages)))


def clouds(seed, height=120, width=160):
    random = np.random.default_rng(seed)
    noise = gaussian_filter(random.normal(size=(height, width)), 1.5)
    return (128 + 45 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def smiley(side, seed=0):
    """Two eyes above a mouth."""
    random = np.random.default_rng(seed)
    face = Image.new("L", (96, 96), int(random.integers(150, 220)))
    for box in ((14, 16, 38, 36), (58, 16, 82, 36), (26, 64, 70, 80)):
        ImageDraw.Draw(face).ellipse((box + random.integers(-3, 4, 4)).tolist(), int(random.integers(20, 70)))
    return np.array(face.resize((side, side), Image.Resampling.BILINEAR))


SCENE_BOXES = [(20, 30, 24, 24), (90, 50, 48, 48)]


def scene():
    picture = clouds(99)
    for left, top, side, _ in SCENE_BOXES:
        picture[top : top + side, left : left + side] = smiley(side, 1000 + side)
    return picture


def finds_the_scene(boxes):
    surest = sorted(tuple(box)[:4] for box in boxes[:2])
    return len(surest) == 2 and (np.abs(np.subtract(surest, SCENE_BOXES)) <= [[5], [10]]).all()


def marked_scenes(folder):
    """Six pictures of two smileys each, and their boxes."""
    marked = {}
    for seed in range(6):
        picture, boxes = clouds(seed), [(15 + 3 * seed, 25, 24, 24), (90, 40 + 2 * seed, 32, 32)]
        for left, top, side, _ in boxes:
            picture[top : top + side, left : left + side] = smiley(side, seed + side)
        Image.fromarray(picture).save(path := folder / f"scene {seed}.png")
        marked[path] = np.array(boxes)
    return marked
