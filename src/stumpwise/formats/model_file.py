"""The model file: JSON, described in docs/model-format.md."""

import base64
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from stumpwise.features import Schema
from stumpwise.files import atomic_write
from stumpwise.formats.validation import check_model, require
from stumpwise.kernels.layout import NODE, Array
from stumpwise.model import Forest, Head, Model

FORMAT, VERSION = "stumpwise", 1
_INFINITIES = {np.inf: "inf", -np.inf: "-inf"}
_MOST_CELLS = 1 << 31  # in an array that the file describes without listing


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    document = to_document(model)
    lines = [
        f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'), allow_nan=False)}"
        for key, value in document.items()
    ]
    with atomic_write(path) as stream:
        stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def load_model(path: str | os.PathLike[str]) -> Model:
    data = Path(path).read_bytes()
    try:
        return from_document(json.loads(data))
    except KeyError as error:
        raise ValueError(f"cannot load the model {path}: it lacks the entry {error}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"cannot load the model {path}: it is cut short or is not JSON ({error})") from None
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load the model {path}: {error}") from None


def to_document(model: Model) -> dict[str, Any]:
    if not isinstance(model.members, Forest):
        raise ValueError("a model that boosts a learner of your own cannot be saved as JSON; use pickle instead")
    head, history = model.head, {name: getattr(model, name).tolist() for name in ("rounds", "weights", "errors")}
    return {
        "format": FORMAT,
        "version": VERSION,
        "task": head.task,
        "algorithm": head.algorithm,
        "multi_class": head.multi_class,
        "combine": head.combine,
        "classes": _write_classes(head.classes),
        "base": head.base.tolist(),
        "temperature": head.temperature,
        "columns": _write_schema(model.schema),
        "parameters": model.parameters,
        "notes": model.notes,
        "stop_reason": model.stop_reason,
        "validation_loss": model.validation_loss.tolist(),
        "trees": {"sizes": np.diff(model.members.starts).tolist(), **history},
        **_write_forest(model.members),
    }


def from_document(document: Any) -> Model:
    require(isinstance(document, dict) and document.get("format") == FORMAT, "it is not a stumpwise model")
    version = document["version"]
    require(
        version == VERSION, f"its format version is {version!r}, and this release reads {VERSION}; upgrade stumpwise"
    )
    task, algorithm, multi_class = (document[name] for name in ("task", "algorithm", "multi_class"))
    (temperature,) = _array([document["temperature"]], "f", "temperature")
    head = Head(
        task,
        algorithm,
        multi_class,
        _read_classes(document["classes"]),
        _array(document["base"], "f", "base"),
        float(temperature),
    )
    require(head.combine == document["combine"], "its way of combining trees does not fit its algorithm")
    trees = document["trees"]
    model = Model(
        _read_schema(document["columns"]),
        head,
        _read_forest(document),
        _array(trees["rounds"], "i", "rounds"),
        _array(trees["weights"], "f", "weights"),
        _array(trees["errors"], "f", "errors"),
        document["stop_reason"],
        document["parameters"],
        _array(document["validation_loss"], "f", "validation_loss"),
        document["notes"],
    )
    check_model(model)
    return model


def _array(values: Any, kind: str, name: str, infinite: bool = False) -> Array:
    """A flat list of whole numbers ("i"), numbers ("f") or truth values ("b")."""
    allowed: Any = {"i": {int}, "f": {int, float}, "b": {bool}}[kind]
    require(isinstance(values, list) and set(map(type, values)) <= allowed, f"{name} holds values of the wrong type")
    array = np.array(values, {"i": np.int64, "f": np.float64, "b": bool}[kind])
    require(bool((~np.isnan(array) if infinite else np.isfinite(array)).all()), f"{name} holds NaN or infinity")
    require(kind != "i" or bool((np.abs(array) < 2**31).all()), f"{name} holds a number that is out of range")
    return array


def _write_classes(classes: Array) -> dict[str, Any]:
    values = (classes.astype(np.int64) if classes.dtype.kind in "Mm" else classes).tolist()
    if classes.dtype.kind == "S":
        values = [value.decode("latin-1") for value in values]
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if odd := [value for value in values if type(value) not in (str, int, float, bool)]:
        raise ValueError(f"labels of type {type(odd[0]).__name__} cannot be saved as JSON; use pickle instead")
    dtype = {"U": "str", "S": "bytes", "T": "object"}.get(classes.dtype.kind, classes.dtype.name)
    return {"dtype": dtype, "values": values}


def _read_classes(entry: dict[str, Any]) -> Array:
    name, values = entry["dtype"], entry["values"]
    require(isinstance(values, list) and set(map(type, values)) <= {str, int, float, bool}, "its labels are damaged")
    if name == "bytes":
        return np.array([value.encode("latin-1") for value in values], bytes)
    require(
        name in ("str", "object", "bool") or name.startswith(("int", "uint", "float", "datetime64", "timedelta64")),
        "its labels have an unknown type",
    )
    classes = np.array(values, name)
    require(_write_classes(classes) == entry, "its labels do not have the type that it states")
    return classes


def _write_schema(schema: Schema) -> dict[str, Any]:
    return {"count": schema.n_columns, "names": schema.names} | {
        name: {str(j): entry for j, entry in getattr(schema, name).items()} for name in ("categories", "times", "words")
    }


def _read_schema(entry: dict[str, Any]) -> Schema:
    def listed(values: Any) -> tuple[Any, ...]:
        require(isinstance(values, list | tuple), "its columns are damaged")
        return tuple(values)

    return Schema(
        entry["count"],
        None if entry["names"] is None else listed(entry["names"]),
        {int(j): listed(values) for j, values in entry["categories"].items()},
        {int(j): kind for j, kind in entry["times"].items()},
        {int(j): listed(values) for j, values in entry["words"].items()},
    )


def _write_forest(forest: Forest) -> dict[str, Any]:
    nodes = {name: forest.nodes[name].tolist() for name in NODE.names or ()}
    nodes["threshold"] = [_INFINITIES.get(value, value) for value in nodes["threshold"]]
    places = np.flatnonzero(forest.stats)
    return {
        "nodes": nodes,
        "leaves": {
            "width": forest.values.shape[1],
            "values": forest.values[forest.nodes["column"] < 0].ravel().tolist(),
        },
        "category_sets": {
            "bytes": forest.sets.shape[1],
            "bits": [base64.b64encode(bits).decode() for bits in forest.sets],
        },
        "statistics": {
            "width": forest.stats.shape[1],
            "gaps": np.diff(places, prepend=0).tolist(),
            "values": forest.stats.ravel()[places].tolist(),
        },
    }


def _read_forest(document: dict[str, Any]) -> Forest:
    entry, sizes = dict(document["nodes"]), _array(document["trees"]["sizes"], "i", "sizes")
    entry["threshold"] = [float(value) if value in ("inf", "-inf") else value for value in entry["threshold"]]
    nodes = np.zeros(len(entry["threshold"]), NODE)
    for name in NODE.names or ():
        values = _array(entry[name], NODE[name].kind, name, infinite=name == "threshold")
        require(len(values) == len(nodes), f"{name} does not have a value for each node")
        nodes[name] = values
    leaves, listed = nodes["column"] < 0, _array(document["leaves"]["values"], "f", "leaf values")
    width = document["leaves"]["width"]
    require(
        len(listed) == leaves.sum() * width > 0 and len(nodes) < 2 * leaves.sum(),
        "its leaves and values differ in number",
    )
    values = np.zeros((len(nodes), width))
    values[leaves] = listed.reshape(-1, width)
    bits, size = (
        [base64.b64decode(text, validate=True) for text in document["category_sets"]["bits"]],
        document["category_sets"]["bytes"],
    )
    require(0 <= size <= 8192 and all(len(row) == size for row in bits), "its category sets differ in length")
    sets = np.frombuffer(bytearray().join(bits), np.uint8).reshape(len(bits), size)
    return Forest(
        nodes, sets, _read_statistics(document["statistics"], len(nodes)), values, np.append(0, sizes.cumsum())
    )


def _read_statistics(entry: dict[str, Any], n_nodes: int) -> Array:
    width, gaps, values = entry["width"], _array(entry["gaps"], "i", "gaps"), _array(entry["values"], "f", "statistics")
    require(0 <= width * n_nodes <= _MOST_CELLS, "its statistics are too large")
    require(len(gaps) == len(values) and gaps.min(initial=0) >= 0, "its statistics are damaged")
    require(values.min(initial=0) >= 0 and (width == 1 or values.max(initial=0) < 2), "its statistics are out of range")
    stats = np.zeros((n_nodes, width), np.float32 if width > 1 else np.float64)
    stats.ravel()[gaps.cumsum()] = values
    return stats
