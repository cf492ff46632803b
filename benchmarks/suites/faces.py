"""Face detection: quality on the CBCL test patches and on marked photos, and speed beside scikit-image and OpenCV.

No setting was chosen with the CBCL test patches.
"""

import time

import numpy as np
import pandas as pd
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from benchmarks.data import data_path
from benchmarks.harness import THREADS, best_time, python, ratio, seconds
from stumpwise import vision

N_STUMPS, N_STAGES = 200, 15
PART_PATCHES, PART_FEATURES, PART_ROUNDS = 20, 1000, 3  # the peers would take hours on the whole


def cbcl(part):
    data = np.load(data_path(f"faces/cbcl_{part}.npz"))
    return data["X"], data["y"] == 1


def photos():
    return {path.name: vision.read_image(path) for path in sorted(data_path("faces/photos").glob("*.jpg"))}


def matches(found, wanted, overlap=0.5):
    """How many wanted boxes have a found one of their own that overlaps them by this share of their union."""
    free = [np.array(box[:4]) for box in found]
    for box in map(np.array, wanted):
        for k, other in enumerate(free):
            sides = np.minimum(box[:2] + box[2:], other[:2] + other[2:]) - np.maximum(box[:2], other[:2])
            shared = sides.clip(0).prod()
            if shared >= overlap * (box[2:].prod() + other[2:].prod() - shared):
                del free[k]
                break
    return len(found) - len(free)


def peer_time(patches, labels):
    from skimage.feature import haar_like_feature
    from skimage.transform import integral_image

    def extract():
        return [haar_like_feature(integral_image(patch), 0, 0, *patch.shape) for patch in patches[:PART_PATCHES]]

    extracting, features = best_time(extract)
    part = vision.HaarFeatures(max_features=PART_FEATURES, random_state=0).fit_transform(patches)
    boosting, _ = best_time(lambda: AdaBoostClassifier(n_estimators=PART_ROUNDS).fit(part, labels))
    extracting *= len(patches) / PART_PATCHES / THREADS  # as if it scaled perfectly over the cores
    return extracting + boosting * N_STUMPS / PART_ROUNDS * len(features[0]) / PART_FEATURES


def classifier():
    """One classifier of 200 stumps, from all 63,960 features.

    Our time includes jitter, mining and features. scikit-image's features and scikit-learn's AdaBoost are timed on
    a part (20 patches; 3 rounds on 1,000 features) and scaled to the same patches.
    """
    (X, y), (X_test, y_test), backgrounds = cbcl("train"), cbcl("test"), data_path("faces/backgrounds")
    vision.mine_negatives(vision.train_classifier(X[y][:50], X[~y][:50], 2, max_features=500), backgrounds, 1)
    started = time.perf_counter()
    faces, others = vision.jitter(X[y], 7000), vision.jitter(X[~y], 4500)
    rough = vision.train_classifier(faces, others, 30, max_features=2000)
    others = np.concatenate([others, vision.mine_negatives(rough, backgrounds, 3500)])
    model = vision.train_classifier(faces, others, N_STUMPS)
    ours = time.perf_counter() - started
    theirs = peer_time(np.concatenate([faces, others]), np.arange(len(faces) + len(others)) < len(faces))
    yield {
        "patches": f"{len(faces) + len(others):,}",
        "ROC AUC": f"{roc_auc_score(y_test, model.margins(X_test)[:, 0]):.4f}",
        "stumpwise": seconds(ours),
        "scikit-image and scikit-learn (scaled)": seconds(theirs),
        "speed-up": ratio(theirs, ours),
    }


def on_photos(model):
    marked, columns = pd.read_csv(data_path("faces/photos/boxes.csv"), index_col="file").drop(columns="split"), {}
    found = {name: vision.detect(model, photo) for name, photo in photos().items()}
    for overlap in (0.5, 0.25):
        hits = sum(matches(boxes, marked.loc[[name]].to_numpy(), overlap) for name, boxes in found.items())
        alarms = sum(map(len, found.values())) - hits
        columns[f"hits of {len(marked)} marked faces, false alarms (IoU {overlap})"] = f"{hits}, {alarms}"
    return columns


def cascade():
    """A cascade with the default settings and the CBCL non-faces as negatives.

    Precision, recall and F1 are on the CBCL test patches.
    CBCL's faces are cropped more tightly than the photos' are marked, so a well-placed box often has an IoU below 0.5.
    """
    (X, y), (X_test, y_test) = cbcl("train"), cbcl("test")
    started = time.perf_counter()
    model = vision.train_cascade(X[y], data_path("faces/backgrounds"), negatives=X[~y], n_stages=N_STAGES)
    took = time.perf_counter() - started
    scores = precision_recall_fscore_support(y_test, model.predict(X_test), average="binary")
    yield {
        "stages": len(model.stages),
        "features": model.n_features,
        "training": seconds(took),
        **{name: f"{score:.3f}" for name, score in zip(("precision", "recall", "F1"), scores, strict=False)},
        **on_photos(model),
    }


def detection():
    """OpenCV's stock cascades on the nine photos, decoded beforehand."""
    import cv2

    pictures = list(photos().values())

    def compare(name, threads):
        path = f"{cv2.data.haarcascades}haarcascade_{name}.xml"
        model, peer = vision.load_cascade(path), cv2.CascadeClassifier(path)
        cv2.setNumThreads(threads)
        vision.detect(model, pictures[0])
        ours, found = best_time(lambda: [vision.detect(model, picture, n_jobs=threads) for picture in pictures])
        theirs, wanted = best_time(lambda: [peer.detectMultiScale(picture) for picture in pictures])
        return {
            "cascade": name,
            "threads": threads,
            "OpenCV's boxes found": f"{sum(map(matches, found, wanted))} of {sum(map(len, wanted))}",
            "stumpwise": seconds(ours),
            f"OpenCV {cv2.__version__}": seconds(theirs),
            "speed-up": ratio(theirs, ours),
            **on_photos(model),
        }

    for name in ("frontalface_default", "frontalface_alt2"):
        for threads in sorted({1, THREADS}):
            yield compare(name, threads)


MEMORY = """
import re, time
import numpy as np
from stumpwise import vision
from stumpwise.vision.examples import read_patches
data = np.load({path!r})
faces, others = (vision.jitter(read_patches(data["X"][data["y"] == k], "patches", (24, 24)), 5000) for k in (1, 0))
vision.train_classifier(faces[:50], others[:50], 2, max_features=500)
started = time.perf_counter()
vision.train_classifier(faces, others, 20, max_features=162_336)
print(time.perf_counter() - started, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def memory():
    """Twenty stumps from all 162,336 features of a 24 x 24 window, on 10,000 patches."""
    took, kibibytes = map(float, python(MEMORY.format(path=str(data_path("faces/cbcl_train.npz")))).split())
    yield {"time": seconds(took), "peak memory of the process": f"{kibibytes * 1024 / 1e9:.2f} GB"}


TABLES = [classifier, cascade, detection, memory]
