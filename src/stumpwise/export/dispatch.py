"""Writing a model in a form that runs without stumpwise. `FORMATS` lists the forms.

Each has a module that writes it from a `Portable`, imported only when it is asked for, since its library may be absent.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from stumpwise.additive.card import Card, check_reasons
from stumpwise.export.portable import Portable
from stumpwise.export.sql_dialects import SqlDialect, dialect_named
from stumpwise.models.model import Model
from stumpwise.runtime.files import atomic_write


class ExportOptions(NamedTuple):
    name: str  # of the file, without its suffix
    table: str
    keep: Sequence[str]
    dialect: SqlDialect
    card: Card | None
    n_reasons: int


def _onnx(model: Portable, options: ExportOptions) -> bytes:
    from stumpwise.export.onnx_graph import to_onnx

    return to_onnx(model)


def _c(model: Portable, options: ExportOptions) -> bytes:
    from stumpwise.export.c_source import to_c

    return to_c(model, options.name).encode()


def _sql(model: Portable, options: ExportOptions) -> bytes:
    from stumpwise.export.sql_query import to_sql

    return to_sql(model, options.table, options.keep, options.dialect, options.card, options.n_reasons).encode()


# By the file's suffix: what messages call the format, and its writer.
FORMATS: dict[str, tuple[str, Callable[[Portable, ExportOptions], bytes]]] = {
    ".onnx": ("ONNX", _onnx),
    ".c": ("C", _c),
    ".sql": ("SQL", _sql),
}


def export_model(
    model: Model,
    path: str | os.PathLike[str],
    *,
    table: str | None = None,
    keep: str | Sequence[str] = (),
    dialect: str | None = None,
    reasons: int | None = None,
    points: bool = False,
) -> None:
    """The suffix chooses the format. A SQL query reads `table`, and returns its columns `keep` beside the predictions.

    A card's query always has its points, and may have `reasons`. With `points`, the other formats give a card's total
    in place of the class.
    """
    file = Path(path)
    card = Card.of(model) if model.card or points or reasons is not None else None
    if file.suffix.lower() not in FORMATS:
        raise ValueError(f"cannot export to {path}: its name must end in {' or '.join(FORMATS)}")
    target, write = FORMATS[file.suffix.lower()]
    if target != "SQL":
        if reasons is not None:
            raise ValueError(f"only a SQL query gives reasons, and the name of {path} does not end in .sql")
        if table is not None or keep or dialect is not None:
            raise ValueError(f"table, keep and dialect describe a SQL query, and {path} is {target}")
        if card and points:
            model = card.total_as_model()
    options = ExportOptions(
        name=file.stem,
        table="data" if table is None else table,
        keep=[keep] if isinstance(keep, str) else keep,
        dialect=dialect_named(dialect),
        card=card,
        n_reasons=0 if reasons is None else check_reasons(reasons),
    )
    try:
        portable = Portable.of(model)
        if portable.words and target != "SQL":
            column = portable.schema.name(min(portable.words))
            raise ValueError(f"it reads the words of column {column!r}, which only SQL can")
        data = write(portable, options)
    except ValueError as error:
        raise ValueError(f"cannot export the model to {target}: {error}") from None
    with atomic_write(path) as stream:
        stream.write(data)
