"""Sizes at and past the stated limits, in a process whose memory and processor time are capped."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")

SETUP = """
import json, pathlib, resource, time, warnings
import numpy as np, pandas as pd, pytest
import stumpwise
from stumpwise import AdaBoostClassifier

warnings.simplefilter("ignore")
X = np.random.default_rng(0).normal(size=(100_000, 2))
rank = X[:, 0].argsort().argsort()
model = AdaBoostClassifier(n_estimators=3, max_depth=2).fit(X[:500], rank[:500] % 3)  # compiles

def cap(kind, soft):
    resource.setrlimit(kind, (soft, resource.getrlimit(kind)[1]))

held = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
cap(resource.RLIMIT_AS, held + 2**30)
cap(resource.RLIMIT_CPU, int(time.process_time()) + 60)
"""

PAST = """
with pytest.raises(ValueError, match="100,000 classes, and the limit is 65,535"):
    AdaBoostClassifier().fit(X, rank)
with pytest.raises(ValueError, match="20,000 classes.*the limit is 2,000"):
    AdaBoostClassifier(multi_class="ovo").fit(X, rank // 5)
with pytest.raises(ValueError, match="100,000 categories, and the limit is 65,535"):
    AdaBoostClassifier().fit(pd.DataFrame({"id": pd.Categorical(rank)}), rank % 2)

model.save("model.json")
document = json.loads(pathlib.Path("model.json").read_text())
del document["checksum"]
document["columns"]["count"] = 2**40
pathlib.Path("model.json").write_text(json.dumps(document))
with pytest.raises(ValueError, match="columns is not between 1 and 67,108,864"):
    stumpwise.load("model.json")

from stumpwise.vision.images import read_image
pathlib.Path("huge.pgm").write_bytes(b"P5 60000 60000 255 " + bytes(100))
with pytest.raises(ValueError, match="limit is 175 megapixels"):
    read_image("huge.pgm")
"""

WITHIN = """
many = AdaBoostClassifier(n_estimators=3).fit(X, rank // 5)
assert many.predict_proba(X[:2]).shape == (2, 20_000)

line, stripes = np.arange(5000.0)[:, None], np.arange(5000) % 2
deep = AdaBoostClassifier(max_depth=10**30).fit(line, stripes)
assert deep.estimators_[0].tree_.max_depth == 4999
deep.save("model.json")
assert (stumpwise.load("model.json").predict(line) == stripes).all()
"""


@pytest.mark.parametrize(
    "code", [PAST, pytest.param(WITHIN, marks=pytest.mark.slow)], ids=["refused past them", "done within them"]
)
def test_limits(code, tmp_path):
    few_threads = os.environ | {"OMP_NUM_THREADS": "2"}  # each one reserves address space
    done = subprocess.run([sys.executable, "-c", SETUP + code], cwd=tmp_path, env=few_threads, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
