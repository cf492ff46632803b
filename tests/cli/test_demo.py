"""What `make demo` shows is true, and what it suggests runs."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def test_the_demo(cli, capsys):
    runpy.run_path(str(EXAMPLES / "demo.py"))
    text = capsys.readouterr().out
    errors, alphas, _, scores = np.array(re.findall(r"(0\.\d+) +(0\.\d+) +(\d+)% +(\d+)%", text), float).T
    np.testing.assert_allclose(alphas, np.log((1 - errors) / errors) / 2, atol=0.003)
    assert len(scores) == 10 and scores[0] < 70 and scores[-1] > 90
    Path("examples").mkdir()
    shutil.copy("iris.csv", "examples")
    fit, explain, _ = re.findall(r"^  stumpwise (.*?)  ", text, re.MULTILINE)
    cli(fit)
    assert "petal" in cli(explain).stdout
