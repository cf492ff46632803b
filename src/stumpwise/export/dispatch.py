"""Writing a model in a form that runs without stumpwise."""

import os
from collections.abc import Sequence
from pathlib import Path

from stumpwise.core.files import atomic_write
from stumpwise.core.model import Model
from stumpwise.export.portable import Portable
from stumpwise.export.sql_dialects import SqlDialect, dialect_named

TARGETS = {".onnx": "ONNX", ".c": "C", ".sql": "SQL"}


def export_model(
    model: Model,
    path: str | os.PathLike[str],
    *,
    table: str | None = None,
    keep: str | Sequence[str] = (),
    dialect: str | None = None,
) -> None:
    """The suffix chooses the target. A SQL query reads `table`, and returns its columns `keep` beside the answers."""
    file = Path(path)
    if (target := TARGETS.get(file.suffix.lower())) is None:
        raise ValueError(f"cannot export to {path}: its name must end in {' or '.join(TARGETS)}")
    if target != "SQL" and (table is not None or keep or dialect is not None):
        raise ValueError(f"table, keep and dialect describe a SQL query, and {path} is {target}")
    sql = dialect_named(dialect)
    kept = [keep] if isinstance(keep, str) else keep
    try:
        data = _render(Portable.of(model), target, file.stem, table, kept, sql)
    except ValueError as error:
        raise ValueError(f"cannot export the model to {target}: {error}") from None
    with atomic_write(path) as stream:
        stream.write(data)


def _render(model: Portable, target: str, name: str, table: str | None, keep: Sequence[str], sql: SqlDialect) -> bytes:
    if model.words and target != "SQL":
        raise ValueError(f"it reads the words of column {model.schema.name(min(model.words))!r}, which only SQL can")
    if target == "ONNX":
        from stumpwise.export.onnx_graph import to_onnx

        return to_onnx(model)
    if target == "C":
        from stumpwise.export.c_source import to_c

        return to_c(model, name).encode()
    from stumpwise.export.sql_query import to_sql

    return to_sql(model, "data" if table is None else table, keep, sql).encode()
