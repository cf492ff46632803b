"""`stumpwise predict`: a model's predictions for a file, a batch at a time, so that memory stays constant."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from stumpwise.cli.console import check_outputs, output_stream
from stumpwise.cli.options import keep_option, model_argument, reading_options, target_option

if TYPE_CHECKING:
    from stumpwise.io.options import ReadOptions


_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".gz", ".bz2", ".xz", ".zst", ".zip")
_EXAMPLES = """\b
Examples:
  stumpwise predict model.json new.csv
  stumpwise predict model.json new.xlsx --keep customer_id --proba --output predictions.csv
  stumpwise predict card.csv applicants.csv --reasons 4
  gunzip -c new.csv.gz | stumpwise predict model.json -
"""


@click.command(epilog=_EXAMPLES)
@model_argument
@click.argument("data")
@click.option("-o", "--output", metavar="FILE", help="Write the CSV here instead of to standard output.")
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@click.option("--reasons", type=click.IntRange(1, 100), metavar="N", help="For a card, add up to N reasons.")
@keep_option
@target_option
@reading_options
def predict(
    model_path: str,
    data: str,
    output: str | None,
    proba: bool,
    reasons: int | None,
    keep: Sequence[str],
    target: Sequence[str],
    reading: "ReadOptions",
) -> None:
    """Write a prediction for each row of DATA, in order, as CSV.

    Columns are matched to the model's by name, and others are ignored. DATA may be - for standard input.
    MODEL may be a scorecard's file, and then each row gets its points too.
    """
    from stumpwise.cli.model_rows import PredictionTable, prepend_kept, read_rows
    from stumpwise.io.delimited import write_csv
    from stumpwise.io.model_files import load_model_or_card

    if output and output.lower().endswith(_OTHER_FORMATS):
        raise ValueError(f"will not write {output}: predictions are plain CSV, so end its name in .csv")
    check_outputs([output], [model_path, data])
    model = load_model_or_card(model_path)
    predictions = PredictionTable(model, proba, reasons)
    batches = read_rows(model, data, reading, target=target, keep=keep)
    # A file without rows gives no batch to take the header from.
    header = [name.strip() for item in keep for name in item.split(",")] + predictions.names
    with output_stream(output) as stream:
        write_csv((prepend_kept(rows.kept, predictions.frame(rows.X)) for rows in batches), stream, header)
