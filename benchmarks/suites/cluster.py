"""Training with Dask, on two worker processes of one thread each."""

import logging
import time
import tracemalloc

import dask
import dask.array as da
import lightgbm
import numpy as np
import xgboost.dask
from distributed import Client, LocalCluster, wait

from benchmarks.harness import best_time, error, ratio, seconds
from stumpwise import AdaBoostClassifier
from stumpwise.algorithms.settings import Settings
from stumpwise.backends.dask.cluster import Traffic, train_on_cluster
from stumpwise.backends.dask.partitions import partitions

ROWS, PART, COLUMNS, ROUNDS = 10_000_000, 500_000, 50, 200


def block(seed, n_rows=PART):
    """Columns, then the label: a noisy sum of curves in twenty of them."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, COLUMNS), np.float32)
    signal = X[:, :10].sum(axis=1) + (X[:, 10:20] ** 2 - 1).sum(axis=1) + 2 * random.standard_normal(n_rows, np.float32)
    return X, (signal > 0).astype(np.int8)


def persisted(n_rows):
    parts = [dask.delayed(block, nout=2)(seed) for seed in range(n_rows // PART)]
    X = da.concatenate([da.from_delayed(part[0], (PART, COLUMNS), np.float32) for part in parts])
    X, y = dask.persist(X, da.concatenate([da.from_delayed(part[1], (PART,), np.int8) for part in parts]))
    wait([X, y])
    return X, y


def two_workers():
    options = {"dashboard_address": None, "memory_limit": 0, "silence_logs": logging.ERROR}
    return LocalCluster(n_workers=2, threads_per_worker=1, **options)


def speed():
    """200 stumps on 10,000,000 × 50 float32 rows that the workers already hold, binning included."""
    X_test, y_test = block(10**6, 50_000)
    shape = {"n_estimators": ROUNDS, "max_depth": 1}
    with two_workers() as workers, Client(workers, direct_to_workers=True):
        AdaBoostClassifier(n_jobs=1).fit(*persisted(2 * PART))
        X, y = persisted(ROWS)
        ours, model = best_time(lambda: AdaBoostClassifier(n_jobs=1, **shape).fit(X, y))
        yield {"library": "stumpwise", "time": seconds(ours), "ours is": "", "test error": error(model, X_test, y_test)}
        for name, model in {
            "lightgbm.dask": lightgbm.DaskLGBMClassifier(num_leaves=2, verbose=-1, **shape),
            "xgboost.dask": xgboost.dask.DaskXGBClassifier(**shape),
        }.items():
            taken, _ = best_time(lambda: model.fit(X, y))
            wrong = f"{(model.predict(da.from_array(X_test)).compute() != y_test).mean():.1%}"
            yield {"library": name, "time": seconds(taken), "ours is": ratio(taken, ours), "test error": wrong}
    X, y = map(np.concatenate, zip(*map(block, range(ROWS // PART)), strict=True))
    taken, model = best_time(lambda: AdaBoostClassifier(n_jobs=2, max_bins=255, **shape).fit(X, y))
    yield {
        "library": "stumpwise in one process, two threads",
        "time": seconds(taken),
        "ours is": f"{taken / ours:.2f}x",
        "test error": error(model, X_test, y_test),
    }


def traffic():
    """A round's cost between the driver and each worker, on 50 columns and so few rows that little else counts."""
    X, y = (da.from_array(part, chunks=(1000, *part.shape[1:])) for part in block(0, 4000))
    with two_workers() as workers, Client(workers, direct_to_workers=True):
        for depth in (1, 4):
            found = []
            for rounds in (110, 10, 410):  # the first compiles
                counted, started = Traffic(), time.perf_counter()
                # On so few rows, out-of-fold fits would repeat every round.
                settings = Settings(n_estimators=rounds, max_depth=depth, n_jobs=1, calibration="training")
                train_on_cluster(settings, partitions(X, y), traffic=counted)
                found.append((counted.trips, counted.bytes, time.perf_counter() - started))
            trips, size, taken = np.subtract(found[2], found[1]) / 400
            yield {"depth": depth, "trips": f"{trips:.1f}", "bytes, both ways": f"{size:,.0f}", "time": seconds(taken)}


def driver_memory():
    """The most that the driver allocates during a fit of 20 stumps."""
    with two_workers() as workers, Client(workers, direct_to_workers=True):
        for n_rows in (ROWS // 10, ROWS):
            X, y = persisted(n_rows)
            tracemalloc.start()
            AdaBoostClassifier(n_estimators=20, n_jobs=1).fit(X, y)
            yield {"rows": f"{n_rows:,}", "peak": f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"}
            tracemalloc.stop()


TABLES = [speed, traffic, driver_memory]
