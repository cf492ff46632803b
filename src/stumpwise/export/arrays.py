"""Arrays inside the model file: a JSON list when short enough to read, and packed bytes when long."""

from typing import Any

import numpy as np
import pybase64

from stumpwise.export.validation import require
from stumpwise.runtime.types import Array

LONGEST_LIST = 1000
_TYPES = ("uint8", "int16", "int32", "float32", "float64")  # narrowest first; all are exact as float64
_INFINITIES = {np.inf: "inf", -np.inf: "-inf"}


def write_array(array: Array) -> Any:
    values = np.ravel(array.view(np.uint8) if array.dtype == bool else array)
    if len(values) <= LONGEST_LIST:
        listed = values.tolist()
        return [_INFINITIES.get(value, value) for value in listed] if np.isinf(values).any() else listed
    name = next(name for name in _TYPES if _holds(name, values[:64]) and _holds(name, values))
    return {"type": name, "base64": write_bytes(values.astype(_little(name), copy=False))}


def write_bytes(array: Array) -> str:
    return pybase64.b64encode_as_string(np.ravel(array).data)


def _little(name: str) -> np.dtype:
    return np.dtype(name).newbyteorder("<")


def _holds(name: str, values: Array) -> bool:
    if name in ("float64", values.dtype.name):
        return True
    bits = f"u{values.itemsize}"  # so that -0.0 is not 0
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array_equal(values.astype(name).astype(values.dtype).view(bits), values.view(bits))


def read_stored(entry: Any, name: str, count: int | None = None, infinite: bool = False) -> Array:
    """Values in the type that the file has them in, `count` of them if that is given."""
    if isinstance(entry, dict):
        require(entry["type"] in _TYPES, f"{name} is packed in an unknown type")
        values = np.frombuffer(read_bytes(entry["base64"], name), _little(entry["type"]))
    else:
        require(isinstance(entry, list), f"{name} is not a list")
        if str in (types := set(map(type, entry))):
            entry = [float(value) if value in _INFINITIES.values() else value for value in entry]
            types = set(map(type, entry))
        require(types <= {int, float}, f"{name} holds something that is not a number")
        values = np.array(entry, np.float64)
    require(count in (None, len(values)), f"{name} has {len(values)} values instead of {count}")
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # damaged bytes can be a signalling NaN
            require((~np.isnan(values) if infinite else np.isfinite(values)).all(), f"{name} holds NaN or infinity")
    return values


def read_numbers(entry: Any, name: str, count: int | None = None, infinite: bool = False) -> Array:
    return read_stored(entry, name, count, infinite).astype(np.float64)


def read_whole(entry: Any, name: str, count: int | None = None, low: int = 0, high: int = 2**31 - 1) -> Array:
    """Integers, which may be of a narrow type."""
    values = read_stored(entry, name, count)
    whole = values.dtype.kind != "f" or (values == np.floor(values)).all()
    require(
        whole and (not len(values) or low <= values.min().item() <= values.max().item() <= high),
        f"{name} holds a number that is not a whole one from {low} to {high}",
    )
    return values.astype(np.int64) if values.dtype.kind == "f" else values


def read_integers(entry: Any, name: str, count: int | None = None, low: int = 0, high: int = 2**31 - 1) -> Array:
    return read_whole(entry, name, count, low, high).astype(np.int64)


def read_bytes(text: Any, name: str) -> bytearray:
    try:
        return pybase64.b64decode_as_bytearray(text, validate=True)
    except (ValueError, TypeError):
        raise ValueError(f"{name} is not valid base64") from None
