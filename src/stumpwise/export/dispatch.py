"""Exporting a model: the file's suffix picks a writer from `FORMATS`, which turns a `Portable` into the file's bytes.

To add an export:

1. Write a module beside this one, with a function from a `Portable` to the file's contents. `portable` says what the
   file has to compute, and `c_source` is the shortest example. Raise a ValueError that gives the reason for any model
   that the target cannot express; `export_model` says which export failed, and leaves any old file as it was.
2. Give it a line in `FORMATS`, through a function that imports the module only when it is called, since its library
   may be absent. `model.export` and `stumpwise export` then accept the suffix.
3. Name it in the help of those two (estimators/persistence.py, estimators/scorecard.py and cli/export.py), and in
   docs/deployment.md.
4. Add a function that runs the file to `EVERY_RUNTIME` in tests/export/runtimes.py. The tests then compare its
   predictions with the model's, for every kind of model and column.

Another database is not a new export, but a class in `sql_dialects`.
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
    """What a writer may need besides the model. All but `name` are for SQL."""

    name: str  # of the file, without its suffix
    table: str  # that the query reads
    keep: Sequence[str]  # the columns of that table that it returns beside the predictions
    dialect: SqlDialect
    card: Card | None  # if the model is a scorecard
    n_reasons: int  # the most reasons to give for a row


class ExportFormat(NamedTuple):
    title: str  # what messages call it
    write: Callable[[Portable, ExportOptions], bytes]
    is_query: bool = False  # it takes `table`, `keep`, `dialect` and `reasons`, and always returns a card's points
    reads_words: bool = False  # of free text; otherwise a model that uses any is refused


def _write_onnx(model: Portable, options: ExportOptions) -> bytes:
    from stumpwise.export.onnx_graph import to_onnx

    return to_onnx(model)


def _write_c(model: Portable, options: ExportOptions) -> bytes:
    from stumpwise.export.c_source import to_c

    return to_c(model, options.name).encode()


def _write_sql(model: Portable, options: ExportOptions) -> bytes:
    from stumpwise.export.sql_query import to_sql

    return to_sql(model, options.table, options.keep, options.dialect, options.card, options.n_reasons).encode()


# Every export, by the suffix of its file.
FORMATS = {
    ".onnx": ExportFormat("ONNX", _write_onnx),
    ".c": ExportFormat("C", _write_c),
    ".sql": ExportFormat("SQL", _write_sql, is_query=True, reads_words=True),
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
    """Write the model in the format that the path's suffix names.

    A SQL query reads `table`, and returns its columns `keep` beside the predictions. A scorecard's query always returns
    its points, and may return `reasons`. With `points`, the other formats give a card's total in place of the class.
    """
    file = Path(path)
    # `Card.of` refuses any other model, if a scorecard's options were given for it.
    card = Card.of(model) if model.card or points or reasons is not None else None
    if file.suffix.lower() not in FORMATS:
        raise ValueError(f"cannot export to {path}: its name must end in {' or '.join(FORMATS)}")
    target = FORMATS[file.suffix.lower()]
    if not target.is_query:
        if reasons is not None:
            raise ValueError(f"only a SQL query gives reasons, and the name of {path} does not end in .sql")
        if table is not None or keep or dialect is not None:
            raise ValueError(f"table, keep and dialect describe a SQL query, and {path} is {target.title}")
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
        if portable.words and not target.reads_words:
            column = portable.schema.name(min(portable.words))
            raise ValueError(f"it reads the words of column {column!r}, which only SQL can")
        data = target.write(portable, options)
    except ValueError as error:
        raise ValueError(f"cannot export the model to {target.title}: {error}") from None
    with atomic_write(path) as stream:
        stream.write(data)
