"""Compile every kernel for an H100, which needs the cuda extra but no GPU. The simulator checks no types."""

from types import SimpleNamespace

import numba
import pytest
from numba import cuda

from stumpwise.backends.cuda import kernels


def array(kind, dimensions=1, layout="C"):
    return numba.types.Array(getattr(numba, kind), dimensions, layout)


whole, flag = numba.int64, numba.boolean
wholes, reals, rows, marks = array("int64"), array("float64"), array("int32"), array("boolean")
table, values, labels = array("int64", 2), array("float64", 2), array("uint16", 2)
codes = [array(kind, 2) for kind in ("uint8", "uint16")]
matrices = [array(kind, 2, layout) for kind in ("float32", "float64") for layout in "CFA"]

SIGNATURES = {
    "encode": [(array(kind, 2), wholes, wholes, reals, out) for kind in ("float32", "float64") for out in codes],
    "mark_sides": [(table, rows, own, rows, array("boolean", 2), marks, rows) for own in codes],
    "sum_sides": [(table, rows, marks, values, labels, whole, array("float64", 3))],
    "partition": [(table, table, rows, marks, rows, whole, rows)],
    "histogram": [
        (table, rows, own, wholes, table, values, labels, whole, whole, values, flag, table) for own in codes
    ],
    "reweight": [(table, rows, labels, whole, values, values)],
    "write_jobs": [(table, rows, rows)],
    "newton": [(reals,) * 6],
    "add_trees": [(X, wholes, array("int32", 2), reals, array("uint8", 2), values, values) for X in matrices],
}


@pytest.mark.parametrize("name", [n for n, value in vars(kernels).items() if hasattr(value, "py_func") and n[0] != "_"])
def test_it_compiles(name, monkeypatch):
    # Device functions are compiled for the current GPU, whatever the kernel is compiled for.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    for signature in SIGNATURES[name]:
        assert ".target sm_90" in cuda.compile_ptx(getattr(kernels, name).py_func, signature, cc=(9, 0))[0]
