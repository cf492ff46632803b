"""Opening a data file: unpacking it, decoding it, and choosing the reader for its format.

The content decides the format, and never the name. Readers go through a file more than once, so piped, compressed and
non-UTF-8 data is first copied to the temporary folder.
"""

import codecs
import csv
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import polars as pl

from stumpwise.io.delimited import open_delimited
from stumpwise.io.headers import refuse_repeated_header
from stumpwise.io.libsvm import SparseFile
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.parquet import open_parquet
from stumpwise.io.raw_table import RawTable

HEAD_BYTES = 1 << 20  # the encoding is judged from so many
SAMPLE_BYTES = 1 << 17  # and the format, separator and header from about so many
# The first bytes of gzip, xz, Zstandard and bzip2.
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ\x00", b"\x28\xb5\x2f\xfd", *(b"BZh%d1AY&SY" % level for level in range(1, 10)))
# Each further candidate makes short files likelier to be mistaken for it; the others take --encoding.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252", "cp1251"]


_LIBSVM_LINE = re.compile(r"([-+.,\w]+\s+)?((qid|sid|cost):\S+\s+)*\d+:[-+.\w]+(\s+\d+:\S+)*\s*(#.*)?")
_CLOCK_TIME = re.compile(r"\S+\s+\d\d?:[0-5]\d")


@contextmanager
def open_table(source: str | Path, options: ReadOptions, hints: Hints) -> Iterator[RawTable | SparseFile]:
    """Open a path, or "-" for standard input. Any error inside the block comes out with the file's name."""
    with errors_naming_file(source), ExitStack() as stack:
        missing = tuple(dict.fromkeys([*hints.missing, *options.missing]))
        table = _open_by_content(plain_file(source, stack), options, replace(hints, missing=missing), stack)
        if isinstance(table, RawTable):
            for name in table.names:
                if name.startswith("^") and name.endswith("$"):  # polars would take it for a pattern
                    raise ValueError(f"a column's name may not be between ^ and $; rename {name!r}")
            table = replace(table, missing=missing)
        yield table


@contextmanager
def errors_naming_file(source: str | Path) -> Iterator[None]:
    """Every problem inside the block comes out as a one-line ValueError that names the file."""
    name = "standard input" if str(source) == "-" else str(source)
    try:
        yield
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "readable").replace("charmap", "readable")
        raise ValueError(f"{name}: is not {encoding} text throughout; give its --encoding, such as cp1252") from error
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror or error}") from error
    except (ValueError, csv.Error, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{name}: " + str(error).partition("\n")[0]) from error


def _open_by_content(path: Path, options: ReadOptions, hints: Hints, stack: ExitStack) -> RawTable | SparseFile:
    magic = _head_of(path, 8)
    if magic.startswith(b"PAR1\x15"):
        return open_parquet(path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # xlsx or ods, and xls
        from stumpwise.io.workbook import open_workbook

        return refuse_repeated_header(open_workbook(path, options, hints))
    path, encoding = utf8_file(path, options.encoding, stack)
    lines = _first_lines(path)
    content = [line.strip() for line in lines if line.strip() and not line.lstrip().startswith(("%", "#"))]
    if options.separator is None and _is_libsvm(content, hints):
        return SparseFile(path, encoding)
    if content and re.match(r'\[\s*(\{|$)|\{\s*("|$)|<(\?xml|!doctype|html)', content[0], re.IGNORECASE):
        raise ValueError("is JSON, XML or HTML; save the table as CSV, Parquet or xlsx")
    if content and content[0].lower().startswith("@relation"):
        from stumpwise.io.arff import open_arff

        table = open_arff(path)
    else:
        table = refuse_repeated_header(open_delimited(path, lines, options, hints))
    table.encoding = encoding
    return table


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    size = 0
    with path.open("rb") as file:
        for line in file:
            lines.append(line.decode())
            size += len(line.strip())
            if size > SAMPLE_BYTES and len(lines) >= 12:
                break
    return lines


def _is_libsvm(lines: list[str], hints: Hints) -> bool:
    """Whether most lines are a label and index:value pairs, and are not merely a word and a time such as 12:30."""
    # A row of zeros is a bare label, so only the other lines count.
    lines = [line for line in lines[:100] if ":" in line or len(line.split()) > 1]
    fitting = [line for line in lines if _LIBSVM_LINE.fullmatch(line)]
    if 2 * len(fitting) <= len(lines):
        return False
    return hints.libsvm or any(" " in line.expandtabs() and not _CLOCK_TIME.fullmatch(line) for line in fitting)


# From a path or standard input to a plain UTF-8 file


def plain_file(source: str | Path, stack: ExitStack) -> Path:
    """The uncompressed bytes as a regular file. Any temporary copy lives as long as `stack`."""
    path = Path(source)
    if str(source) == "-":
        path = _copy_to_temporary(sys.stdin.buffer, stack)
    elif not path.is_file():  # such as a named pipe
        path = _copy_to_temporary(stack.enter_context(path.open("rb")), stack)
    magic = _head_of(path, 16)
    if magic.startswith(_COMPRESSED):
        return _decompress(path, stack)
    return _unzip(path, stack) if magic.startswith(b"PK\x03\x04") else path


def utf8_file(path: Path, encoding: str | None, stack: ExitStack) -> tuple[Path, str]:
    """The text as UTF-8 with line feeds, which for most files is the file itself; and its own encoding."""
    import chardet

    head = _head_of(path)
    encoding = encoding or chardet.detect(head, include_encodings=_ENCODINGS, max_bytes=HEAD_BYTES)["encoding"]
    if encoding is None:
        raise ValueError("is not text, Parquet or a workbook; if it is text, give its --encoding")
    try:
        encoding = codecs.lookup(encoding).name.replace("ascii", "utf-8")
        if encoding == "utf-8" and not head.startswith(codecs.BOM_UTF8) and head.count(b"\r") == head.count(b"\r\n"):
            return path, encoding
        copy = _temporary_path(stack)
        with path.open(encoding=encoding) as text, copy.open("w", encoding="utf-8", newline="\n") as file:
            file.write(text.read(1).lstrip("\ufeff"))
            shutil.copyfileobj(text, file, HEAD_BYTES)
    except LookupError:
        raise ValueError(f"--encoding: there is no text encoding called {encoding!r}") from None
    return copy, encoding


def _decompress(path: Path, stack: ExitStack) -> Path:
    from xopen import xopen

    try:
        with path.open("rb") as file, xopen(file, "rb", threads=0) as stream:
            return _copy_to_temporary(stream, stack)
    except Exception as error:  # each compression library has error classes of its own
        raise ValueError(f"cannot be decompressed: {error}") from error


def _unzip(path: Path, stack: ExitStack) -> Path:
    """The one file in a zip archive. A workbook is such an archive too, and comes back as it is."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
            if "[Content_Types].xml" in names or "mimetype" in names:
                return path
            if len(names) != 1:
                raise ValueError(f"the archive holds {len(names)} files; unpack it and choose one")
            with archive.open(names[0]) as stream:
                return _copy_to_temporary(stream, stack)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise ValueError(f"cannot be unpacked: {error}") from error


def _head_of(path: Path, size: int = HEAD_BYTES) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _copy_to_temporary(stream: IO[Any], stack: ExitStack) -> Path:
    path = _temporary_path(stack)
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file, HEAD_BYTES)
    return path


def _temporary_path(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stumpwise-"))) / "table"
