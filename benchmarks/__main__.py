"""Run suites, and print their tables as Markdown."""

import argparse
import importlib
import pkgutil
import re
from pathlib import Path

from benchmarks import harness

suites = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("suites"))])]
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", default=["core"], help=f"any of: {', '.join(suites)}, or all")
parser.add_argument("--only", default="", help="run only the tables whose function's name matches this pattern")

if __name__ == "__main__":  # Dask's workers import this module too
    arguments = parser.parse_args()
    print(harness.machine())
    for name in suites if arguments.suites == ["all"] else arguments.suites:
        for table in importlib.import_module(f"benchmarks.suites.{name}").TABLES:
            if re.search(arguments.only, table.__name__):
                harness.show(table)
