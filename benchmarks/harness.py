"""Timing, and printing tables."""

import inspect
import platform
import subprocess
import sys
import time
from importlib.metadata import packages_distributions, version

from joblib import cpu_count

THREADS = cpu_count()


class Absent(Exception):
    """A table needs something that this machine lacks."""


def best_time(call, budget=2.0, most=50):
    """The least time of as many calls as fit in `budget` seconds, and the last call's result."""
    times = []
    while sum(times) < budget and len(times) < most:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def python(code, **options):
    """What a new interpreter prints."""
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True, **options).stdout


def seconds(value):
    return f"{value * 1e6:.3g} µs" if value < 1e-3 else f"{value * 1e3:.3g} ms" if value < 1 else f"{value:.3g} s" if value < 100 else f"{value:,.0f} s"


def ratio(theirs, ours):
    value = theirs / ours
    return f"{value:,.0f}x" if value >= 20 else f"{value:.1f}x"


def machine():
    installed = packages_distributions()
    modules = ("numba", "sklearn", "lightgbm", "xgboost", "catboost")
    versions = [f"{name} {version(name)}" for module in modules for name in installed.get(module, [])[:1]]
    return f"{platform.machine()}, {THREADS} threads, Python {platform.python_version()}, {', '.join(versions)}"


def show(table):
    """Print a generator's rows, which are dicts with the same keys, as each is measured."""
    print(f"\n{inspect.getdoc(table)}\n")
    try:
        for number, row in enumerate(table()):
            if not number:
                print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
            print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
    except Absent as reason:
        print(f"Skipped: {reason}")
