"""`stumpwise fit`: train a model on a file, test it, and save it.

From the options to the model:

1. `fit`, below, gathers the options into a `fit_request.FitRequest`, which refuses those that conflict.
2. `fit_local.fit_locally` reads the file. `fit_request.settings_for` turns the request into the library's settings,
   and `training.fit.prepare_problem` encodes the rows.
3. `training.cross_validation.fit_and_test` decides which models are needed: one without the test rows, one for each
   fold, one on all rows. It asks `fit_local.TerminalObserver.fit` for each, which shows progress and calls
   `training.fit.fit_model`, the same function that the estimators call.
4. The models and their test rows come back as a `fit_summary.FitOutcome`, which `FitSummary` scores and puts in words.

With --workers or --scheduler, `fit_cluster.fit_on_cluster` takes the place of steps 2 and 3.
"""

import contextlib
import glob
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from stumpwise.cli import options
from stumpwise.cli.console import check_outputs, is_html, note, print_json, write_text
from stumpwise.cli.options import (
    Command,
    SectionedCommand,
    config_option,
    cost_option,
    json_option,
    reading_options,
    report_options,
    row_options,
)

if TYPE_CHECKING:
    from stumpwise.cli.fit_request import FitRequest
    from stumpwise.cli.fit_summary import FitOutcome, FitSummary, InputSummary
    from stumpwise.models.model import Model


