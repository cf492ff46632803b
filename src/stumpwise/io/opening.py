"""Opens a file with the reader for its format, which its content decides and not its name."""

import csv
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import polars as pl

from stumpwise.io.delimited import open_delimited
from stumpwise.io.headers import refusing_repeats
from stumpwise.io.libsvm import SparseFile
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.parquet import open_parquet
from stumpwise.io.raw import RawTable
from stumpwise.io.source import head_of, plain_file, utf8_file

SAMPLE_BYTES = 1 << 17
_LIBSVM_LINE = re.compile(r"([-+.,\w]+\s+)?((qid|sid|cost):\S+\s+)*\d+:[-+.\w]+(\s+\d+:\S+)*\s*(#.*)?")
_CLOCK_TIME = re.compile(r"\S+\s+\d\d?:[0-5]\d")


@contextmanager
def open_table(source: str | Path, options: ReadOptions, hints: Hints) -> Iterator[RawTable | SparseFile]:
    with blaming(source), ExitStack() as stack:
        missing = tuple(dict.fromkeys([*hints.missing, *options.missing]))
        table = _open(plain_file(source, stack), options, replace(hints, missing=missing), stack)
        for name in table.names if isinstance(table, RawTable) else ():
            if name.startswith("^") and name.endswith("$"):  # polars would take it for a pattern
                raise ValueError(f"a column's name may not be between ^ and $; rename {name!r}")
        yield replace(table, missing=missing) if isinstance(table, RawTable) else table


@contextmanager
def blaming(source: str | Path) -> Iterator[None]:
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


def _open(path: Path, options: ReadOptions, hints: Hints, stack: ExitStack) -> RawTable | SparseFile:
    magic = head_of(path, 8)
    if magic.startswith(b"PAR1\x15"):
        return open_parquet(path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from stumpwise.io.workbook import open_workbook

        return refusing_repeats(open_workbook(path, options, hints))
    path, encoding = utf8_file(path, options.encoding, stack)
    lines = _first_lines(path)
    content = [line.strip() for line in lines if line.strip() and not line.lstrip().startswith(("%", "#"))]
    if options.separator is None and _is_libsvm(content, hints):
        return SparseFile(path, encoding)
    if content and re.match(r'\[\s*(\{|$)|\{\s*("|$)|<(\?xml|!doctype|html)', content[0], re.IGNORECASE):
        raise ValueError("is JSON, XML or HTML; save the table as CSV, Parquet or xlsx")
    if content and content[0].lower().startswith("@relation"):
        from stumpwise.io.weka import open_arff

        table = open_arff(path)
    else:
        table = refusing_repeats(open_delimited(path, lines, options, hints))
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
    # A row of zeros is a bare label, so only the other lines count.
    lines = [line for line in lines[:100] if ":" in line or len(line.split()) > 1]
    fitting = [line for line in lines if _LIBSVM_LINE.fullmatch(line)]
    if 2 * len(fitting) <= len(lines):
        return False
    return hints.libsvm or any(" " in line.expandtabs() and not _CLOCK_TIME.fullmatch(line) for line in fitting)
