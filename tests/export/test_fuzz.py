import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_damaged_models_are_refused_or_safe_to_use():
    """In a process of its own, since kernels check their indices only if compiled to. STUMPWISE_FUZZ sets the count."""
    count = int(os.environ.get("STUMPWISE_FUZZ", 1000))
    result = subprocess.run(
        [sys.executable, "-m", "export.fuzz", str(count)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    outcomes = json.loads(result.stdout)
    assert outcomes["refused"] > count / 2
    assert outcomes["loaded and predicted"] > count / 20
