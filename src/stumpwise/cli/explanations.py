"""What `explain` and `trace` print and write, and the --report of any command.

The `inspection` package does the work. This module reads the rows for it, picks what to show, and lays it out as text,
JSON or CSV. It imports NumPy and polars, so commands import it only once they run.

A report is made to be sent on, so unless --show-rows is given it quotes no cell that only a few rows have.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from stumpwise.algorithms.settings import Settings
from stumpwise.cli.console import note, output_stream
from stumpwise.cli.model_rows import FileRows, RowOptions, prepend_kept, read_all, read_rows
from stumpwise.data.dataset import read_weights, with_class_weights
from stumpwise.data.matrix import is_sparse
from stumpwise.inspection import formatting, terms
from stumpwise.inspection.contributions import contributions, explanation_scale
from stumpwise.inspection.importance import importance
from stumpwise.inspection.labelled_rows import LabelledRows, redacted_model
from stumpwise.inspection.margins import hardest_rows
from stumpwise.inspection.partial_dependence import Curves
from stumpwise.inspection.rules import Rule, rules, term_rules
from stumpwise.inspection.scorecard import Scorecard, has_scorecard, scorecard
from stumpwise.inspection.trace import Trace, Traces, is_training_data
from stumpwise.inspection.why import why
from stumpwise.io.batches import file_schema_of, read_batches
from stumpwise.io.delimited import write_csv
from stumpwise.io.options import ReadOptions
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

if TYPE_CHECKING:
    from stumpwise.cli.fit_summary import FitOutcome


TextAndData = tuple[str, dict[str, object]]  # a result to print, and the same for --json

LINE = "line"  # a row's number in its file counts the header too, as a spreadsheet's does
_LISTED, _CURVES = 10, 3  # lines of a list, and curves, without --top; they keep a searched model's overview to a page
_BATCH_CELLS = 1 << 22  # of contributions held at once
_NO_ROWS = "This report leaves out single rows, so that it can be sent on; --show-rows adds them."


def file_sample(model: Model, path: str, rows: FileRows, weights: Array | None = None) -> LabelledRows:
    """A file's rows, weighted as they would have been if the model was trained on them."""
    weights = np.ones(len(rows.y)) if weights is None else weights
    if model.link.task.one_class_each:
        weights = with_class_weights(weights, model.link.classes.take(rows.y), Settings.of(model).class_weight)
    return _labelled_rows("piped" if path == "-" else Path(path).name, model, rows, weights)


def _labelled_rows(name: str, model: Model, rows: FileRows, weights: Array | None = None) -> LabelledRows:
    return LabelledRows(name, model, rows.X, rows.y, rows.numbers, weights, LINE, _kept_as_text(rows), rows.exposures)


def _kept_as_text(rows: FileRows) -> dict[str, Array]:
    """The columns of --keep, as text."""
    kept = [] if rows.kept is None else rows.kept.cast(pl.String).get_columns()
    return {column.name: column.replace("", None).to_numpy() for column in kept}


# `explain`: the whole model


def list_length(top: int | None, whole: bool) -> int | None:
    """The most lines of a list, by --top and --all. None is no limit."""
    if whole:
        return None
    return top or _LISTED


def curves_to_show(model: Model, rows: FileRows | None) -> Curves | None:
    """Each column's curve, averaged over any rows. None for a model that is explained by its learners instead."""
    if not formatting.reads_as_curves(model):
        return None
    return terms.terms_of_model(model, rows.X if rows else None)


