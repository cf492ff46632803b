"""Timing, and printing tables."""

import contextlib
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
    return (
        f"{value * 1e6:.3g} µs"
        if value < 1e-3
        else f"{value * 1e3:.3g} ms"
        if value < 1
        else f"{value:.3g} s"
        if value < 100
        else f"{value:,.0f} s"
    )


def ratio(theirs, ours):
    value = theirs / ours
    return f"{value:,.0f}x" if value >= 20 else f"{value:.1f}x"


def machine():
    installed = packages_distributions()
    modules = ("numba", "sklearn", "lightgbm", "xgboost", "catboost")
    versions = [f"{name} {version(name)}" for module in modules for name in installed.get(module, [])[:1]]
    return f"{platform.machine()}, {THREADS} threads, Python {platform.python_version()}, {', '.join(versions)}"


def show(table):
    """Print a generator's rows, which are dicts with the same keys.

    They come in one piece at the end, since a line that a library printed between two would cut the table apart.
    """
    lines = []
    try:
        with contextlib.redirect_stdout(sys.stderr):
            for row in table():
                if not lines:
                    lines += [f"| {' | '.join(row)} |", f"|{'---|' * len(row)}"]
                lines.append(f"| {' | '.join(map(str, row.values()))} |")
    except Absent as reason:
        lines.append(f"\nSkipped: {reason}")
    finally:
        print(f"\n{inspect.getdoc(table)}\n", *lines, sep="\n", flush=True)


def warm_time(call, budget=2.0):
    """As `best_time`, after a call that may compile."""
    call()
    return best_time(call, budget)


def error(model, X, y):
    return f"{(model.predict(X) != y).mean():.2%}"


def peak_growth(setup, work):
    """The bytes by which `work` raises a new process's resident memory, over `size`, which `setup` defines."""
    if sys.platform != "linux":
        raise Absent("reads the peak of memory from /proc")
    return float(
        python(f"""
import ctypes, pathlib, re
def memory(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
{setup}
ctypes.CDLL(None).malloc_trim(0)
pathlib.Path("/proc/self/clear_refs").write_text("5")
before = memory("VmRSS")
{work}
print((memory("VmHWM") - before) / size)
""")
    )
