import os
from collections import defaultdict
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


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, and every combination of parameters")


def _choices(item):
    """What a test case takes from each of its `parametrize` marks and parametrised fixtures."""
    values = dict(item.callspec.params)
    choices = set()
    for mark in item.iter_markers("parametrize"):
        names = mark.args[0].replace(",", " ").split() if isinstance(mark.args[0], str) else mark.args[0]
        choices.add(tuple((name, id(values.pop(name))) for name in names))
    return choices | {(name, id(value)) for name, value in values.items()}


def _covering(cases):
    """A few of one test's cases, among which each choice is made at least once."""
    choices = {case: _choices(case) for case in cases}
    untried = set().union(*choices.values())
    while untried:
        case = max(cases, key=lambda case: len(choices[case] & untried))
        untried -= choices[case]
        yield case


def pytest_collection_modifyitems(config, items):
    """Without --all, leave out the slow tests, and try each value of a parameter but not each combination."""
    if config.getoption("--all"):
        return
    kept, cases = set(), defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            continue
        if hasattr(item, "callspec"):
            cases[item.parent, item.originalname].append(item)
        else:
            kept.add(item)
    for of_one_test in cases.values():
        kept.update(_covering(of_one_test))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
