"""What docs/deployment.md says of threads, forked workers and read-only containers."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from export.kinds import fitted, new_rows
from export.saved_models import SAVED

import stumpwise

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX permissions")


@pytest.mark.parametrize("kind", ["two-SAMME", "many-ovo", "value-R2"])
def test_one_model_serves_many_threads_and_leaves_none_behind(kind, tmp_path):
    fitted(kind, 7).save(tmp_path / "model.json")
    model, X = stumpwise.load(tmp_path / "model.json").set_params(n_jobs=2), new_rows()
    requests = [np.arange(start, start + size) % len(X) for start, size in enumerate([1, 60_000, 17, 300] * 3)]
    before, expected = threading.active_count(), fitted(kind, 7).predict(X)
    with ThreadPoolExecutor(6) as pool:
        for rows, answer in zip(requests, pool.map(lambda rows: model.predict(X.iloc[rows]), requests), strict=True):
            np.testing.assert_array_equal(answer, expected[rows])
    assert threading.active_count() == before


@posix
def test_workers_forked_after_threaded_work_can_fit_and_predict():
    code = """
import multiprocessing, numpy as np, stumpwise
X = np.random.default_rng(0).normal(size=(60_000, 4))
def work(_):
    return stumpwise.AdaBoostClassifier(n_jobs=2).fit(X, X.sum(axis=1) > 0).predict_proba(X).tobytes()
expected = work(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(work, range(2)).get(120) == [expected] * 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@posix
@pytest.mark.slow
def test_a_read_only_image_uses_its_warm_cache_and_works_without_one(tmp_path):
    ordinary = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.getuid() == 0 else []
    if ordinary and (not shutil.which("setpriv") or subprocess.run([*ordinary, "true"]).returncode):
        pytest.skip("root can write anywhere, and cannot give that up here")
    shutil.copytree(Path(stumpwise.__file__).parent, tmp_path / "stumpwise", ignore=shutil.ignore_patterns("__py*"))
    image = {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path), "PATH": os.environ["PATH"]}
    command = [sys.executable, "-c", "from stumpwise.cli import main; main()", "predict"]

    def predict(model, **variables):
        arguments = [*ordinary, *command, SAVED / f"{model}.model.json", rows]
        result = subprocess.run(arguments, env=image | variables, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout, "compiling" in result.stderr

    new_rows(5)[1:].assign(wait=1.0).to_csv(rows := tmp_path / "rows.csv", index=False)
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_CPU_NAME": "generic"}
    expected, compiled = predict("two-SAMME", **cache)
    assert compiled
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    try:
        files = set(tmp_path.rglob("*"))
        assert predict("two-SAMME", **cache) == (expected, False)
        assert predict("stumps", **cache)[1]
        assert predict("two-SAMME")[0] == expected
        assert set(tmp_path.rglob("*")) == files
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
