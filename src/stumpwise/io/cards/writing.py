"""A card as one table of CSV: its settings, then a line for each bin."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from stumpwise import io
from stumpwise.cards import spelling
from stumpwise.cards.card import Card
from stumpwise.core.files import atomic_write
from stumpwise.core.model import Model
from stumpwise.io.models import table_schema

HEADER = {"column": pl.String, "bin": pl.String, "points": pl.Int64, "rows": pl.Int64, "bad rate": pl.Float64}

# The settings. No column's name is written in brackets.
BAD, GOOD, START = "(bad class)", "(good class)", "(starting points)"
BASE_SCORE, ODDS, TO_DOUBLE = "(base score)", "(good to bad odds at the base score)", "(points to double the odds)"
TARGET, GAPS, DECIMAL, DATE_ORDER = "(target)", "(also missing)", "(decimal mark)", "(date order)"
UNNAMED = "(number of unnamed columns)"
UNIT = "(unit of {})"

Line = tuple[str, str | None, int | None, int | None, float | None]


def _reading_settings(model: Model, card: Card) -> Iterator[Line]:
    """What it takes to read a table as the model does."""
    file, schema = table_schema(model), model.schema
    used = [term.features[0] for term in card.columns]
    stated: dict[str, list[Any]] = {
        TARGET: list(file.targets),
        GAPS: list(file.missing) or [f"{marker:.17g}" for marker in schema.markers],
    }
    for name, kind in (DECIMAL, "number"), (DATE_ORDER, "datetime"):
        notations = {schema.notations[j] for j in used if j in schema.notations and schema.kind(j) == kind}
        if len(notations) > 1:
            raise ValueError(f"a card's file has one {name[1:-1]}, and these columns differ; convert them from text")
        stated[name] = list(notations - {"."})
    yield from ((name, spelling.spell_values(values), None, None, None) for name, values in stated.items() if values)
    for j in filter(schema.units.get, used):
        setting = UNIT.format(spelling.spell_name(schema.name(j)))
        yield setting, spelling.spell_values([schema.units[j]]), None, None, None
    if not (schema.names or schema.keys) or schema.keys == tuple(range(schema.n_columns)):
        yield UNNAMED, None, schema.n_columns, None, None
    elif not (schema.names and file.named):
        raise ValueError("a card's file needs columns that are named by text; name them, or save the model as JSON")


def _lines(model: Model) -> Iterator[Line]:
    card = Card.of(model)
    classes, scale = card.classes.tolist(), card.scale
    yield BAD, spelling.spell_values([classes[card.bad]]), None, None, None
    yield GOOD, spelling.spell_values([classes[1 - card.bad]]), None, None, None
    yield from _reading_settings(model, card)
    yield BASE_SCORE, None, scale.base_score, None, None
    yield ODDS, f"{spelling.numeral(float(scale.odds))} to 1", None, None, None
    yield TO_DOUBLE, None, scale.points_to_double, None, None
    yield START, None, card.start, None, None
    for name, term in zip(card.names, card.columns, strict=True):
        bins, rates = spelling.spell_bins(term.axes[0], card.schema), card.bad_rates(term).round(4)
        for label, points, rows, rate in zip(bins, term.values[:, 0], term.rows, rates, strict=True):
            yield spelling.spell_name(name), label, int(points), int(rows), None if np.isnan(rate) else float(rate)


def write_card(model: Model, path: str | os.PathLike[str]) -> None:
    table = pl.DataFrame(list(_lines(model)), HEADER, orient="row")
    with atomic_write(path) as stream:
        if not all(text.isascii() for name in ("column", "bin") for text in table[name].drop_nulls()):
            stream.write("\ufeff".encode())  # without it, Excel reads the file in the system's own encoding
        io.write_csv([table], stream)
