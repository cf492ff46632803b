"""`stumpwise fit` on many files."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from numpy.testing import assert_allclose

from stumpwise import AdaBoostClassifier, load

distributed = pytest.importorskip("distributed")


def fit(folder, *arguments, data=("part-*.parquet",)):
    command = [sys.executable, "-m", "stumpwise", "fit", *data, "--model", "model.json", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.fixture
def frame(tmp_path):
    X, y, _ = synthetic_tables.rows(0, 1500, 3)
    frame = pd.DataFrame(X).add_prefix("c").assign(town=np.repeat(list("cab"), 500), y=np.take(["x", "y", "7"], y))
    frame = frame.sort_values("y", ascending=False)
    for k in range(3):
        frame[500 * k : 500 * (k + 1)].to_parquet(tmp_path / f"part-{k}.parquet", index=False)
    return frame


def test_local_workers_train_one_machines_model(frame, tmp_path):
    new = frame[500:1000].assign(c0=frame.c0 + 0.5, c2=frame.c2 + 0.5)
    pd.concat([frame[::50], new]).to_parquet(tmp_path / "test.parquet", index=False)
    done = fit(tmp_path, "--workers", "2", "--max-depth", "2", "--test", "test.parquet", "--json")
    X, expected = frame.drop(columns="y"), AdaBoostClassifier(max_depth=2, max_bins=255)
    assert done.returncode == 0, done.stderr
    assert_allclose(load(tmp_path / "model.json").decision_function(X), expected.fit(X, frame.y).decision_function(X))
    assert json.loads(done.stdout)["accuracy"] == expected.score(new.drop(columns="y"), new.y)
    assert json.loads(done.stdout)["training_rows_in_test"] == 30


@pytest.mark.slow
def test_a_pattern_that_a_shell_has_expanded(frame, tmp_path):
    done = fit(tmp_path, "--workers", "1", "--n-estimators", "2", data=["part-0.parquet", "part-2.parquet"])
    assert "trained on 1,000 rows" in done.stdout, done.stderr


@pytest.mark.slow
def test_a_running_cluster_and_a_bad_part(frame, tmp_path):
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as workers:
        done = fit(tmp_path, "--scheduler", workers.scheduler_address, "--checkpoint", "progress.json")
        assert "trained on 1,500 rows" in done.stdout and not (tmp_path / "progress.json").exists()
        saved = (tmp_path / "model.json").read_bytes()
        frame.drop(columns="c2").to_parquet(tmp_path / "part-9.parquet", index=False)
        done = fit(tmp_path, "--scheduler", workers.scheduler_address)
    assert done.returncode == 1 and "part-9" in done.stderr and "c2" in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / "model.json").read_bytes() == saved


def test_an_output_is_never_one_of_the_parts(frame, tmp_path):
    done = fit(tmp_path, "--workers", "1", "--report", "part-2.parquet")
    assert done.returncode == 1 and len(pd.read_parquet(tmp_path / "part-2.parquet")) == 500
