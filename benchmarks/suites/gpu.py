"""Training on a GPU, from a matrix that is already there. Binning is included."""

import time
from unittest import mock

import numpy as np

from benchmarks.harness import THREADS, Absent, best_time, ratio, seconds
from stumpwise import AdaBoostClassifier

ROWS, COLUMNS = 10_000_000, 64
CASES = {"500 stumps": (500, 1), "200 trees of depth 6": (200, 6)}


def _table():
    """X and y on the GPU."""
    try:
        import cupy

        from stumpwise.backends.cuda.device import check_gpu

        check_gpu()
    except (ImportError, ValueError) as reason:
        raise Absent(reason) from None
    X = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    y = np.square(X[:, :10]).sum(axis=1) + X[:, 10] * X[:, 11] > 9.34
    return cupy.asarray(X), cupy.asarray(y.astype(np.int32))


def _fit(model, X, y):
    """The time of a fit once it is compiled."""
    model.fit(X[: ROWS // 100], y[: ROWS // 100])
    return best_time(lambda: model.fit(X, y), most=3)[0]


def training():
    """Fitting 10,000,000 × 64 float32 in 255 bins. Targets: 500 stumps in 0.5 s and 3x XGBoost's speed; trees at
    XGBoost's; both at 5x the CPU's."""
    X, y = _table()
    from xgboost import XGBClassifier, build_info

    if not build_info()["USE_CUDA"]:
        raise Absent("this XGBoost was built without CUDA")
    host = X.get(), y.get()
    for name, (rounds, depth) in CASES.items():
        shape = {"n_estimators": rounds, "max_depth": depth}
        model = AdaBoostClassifier(**shape, device="cuda")
        ours, cpu = _fit(model, X, y), _fit(AdaBoostClassifier(**shape, max_bins=255), *host)
        theirs = _fit(XGBClassifier(**shape, device="cuda", tree_method="hist", max_bin=255), X, y)
        yield {
            "model": name,
            "rounds run": len(model),
            "GPU": seconds(ours),
            "XGBoost, GPU": f"{seconds(theirs)} ({ratio(theirs, ours)})",
            f"CPU, {THREADS} threads": f"{seconds(cpu)} ({ratio(cpu, ours)})",
        }


def bandwidth():
    """The histogram kernel on every row, counting each code, weight, label and row number once, beside a copy."""
    X, y = _table()
    from numba import cuda

    from stumpwise.backends.cuda import kernels, shard

    times, launch = [], shard.launch

    def timed(kernel, *arguments):
        cuda.synchronize()
        started = time.perf_counter()
        launch(kernel, *arguments)
        cuda.synchronize()
        if kernel is kernels.histogram:
            times.append(time.perf_counter() - started)

    with mock.patch.object(shard, "launch", timed):
        for _ in range(3):
            AdaBoostClassifier(n_estimators=1, device="cuda").fit(X, y)
    copying = 2 * 4 * X.size / best_time(lambda: (X.copy(), cuda.synchronize()))[0]
    summing = ROWS * (COLUMNS + 8 + 1 + 4) / min(times)
    yield {
        "kernel": seconds(min(times)),
        "reads": f"{summing / 1e9:.3g} GB/s",
        "a copy reads and writes": f"{copying / 1e9:.4g} GB/s",
        "share": f"{summing / copying:.0%}",
    }


TABLES = [training, bandwidth]
