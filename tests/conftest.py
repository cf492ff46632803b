import os
from pathlib import Path

import pandas as pd
import pytest

# Resolved now, because tests change the working folder.
DATA = Path(os.environ.get("STUMPWISE_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data").resolve()


@pytest.fixture(scope="session")
def data_file():
    """Path of a real data file, such as "wild/labor.arff"; skips the test where it is absent."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"needs {name} in the folder that STUMPWISE_DATA names; see docs/data.md")
        return DATA / name

    return find


@pytest.fixture(scope="session")
def table(data_file):
    """One of the real tables, such as "sonar.csv", as (X, y)."""

    def read(name):
        frame = pd.read_csv(data_file(f"tables/{name}"), keep_default_na=False, na_values=[""])
        return frame.drop(columns="target"), frame["target"]

    return read


@pytest.fixture
def many_cores(monkeypatch):
    """Threads are capped at the cores, and tests of n_jobs need several on any machine."""
    monkeypatch.setattr("stumpwise.runtime.thread_pool._cores", lambda: 4)
