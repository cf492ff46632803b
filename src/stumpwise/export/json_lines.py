"""The model file's text: a JSON object with a line for each entry, and then their checksum.

The checksum is of the text as `json` spells it. But nearly all of a large file is base64, which msgspec writes ten
times as fast and reads three times as fast, so each library does its part.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from stumpwise.export.validation import require

_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def _spelled(value: Any) -> Any:
    """With all but base64 already written by `json`, since msgspec spells fractions and accents differently."""
    if isinstance(value, dict) and all(isinstance(key, str) and key.isascii() and key.isidentifier() for key in value):
        return {key: entry if key == "base64" else _spelled(entry) for key, entry in value.items()}
    return msgspec.Raw(_compact(value))


def _lines(document: dict[str, Any]) -> Iterator[memoryview]:
    for key, value in document.items():
        yield memoryview(msgspec.json.encode(_spelled({key: value})))[1:-1]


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
    """It is taken from the entries and not from the file's bytes, so that the file may be laid out anew."""
    entries = {key: value for key, value in document.items() if key != "checksum"}
    require(
        "checksum" not in document or document["checksum"] == _checksum(_lines(entries)),
        "it is damaged, for its checksum does not match. If it was edited on purpose, delete its checksum entry",
    )
