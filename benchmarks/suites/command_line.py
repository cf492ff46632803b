"""The command line, timed as whole processes beside the scripts that people would otherwise write."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import polars as pl

from benchmarks import data
from benchmarks.harness import THREADS, best_time, ratio, seconds

ROWS, ROUNDS = 1_000_000, 200
ONCE = 1e-9  # a budget of seconds that allows one run
IRIS = Path(__file__).resolve().parents[2] / "examples" / "iris.csv"

LIGHTGBM_FIT = f"""
import sys, lightgbm, pandas
table = pandas.read_csv(sys.argv[1])
y = table.pop("target")
settings = dict(objective="binary", num_leaves=2, max_depth=1, learning_rate=0.5, num_threads={THREADS}, verbose=-1)
lightgbm.train(settings, lightgbm.Dataset(table, y), {ROUNDS}).save_model(sys.argv[2])
"""
LIGHTGBM_PREDICT = f"""
import sys, lightgbm, pandas
model = lightgbm.Booster(model_file=sys.argv[1])
chances = model.predict(pandas.read_csv(sys.argv[2]).drop(columns="target"), num_threads={THREADS})
pandas.DataFrame({{"prediction": (chances > 0.5).astype(int)}}).to_csv(sys.argv[3], index=False)
"""
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURED = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process(*arguments, budget=25.0):
    """The least seconds that `python ARGUMENTS` takes over a few runs, and its peak memory."""
    runs = []
    command = [sys.executable, "-c", MEASURED, *map(os.fspath, arguments)]
    best_time(lambda: runs.append(subprocess.check_output(command, text=True).split()), budget, most=7)
    taken, peak = min((float(taken), int(peak)) for taken, peak in runs)
    return taken, f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MiB"


def stumpwise(*arguments, **options):
    return process("-m", "stumpwise", *arguments, **options)


def start_up():
    """Small commands, whole process, compile cache warm."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.json")
        stumpwise("fit", IRIS, "--no-search", "--model", model, budget=ONCE)  # which may compile
        for work, (taken, peak) in {
            "python -c 'import sklearn'": process("-c", "import sklearn"),
            "stumpwise --help": stumpwise("--help"),
            "stumpwise predict, 150 rows": stumpwise("predict", model, IRIS),
            "stumpwise evaluate, 150 rows": stumpwise("evaluate", model, IRIS),
            "stumpwise fit --no-search, 150 rows": stumpwise("fit", IRIS, "--no-search"),
            "stumpwise fit with its search, 150 rows": stumpwise("fit", IRIS),
        }.items():
            yield {"command": work, "time": seconds(taken), "peak memory": peak}


def first_commands():
    """A newcomer's first three commands, in this order: with nothing compiled, and again."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        commands = {
            "fit iris.csv": [IRIS],
            "fit german_credit.csv --report": [
                data.data_path("tables/german_credit.csv"),
                "--report",
                Path(folder, "report.html"),
            ],
            "fit concrete.csv": [data.data_path("tables/concrete.csv")],
        }
        cold = [stumpwise("fit", *arguments, budget=ONCE)[0] for arguments in commands.values()]
        warm = [stumpwise("fit", *arguments, budget=6.0)[0] for arguments in commands.values()]
    for work, first, later in zip([*commands, "all three"], [*cold, sum(cold)], [*warm, sum(warm)], strict=True):
        yield {"command": work, "cache cold": seconds(first), "cache warm": seconds(later)}


def large_csv():
    """200 stumps on a 1,000,000 x 50 CSV, whole process, beside a pandas and LightGBM script."""
    X, X_test, y, y_test = data.synthetic(ROWS)
    with tempfile.TemporaryDirectory() as folder:
        train, test, ours, theirs, output = (Path(folder, name) for name in ("train", "test", "ours", "theirs", "out"))
        pl.DataFrame(X).with_columns(target=y).write_csv(train)
        pl.DataFrame(X_test).with_columns(target=y_test).write_csv(test)

        def error(*predicting):
            process(*predicting, budget=ONCE)
            return f"{(pl.read_csv(output)['prediction'].to_numpy() != y_test).mean():.4f}"

        def row(work, our_run, their_run):
            return {
                "work": work,
                "stumpwise": seconds(our_run[0]),
                "script": seconds(their_run[0]),
                "speed": ratio(their_run[0], our_run[0]),
                "our memory": our_run[1],
                "its memory": their_run[1],
                "our test error": error("-m", "stumpwise", "predict", ours, test, "--output", output),
                "its test error": error("-c", LIGHTGBM_PREDICT, theirs, test, output),
            }

        stumpwise("fit", test, "--no-search", budget=ONCE)  # which may compile
        script = process("-c", LIGHTGBM_FIT, train, theirs)
        for work, options in {
            "fit, exact splits, --test-size 0": ["--test-size", "0"],
            "fit, --max-bins 255 --test-size 0": ["--test-size", "0", "--max-bins", "255"],
            "fit, exact, held-out score and refit (the script fits once)": [],
        }.items():
            yield row(
                work,
                stumpwise("fit", train, "--no-search", "--n-estimators", str(ROUNDS), "--model", ours, *options),
                script,
            )
        predicting = stumpwise("predict", ours, train, "--output", output)
        yield row("predict", predicting, process("-c", LIGHTGBM_PREDICT, theirs, train, output))


TABLES = [start_up, first_commands, large_csv]
