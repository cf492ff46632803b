"""stumpwise export"""

from collections.abc import Sequence

import click

from stumpwise.cli.options import model_argument
from stumpwise.cli.outputs import check_outputs

_EXAMPLES = """\b
Examples:
  stumpwise export model.json model.onnx
  stumpwise export model.json churn.c
  stumpwise export model.json churn.sql --table customers --keep id
  stumpwise export model.json churn.sql --dialect postgresql
"""


@click.command(epilog=_EXAMPLES)
@model_argument
@click.argument("output")
@click.option("--table", metavar="NAME", help="The table that a SQL query reads; by default, data.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="A column for a SQL query to return too. Repeatable.")
@click.option(
    "--dialect",
    metavar="NAME",
    help="The database that runs a SQL query: sqlite, duckdb, postgresql or mysql. By default, the first two.",
)
def export(model_path: str, output: str, table: str | None, keep: Sequence[str], dialect: str | None) -> None:
    """Write MODEL as ONNX, C or SQL, to run without stumpwise.

    OUTPUT's suffix chooses: .onnx, .c (one C99 file) or .sql (one query).
    """
    from stumpwise.export.dispatch import export_model
    from stumpwise.export.model_file import load_model

    check_outputs([output], [model_path])
    export_model(load_model(model_path), output, table=table, keep=keep, dialect=dialect)
