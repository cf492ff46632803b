"""Compiling kernels before they are called, on a copy of the runtime with a few small kernels."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import stumpwise

PACKAGE = Path(stumpwise.__file__).parent
NAMES = ["first", "second", "third", "fourth"]
KERNELS = "from stumpwise.runtime.jit import kernel\n" + "".join(
    f"@kernel\ndef {name}(x): return x + {k}\n" for k, name in enumerate(NAMES)
)
WARM_UP = f"""
from stumpwise.kernels import *
def warm_up():
    print("no user is to see this", file=__import__("sys").stderr)
    return [kernel(x) for kernel in ({", ".join(NAMES)}) for x in (1, 0.5)]
"""
# Prints the processes that it started, how many of them still run, and what the kernels answer and had to compile.
MAIN = """
import signal, subprocess, sys
from stumpwise import kernels
from stumpwise.runtime import jit, thread_pool, warmup
thread_pool._cores = lambda: int(sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
started = []
class Noted(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        started.append(self)
subprocess.Popen = Noted
def compiled(): return sum(sum(kernel.stats.cache_misses.values()) for kernel in jit.kernels)
try:
    with warmup.warming_up("stumpwise.warm_up", eval(sys.argv[2])) as finish:
        exec(sys.argv[3])
        finish()
except KeyboardInterrupt:
    pass
before = compiled()
total = sum(getattr(kernels, name)(x) for name in sys.argv[4:] for x in (1, 0.5))
print(len(started), sum(process.poll() is None for process in started), total, compiled() - before)
"""


@pytest.fixture
def folder(tmp_path):
    package = tmp_path / "stumpwise"
    shutil.copytree(PACKAGE / "runtime", package / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in {"__init__": "", "kernels": KERNELS, "warm_up": WARM_UP}.items():
        (package / f"{name}.py").write_text(text)
    return tmp_path


def start(folder, cores=2, n_jobs=None, meanwhile=""):
    variables = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    variables["NUMBA_CACHE_DIR"] = str(folder / "cache")
    command = [sys.executable, "-c", MAIN, str(cores), repr(n_jobs), meanwhile, *NAMES]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=folder, env=variables, stdout=pipe, stderr=pipe, text=True)


def ended(process):
    """How many processes were started, and how many kernels were left to compile."""
    output, errors = process.communicate(timeout=120)
    assert all(line.startswith("stumpwise: compiling") for line in errors.splitlines()), errors
    started, running, total, compiled = map(float, output.split())
    assert (running, total) == (0, 18)
    return started, compiled


def test_every_form_is_compiled_ahead_and_later_runs_start_no_process(folder):
    assert ended(start(folder, cores=3)) == (3, 0)
    assert len(list(folder.glob("cache/*/*.nbc"))) == 2 * len(NAMES)
    assert ended(start(folder, cores=3)) == (0, 0)
    (folder / "stumpwise" / "kernels.py").write_text(KERNELS + "CHANGED = True\n")
    assert ended(start(folder)) == (2, 0)


def test_what_a_helper_compiles_is_loaded(folder):
    only_helpers = "warmup.CompileJob.run = lambda job: 1 / 0"
    started, compiled = ended(start(folder, meanwhile=only_helpers))
    assert started == 2 and compiled <= 2  # the one job that the main process dropped


@pytest.mark.parametrize("limit", [{"cores": 1}, {"n_jobs": 1}])
def test_one_core_starts_no_process(folder, limit):
    assert ended(start(folder, **limit)) == (0, 8)


@pytest.mark.parametrize("broken", ["def warm_up(): raise ValueError", "import os; os._exit(0)"])
def test_a_failed_warm_up_costs_only_time(folder, broken):
    (folder / "stumpwise" / "warm_up.py").write_text(broken)
    assert ended(start(folder)) == (2, 8)


def test_a_lost_helper_costs_only_time(folder):
    started, compiled = ended(start(folder, meanwhile="started[-1].kill()"))
    assert started == 2 and compiled <= 2


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signal to send")
def test_ctrl_c_ends_every_process(folder):
    (folder / "stumpwise" / "warm_up.py").write_text("import time; open('begun', 'w'); time.sleep(600)")
    process = start(folder)
    while not (folder / "begun").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert ended(process) == (2, 8)


def test_a_cache_that_cannot_be_written_starts_no_process_and_promises_nothing(folder):
    (folder / "stumpwise" / "__init__.py").write_text(
        "import os; os.access = lambda *_: False  # root may write anywhere"
    )
    output, errors = start(folder).communicate(timeout=120)
    assert output.split()[0] == "0"
    assert "set NUMBA_CACHE_DIR" in errors and "will reuse" not in errors
