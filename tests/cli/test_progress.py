"""What a long fit shows, and what Ctrl-C leaves of it."""

import contextlib
import re
import sys
from pathlib import Path

import pytest

import stumpwise
from stumpwise.cli import console, fit_local


def test_a_log_gets_an_estimate_from_the_first_second(monkeypatch, capsys):
    clock = iter([0.0, 0.5, 1.0, 2.0, 50.0])
    monkeypatch.setattr(console.time, "monotonic", lambda: next(clock))
    with console.showing_progress("Trying settings", None, in_percent=True) as report:
        for done in (1, 5, 8, 10):
            report(done, 100)
    assert capsys.readouterr().err.splitlines() == [
        "Trying settings: 5% after 1 s, about 12 s left",
        "Trying settings: 10% after 50 s, about 8 min left",
    ]


def press_ctrl_c(monkeypatch, during, terminal=True):
    @contextlib.contextmanager
    def showing(title, *_, **__):
        def report(done, total):
            if title == during and done > total / 2:
                for stream in (sys.stdin, sys.stderr):
                    monkeypatch.setattr(stream, "isatty", lambda: terminal)
                raise KeyboardInterrupt

        yield report

    monkeypatch.setattr(fit_local, "showing_progress", showing)


@pytest.mark.parametrize("during", ["Trying settings", "Training on all rows"])
def test_ctrl_c_at_a_terminal_offers_the_best_model_so_far(cli, monkeypatch, during):
    press_ctrl_c(monkeypatch, during)
    line = "fit iris.csv --additive-share 0.5 --model m.json"
    assert "Stopped. Keep the" in cli(line, code=130, input="n\n").stderr and not Path("m.json").exists()
    text = cli(line, input="\n").stdout
    assert "best model so far" in text and "Chose by search" not in text and re.search(r"(2[5-9]|3\d) right", text)
    assert stumpwise.load("m.json").n_classes_ == 3


def test_a_script_is_not_asked(cli, monkeypatch):
    press_ctrl_c(monkeypatch, "Trying settings", terminal=False)
    assert "Keep" not in cli("fit iris.csv --additive-share 0 --model m.json", code=130, input="y\n").stderr
    assert not Path("m.json").exists()


@pytest.mark.parametrize(
    ("share", "words"), [(0.5, r"a blend of an additive model of \d terms \(50%\) and"), (1, "additive")]
)
def test_what_a_search_chose_is_described_continued_and_traced(cli, share, words):
    assert re.search(f"Trained .*{words}", cli(f"fit iris.csv --additive-share {share} --model m.json").stdout)
    assert ("has no rounds" if share == 1 else "This is a blend") in cli("trace m.json iris.csv").stdout
    assert "(50 new)" in cli("fit iris.csv --continue m.json --model more.json").stdout
