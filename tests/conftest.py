from pathlib import Path

import pandas as pd
import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data_file():
    """Path of a real data file, such as "wild/labor.arff"; skips the test where it is absent."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"needs the data file {name} under ../shared/data")
        return DATA / name

    return find


@pytest.fixture(scope="session")
def table(data_file):
    """A table of ../shared/data/tables as (X, y)."""

    def read(name):
        frame = pd.read_csv(data_file(f"tables/{name}"), keep_default_na=False, na_values=[""])
        return frame.drop(columns="target"), frame["target"]

    return read
