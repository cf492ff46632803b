"""Face detection: quality on the CBCL test patches and on marked photos, and speed beside scikit-image and OpenCV.

No setting was chosen with the CBCL test patches.
"""

import time

import numpy as np
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from benchmarks.data import data_path
from benchmarks.harness import THREADS, best_time, python, ratio, seconds
from stumpwise import vision
from stumpwise.vision.images import match

N_STUMPS = 200
PART_PATCHES, PART_FEATURES, PART_ROUNDS = 20, 1000, 3  # the peers would take hours on the whole


def cbcl(part):
    data = np.load(data_path(f"faces/cbcl_{part}.npz"))
    return data["X"], data["y"] == 1


def photos():
    return {path.name: vision.read_image(path) for path in sorted(data_path("faces/photos").glob("*.jpg"))}


def matches(found, wanted):
    """How many of OpenCV's boxes have one of ours."""
    return len(match(np.reshape([box[:4] for box in found], (-1, 4)), np.reshape(wanted, (-1, 4)), 0.5)[0])


def marked(split):
    return vision.read_boxes(data_path("faces/photos/boxes.csv"), {"split": split})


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
    result = vision.evaluate(model, marked("test"))
    return {f"hits of {result.objects} test faces, false alarms (IoU 0.5)": f"{result.hits}, {result.false_alarms}"}


def cascade():
    """Cascades with the default settings and 70 backgrounds. CBCL's has its non-faces as negatives too.

    Precision, recall and F1 are on the CBCL test patches. CBCL's faces are cropped more tightly than the photos' are
    marked, so unless it is framed, a well-placed box often has an IoU below 0.5.
    """
    (X, y), (X_test, y_test), backgrounds = cbcl("train"), cbcl("test"), data_path("faces/backgrounds")

    def row(name, model, started, scores=(None,) * 3):
        return {
            "positives": name,
            "features": model.n_features,
            "training": seconds(time.perf_counter() - started),
            **{
                name: "" if score is None else f"{score:.3f}"
                for name, score in zip(("precision", "recall", "F1"), scores, strict=False)
            },
            **on_photos(model),
        }

    started = time.perf_counter()
    model = vision.train_cascade(X[y], backgrounds, negatives=X[~y])
    scores = precision_recall_fscore_support(y_test, model.predict(X_test), average="binary")
    yield row("CBCL", model, started, scores)
    yield row("CBCL, framed like the 18 training boxes", vision.fit_frame(model, marked("train")), started, scores)
    started = time.perf_counter()
    yield row("the 18 training boxes", vision.train_cascade(marked("train"), backgrounds), started)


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