def overview(
    model: Model, rows: FileRows | None, curves: Curves | None, top: int | None, whole: bool, trees: bool = False,
    as_json: bool = False,
) -> TextAndData:  # fmt: skip
    """The model's curves or rules, its columns by importance, and the hardest of any `rows`.

    `curves` is from `curves_to_show`, and the rest are the options --top, --all, --trees and --json.
    """
    most, ranked = list_length(top, whole), importance(model)
    parts: list[str] = []
    shown_rules: list[Rule] = []
    if curves:
        n_curves = top or _CURVES
        curve_rules = term_rules(model, curves, None if whole or model.card else n_curves)
        parts.append(str(curve_rules))
        shown_rules += curve_rules
    if ranked.ranking:
        parts.append(ranked.text(most))
    card = scorecard(model) if has_scorecard(model) else None
    if trees or not curves or (whole and model.n_rounds):
        learners = rules(model, most if most and len(model.weights) > most else None, trees=True)
        parts += [learners.heading, learners.table()]
        shown_rules += learners
        if card:
            too_wide = f"The scorecard has {len(card.scores):,} scores side by side; --all prints it."
            parts.append(str(card) if whole or card.fits_a_page else too_wide)
    elif model.n_rounds:
        parts.append("--top N shows more terms, --trees the strongest trees, and --report FILE.html draws the terms.")

    data: dict[str, object] = {
        "importance": [entry._asdict() for entry in ranked.ranking],
        "selected": ranked.selected,
        "rules": [rule._asdict() for rule in shown_rules],
        "scorecard": _scorecard_data(card) if card else None,
    }
    if curves and as_json:  # the text has no use for the terms' whole tables
        data["terms"] = {
            name: json.loads(frame.write_json()) for name, frame in terms.term_frames(model, curves).items()
        }
    if rows:
        table, data["hardest"] = _hardest_rows(model, rows, top or _LISTED)
        parts.append(table)
    return "\n\n".join(parts), data


def _scorecard_data(card: Scorecard) -> dict[str, object]:
    columns = [
        {
            "name": column.name,
            "steps": column.labels,
            "points": column.points.tolist(),
            "categories": column.categories,
            "thresholds": np.nan_to_num(column.thresholds).tolist(),  # JSON has no infinity
        }
        for column in card.columns
    ]
    conversion = {"temperature": card.temperature, "even": card.even}
    return {"scores": card.scores, "base": card.base.tolist(), "columns": columns, **conversion}


def _hardest_rows(model: Model, rows: FileRows, count: int) -> tuple[str, list[dict[str, object]]]:
    """The rows that the model does worst on, as a table and for JSON."""
    hard = hardest_rows(model, Predictor(model).raw_scores(rows.X), rows.y, count, _kept_as_text(rows))
    found = zip(rows.numbers[hard.rows].tolist(), hard.actual, hard.predicted, hard.values, strict=True)
    entries = [dict(zip([LINE, "actual", "predicted", hard.measure], line, strict=True)) for line in found]
    if hard.ids:
        for k, entry in enumerate(entries):
            entry["kept"] = {name: values[k] for name, values in hard.ids.items()}
    return f"The hardest of the {len(rows.y):,} rows:\n\n{hard.text(rows.numbers, LINE)}", entries


# `explain`: single rows


def _unlabelled_rows(model: Model, path: str, choices: RowOptions) -> Iterator[FileRows]:
    if choices["drop_unlabelled"] or choices["drop_unknown"]:
        raise ValueError("--row, --line and --contributions read no answers, so they cannot drop rows by their answers")
    return read_rows(model, path, **choices)


def explain_row(model: Model, path: str, noun: str, number: int, most: int | None, choices: RowOptions) -> TextAndData:
    """Why one row got its prediction. `number` counts the rows of data from 1, or if `noun` is LINE, the lines."""
    if choices["rows"]:
        raise ValueError(f"--rows cannot be used with --{noun}, which picks one row of the whole file")
    n_passed, last = 0, 0
    for rows in _unlabelled_rows(model, path, choices):
        numbers = rows.numbers if noun == LINE else n_passed + 1 + np.arange(len(rows.numbers))
        place = np.flatnonzero(numbers == number)
        if len(place):
            found = why(model, rows.X[place])
            accounts = [a._asdict() | {"reasons": [reason._asdict() for reason in a.reasons]} for a in found.accounts]
            data = {noun: number} | vars(found) | {"accounts": accounts}
            kept = {name: values[place[0]] for name, values in _kept_as_text(rows).items()}
            if kept:
                data["kept"] = kept
            lines = [f"{formatting.printable(name)}: {formatting.printable(cell or '')}" for name, cell in kept.items()]
            return "\n".join([*lines, found.text(most)]), data
        n_passed, last = n_passed + len(numbers), numbers[-1]
    raise ValueError(f"{path}: there is no data at {noun} {number:,}; the last {noun} is {last:,}")


