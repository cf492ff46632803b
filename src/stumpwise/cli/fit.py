"""stumpwise fit"""

import contextlib
import glob
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from stumpwise.cli import options
from stumpwise.cli.console import check_outputs, is_page, note, print_json, write_text
from stumpwise.cli.options import (
    Command,
    Sectioned,
    config_option,
    cost_option,
    json_option,
    reading_options,
    report_options,
    row_options,
)

if TYPE_CHECKING:
    from stumpwise.cli.fit_request import Request
    from stumpwise.cli.fit_summary import InputSummary, Summary
    from stumpwise.models.model import Model


# The names of core.thresholds.METRICS, whose import would slow --help.
SCORINGS = ("accuracy", "balanced_accuracy", "f1", "jaccard", "matthews_corrcoef")
_SECTIONS = {
    "Start here": "--target --model --report --ignore --test",
    "Columns and rows": "--task --keep --categories --text --weight --classes --rows --drop-unlabelled",
    "Reading the file": "--encoding --separator --header --decimal --date-order --missing --sheet",
    "The score": "--test-size --cv --group --order --drop-unknown --seed",
    "Thresholds, for two classes": "--cost --scoring --threshold",
    "The search": "--search --time-limit --additive-share",
    "Additive models": "--additive --monotonic --interactions",
    "Scorecards": "--card --bad --max-lines --min-bin-size --base-score --odds --points-to-double",
    "Boosting": (
        "--algorithm --n-estimators --learning-rate --loss --quantile --multi-class --class-weight --subsample "
        "--sampling --max-weight --resample --calibration"
    ),
    "Trees": (
        "--max-depth --max-leaf-nodes --min-samples-leaf --min-weight-fraction-leaf --max-features --criterion "
        "--l2-regularization --max-bins --category-splits"
    ),
    "Stopping early": "--early-stopping --validation-fraction --n-iter-no-change --target-error",
    "Going on from a model": "--continue --mend --checkpoint",
    "Where it runs": "--n-jobs --device --scheduler --workers",
}
_EXAMPLES = """\b
Examples:
  stumpwise fit train.csv --target species --model model.json
  stumpwise fit train.txt --test test.txt --n-estimators 40 --criterion error --report result.txt
  stumpwise fit visits.csv --group patient --cv 5
  stumpwise fit sales.csv --order date
  stumpwise fit loans.csv --target status --cost default=10 --model model.json
  stumpwise fit loans.csv --additive --monotonic debt=up --report terms.html
  stumpwise fit loans.csv --target status --card card.csv --bad default
  stumpwise fit songs.parquet --target 'mood_*' --json
  stumpwise fit train.csv --continue model.json --mend hard-cases.csv --model better.json
  stumpwise fit 'parts/*.parquet' --workers 4 --n-estimators 200 --model model.json
"""


@contextlib.contextmanager
def _saving_afterwards(model: "Model", path: str | None) -> Iterator[None]:
    """A report that fails must not cost the model, and Ctrl-C during a report must not replace the old one."""
    from stumpwise.export.model_file import save_model

    save = (lambda: save_model(model, path)) if path else (lambda: None)
    try:
        yield
    except Exception:
        save()
        raise
    save()


def _fitted(request: "Request", output: str | None, report: str | None, show_rows: bool, as_json: bool) -> "Summary":
    """Train, save the model, and write the report."""
    from stumpwise.cli.fit_local import fit_here
    from stumpwise.cli.fit_summary import Summary
    from stumpwise.runtime.warmup import warming_up

    def announce(reading: "InputSummary") -> None:
        if not (as_json and request.verbose is False):
            click.echo(reading.text() + "\n", err=as_json)
        finish_compiling()  # after any complaint about the data, and before --time-limit's clock starts

    n_jobs = cast("int | None", request.parameters.get("n_jobs"))
    with warming_up("stumpwise.cli.warmup", n_jobs) as finish_compiling:
        if request.cluster:
            from stumpwise.cli.fit_cluster import fit_on_cluster

            outcome = fit_on_cluster(request, announce)
        else:
            outcome = fit_here(request, announce)
    with _saving_afterwards(outcome.model, output):
        if request.additive.card:
            from stumpwise.io.card_csv import write_card

            write_card(outcome.model, request.additive.card)
        summary = Summary(outcome)
        if report:
            from stumpwise.cli.explanations import fit_text, write_fit_page

            if is_page(report):
                write_fit_page(report, request.data, outcome, show_rows)
            else:
                write_text(report, fit_text(outcome, show_rows))
    return summary


