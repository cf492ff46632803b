"""What only a real process shows: imports, signals, pipes and the terminal's encoding."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def command(line, *python_options):
    return [sys.executable, *python_options, "-m", "stumpwise", *line.split()]


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("fit --help", {"sklearn", "numpy", "polars"}),
        ("fit iris.csv", {"sklearn", "pandas", "scipy.optimize", "scipy.sparse"}),
        ("predict m.json iris.csv", {"sklearn", "pandas", "scipy.optimize", "scipy.sparse"}),
        ("evaluate m.json iris.csv", {"sklearn", "pandas", "scipy.optimize", "scipy.sparse"}),
    ],
)
def test_slow_imports_are_avoided(cli, line, unwanted):
    cli("fit iris.csv --no-search --model m.json")
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}  # which has no "≤" for the rules
    log = subprocess.run(command(line, "-X", "importtime"), check=True, errors="replace", env=narrow, **PIPES).stderr
    imported = {entry.rpartition("|")[2].strip() for entry in log.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_the_old_model(cli, sent, code):
    np.savetxt("noise.txt", np.random.default_rng(0).normal(size=(3000, 6)))
    Path("m.json").write_text("precious")
    line = command("fit noise.txt --algorithm squared --n-estimators 100000000 --model m.json --verbose")
    # A shell that runs the tests in the background has them ignore SIGINT.
    with subprocess.Popen(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **PIPES) as process:
        try:
            next(entry for entry in process.stderr if entry.startswith("Training"))
            process.send_signal(sent)
            assert process.wait(60) == code
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert Path("m.json").read_text() == "precious"


def test_a_closed_pipe_is_quiet(cli):
    cli("fit iris.csv --no-search --model m.json")
    with subprocess.Popen(command("predict m.json iris.csv"), **PIPES) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.parametrize(("name", "expands"), [("fit", False), ("cascade", True)])
def test_windows_leaves_the_patterns_of_fit_alone(monkeypatch, name, expands):
    from stumpwise.cli import main

    monkeypatch.setattr(sys, "argv", ["stumpwise", name, "tag_*"])
    for changes_the_process in ("signal.signal", "gc.set_threshold", "atexit.register"):
        monkeypatch.setattr(changes_the_process, lambda *_: None)
    monkeypatch.setattr(main, "main", lambda windows_expand_args: windows_expand_args)
    assert main() is expands
