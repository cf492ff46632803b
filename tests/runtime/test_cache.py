"""The disk cache, on a copy of the runtime with one kernel whose helper and constant are in other files."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stumpwise
from stumpwise.runtime import cache

PACKAGE = Path(stumpwise.__file__).parent
MODULES = {
    "__init__": "",
    "constants": "FACTOR = 2",
    "unrelated": "",
    "helpers": """
from stumpwise.constants import FACTOR
from stumpwise.runtime.jit import inner
@inner
def helper(x): return FACTOR * x + 1
""",
    "kernels": """
from stumpwise.helpers import helper
from stumpwise.runtime.jit import kernel
@kernel
def answer(x): return helper(x)
""",
}


class Copy:
    def __init__(self, folder, stock):
        self.folder, self.package = folder, folder / "stumpwise"
        shutil.copytree(PACKAGE / "runtime", self.package / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
        for name, text in MODULES.items():
            self.write(name, text)
        self.variables = os.environ | {
            "NUMBA_CACHE_DIR": str(folder / "cache"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "STUMPWISE_STOCK_NUMBA": stock,
        }

    def write(self, name, text):
        (self.package / f"{name}.py").write_text(text)

    def run(self):
        """The kernel's answer, and whether it was compiled."""
        command = [sys.executable, "-c", "from stumpwise.kernels import answer; print(answer(10))"]
        result = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return int(result.stdout), "compiling" in result.stderr

    def file(self, suffix):
        (path,) = self.folder.glob(f"cache/*/*{suffix}")
        return path


@pytest.fixture(params=["", pytest.param("1", marks=pytest.mark.slow)], ids=["default", "stock"])
def warm(request, tmp_path):
    copy = Copy(tmp_path, request.param)
    assert copy.run() == (21, True)
    return copy


def test_a_kernel_is_recompiled_when_what_it_imports_changes_and_only_then(warm):
    warm.write("unrelated", "CHANGED = True")
    assert warm.run() == (21, False)
    warm.write("helpers", MODULES["helpers"].replace("+ 1", "+ 5"))
    assert warm.run() == (25, True)
    warm.write("constants", "FACTOR = 3")
    assert warm.run() == (35, True)


def overwritten(data):
    """Still a sound pickle, with part of its machine code gone."""
    middle = len(data) // 4
    return data[:middle] + bytes(64) + data[middle + 64 :]


def test_damaged_files_are_replaced(warm):
    for suffix, damage in [
        (".nbc", lambda data: data[: len(data) // 2]),
        (".nbc", overwritten),
        (".nbi", lambda _: b""),
    ]:
        warm.file(suffix).write_bytes(damage(warm.file(suffix).read_bytes()))
        assert warm.run() == (21, True)
    assert warm.run() == (21, False)


def test_a_file_that_another_process_compiled_from_other_source_is_not_run(warm):
    stale = warm.file(".1.nbc").read_bytes()
    warm.write("constants", "FACTOR = 3")
    warm.run()
    warm.file(".2.nbc").write_bytes(stale)
    assert warm.run() == (31, True)


def imported_files(path):
    """By Python's own parser."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"the cache does not follow the relative import in {path}"
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    places = [PACKAGE.parent.joinpath(*name.split(".")) for name in names if name.split(".")[0] == "stumpwise"]
    return {file for place in places for file in (place.with_suffix(".py"), place / "__init__.py") if file.is_file()}


def test_no_import_of_any_module_is_overlooked():
    assert PACKAGE / "data" / "matrix.py" in cache.sources(PACKAGE / "tree" / "grower.py")
    for path in PACKAGE.rglob("*.py"):
        assert imported_files(path) <= cache.sources(path), path
