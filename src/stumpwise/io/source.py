"""From a path or standard input to a plain file that can be read more than once."""

import codecs
import shutil
import sys
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

HEAD_BYTES = 1 << 20
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ\x00", b"\x28\xb5\x2f\xfd", *(b"BZh%d1AY&SY" % level for level in range(1, 10)))
# Each further candidate makes short files likelier to be mistaken for it; the others take --encoding.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252", "cp1251"]


def head_of(path: Path, size: int = HEAD_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _scratch(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stumpwise-"))) / "table"


def _spool(stream: IO[Any], stack: ExitStack) -> Path:
    path = _scratch(stack)
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file, HEAD_BYTES)
    return path


def plain_file(source: str | Path, stack: ExitStack) -> Path:
    """The uncompressed bytes as a regular file. Any temporary copy lives as long as `stack`."""
    path = Path(source)
    if str(source) == "-":
        path = _spool(sys.stdin.buffer, stack)
    elif not path.is_file():
        path = _spool(stack.enter_context(path.open("rb")), stack)
    magic = head_of(path, 16)
    if magic.startswith(_COMPRESSED):
        return _decompress(path, stack)
    return _unzip(path, stack) if magic.startswith(b"PK\x03\x04") else path


def _decompress(path: Path, stack: ExitStack) -> Path:
    from xopen import xopen

    try:
        with path.open("rb") as file, xopen(file, "rb", threads=0) as stream:
            return _spool(stream, stack)
    except Exception as error:  # each compression library has error classes of its own
        raise ValueError(f"cannot be decompressed: {error}") from error


def _unzip(path: Path, stack: ExitStack) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
            if "[Content_Types].xml" in names or "mimetype" in names:
                return path  # a workbook
            if len(names) != 1:
                raise ValueError(f"the archive holds {len(names)} files; unpack it and choose one")
            with archive.open(names[0]) as stream:
                return _spool(stream, stack)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise ValueError(f"cannot be unpacked: {error}") from error


def utf8_file(path: Path, encoding: str | None, stack: ExitStack) -> tuple[Path, str]:
    """The text as UTF-8 with line feeds, which for most files is the file itself; and its own encoding."""
    import chardet

    head = head_of(path)
    encoding = encoding or chardet.detect(head, include_encodings=_ENCODINGS, max_bytes=HEAD_BYTES)["encoding"]
    if encoding is None:
        raise ValueError("is not text, Parquet or a workbook; if it is text, give its --encoding")
    try:
        encoding = codecs.lookup(encoding).name.replace("ascii", "utf-8")
        if encoding == "utf-8" and not head.startswith(codecs.BOM_UTF8) and head.count(b"\r") == head.count(b"\r\n"):
            return path, encoding
        copy = _scratch(stack)
        with path.open(encoding=encoding) as text, copy.open("w", encoding="utf-8", newline="\n") as file:
            file.write(text.read(1).lstrip("\ufeff"))
            shutil.copyfileobj(text, file, HEAD_BYTES)
    except LookupError:
        raise ValueError(f"--encoding: there is no text encoding called {encoding!r}") from None
    return copy, encoding
