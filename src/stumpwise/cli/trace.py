"""`stumpwise trace`: boosting round by round, replayed from a saved model and its training file."""

from typing import TYPE_CHECKING, Unpack

import click

from stumpwise.cli.console import check_outputs, print_json
from stumpwise.cli.options import json_option, model_argument, reading_options, row_options, target_option

if TYPE_CHECKING:
    from stumpwise.cli.model_rows import RowOptions


_EXAMPLES = """\b
Examples:
  stumpwise fit ten.csv --criterion error --target-error 0 --model ten.json
  stumpwise trace ten.json ten.csv
  stumpwise trace model.json train.csv --output weights.csv
"""


@click.command(epilog=_EXAMPLES)
@model_argument
@click.argument("data")
@target_option
@click.option("--weight", metavar="COLUMN", help="The column of row weights, if the model was fitted with one.")
@click.option("-o", "--output", metavar="FILE", help="Write each row's weight after each round here, as CSV.")
@json_option
@row_options
@reading_options
def trace(
    model_path: str, data: str, weight: str | None, output: str | None, as_json: bool, **choices: Unpack["RowOptions"]
) -> None:
    """Replay a model's rounds on its training file.

    For each round: the learner, its weighted error ε, its vote α, the normaliser Z, the training error, and the
    bounds on that error where they are proved. For a handful of rows, their weights too.
    """
    from stumpwise.cli import explanations
    from stumpwise.inspection.trace import trace as replay
    from stumpwise.io.model_files import load_model_or_card

    check_outputs([output], [model_path, data])
    sample = explanations.read_weighted_rows(load_model_or_card(model_path), data, weight, choices)
    found = replay(sample)
    if output:
        explanations.write_weights(found, sample, output)
    if output == "-":  # the weights have taken standard output
        return
    if as_json:
        print_json(explanations.trace_data(found))
    else:
        click.echo(found.text(*explanations.row_names(sample)))