# The names of `models.thresholds.METRICS`, whose import would slow --help.
SCORINGS = ("accuracy", "balanced_accuracy", "f1", "jaccard", "matthews_corrcoef")
_SECTIONS = {
    "Start here": "--target --model --report --ignore --test",
    "Columns and rows": "--task --keep --categories --text --weight --exposure --classes --rows --drop-unlabelled",
    "Reading the file": "--encoding --separator --header --decimal --date-order --missing --sheet",
    "The score": "--test-size --cv --group --order --drop-unknown --seed",
    "Thresholds, for two classes": "--cost --scoring --threshold",
    "The search": "--search --time-limit --additive-share",
    "Additive models": "--additive --interactions --special-codes",
    "Scorecards": (
        "--card --bad --bins --cutoff --refit --max-lines --min-bin-size --base-score --odds --points-to-double"
    ),
    "Boosting": (
        "--algorithm --n-estimators --learning-rate --loss --quantile --power --nonnegative "
        "--multi-class --class-weight --subsample "
        "--sampling --max-weight --resample --calibration"
    ),
    "Trees": (
        "--max-depth --max-leaf-nodes --min-samples-leaf --min-weight-fraction-leaf --max-features --criterion "
        "--l2-regularization --max-bins --category-splits --monotonic"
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
  stumpwise fit sales.csv --order date --monotonic price=down
  stumpwise fit policies.csv --target claims --exposure years --additive
  stumpwise fit loans.csv --target status --cost default=10 --model model.json
  stumpwise fit loans.csv --additive --monotonic debt=up --report terms.html
  stumpwise fit loans.csv --target status --card card.csv --bad default --bins age=25,40,60 --cutoff 560
  stumpwise fit loans.csv --refit edited.csv --card card.csv --report pack.html
  stumpwise fit songs.parquet --target 'mood_*' --json
  stumpwise fit train.csv --continue model.json --mend hard-cases.csv --model better.json
  stumpwise fit 'parts/*.parquet' --workers 4 --n-estimators 200 --model model.json
"""


def _columns_option(*flags: str, help: str) -> Callable[[Command], Command]:
    return click.option(*flags, multiple=True, metavar="COLUMNS", help=help)


@click.command(cls=SectionedCommand, sections=_SECTIONS, epilog=_EXAMPLES)
@click.argument("data", metavar="DATA", nargs=-1, required=True)
@_columns_option("--target", help="What to predict; by default the last column. Several 0/1 columns are many labels.")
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
@_columns_option("--ignore", help="Columns not to learn from.")
@_columns_option("--keep", help="Columns to learn from as they are, though they look like ids, or are the --group.")
@_columns_option("--categories", "--categorical-features", help="Columns to read as categories.")
@_columns_option("--text", "--text-features", "text", help="Columns to read as free text.")
@click.option("--weight", multiple=True, metavar="COLUMN", help="The column of row weights.")
@click.option(
    "--exposure", multiple=True, metavar="COLUMN", help="Predict the target for each unit of this, such as years."
)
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
    refitted on all of them. There is no search with --algorithm, --criterion, --target-error, --multi-class ovr or
    ovo, --continue, --checkpoint, --device cuda or a cluster. Any other parameter that you give is fixed, and the rest
    are searched.

    With --additive the model is a sum of one curve for each column, and with --card a points scorecard. Neither
    needs a search, and of the parameters they take only --monotonic, --max-bins, --n-jobs and (not a card)
    --threshold, and --loss or --algorithm with --power.

    For two classes, --cost or --scoring chooses the --threshold on held-out training rows.

    DATA is CSV, TSV, spaced text, Parquet, xlsx, ARFF or LIBSVM; - is standard input. COLUMNS are names, positions
    from 1, ranges such as 3-7 or patterns such as 'tag_*', with commas between them.
    """
    request = _make_request(data, given)
    card = request.additive.card
    _check_files(request, output, report, show_rows, config)
    outcome = _train(request, as_json)
    summary = _save_and_report(request, outcome, output, report, show_rows)
    if request.checkpoint and output:  # without --model, the checkpoint is all that is left of the work
        Path(request.checkpoint).unlink(missing_ok=True)
    if as_json:
        print_json(summary.data() | {"model": output, "card": card})
    else:
        click.echo(summary.text())
    if request.verbose is not False:
        saved = [f"the {noun} as {path}" for noun, path in (("model", output), ("card", card)) if path]
        note(f"Saved {' and '.join(saved)}" if saved else "The model was not saved; give --model FILE to keep it.")


def _make_request(data: tuple[str, ...], given: dict[str, Any]) -> "FitRequest":
    """Sort the options into their groups. Those that no group takes are the request's own fields."""
    from stumpwise.cli.fit_request import FitRequest
    from stumpwise.io.options import Choices
    from stumpwise.models.tasks import TASKS

    def take(names: Iterable[str]) -> dict[str, Any]:
        return {name: given.pop(name) for name in names}

    parameters = {name: value for name, value in take(options.PARAMETER_NAMES).items() if value is not None}
    given["task"] = TASKS.get(given["task"])
    choices = Choices(**take(Choices.__dataclass_fields__))
    additive = options.AdditiveOptions(**take(options.ADDITIVE_NAMES))
    files = _matching_files(data) if given["scheduler"] or given["workers"] else data
    return FitRequest(files, choices=choices, parameters=parameters, additive=additive, **given)


def _matching_files(patterns: tuple[str, ...]) -> tuple[str, ...]:
    """The files for a cluster, each once. Their paths are absolute, since workers have working folders of their own."""
    files = []
    for pattern in patterns:
        # Path.glob takes no absolute pattern.
        found = [pattern] if Path(pattern).is_file() else sorted(glob.glob(pattern))  # noqa: PTH207
        if not found:
            raise ValueError(f"no file matches {pattern}")
        files += [str(Path(path).absolute()) for path in found]
    return tuple(dict.fromkeys(files))


def _check_files(
    request: "FitRequest", output: str | None, report: str | None, show_rows: bool, config: str | None
) -> None:
    """Refuse, before any training, the outputs that could not be written after it."""
    from stumpwise.io.model_files import check_card_name

    if request.additive.card:
        check_card_name(request.additive.card)
    if "-" in (output, report, request.checkpoint):
        raise ValueError("--model, --report and --checkpoint take a file's name; standard output has the result")
    if request.cluster and report and is_html(report):
        raise ValueError("a cluster's --report is text; `stumpwise evaluate --report` makes the page from one file")
    if request.cluster and show_rows:
        raise ValueError("a cluster keeps its rows; `stumpwise evaluate --report --show-rows` shows those of one file")
    inputs = [*request.files, request.test, request.previous, request.additive.refit, request.mend, config]
    check_outputs([output, request.additive.card, report, request.checkpoint], inputs)


def _train(request: "FitRequest", as_json: bool) -> "FitOutcome":
    """Read, train and test, here or on a cluster. Kernels that are not yet cached compile while the file is read."""
    from stumpwise.cli.fit_local import fit_locally
    from stumpwise.runtime.warmup import warming_up

    def announce(input_summary: "InputSummary") -> None:
        if not (as_json and request.verbose is False):
            click.echo(input_summary.text() + "\n", err=as_json)
        finish_compiling()  # after any complaint about the data, and before --time-limit's clock starts

    n_jobs = cast("int | None", request.parameters.get("n_jobs"))
    with warming_up("stumpwise.cli.warmup", n_jobs) as finish_compiling:
        if request.cluster:
            from stumpwise.cli.fit_cluster import fit_on_cluster

            return fit_on_cluster(request, announce)
        return fit_locally(request, announce)


def _save_and_report(
    request: "FitRequest", outcome: "FitOutcome", output: str | None, report: str | None, show_rows: bool
) -> "FitSummary":
    """Score the outcome, and write the card, the report and the model, as far as they were asked for."""
    from stumpwise.cli.fit_summary import FitSummary

    with _saving_afterwards(outcome.model, output):
        if request.additive.card:
            from stumpwise.io.card_csv import write_card

            write_card(outcome.model, request.additive.card)
        summary = FitSummary(outcome)
        if report:
            from stumpwise.cli.explanations import fit_report, write_fit_page

            if is_html(report):
                write_fit_page(report, request.data, outcome, show_rows)
            else:
                write_text(report, fit_report(outcome, show_rows))
    return summary


@contextlib.contextmanager
def _saving_afterwards(model: "Model", path: str | None) -> Iterator[None]:
    """Save the model when the block ends or fails, but not when it is interrupted.

    A report that fails must not cost the model, and Ctrl-C or SIGTERM during a report must not replace the old one.
    """
    from stumpwise.export.model_file import save_model

    def save() -> None:
        if path:
            save_model(model, path)

    try:
        yield
    except Exception:
        save()
        raise
    save()
