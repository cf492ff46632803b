"""`stumpwise evaluate`: a saved model's measures on a labelled file."""

from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import click

from stumpwise.cli.console import check_outputs, is_html, print_json, write_text
from stumpwise.cli.options import (
    cost_option,
    json_option,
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
  stumpwise evaluate model.json test.csv
  stumpwise evaluate model.json letters.csv --rows 16001: --json
  stumpwise evaluate model.json test.csv --cost fraud=10
  stumpwise evaluate model.json test.csv --report report.html
"""


@click.command(epilog=_EXAMPLES)
@model_argument
@click.argument("data")
@target_option
@cost_option
@report_options
@json_option
@row_options
@reading_options
def evaluate(
    model_path: str,
    data: str,
    cost: dict[str, float] | None,
    report: str | None,
    show_rows: bool,
    as_json: bool,
    **choices: Unpack["RowOptions"],
) -> None:
    """Measure a model on rows whose answers are known.

    For classes: the confusion matrix, precision, recall, F1, AUC and log loss. For regression: R², RMSE, absolute
    errors, any deviance, and actual against predicted by tenths. Both come with the score of always giving one answer,
    and classes with their cost if --cost is given here or was given to fit. A label that the model never saw is an
    error, not a wrong answer.
    """
    from stumpwise.cli.metrics_text import class_costs, overall_text, score_tables, threshold_text
    from stumpwise.cli.model_rows import label_spellings, read_all, read_rows
    from stumpwise.io.model_files import load_model_or_card
    from stumpwise.training.evaluation import measure_parts

    if report == "-":
        raise ValueError("--report takes a file's name; standard output has the result")
    check_outputs([report], [model_path, data])
    model = load_model_or_card(model_path)
    model = replace(model, costs=class_costs(cost, model))
    # Scoring takes a batch at a time. Only a page, or a report that quotes rows, needs them all at once.
    all_rows = None
    if show_rows or (report and is_html(report)):
        all_rows = read_all(model, data, labelled=True, **choices)
    batches = [all_rows] if all_rows else read_rows(model, data, labelled=True, **choices)
    result = measure_parts(((model, rows) for rows in batches), label_spellings(model))
    if result is None:
        raise ValueError(f"{data}: there are no rows to use")
    text = "\n\n".join(filter(None, [overall_text(result, f"of {data}"), threshold_text(model), *score_tables(result)]))
    if report:
        from stumpwise.cli.explanations import file_sample, hardest_text, write_page

        if is_html(report):
            assert all_rows
            write_page(report, model, model_path, file_sample(model, data, all_rows), show_rows)
        else:
            write_text(report, f"{text}\n\n{hardest_text(model, all_rows)}\n")
    if as_json:
        print_json(result | {"task": model.link.task.name, "threshold": model.link.threshold})
    else:
        click.echo(text)
