from pathlib import Path

import pytest
from slow_vision import clouds, smiley

from stumpwise.vision import train_cascade


@pytest.fixture(scope="session")
def cv2():
    module = pytest.importorskip("cv2")
    if not hasattr(module, "CascadeClassifier"):
        pytest.skip("needs opencv-contrib-python-headless: this OpenCV has no CascadeClassifier")
    return module


@pytest.fixture(scope="session")
def stock(cv2):
    def find(name):
        path = Path(cv2.data.haarcascades, f"haarcascade_{name}.xml")
        if not path.exists():
            pytest.skip(f"needs OpenCV's {path.name}")
        return path

    return find


@pytest.fixture(scope="session")
def train():
    """Trains a small cascade on smileys."""

    def run(**changes):
        given = {
            "positives": [smiley(12, seed) for seed in range(30)],
            "backgrounds": [clouds(seed) for seed in range(6)],
            "n_stages": 3,
            "n_positives": 300,
            "n_negatives": 300,
            "max_features": 600,
            "false_alarm_rate": 0.08,
            "jitter": 0.7,
            "n_jobs": 1,
        }
        return train_cascade(**given | changes)

    return run


@pytest.fixture(scope="session")
def trained(train):
    return train()
