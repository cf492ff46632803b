"""The model file: one JSON object, which docs/model-format.md specifies.

A "document" is that object as plain Python data. `_entries` makes one from a model, and `from_document` makes a model
from one of any version. A loaded model predicts bit for bit as the saved one did. Loading runs nothing from the file,
checks every entry, and reports any damage as a ValueError of one line.
"""

import json
import os
import re
import reprlib
import textwrap
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stumpwise import algorithms
from stumpwise.data.schema import FileFormat, Schema
from stumpwise.export.migrations import migrate_document
from stumpwise.export.model_entries import (
    read_card,
    read_forest,
    read_integers,
    read_numbers,
    read_term,
    write_array,
    write_card,
    write_forest,
    write_term,
)
from stumpwise.export.validation import check_link, check_model, check_schema, require
from stumpwise.models.model import Link, Model
from stumpwise.models.tasks import TASKS
from stumpwise.runtime.files import atomic_write
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest

FORMAT, VERSION = "stumpwise", 7
_LABEL_TYPES = re.compile(r"str|object|bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\w+\]")


def save_model(model: Model, path: str | os.PathLike[str], **extra: object) -> None:
    """Write the file, or leave any old one whole. `extra` entries are plain data, which loading ignores."""
    pieces = write_document(_entries(model) | extra)
    with atomic_write(path) as stream:
        stream.writelines(pieces)


def to_bytes(model: Model) -> bytes:
    return b"".join(write_document(_entries(model)))


def to_document(model: Model) -> dict[str, Any]:
    """The model as plain data, to go inside other JSON."""
    return {key: value for key, value in json.loads(to_bytes(model)).items() if key != "checksum"}


def from_document(document: Any) -> Model:
    """The model of a document of any version, with every entry checked."""
    require(isinstance(document, dict) and document.get("format") == FORMAT, "it is not a stumpwise model")
    version = document["version"]
    require(
        type(version) is int and 1 <= version <= VERSION,
        f"its format version is {reprlib.repr(version)}, and this release reads 1 to {VERSION}; upgrade stumpwise",
    )
    check_checksum(document)
    document = migrate_document(document)
    schema, link, trees = _read_schema(document["columns"]), _read_link(document), document["trees"]
    forest = read_forest(document, schema, link)
    model = Model(
        schema,
        link,
        forest,
        read_integers(trees["rounds"], "trees.rounds", len(forest)),
        read_numbers(trees["weights"], "trees.weights", len(forest)),
        read_numbers(trees["errors"], "trees.errors", len(forest)),
        document["stop_reason"],
        document["parameters"],
        read_numbers(document["validation_loss"], "validation_loss", infinite=True),
        read_numbers(document.get("validation_score", []), "validation_score", infinite=True),
        tuple(read_term(entry, schema, link) for entry in _read_list(document["terms"])),
        document["method"],
        read_card(document["card"]) if "card" in document else None,
        tuple(read_numbers(document.get("costs", []), "costs").tolist()),
    )
    check_model(model)
    return model


def from_bytes(data: bytes) -> Model:
    return from_document(read_document(data))


