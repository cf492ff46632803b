"""A model as one C99 file: tables of its nodes and categories, and the few functions in model.c.jinja that walk them.

The file needs only the standard library and allocates nothing, so it is safe to call from several threads. It refuses
to compile under -ffast-math, which changes how NaN compares.
"""

import math
import re
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice
from typing import Any

import jinja2
import numpy as np

from stumpwise.data import calendar
from stumpwise.export.portable import Input, Portable, without_nul
from stumpwise.models.model import MOST_LOG
from stumpwise.models.temperature import LEAST_LOGIT_SHARE

# How each byte is written in a string literal.
# Octal escapes leave no way to end a string, open a comment, or spell a trigraph.
_BYTES = [chr(byte) if re.fullmatch(rb"[\w .,:;<>=+()&-]", bytes([byte])) else f"\\{byte:03o}" for byte in range(256)]


def to_c(model: Portable, name: str) -> str:
    """Every public name starts with `name`, so that a program can link several models."""
    prefix = re.sub(r"\W", "_", name, flags=re.ASCII)
    if not prefix[:1].isalpha():
        prefix = f"model_{prefix}"
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"literal": _literal, "initializer": _initializer}
    schema, forest, leaves = model.schema, model.forest, model.forest.nodes["column"] < 0
    return environment.from_string(files(__package__).joinpath("model.c.jinja").read_text() + "\n").render(
        prefix=prefix,
        model=model,
        link=model.link,
        faint=LEAST_LOGIT_SHARE,
        most_log=MOST_LOG,
        forest=forest,
        calendar_steps={j: _calendar_steps(parts.values()) for j, parts in model.calendar.items()},
        names=[Input.of(schema, j).name for j in range(schema.n_columns)] if schema.names else [],
        labels=list(map(str, model.labels)),
        categories={j: _sorted_codes(column) for j, column in model.inputs.items() if column.codes},
        nodes=_nodes(model),
        values=forest.values[leaves].ravel().tolist(),
        sets=forest.sets.ravel().tolist() if forest.nodes["category_set"].max() >= 0 else [],
    )


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return '"' + "".join(_BYTES[byte] for byte in without_nul(value).encode()) + '"'
    if isinstance(value, tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    if not isinstance(value, float):
        return str(int(value))
    if not math.isfinite(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    # Only hexadecimal constants are certain to be read exactly. Their trailing zeros are dropped.
    return re.sub(r"\.?0*p", "p", value.hex())


def _initializer(values: Iterable[Any], per_line: int) -> str:
    """The values of an array, between braces."""
    literals, lines = map(_literal, values), []
    while line := ", ".join(islice(literals, per_line)):
        lines.append(f"    {line},\n")
    return "{\n" + "".join(lines) + "}"


def _calendar_steps(parts: Iterable[str]) -> dict[str, str]:
    return {name: calendar.step_as_text(step, "") for name, step in calendar.steps_to(parts).items()}


def _sorted_codes(column: Input) -> list[tuple[Any, int]]:
    """In the order of strcmp, since UTF-8 sorts as code points do."""
    return sorted((column.codes | column.missing_texts).items())


def _nodes(model: Portable) -> Iterable[tuple[Any, ...]]:
    """Each node as the fields of the template's `struct node`: threshold, input, next, extra and missing_left."""
    nodes, leaf = model.forest.nodes, model.forest.nodes["column"] < 0
    fields = (
        nodes["threshold"],
        np.where(leaf, -1, np.searchsorted(model.features, nodes["column"])),
        np.where(leaf, leaf.cumsum() - 1, model.children()),
        np.where(leaf, nodes["output"], nodes["category_set"]),
        nodes["missing_left"],
    )
    return zip(*(field.tolist() for field in fields), strict=True)
