"""`stumpwise stability`: how far a model's score and columns have moved between two files."""

from typing import TYPE_CHECKING

import click

from stumpwise.cli.console import print_json
from stumpwise.cli.options import json_option, model_argument, reading_options, target_option

if TYPE_CHECKING:
    from stumpwise.io.options import ReadOptions


_EXAMPLES = """\b
Examples:
  stumpwise stability model.json train.csv this-month.csv
  stumpwise stability card.csv train.csv applicants.parquet --json
"""


@click.command(epilog=_EXAMPLES)
@model_argument
@click.argument("old")
@click.argument("new")
@click.option("--all", "whole", is_flag=True, help="List every column, however many they are.")
@json_option
@target_option
@reading_options
def stability(
    model_path: str, old: str, new: str, whole: bool, as_json: bool, target: tuple[str, ...], reading: "ReadOptions"
) -> None:
    """Show how far the rows of NEW have moved from those of OLD.

    It gives the population stability index (PSI) of the model's score and of each column, with the columns that moved
    the score most first. From 0.1 a change is moderate, and from 0.25 large. Neither file needs answers.
    """
    from stumpwise.cli.model_rows import read_all
    from stumpwise.inspection import stability as inspection
    from stumpwise.io.model_files import load_model_or_card
    from stumpwise.tree.predictor import Predictor

    if old == new == "-":
        raise ValueError("only one of OLD and NEW can be standard input")
    model = load_model_or_card(model_path)
    predictor = Predictor(model)
    tables = (read_all(model, path, reading=reading, target=target).X for path in (old, new))
    found = inspection.stability(model, model.schema, *(inspection.Rows(X, predictor.raw_scores(X)) for X in tables))
    if as_json:
        columns = [column._asdict() for column in found.columns]
        print_json({"rows": found.sizes, "unit": found.unit, "score": found.score._asdict(), "columns": columns})
    else:
        click.echo(found.text(None) if whole else found.text())
