"""The model file's text: a JSON object with a line for each entry, and then their checksum.

Nearly all of a large file is base64, which needs no escaping. It is carried as a `memoryview` past the JSON library,
which would look at every character.
"""

import json
import zlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from stumpwise.export.validation import require

Piece = bytes | memoryview

_PACKED = b'"base64":"'
_START, _BETWEEN, _END = b"{\n", b",\n", b"\n}\n"


def _entry(key: str, value: Any) -> Iterator[Piece]:
    yield json.dumps(key).encode() + b":"
    if isinstance(value, memoryview):
        yield from (b'"', value, b'"')
    elif isinstance(value, dict) and _holds_base64(value):
        for number, pair in enumerate(value.items()):
            yield b"," if number else b"{"
            yield from _entry(*pair)
        yield b"}"
    else:
        yield json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def _holds_base64(entry: dict[str, Any]) -> bool:
    return any(isinstance(one, memoryview) or (isinstance(one, dict) and _holds_base64(one)) for one in entry.values())


def _checksum(pieces: Iterable[Piece]) -> str:
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return f"{checksum:08x}"


def _ending(pieces: Iterable[Piece]) -> bytes:
    return b"".join([*_entry("checksum", _checksum(pieces)), _END])


def write_document(document: dict[str, Any]) -> list[Piece]:
    """The file, in pieces."""
    lines = [list(_entry(*pair)) for pair in document.items()]
    ending = _ending(piece for line in lines for piece in line)
    return [_START, *(piece for line in lines for piece in (*line, _BETWEEN)), ending]


def read_document(data: bytes, packed: Collection[str]) -> Any:
    """`packed` names the entries that may hold base64. The result has a checksum only if that is yet to be checked."""
    if (lines := _lines_as_written(data)) is None:
        return json.loads(data)
    starts = tuple(f'"{name}":'.encode() for name in packed)
    document: dict[str, Any] = {}
    for start, stop in lines:
        if data.startswith(starts, start):
            document |= _read_packed(data, start, stop)
        else:
            document |= json.loads(b"{%b}" % data[start:stop])
    return document


def _lines_as_written(data: bytes) -> list[tuple[int, int]] | None:
    """Where each entry starts and stops, if the checksum shows that the file is as `write_document` left it."""
    lines, start, view = [], len(_START), memoryview(data)
    while (stop := data.find(b"\n", start) - 1) > start and data.startswith(_BETWEEN, stop):
        lines.append((start, stop))
        start = stop + len(_BETWEEN)
    untouched = data.startswith(_START) and view[start:] == _ending(view[slice(*line)] for line in lines)
    return lines if untouched else None


def _read_packed(data: bytes, start: int, stop: int) -> dict[str, Any]:
    rest, texts, view = [], [], memoryview(data)
    while (found := data.find(_PACKED, start, stop)) >= 0:
        rest.append(data[start : found + len(_PACKED)])
        start = data.index(b'"', found + len(_PACKED), stop)
        texts.append(view[found + len(_PACKED) : start])
    remaining = iter(texts)

    def restore(entry: dict[str, Any]) -> dict[str, Any]:
        return entry | {"base64": next(remaining, None)} if "base64" in entry else entry

    return json.loads(b"".join([b"{", *rest, data[start:stop], b"}"]), object_hook=restore)


def check_checksum(document: dict[str, Any]) -> None:
    """That of a file that has been laid out anew, or damaged."""
    pieces = (piece for key, value in document.items() if key != "checksum" for piece in _entry(key, value))
    require(
        "checksum" not in document or document["checksum"] == _checksum(pieces),
        "it is damaged, for its checksum does not match. If it was edited on purpose, delete its checksum entry",
    )
