"""Old releases of ONNX Runtime, each in a process of its own."""

import atexit
import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from export.servers import INSTALLED

# By the IR version of the file, as in .ci/install-runtimes and docs/deployment.md.
OLDEST, TOO_OLD = {10: "1.21.0", 11: "1.23.0"}, {10: "1.20.1", 11: "1.22.1"}


def folder(version):
    return INSTALLED / f"onnxruntime-{version}-{sys.implementation.cache_tag}"


def _run_here(version, path, inputs):
    sys.path.insert(0, str(folder(version)))
    import onnxruntime

    assert onnxruntime.__version__ == version
    try:
        return onnxruntime.InferenceSession(path).run(None, inputs)
    except Exception as error:
        raise RuntimeError(str(error)) from None  # its own errors do not pickle


@functools.cache
def _process(version):
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    atexit.register(process.shutdown)
    return process


def run(version, path, inputs):
    if not folder(version).exists():
        pytest.skip(f"needs onnxruntime {version}, which .ci/install-runtimes installs for Pythons up to 3.13")
    return _process(version).submit(_run_here, version, str(path), inputs).result()
