"""The types that each of the GPU's kernels is launched with. Simulated fits must keep to them, and all must compile."""

import itertools


def _each(*choices):
    """An array is a dtype and its number of dimensions, as in "f8:2". Bars part the alternatives."""
    return set(itertools.product(*(choice.split("|") for choice in choices)))


def _with_labels(text):
    return set().union(*(_each(*text.format(label=label).split()) for label in ("u1:2", "u2:2")))


_KEYS, _CODES, _MATRIX = "u1:1|u2:1|i4:1", "u1:2|u2:2", "f4:2|f8:2"
_ROWS_TO_LIST = "f8:2 {label} int i4:1 f8:2 {label} i8:2"

SIGNATURES = {
    "encode": _each(_MATRIX, "int", "i8:1", "i8:1", "f8:1", "int", _CODES, "i8:2"),
    "route": _each(_KEYS, "i4:2", "u1:2", _CODES, "u1:1|i4:1"),
    "list_rows": _with_labels(f"{_KEYS} i4:1 f8:1 {_ROWS_TO_LIST}"),
    "reweight": _with_labels(f"{_KEYS} i4:1 f8:2 f8:1 {_ROWS_TO_LIST}"),
    "sum_listed": _with_labels("f8:2 {label} int i8:2 f8:4"),
    "histogram": _with_labels("i4:1 f8:2 {label} int i8:2 i8:2 int i8:2 f8:2 int int i8:2"),
    "newton": _each(*["f8:1"] * 6),
    "add_trees": _each(_MATRIX, "i8:1", "i4:2", "f8:1", "u1:2", "f8:2", "f8:2"),
}


def signature_of(arguments):
    return tuple("int" if type(own) is int else f"{own.dtype.str[1:]}:{own.ndim}" for own in arguments)
