"""Keeping compiled kernels on disk.

Numba's own cache notices a change only in the kernel's own file, and runs whatever it reads back. `KernelCache` is
keyed on every file that the kernel's module imports, and treats a damaged or mismatched entry as absent.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import config
from numba.core import serialize, sigutils
from numba.core.caching import CompileResultCacheImpl, FunctionCache

_RUNTIME = Path(__file__).parent
_ROOT = _RUNTIME.parents[1]
# Imports are found by a pattern, because parsing the files would take longer than loading their kernels does.
_IMPORT = re.compile(r"(?:from|import) (stumpwise[\w.]*)(?: import (\([^)]*\)|.*))?")


@functools.cache
def _read(path: Path) -> tuple[bytes, set[Path]]:
    """A module's text, and the package's modules that it imports."""
    text, modules = path.read_bytes(), set()
    for module, names in _IMPORT.findall(text.decode()):
        parent = _ROOT.joinpath(*module.split("."))
        # `from package import name` may name a module, so try each name as one.
        members = [parent / name for name in re.findall(r"\w+", names)] if parent.is_dir() else []
        for place in (parent, *members):
            modules |= {place.with_suffix(".py"), place / "__init__.py"}
    return text, {module for module in modules if module.is_file()}


def sources(path: Path) -> set[Path]:
    """The files whose code or constants can reach a module's kernels: all that it imports, however indirectly."""
    found, waiting = set(), {path}
    while waiting:
        found |= waiting
        waiting = {module for source in waiting for module in _read(source)[1]} - found
    return found


@functools.cache
def _source_digest(path: Path) -> str:
    files = sources(path) | sources(_RUNTIME / "jit.py") | sources(_RUNTIME / "struct.py")
    return hashlib.sha256(b"".join(_read(source)[0] for source in sorted(files))).hexdigest()


class _GivenFolder(CompileResultCacheImpl._locator_classes[0]):  # type: ignore[misc]  # its name varies by version
    """Use NUMBA_CACHE_DIR even if it is read-only, as in a container. Numba would pass over a warm cache there."""

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)


class _CheckedFiles(CompileResultCacheImpl):
    """Cache files that record what they were compiled from, under zlib's checksum.

    Without the checksum, damaged machine code would load and run.
    """

    _locator_classes = [_GivenFolder, *CompileResultCacheImpl._locator_classes]
    origin: object

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(serialize.dumps((self.origin, super().reduce(compiled))), level=0)

    def rebuild(self, target_context: Any, payload: bytes) -> Any:
        origin, reduced = pickle.loads(zlib.decompress(payload))
        return super().rebuild(target_context, reduced) if origin == self.origin else None


class KernelCache(FunctionCache):
    """The disk cache of one kernel.

    Two processes that compile at once may each write the file that the index names for the other. So what is loaded is
    checked against what was asked for.
    """

    _impl_class = _CheckedFiles

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        digest = _source_digest(Path(function.__code__.co_filename))  # now: by the first call, a file may have changed
        self._impl.origin = type(self).__name__, digest, config.BOUNDSCHECK

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), self._impl.origin

    def _load(self, sig: Any, target_context: Any) -> Any:
        return super().load_overload(sig, target_context)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            compiled = self._load(sig, target_context)
        except Exception:  # a damaged pickle can raise anything
            self._start_afresh()
            return None
        wanted = sigutils.normalize_signature(sig)[0]
        return compiled if compiled is not None and compiled.signature.args == wanted else None

    def _start_afresh(self) -> None:
        try:
            self.flush()
        except OSError:
            self.disable()  # saving would read the damaged index again

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a read-only or full disk costs only the next process's time
            super().save_overload(sig, data)


def writable_folder(kernel: Any) -> Path | None:
    """Where a kernel is kept once it is compiled, if anywhere."""
    folder = kernel.stats.cache_path
    return Path(folder) if folder and os.access(folder, os.W_OK) else None