def _matching_files(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """Absolute, since workers have working folders of their own."""
    files = []
    for pattern in patterns:
        # Path.glob takes no absolute pattern.
        if not (found := [pattern] if Path(pattern).is_file() else sorted(glob.glob(pattern))):  # noqa: PTH207
            raise ValueError(f"no file matches {pattern}")
        files += [str(Path(path).absolute()) for path in found]
    return tuple(dict.fromkeys(files))


def _columns(*flags: str, help: str) -> Callable[[Command], Command]:
    return click.option(*flags, multiple=True, metavar="COLUMNS", help=help)


@click.command(cls=Sectioned, sections=_SECTIONS, epilog=_EXAMPLES)
@click.argument("data", metavar="DATA", nargs=-1, required=True)
@_columns("--target", help="What to predict; by default the last column. Several 0/1 columns are many labels.")
@click.option("--model", "output", metavar="FILE", help="Save the model here.")
@click.option("--test", metavar="FILE", help="Score on this file instead of on held-out rows.")
@click.option(
    "--test-size",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="X",
    help="The share to hold out; by default 0.2.",
)
@click.option("--cv", type=click.IntRange(2), metavar="K", help="Score on K folds, with their spread.")
@click.option("--group", multiple=True, metavar="COLUMN", help="Keep rows that share this on one side of every split.")
@click.option("--order", multiple=True, metavar="COLUMN", help="Score on rows that come later in this than training's.")
@click.option("--seed", "--random-state", type=click.IntRange(0, 2**32 - 1), metavar="N", help="By default 0.")
@report_options
@json_option
@config_option
@click.option("--task", type=click.Choice(["classification", "regression"]), help="By default, as the target suggests.")
@_columns("--ignore", help="Columns not to learn from.")
@_columns("--keep", help="Columns to learn from though they look like identifiers, or are the --group.")
@_columns("--categories", "--categorical-features", help="Columns to read as categories.")
@_columns("--text", "--text-features", "text", help="Columns to read as free text.")
@click.option("--weight", multiple=True, metavar="COLUMN", help="The column of row weights.")
@click.option("--classes", multiple=True, metavar="A,B", help="Use only the rows of these classes.")
@row_options
@reading_options
@cost_option
@click.option(
    "--scoring",
    type=click.Choice(SCORINGS),
    metavar="NAME",
    help=f"Choose the threshold by this. ({', '.join(SCORINGS)})",
)
@click.option("--search/--no-search", default=None, help="Whether to choose the settings that are not given.")
@click.option("--time-limit", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Bound the search.")
@click.option("--continue", "--warm-start", "previous", metavar="MODEL", help="Add rounds to this model.")
@click.option("--mend", metavar="FILE", help="With --continue, correct these cases instead; DATA is the old rows.")
@click.option("--checkpoint", metavar="FILE", help="Keep progress here; the same command resumes from it.")
@click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster; DATA is a pattern of files.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="The same, on a cluster started on this machine.")
@click.option("--verbose/--quiet", default=None, help="Show progress from the start, or never.")
@options.additive_options
@options.parameter_options
@options.in_option_words()
def fit(
    data: tuple[str, ...], output: str | None, report: str | None, show_rows: bool, as_json: bool, config: str | None,
    **given: Any,
) -> None:  # fmt: skip
    """Train a model on DATA, test it, and show what it relies on.

    By default the settings are chosen by a search, and the model is scored on a held-out 20% of the rows and then
    refitted on all of them. There is no search with --algorithm, --criterion, --target-error, --continue,
    --checkpoint, --device cuda or a cluster. Any other parameter that you give is fixed, and the rest are searched.

    With --additive the model is a sum of one curve for each column, and with --card a points scorecard. Neither
    needs a search, and of the parameters they take only --max-bins, --n-jobs and (not a card) --threshold.

    For two classes, --cost or --scoring chooses the --threshold on held-out training rows.

    DATA is CSV, TSV, spaced text, Parquet, xlsx, ARFF or LIBSVM; - is standard input. COLUMNS are names, positions
    from 1, ranges such as 3-7 or patterns such as 'tag_*', with commas between them.
    """
    from stumpwise.cli.fit_request import Request
    from stumpwise.io.model_files import check_card_name
    from stumpwise.io.options import Choices
    from stumpwise.models.tasks import TASKS

    stated = {name: value for name in options.NAMES if (value := given.pop(name)) is not None}
    given["task"] = TASKS.get(given["task"])
    choices = Choices(**{name: given.pop(name) for name in Choices.__dataclass_fields__})
    files = _matching_files(data) if given["scheduler"] or given["workers"] else data
    chosen = options.AdditiveChoices(**{name: given.pop(name) for name in options.ADDITIVE_NAMES})
    request = Request(files, choices=choices, parameters=stated, additive=chosen, **given)
    if chosen.card:
        check_card_name(chosen.card)
    if "-" in (output, report, request.checkpoint):
        raise ValueError("--model, --report and --checkpoint take a file's name; standard output has the result")
    if request.cluster and report and is_page(report):
        raise ValueError("a cluster's --report is text; `stumpwise evaluate --report` makes the page from one file")
    if request.cluster and show_rows:
        raise ValueError("a cluster keeps its rows; `stumpwise evaluate --report --show-rows` shows those of one file")
    inputs = [*files, request.test, request.previous, request.mend, config]
    check_outputs([output, chosen.card, report, request.checkpoint], inputs)
    summary = _fitted(request, output, report, show_rows, as_json)
    if request.checkpoint and output:
        Path(request.checkpoint).unlink(missing_ok=True)
    if as_json:
        print_json(summary.data() | {"model": output, "card": chosen.card})
    else:
        click.echo(summary.text())
    if request.verbose is not False:
        saved = [f"the {noun} as {path}" for noun, path in (("model", output), ("card", chosen.card)) if path]
        note(f"Saved {' and '.join(saved)}" if saved else "The model was not saved; give --model FILE to keep it.")
