"""`stumpwise export`: a saved model as ONNX, C or SQL."""

from collections.abc import Sequence

import click

from stumpwise.cli.console import check_outputs
from stumpwise.cli.options import model_argument

_EXAMPLES = """\b
Examples:
  stumpwise export model.json model.onnx
  stumpwise export model.json churn.c
  stumpwise export model.json churn.sql --table customers --keep id
  stumpwise export model.json churn.sql --dialect postgresql
  stumpwise export card.csv card.sql --reasons 4
"""


@click.command(epilog=_EXAMPLES)
@model_argument
@click.argument("output")
@click.option("--table", metavar="NAME", help="The table that a SQL query reads; by default, data.")
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Columns, such as ids, for a SQL query to return too.")
@click.option(
    "--dialect",
    metavar="NAME",
    help="The database that runs a SQL query: sqlite, duckdb, postgresql or mysql. By default, the first two.",
)
@click.option("--reasons", type=click.IntRange(1, 100), metavar="N", help="For a card's query, add up to N reasons.")
@click.option("--points", is_flag=True, help="For a card in ONNX or C, give the total points in place of the class.")
def export(
    model_path: str,
    output: str,
    table: str | None,
    keep: Sequence[str],
    dialect: str | None,
    reasons: int | None,
    points: bool,
) -> None:
    """Write MODEL as ONNX, C or SQL, to run without stumpwise.

    OUTPUT's suffix chooses: .onnx, .c (one C99 file) or .sql (one query).
    """
    from stumpwise.export.dispatch import export_model
    from stumpwise.io.model_files import load_model_or_card

    check_outputs([output], [model_path])
    model = load_model_or_card(model_path)
    file_columns = model.schema.file.file_columns if model.schema.file else ()
    kept = []
    for item in keep:
        if item in file_columns:  # a name may have a comma in it
            kept.append(item)
        else:
            kept += [name.strip() for name in item.split(",")]
    export_model(model, output, table=table, keep=kept, dialect=dialect, reasons=reasons, points=points)