def write_contributions(model: Model, path: str, output: str, choices: RowOptions) -> None:
    """Write each row's SHAP values as CSV, in the unit that --row uses. With several scores, each has its own line."""
    scores, schema = formatting.score_names(model), model.schema
    names = [schema.name(j) for j in range(schema.n_columns)]
    # The headings of the other columns must differ from every feature's name.
    line, score, base = (formatting.unique_heading(word, names) for word in (LINE, "score", "base"))
    key_names = [line, score] if len(scores) > 1 else [line]
    batch_rows = max(1, _BATCH_CELLS // (len(scores) * (len(names) + 1)))

    def batches() -> Iterator[pl.DataFrame]:
        for rows in _unlabelled_rows(model, path, choices):
            for start in range(0, len(rows.numbers), batch_rows):
                numbers = rows.numbers[start : start + batch_rows]
                keys: dict[str, Array | list[str]] = {line: numbers.repeat(len(scores))}
                if len(scores) > 1:
                    keys[score] = scores * len(numbers)
                # The values come by row, column and score, and the base is their last column.
                values = np.atleast_3d(
                    contributions(model, rows.X[start : start + batch_rows], explanation_scale(model))
                )
                table = values.transpose(0, 2, 1).reshape(-1, len(names) + 1)
                results = pl.DataFrame(keys).hstack(pl.DataFrame(table, [*names, base], orient="row"))
                places = np.arange(start, start + len(numbers)).repeat(len(scores))
                yield prepend_kept(None if rows.kept is None else rows.kept[places], results)

    with output_stream(output) as stream:
        write_csv(batches(), stream, [*key_names, *names, base])
    if model.link.combine == "median":
        note("AdaBoost.R2 predicts a median, which is not a sum: these add up to its trees' weighted mean.")


# --report


def hardest_text(model: Model, rows: FileRows | None) -> str:
    """The end of a text report, which is given `rows` only if it may show them."""
    return _hardest_rows(model, rows, _LISTED)[0] if rows else _NO_ROWS


def overview_report(
    model: Model, rows: FileRows | None, curves: Curves | None, top: int | None, show_rows: bool
) -> str:
    """The text report of `explain`. `curves` is from `curves_to_show`, for these rows."""
    if show_rows:
        return overview(model, rows, curves, top, whole=True)[0] + "\n"
    model = redacted_model(model, _labelled_rows("", model, rows) if rows else None)
    if rows:  # this report's curves come from the model alone, and not from the file
        curves = curves_to_show(model, None)
    return f"{overview(model, None, curves, top, whole=True)[0]}\n\n{_NO_ROWS}\n"


def _page_title(model: Model, otherwise: str) -> str:
    targets = [formatting.printable(name) for name in model.schema.target_names]
    return f"Predicting {formatting.join_names(targets, 3)}" if targets else Path(otherwise).name


def write_page(path: str, model: Model, model_path: str, sample: LabelledRows | None, show_rows: bool) -> None:
    """The HTML report on a saved model. Rows that it was trained on are recognised, and shown as such."""
    from stumpwise.inspection.report import write_report

    training, test = None, sample
    if sample:
        trained_on = terms.matches_term_counts(sample) if model.terms else is_training_data(sample)
        if trained_on:
            training, test = replace(sample, name="training"), None
    write_report(path, model, training, test, title=_page_title(model, model_path), show_rows=show_rows)


def fit_report(outcome: "FitOutcome", show_rows: bool) -> str:
    """The text report of `fit`."""
    from stumpwise.cli.fit_summary import FitSummary

    model, input_summary, rows = outcome.model, outcome.input_summary, outcome.training
    if not show_rows:
        model = redacted_model(model, _labelled_rows("training", model, rows) if rows else None)
        if not model.link.task.has_classes:  # the ends of the target's range are two rows' cells
            input_summary = replace(input_summary, target=input_summary.target.rsplit(", from ", 1)[0])
    test = outcome.test
    if test and not outcome.refitted:  # `refitted` compares the two models, so both must be replaced
        test = test._replace(model=model)
    summary = FitSummary(replace(outcome, model=model, test=test)).text(whole=True)
    return f"{input_summary.text()}\n\n{summary}\n\n{hardest_text(model, rows if show_rows else None)}\n"


def write_fit_page(path: str, source: str, outcome: "FitOutcome", show_rows: bool) -> None:
    """The HTML report of `fit`."""
    from stumpwise.inspection.report import write_report

    model, test = outcome.model, outcome.test
    assert outcome.training is not None
    training = _labelled_rows("training", model, outcome.training, outcome.weights)
    name = "standard input" if source == "-" else Path(source).name
    notes = [f"Trained on {formatting.count_of(len(training.y), 'row')} of {name}."]
    if test:
        notes.append(f"Tested on {formatting.count_of(len(test.rows.y), 'row')} {test.source}.")
    if outcome.n_seen:
        notes.append(f"The test leaves out {formatting.count_of(outcome.n_seen, 'training row')}.")
    if outcome.refitted:
        notes.append(
            "The test's figures are those of a model that had not seen these rows. It was then refitted on all."
        )
    tested = _labelled_rows("test", test.model, test.rows, test.weights) if test else None
    write_report(
        path, model, training, tested, title=_page_title(model, source), notes=[" ".join(notes)], show_rows=show_rows
    )


# `trace`


def _read_weight_column(model: Model, path: str, column: str, numbers: Array, reading: ReadOptions) -> Array:
    """The weights of the rows with these `numbers`. `column` is a name, or a position from 1."""
    if path == "-":
        raise ValueError("--weight reads DATA twice, so DATA must be a file, not standard input")
    schema = file_schema_of(model)
    if column.isdecimal() and column not in schema.file_columns and 0 < int(column) <= len(schema.file_columns):
        column = schema.file_columns[int(column) - 1]
    batches = list(read_batches(path, replace(schema, features={column: "number"}), reading))
    if is_sparse(batches[0].features):
        raise ValueError("--weight: a LIBSVM file has no column of weights")
    values = pl.concat(batch.features for batch in batches).to_series().to_numpy()
    all_numbers = pl.concat(batch.rows for batch in batches).to_numpy()
    return read_weights(values[all_numbers.searchsorted(numbers)], len(numbers))


def read_weighted_rows(model: Model, path: str, weight: str | None, choices: RowOptions) -> LabelledRows:
    """A training file's rows, with the weights that boosting started from."""
    rows = read_all(model, path, labelled=True, **choices)
    weights = _read_weight_column(model, path, weight, rows.numbers, choices["reading"]) if weight else None
    return file_sample(model, path, rows, weights)


def row_names(sample: LabelledRows) -> tuple[list[str] | Array | None, str]:
    """What to call each row in a trace, and the heading for that.

    A few rows that lie in order along one column go by their values, as in textbooks; others by their lines.
    """
    schema = sample.model.schema
    if schema.n_features == 1 and schema.kind(0) == "number" and not is_sparse(sample.X) and len(sample.y) <= 1000:
        values = sample.X[:, 0]
        if (np.diff(values) > 0).all():
            return list(map(formatting.format_number, values.tolist())), formatting.feature_name(schema, 0)
    return sample.row_names, LINE


def trace_data(found: Trace | Traces) -> dict[str, object]:
    """A trace for --json."""
    if isinstance(found, Traces):
        return {"problems": {name: trace_data(one) for name, one in found.items()}}
    rounds = pl.DataFrame(found.columns())
    finite = rounds.with_columns(pl.col(pl.Float64).replace(np.inf, None))  # JSON has no infinity
    return {"rounds": finite.to_dicts(), "as_trained": found.as_trained, "notes": found.notes}


def _weight_tables(found: Trace | Traces, sample: LabelledRows) -> Iterator[pl.DataFrame]:
    assert sample.row_names is not None
    traces = found.items() if isinstance(found, Traces) else [("", found)]
    for problem, trace in traces:
        for number, weights in enumerate(trace.weights):
            keys = {"round": number, LINE: sample.row_names[trace.rows]}
            if problem:
                keys = {"problem": problem} | keys
            # A row has one weight, or one for each score.
            columns = weights[trace.rows].reshape(len(trace.rows), -1).T
            names = ["weight"] if len(columns) == 1 else [f"weight_{s}" for s in formatting.score_names(sample.model)]
            yield pl.DataFrame(keys | dict(zip(names, columns, strict=True)))


def write_weights(found: Trace | Traces, sample: LabelledRows, output: str) -> None:
    """Write CSV with a line for each round and row. Round 0 has the starting weights."""
    with output_stream(output) as stream:
        write_csv(_weight_tables(found, sample), stream)
