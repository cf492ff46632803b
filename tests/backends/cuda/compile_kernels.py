"""Compile every kernel to an H100's machine code, which needs the cuda extra but no GPU. The simulator checks no types.

Without the extra this fails. Only test_cuda.py, which runs it, skips.
"""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode
from gpu_signatures import SIGNATURES
from numba import cuda
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

from stumpwise.backends.cuda import kernels

KERNELS = [name for name, value in vars(kernels).items() if hasattr(value, "py_func") and name[0] != "_"]


@pytest.fixture(autouse=True)
def h100(monkeypatch):
    """Device functions are compiled for the current GPU, whatever the kernel is compiled for."""
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))


def numba_type(text, layout="C"):
    if text == "int":
        return types.int64
    dtype, dimensions = text.split(":")
    return types.Array(from_dtype(np.dtype(dtype)), int(dimensions), layout)


def ptx_of(name, signature, first_layout="C"):
    arguments = numba_type(signature[0], first_layout), *map(numba_type, signature[1:])
    return cuda.compile_ptx(getattr(kernels, name).py_func, arguments, cc=(9, 0))[0]


def cubin_of(name, ptx):
    options = LinkerOptions(arch="sm_90", max_register_count=getattr(kernels, name).targetoptions.get("max_registers"))
    return Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code


@pytest.mark.parametrize("name", KERNELS)
def test_it_compiles(name):
    for signature in sorted(SIGNATURES[name]):
        for layout in "CFA" if name == "add_trees" else "C":  # it takes the user's matrix as it is
            assert cubin_of(name, ptx_of(name, signature, layout)).startswith(b"\x7fELF")


def test_the_histogram_adds_to_shared_memory_32_bits_at_a_time():
    """Anything wider there is assembled as a compare-and-swap loop."""
    atomics = set(re.findall(r"\b(?:atom|red)\.[\w.]+", ptx_of("histogram", min(SIGNATURES["histogram"]))))
    assert atomics == {"atom.shared.add.u32", "atom.global.add.u64"}
