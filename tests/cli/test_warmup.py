"""The warm-up must keep up with what a default fit does."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd

WARMED_UP = """
from stumpwise.cli.warmup import warm_up
from stumpwise.runtime.interpreter import noting_calls
with noting_calls() as calls:
    warm_up()
for kernel, forms in calls.items():
    for form in forms:
        print("kernel", kernel.__name__, *form)
"""
CALLED = """
import sys
from stumpwise.cli import main
from stumpwise.runtime import jit, thread_pool, warmup
warmup._marker_file = lambda _: None  # so that only what the fits call is loaded
thread_pool._cores = lambda: 2
for target in sys.argv[1:]:
    others = ",".join(set(sys.argv[1:]) - {target})
    arguments = f"fit table.csv --target {target} --ignore {others} --n-jobs 2 --report page.html"
    main(arguments.split(), standalone_mode=False)
for kernel in jit.kernels:
    for form in kernel.signatures:
        print("kernel", kernel.__name__, *form)
"""


def kernels(folder, code, *arguments, **variables):
    variables |= {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code, *arguments]
    output = subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True)
    return {line for line in output.splitlines() if line.startswith("kernel ")}


def test_default_fits_call_only_warmed_up_kernels(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(400, 20)), columns=list("abcdefghijklmnopqrst"))
    table["colour"] = random.choice(["red", "green", "blue"], len(table))
    table["amount"] = table.a * table.b + table.c + (table.colour == "red")
    table["sign"], table["size"] = table.amount > 0, pd.qcut(table.amount, 3, ["low", "middle", "high"])
    table.to_csv(tmp_path / "table.csv", index=False)
    called = kernels(tmp_path, CALLED, "amount", "sign", "size")
    assert called and not called - kernels(tmp_path, WARMED_UP, NUMBA_DISABLE_JIT="1")
