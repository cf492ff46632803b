"""Weka's ARFF files, dense or sparse."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import arff

from stumpwise.io.cells import spell
from stumpwise.io.names import header_names
from stumpwise.io.raw import RawTable, Record, frames_of

# The library knows no date type, and it truncates a fraction in an integer column, which Weka keeps.
_DATE = re.compile(r"""(?i)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*""")
_INTEGER = re.compile(r"(?i)^(\s*@attribute\s.*\s)integer\s*$")


def open_arff(path: Path) -> RawTable:
    with path.open(encoding="utf-8") as file:
        attributes = _load(file)["attributes"]
    names = header_names([name for name, _ in attributes])
    nominal = (name for name, (_, kind) in zip(names, attributes, strict=True) if isinstance(kind, list))
    return RawTable(
        "ARFF", names, lambda numbers: frames_of(_records(path), names), decimal=".", categories=frozenset(nominal)
    )


def _load(lines: Iterable[str]) -> dict[str, Any]:
    known = (_INTEGER.sub(r"\1numeric", _DATE.sub(r"\1string", line)).replace("\t", " ") for line in lines)
    try:
        return arff.load(known, return_type=arff.DENSE_GEN)
    except arff.ArffException as error:
        raise ValueError(f"is not valid ARFF: {error}") from None


def _records(path: Path) -> Iterator[Record]:
    line = 0

    def counted(lines: Iterable[str]) -> Iterator[str]:
        nonlocal line
        for text in lines:
            line += 1
            yield text

    with path.open(encoding="utf-8") as file:
        try:
            for values in _load(counted(file))["data"]:
                yield line, [spell(value) for value in values]
        except arff.ArffException as error:
            problem = {
                arff.BadNominalValue: "a value that its attribute does not declare",
                arff.BadNumericalValue: "a word where its attribute declares a number",
            }.get(type(error), "the wrong number of values, or a broken quotation")
            raise ValueError(f"row {line} has {problem}") from None
