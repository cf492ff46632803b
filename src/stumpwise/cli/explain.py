"""`stumpwise explain`: what a saved model has learned, or why one row got its prediction."""

from typing import TYPE_CHECKING, Unpack

import click

from stumpwise.cli.console import check_outputs, is_html, print_json, write_text
from stumpwise.cli.options import (
    json_option,
    keep_option,
    model_argument,
    reading_options,
    report_options,
    row_options,
    target_option,
)

if TYPE_CHECKING:
    from stumpwise.cli.model_rows import RowOptions


_EXAMPLES = """\b
Examples:
  stumpwise explain model.json
  stumpwise explain model.json train.csv --keep customer_id --report report.html --show-rows
  stumpwise explain model.json new.csv --row 17
  stumpwise explain model.json new.csv --contributions shap.csv
"""


@click.command(epilog=_EXAMPLES)
@model_argument
@click.argument("data", required=False)
@click.option("--row", type=click.IntRange(1), metavar="N", help="Tell why this row of DATA, from 1, got its answer.")
@click.option("--line", type=click.IntRange(1), metavar="N", help="The same, by the line that the hardest rows show.")
@click.option("--contributions", metavar="FILE", help="Write every row's SHAP values as CSV; - is standard output.")
@click.option("--top", type=click.IntRange(1), metavar="N", help="How long lists are; by default 10, or 3 terms.")
@click.option("--all", "whole", is_flag=True, help="List every column, term and learner.")
@click.option("--trees", is_flag=True, help="Show a searched model's strongest trees too.")
@keep_option
@target_option
@report_options
@json_option
@row_options
@reading_options
def explain(
    model_path: str, data: str | None, row: int | None, line: int | None, contributions: str | None, top: int | None,
    whole: bool, trees: bool, report: str | None, show_rows: bool, as_json: bool, **choices: Unpack["RowOptions"],
) -> None:  # fmt: skip
    """Show what a model has learned, or why a row got its answer.

    For a searched or additive model it prints how the strongest columns act, and for any other its rules and any
    scorecard; and the columns by importance. Given DATA with its right answers, it adds the hardest rows.
    For --row, --line and --contributions, DATA needs no answers.
    """
    from stumpwise.cli import explanations
    from stumpwise.cli.model_rows import read_all
    from stumpwise.io.model_files import load_model_or_card

    if (row or line or contributions or choices["keep"]) and not data:
        raise click.UsageError("--row, --line, --contributions and --keep need DATA")
    if sum(map(bool, (row, line, contributions, report))) > 1:
        raise click.UsageError("give only one of --row, --line, --contributions and --report")
    if report == "-" or (contributions and as_json):
        raise click.UsageError("--report takes a file's name, and --contributions is always CSV")
    check_outputs([report, contributions], [model_path, data])
    model = load_model_or_card(model_path)
    if data and contributions:
        explanations.write_contributions(model, data, contributions, choices)
        return
    if data and (number := row or line):
        most = explanations.list_length(top, whole)
        text, for_json = explanations.explain_row(model, data, "row" if row else "line", number, most, choices)
    else:
        rows = read_all(model, data, labelled=True, **choices) if data else None
        curves = explanations.curves_to_show(model, rows)
        text, for_json = explanations.overview(model, rows, curves, top, whole, trees, as_json)
        if report and is_html(report):
            sample = explanations.file_sample(model, data, rows) if data and rows else None
            explanations.write_page(report, model, model_path, sample, show_rows)
        elif report:
            write_text(report, explanations.overview_report(model, rows, curves, top, show_rows))
    if as_json:
        print_json(for_json)
    else:
        click.echo(text)
