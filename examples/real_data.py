"""Where the examples find the public data sets that docs/data.md lists."""

import os
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("STUMPWISE_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")


def data_file(name):
    """The path of a file. If it is absent, the example ends here."""
    if not (FOLDER / name).exists():
        print(f"Skipped: this needs {name} in the folder that STUMPWISE_DATA names. docs/data.md says where to get it.")
        sys.exit()
    return FOLDER / name
