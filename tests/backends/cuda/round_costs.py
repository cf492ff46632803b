"""What a round costs, counted on the simulator. test_cuda.py runs it; `-s` prints the counts."""

from collections import Counter
from itertools import pairwise

import cupy
import numpy as np
import pytest
import synthetic_tables

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.cuda import shard
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.training.fit import fit_model, prepare_problem

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar add")  # halves of cells wrap round

ROWS, SECTOR = 1600, 32  # memory is fetched a sector at a time


class Watched(np.ndarray):
    """Notes the address and size of each entry that a kernel reads or writes."""

    seen = {"read": set(), "written": set()}

    def _note(self, how, index):
        index = index if isinstance(index, tuple) else (index,)
        offset = sum(int(at) * stride for at, stride in zip(index, self.strides, strict=True))
        self.seen[how].add((self.ctypes.data + offset, self.itemsize))

    def __getitem__(self, index):
        self._note("read", index)
        return super().__getitem__(index)

    def __setitem__(self, index, value):
        self._note("written", index)
        super().__setitem__(index, value)


@pytest.fixture
def watch_rows(monkeypatch):
    """Count what each launch touches of the arrays that have an entry for each row, beside the codes by row."""

    def to_device(array, *_):
        by_row = array.shape[0] == ROWS and array.ndim == 2
        return array.held.view(Watched) if ROWS in array.shape and not by_row else array.held

    def counted(*arguments, launch=shard.launch):
        launch(*arguments)
        read, written = Watched.seen.values()
        cupy.traffic.update(
            launches=1,
            touched=sum(size for own in (read, written) for _, size in own),
            fetched=SECTOR * len({address // SECTOR for address, _ in read}),
        )
        read.clear()
        written.clear()

    monkeypatch.setattr(cupy.ndarray, "to_device", to_device)
    monkeypatch.setattr(shard, "launch", counted)


def costs(classes, rounds, **parameters):
    """Of each round after the first."""
    X, y, _ = synthetic_tables.rows(8, ROWS, classes)
    task, totals = REGRESSION if classes == "values" else CLASSIFICATION, []
    settings = Settings(task=task, device="cuda", n_estimators=rounds, max_bins=16, **{"max_depth": 1} | parameters)
    problem = prepare_problem(settings, X[:, :3], y)
    fit_model(settings, problem, progress=lambda *_: totals.append(Counter(cupy.traffic)))
    found = [after - before for before, after in pairwise(totals)]
    print(classes, parameters, {name: max(cost[name] for cost in found) for name in sum(found, Counter())})
    return found


@pytest.mark.parametrize("classes, algorithm", [(2, "SAMME"), (2, "gentle"), (3, "SAMME")])
def test_a_stump_takes_one_trip_and_24_bytes_a_row(classes, algorithm, watch_rows):
    found = costs(classes, 7, algorithm=algorithm)
    assert max(cost["touched"] for cost in found) > 10 * ROWS  # some stump's sides are nearly even
    for cost in found:
        assert cost["waits"] == cost["uploads"] == cost["downloads"] <= 1
        assert cost["launches"] <= 2 and cost["bytes"] < ROWS
        assert cost["touched"] <= 24 * ROWS and cost["fetched"] <= 24 * ROWS


@pytest.mark.parametrize(
    "classes, algorithm, depth, waits, uploads",
    [(2, "logit", 1, 2, 4), ("values", "squared", 1, 2, 4), ("values", "R2", 1, 5, 4), (2, "gentle", 3, 4, 6)],
)
def test_other_rounds(classes, algorithm, depth, waits, uploads):
    [cost] = costs(classes, 2, algorithm=algorithm, max_depth=depth)
    assert (cost["waits"], cost["downloads"], cost["uploads"]) == (waits, waits, uploads)
    assert cost["bytes"] < depth * ROWS  # so no row crosses
