"""Train a face detector, teach it how people mark faces, and test it on photos beside OpenCV's own.

Training takes a few minutes. It writes faces.xml, which a later run uses again.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from real_data import data_file

from stumpwise.vision import evaluate, fit_frame, load_cascade, read_boxes, save_cascade, train_cascade

patches, backgrounds = np.load(data_file("faces/cbcl_train.npz")), data_file("faces/backgrounds")
train, test = (read_boxes(data_file("faces/photos/boxes.csv"), {"split": split}) for split in ("train", "test"))


def keep(progress):
    if progress.cascade:
        save_cascade(progress.cascade, "faces.xml")
        print(f"Stage {progress.stage}: {progress.stumps} stumps")


def report(name, cascade):
    result = evaluate(cascade, test, iou=0.5)
    print(f"{name}: {result.hits} of {result.objects} test faces, {result.false_alarms} false alarms")


faces, others = patches["X"][patches["y"] == 1], patches["X"][patches["y"] == 0]
start = load_cascade("faces.xml") if Path("faces.xml").exists() else None
cascade = train_cascade(faces, backgrounds, negatives=others, start=start, progress=keep)
report("From 2,429 tight crops", cascade)

framed = fit_frame(cascade, train)
save_cascade(framed, "framed_faces.xml")
report("Framed like the 18 training boxes", framed)

if find_spec("cv2"):
    import cv2

    for name in ("frontalface_default", "frontalface_alt2"):
        report(f"OpenCV's {name}", load_cascade(f"{cv2.data.haarcascades}haarcascade_{name}.xml"))
