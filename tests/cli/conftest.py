import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from stumpwise.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in a folder that holds iris.csv, and checks its exit code."""
    shutil.copy(Path(__file__).resolve().parents[2] / "examples" / "iris.csv", tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(line, code=0, input=None):
        result = CliRunner().invoke(main, shlex.split(line), input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def result_of(cli):
    return lambda line: json.loads(cli(f"{line} --json").stdout)


@pytest.fixture
def error_of(cli):
    """The one line with which a command fails."""

    def run(line):
        [message] = cli(line, code=1).stderr.splitlines()
        return message

    return run


@pytest.fixture
def contents_of():
    """All of a model's file but what trained it, and so its checksum."""
    return lambda path: json.loads(Path(path).read_bytes()) | {"method": None, "checksum": None}