def load_model(path: str | os.PathLike[str]) -> Model:
    try:
        with Path(path).open("rb") as stream:
            start = stream.peek(1024)  # a large table given by mistake is refused unread
            require(start.strip(), "it is empty")
            require(start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"), "it is not a stumpwise model")
            return from_bytes(stream.read())
    except KeyError as error:
        raise load_error(path, f"it lacks the entry {error}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise load_error(path, f"it is cut short or is not JSON ({error})") from None
    except ValueError as error:
        raise load_error(path, str(error)) from None
    except (TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise load_error(path, f"an entry has the wrong form ({error})") from None


def load_error(path: str | os.PathLike[str], reason: str) -> ValueError:
    """The error for a file that cannot be loaded. The reason is cut short, since it may quote the file."""
    return ValueError(f"cannot load the model {path}: {textwrap.shorten(reason[:1000], 200)}")


# The document's entries, apart from the trees and terms.


def _entries(model: Model) -> dict[str, Any]:
    if not isinstance(model.learners, Forest):
        raise ValueError("a model that boosts a learner of your own cannot be saved as JSON; use pickle instead")
    link, classes = model.link, _write_classes(model.link.classes)
    try:  # better refused now, while the model is still in memory, than when the file is opened
        check_schema(model.schema)
        check_link(link)
        check_model(model)
    except ValueError as error:
        raise ValueError(f"cannot save the model: {error}") from None
    history = {name: write_array(getattr(model, name)) for name in ("rounds", "weights", "errors")}
    return {
        "format": FORMAT,
        "version": VERSION,
        "task": link.task.name,
        "algorithm": link.algorithm.name,
        "multi_class": link.multi_class,
        "combine": link.combine,  # follows from the algorithm, but spares other readers from knowing that
        "classes": classes,
        "base": write_array(link.base),
        "temperature": link.temperature,
        **({"offset": link.offset} if link.offset else {}),
        **({} if link.threshold is None else {"threshold": link.threshold}),
        **({"power": link.power} if link.algorithm.log_link else {}),
        **({"nonnegative": True} if link.nonnegative else {}),
        "columns": _write_schema(model.schema),
        "method": model.method,
        "parameters": model.parameters,
        **({"costs": model.costs} if model.costs else {}),
        "stop_reason": model.stop_reason,
        "validation_loss": write_array(model.validation_loss),
        **({"validation_score": write_array(model.validation_score)} if len(model.validation_score) else {}),
        **({"card": write_card(model.card)} if model.card else {}),
        "terms": list(map(write_term, model.terms)),
        "trees": {"sizes": write_array(np.diff(model.learners.starts)), **history},
        **write_forest(model.learners),
    }


def _read_link(document: dict[str, Any]) -> Link:
    for entry, known in (("task", TASKS), ("algorithm", algorithms.REGISTRY)):
        require(document[entry] in known, f"its {entry} {reprlib.repr(document[entry])} is unknown")
    link = Link(
        TASKS[document["task"]],
        algorithms.named(document["algorithm"]),
        document["multi_class"],
        _read_classes(document["classes"]),
        read_numbers(document["base"], "base"),
        read_numbers([document["temperature"]], "temperature").item(),
        read_numbers([document.get("offset", 0.0)], "offset").item(),
        read_numbers([document["threshold"]], "threshold").item() if "threshold" in document else None,
        read_numbers([document.get("power", 0.0)], "power").item(),
        document.get("nonnegative", False),
    )
    check_link(link)
    require(link.combine == document["combine"], "its way of combining trees does not fit its algorithm")
    return link


def _write_classes(classes: Array) -> dict[str, Any]:
    """The labels as values that JSON holds, with the name of the type that restores them."""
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
    if name in ("str", "bytes"):  # NumPy pads every label to the longest
        require(len(values) * max(map(len, values), default=0) < 1 << 26, "its labels are too long")
    if name == "bytes":
        return np.array([value.encode("latin-1") for value in values], bytes)
    require(_LABEL_TYPES.fullmatch(name), "its labels have an unknown type")
    with np.errstate(over="ignore"):
        classes = np.array(values, name)
    require(_write_classes(classes) == entry, "its labels do not have the type that it states")
    return classes


def _write_schema(schema: Schema) -> dict[str, Any]:
    """The entry `columns`. An optional entry is left out if it is empty, and JSON's keys must be text."""

    def by_position(name: str) -> dict[str, Any]:
        return {str(j): entry for j, entry in getattr(schema, name).items()}

    optional = {name: getattr(schema, name) for name in ("markers", "keys", "labels", "exact", "target_unit")}
    optional |= {"ordered": sorted(schema.ordered), "numbered": sorted(schema.numbered)}
    optional |= {name: by_position(name) for name in ("calendar", "notations", "spellings", "units")}
    entries: dict[str, Any] = {"count": schema.n_columns, "names": schema.names}
    entries |= {name: by_position(name) for name in ("categories", "times", "words")}
    entries |= {name: entry for name, entry in optional.items() if entry}
    if schema.usual_gaps is not None:
        entries["usual_gaps"] = by_position("usual_gaps")
    if schema.file:
        entries["file"] = vars(schema.file)
    return entries


def _read_list(values: Any) -> tuple[Any, ...]:
    require(isinstance(values, list | tuple), "an entry is not a list")
    return tuple(values)


def _by_position(entry: dict[str, Any]) -> dict[int, Any]:
    return {int(j): value for j, value in entry.items()}


def _lists_by_position(entry: dict[str, Any]) -> dict[int, tuple[Any, ...]]:
    return {int(j): _read_list(values) for j, values in entry.items()}


def _read_file_format(entry: dict[str, Any]) -> FileFormat:
    stated = {one.name: entry[one.name] for one in fields(FileFormat) if one.name in entry}
    stated |= {name: _read_list(stated[name]) for name in stated if isinstance(getattr(FileFormat(), name), tuple)}
    return FileFormat(**stated)


def _read_schema(entry: dict[str, Any]) -> Schema:
    schema = Schema(
        entry["count"],
        None if entry["names"] is None else _read_list(entry["names"]),
        _lists_by_position(entry["categories"]),
        _by_position(entry["times"]),
        _lists_by_position(entry["words"]),
        tuple(read_numbers(list(_read_list(entry.get("markers", ()))), "markers").tolist()),
        keys=_read_list(entry["keys"]) if "keys" in entry else None,
        labels=_read_list(entry.get("labels", ())),
        notations=_by_position(entry.get("notations", {})),
        spellings=_lists_by_position(entry.get("spellings", {})),
        ordered=frozenset(_read_list(entry.get("ordered", ()))),
        numbered=frozenset(_read_list(entry.get("numbered", ()))),
        units=_by_position(entry.get("units", {})),
        calendar=_lists_by_position(entry.get("calendar", {})),
        target_unit=entry.get("target_unit", ""),
        exact=entry.get("exact", False),
        usual_gaps=_by_position(entry["usual_gaps"]) if "usual_gaps" in entry else None,
        file=_read_file_format(entry["file"]) if "file" in entry else None,
    )
    check_schema(schema)
    return schema


# The file's text: a line for each entry, and then the checksum of those lines.
#
# The checksum is of the text as `json` writes it. But nearly all of a large file is base64, which msgspec writes ten
# times as fast and reads three times as fast, so each library does its part. With `json` alone, a model of 40 MB took
# twice as long to save and three times as long to load.

_compact_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _pre_encoded(value: Any) -> Any:
    """The value with all but its base64 already encoded by `json`, since msgspec differs on floats and accents."""
    # msgspec also writes the keys of any dict that is opened, so those must be plain.
    if isinstance(value, dict) and all(isinstance(key, str) and key.isascii() and key.isidentifier() for key in value):
        return {key: entry if key == "base64" else _pre_encoded(entry) for key, entry in value.items()}
    return msgspec.Raw(_compact_json(value))


def _lines(document: dict[str, Any]) -> Iterator[memoryview]:
    """Each entry as `"key":value`. A view drops the braces without copying the text."""
    for key, value in document.items():
        yield memoryview(msgspec.json.encode(_pre_encoded({key: value})))[1:-1]


def _checksum(lines: Iterable[memoryview]) -> str:
    checksum = 0
    for line in lines:
        checksum = zlib.crc32(line, checksum)
    return f"{checksum:08x}"


def write_document(document: dict[str, Any]) -> list[bytes | memoryview]:
    """The file, in pieces."""
    lines = list(_lines(document))
    pieces: list[bytes | memoryview] = [b"{\n"]
    for line in lines:
        pieces += [line, b",\n"]
    return [*pieces, *_lines({"checksum": _checksum(lines)}), b"\n}\n"]


def read_document(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):  # `json` also takes a byte order mark and lone surrogates
        return json.loads(data)


def check_checksum(document: dict[str, Any]) -> None:
    """The checksum is of the entries and not of the file's bytes, so indenting the file keeps it valid."""
    entries = {key: value for key, value in document.items() if key != "checksum"}
    require(
        "checksum" not in document or document["checksum"] == _checksum(_lines(entries)),
        "it is damaged, for its checksum does not match. If it was edited on purpose, delete its checksum entry",
    )
