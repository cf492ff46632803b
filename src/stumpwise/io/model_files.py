"""Loading and saving a model as JSON, or a scorecard as a sheet, by the ending of the file's name.

A card's file can stand wherever a model's does. Its reader and writer import polars, so they are imported late.
"""

import os
from pathlib import Path

from stumpwise.export.model_file import load_model, save_model
from stumpwise.models.model import Model

_SHEETS = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


def load_model_or_card(path: str | os.PathLike[str]) -> Model:
    if not _is_sheet(path) or _is_json(Path(path)):
        return load_model(path)
    from stumpwise.io.card_csv import read_card

    return read_card(Path(path))


def save_model_or_card(model: Model, path: str | os.PathLike[str]) -> None:
    if not _is_sheet(path):
        save_model(model, path)
        return
    from stumpwise.io.card_csv import write_card

    check_card_name(path)
    write_card(model, path)


def check_card_name(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() != ".csv":
        raise ValueError(f"will not write {path}: a card is written as CSV, so end its name in .csv")


def _is_sheet(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _SHEETS


def _is_json(path: Path) -> bool:
    """A model's file may have any name."""
    with path.open("rb") as stream:
        return stream.read(1) == b"{"
