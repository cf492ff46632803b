"""Exporting any model, with what only a card can add: its total points, and reasons."""

import os
from collections.abc import Sequence
from pathlib import Path

from stumpwise.cards.card import Card, check_reasons
from stumpwise.core.files import atomic_write
from stumpwise.core.model import Model
from stumpwise.export.dispatch import export_model
from stumpwise.export.portable import Portable
from stumpwise.export.sql_dialects import dialect_named
from stumpwise.export.sql_query import to_sql


def export_model_or_card(
    model: Model,
    path: str | os.PathLike[str],
    *,
    table: str | None,
    keep: str | Sequence[str],
    dialect: str | None,
    reasons: int | None,
    points: bool,
) -> None:
    """A card's query always has its points. With `points`, ONNX and C give the total in place of the class."""
    if not (model.card or points or reasons is not None):
        return export_model(model, path, table=table, keep=keep, dialect=dialect)
    card = Card.of(model)
    if Path(path).suffix.lower() != ".sql":
        if reasons is not None:
            raise ValueError(f"only a SQL query gives reasons, and the name of {path} does not end in .sql")
        exported = card.total_as_model() if points else model
        return export_model(exported, path, table=table, keep=keep, dialect=dialect)
    count, kept = 0 if reasons is None else check_reasons(reasons), [keep] if isinstance(keep, str) else keep
    query = to_sql(Portable.of(model), "data" if table is None else table, kept, dialect_named(dialect), card, count)
    with atomic_write(path) as stream:
        stream.write(query.encode())
    return None
