"""The trace command's files and forms."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from stumpwise.algorithms.settings import Settings
from stumpwise.cli.console import note, output_stream
from stumpwise.cli.tables import FileRows, RowChoices, beside_kept, read_all, read_rows
from stumpwise.data.dataset import read_weights, with_class_weights
from stumpwise.data.matrix import is_sparse
from stumpwise.inspection import formatting, terms
from stumpwise.inspection.contributions import contributions, unit_of
from stumpwise.inspection.importance import importance
from stumpwise.inspection.labelled_rows import LabelledRows, without_cells
from stumpwise.inspection.margins import hardest_rows
from stumpwise.inspection.rules import rules, term_rules
from stumpwise.inspection.scorecard import Scorecard, has_scorecard, scorecard
from stumpwise.inspection.trace import Trace, Traces, is_training
from stumpwise.inspection.why import why
from stumpwise.io.batches import read_batches, table_schema
from stumpwise.io.delimited import write_csv
from stumpwise.io.options import ReadOptions
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

if TYPE_CHECKING:
    from stumpwise.cli.fit_summary import Outcome


# MERGED cli.explaining: The explain command's results, and the report of any command.


Result = tuple[str, dict[str, object]]  # as text, and for JSON

LINE = "line"  # a row's number in its file counts the header too, as a spreadsheet's does
LISTED, _CURVES = 10, 3  # without --top, which keeps a searched model's overview to a page
_BATCH_CELLS = 1 << 22  # of contributions held at once
_NO_ROWS = "This report leaves out single rows, so that it can be sent on; --show-rows adds them."


def file_sample(model: Model, path: str, rows: FileRows, weights: Array | None = None) -> LabelledRows:
    """A file's rows, weighted as they would have been if the model was trained on them."""
    weights = np.ones(len(rows.y)) if weights is None else weights
    if model.link.task.one_class_each:
        weights = with_class_weights(weights, model.link.classes.take(rows.y), Settings.of(model).class_weight)
    return _labelled("piped" if path == "-" else Path(path).name, model, rows, weights)


def _labelled(name: str, model: Model, rows: FileRows, weights: Array | None = None) -> LabelledRows:
    return LabelledRows(name, model, rows.X, rows.y, rows.numbers, weights, LINE, _ids(rows))


def _ids(rows: FileRows) -> dict[str, Array]:
    """The columns of --keep, as text."""
    kept = [] if rows.kept is None else rows.kept.cast(pl.String).get_columns()
    return {column.name: column.replace("", None).to_numpy() for column in kept}


def _hardest(model: Model, rows: FileRows, count: int) -> tuple[str, list[dict[str, object]]]:
    hard = hardest_rows(model, Predictor(model).raw_scores(rows.X), rows.y, count, _ids(rows))
    found = zip(rows.numbers[hard.rows].tolist(), hard.actual, hard.predicted, hard.values, strict=True)
    facts = [dict(zip([LINE, "actual", "predicted", hard.measure], line, strict=True)) for line in found]
    for k, fact in enumerate(facts if hard.ids else ()):
        fact["kept"] = {name: values[k] for name, values in hard.ids.items()}
    return f"The hardest of the {len(rows.y):,} rows:\n\n{hard.text(rows.numbers, LINE)}", facts


def hardest_text(model: Model, rows: FileRows | None) -> str:
    """The end of a text report, which has rows only if it may show them."""
    return _hardest(model, rows, 10)[0] if rows else _NO_ROWS


def _card_facts(card: Scorecard) -> dict[str, object]:
    columns = [
        {"name": s.name, "steps": s.labels, "points": s.points.tolist(), "categories": s.categories}
        | {"thresholds": np.nan_to_num(s.thresholds).tolist()}
        for s in card.columns
    ]
    conversion = {"temperature": card.temperature, "even": card.even}
    return {"scores": card.scores, "base": card.base.tolist(), "columns": columns, **conversion}


def overview(
    model: Model, rows: FileRows | None, top: int | None, whole: bool, trees: bool = False, as_json: bool = False
) -> Result:
    """The rest are the options --top, --all, --trees and --json. Only the last needs the terms' whole tables."""
    most, facts = None if whole else top or LISTED, dict[str, object]()
    ranked, parts, shown = importance(model), [], []
    if as_curves := formatting.reads_as_curves(model):
        found = terms.of(model, rows.X if rows else None)
        curves = term_rules(model, found, None if whole or model.card else top or _CURVES)
        parts, shown = [str(curves)], list(curves)
        if as_json:
            facts["terms"] = {name: json.loads(own.write_json()) for name, own in terms.frames(model, found).items()}
    if ranked.ranking:
        parts.append(ranked.text(most))
    card = scorecard(model) if has_scorecard(model) else None
    if trees or not as_curves or (whole and model.n_rounds):
        learners = rules(model, most if most and len(model.weights) > most else None, trees=True)
        parts += [learners.heading, learners.table()]
        shown += learners
        if card:
            too_wide = f"The scorecard has {len(card.scores):,} scores side by side; --all prints it."
            parts.append(str(card) if whole or card.fits_a_page else too_wide)
    elif model.n_rounds:
        parts.append("--top N shows more terms, --trees the strongest trees, and --report FILE.html draws the terms.")
    facts = {
        "importance": [entry._asdict() for entry in ranked.ranking],
        "selected": ranked.selected,
        "rules": [rule._asdict() for rule in shown],
        "scorecard": card and _card_facts(card),
    } | facts
    if rows:
        table, facts["hardest"] = _hardest(model, rows, top or LISTED)
        parts.append(table)
    return "\n\n".join(parts), facts


def overview_text(model: Model, rows: FileRows | None, top: int | None, show_rows: bool) -> str:
    """The text report of `explain`."""
    if show_rows:
        return overview(model, rows, top, True)[0] + "\n"
    model = without_cells(model, rows and _labelled("", model, rows))
    return f"{overview(model, None, top, True)[0]}\n\n{_NO_ROWS}\n"


def _unlabelled_rows(model: Model, path: str, choices: RowChoices) -> Iterator[FileRows]:
    if choices["drop_unlabelled"] or choices["drop_unknown"]:
        raise ValueError("--row, --line and --contributions read no answers, so they cannot drop rows by their answers")
    return read_rows(model, path, **choices)


def one_row(model: Model, path: str, noun: str, number: int, most: int | None, choices: RowChoices) -> Result:
    """`number` counts the rows of data from 1, or if `noun` is LINE, the file's lines."""
    passed, last = 0, 0
    if choices["rows"]:
        raise ValueError(f"--rows cannot be used with --{noun}, which picks one row of the whole file")
    for rows in _unlabelled_rows(model, path, choices):
        numbers = rows.numbers if noun == LINE else passed + 1 + np.arange(len(rows.numbers))
        if len(place := np.flatnonzero(numbers == number)):
            found = why(model, rows.X[place])
            accounts = [a._asdict() | {"reasons": [reason._asdict() for reason in a.reasons]} for a in found.accounts]
            kept = {name: values[place[0]] for name, values in _ids(rows).items()}
            lines = [f"{formatting.plain(name)}: {formatting.plain(cell or '')}" for name, cell in kept.items()]
            facts = {noun: number} | vars(found) | {"accounts": accounts} | ({"kept": kept} if kept else {})
            return "\n".join([*lines, found.text(most)]), facts
        passed, last = passed + len(numbers), numbers[-1]
    raise ValueError(f"{path}: there is no data at {noun} {number:,}; the last {noun} is {last:,}")


def write_contributions(model: Model, path: str, output: str, choices: RowChoices) -> None:
    """In the unit of --row. Several scores take a line each."""
    scores, schema = formatting.score_names(model), model.schema
    names = [schema.name(j) for j in range(schema.n_columns)]
    row, score, base = (formatting.unlike(word, names) for word in (LINE, "score", "base"))
    size = max(1, _BATCH_CELLS // (len(scores) * (len(names) + 1)))

    def batches() -> Iterator[pl.DataFrame]:
        for rows in _unlabelled_rows(model, path, choices):
            for start in range(0, len(rows.numbers), size):
                numbers = rows.numbers[start : start + size]
                values = np.atleast_3d(contributions(model, rows.X[start : start + size], unit_of(model)))
                keys = {row: numbers.repeat(len(scores))} | ({score: scores * len(numbers)} if scores[1:] else {})
                table = values.transpose(0, 2, 1).reshape(-1, len(names) + 1)
                places = np.arange(start, start + len(numbers)).repeat(len(scores))
                results = pl.DataFrame(keys).hstack(pl.DataFrame(table, [*names, base], orient="row"))
                yield beside_kept(None if rows.kept is None else rows.kept[places], results)

    with output_stream(output) as stream:
        write_csv(batches(), stream, [row, *[score] * (len(scores) > 1), *names, base])
    if model.link.combine == "median":
        note("AdaBoost.R2 predicts a median, which is not a sum: these add up to its trees' weighted mean.")


def _title(model: Model, otherwise: str) -> str:
    targets = [formatting.plain(name) for name in model.schema.target_names]
    return f"Predicting {formatting.listing(targets, 3)}" if targets else Path(otherwise).name


def write_page(path: str, model: Model, model_path: str, sample: LabelledRows | None, show_rows: bool) -> None:
    """The report on a saved model. Rows that it was trained on are recognised, and shown as such."""
    from stumpwise.inspection.report import write_report

    trained_on = sample and (terms.counted_in(sample) if model.terms else is_training(sample))
    samples = (replace(sample, name="training"), None) if sample and trained_on else (None, sample)
    write_report(path, model, *samples, title=_title(model, model_path), show_rows=show_rows)


def fit_text(outcome: "Outcome", show_rows: bool) -> str:
    """The text report of `fit`."""
    from stumpwise.cli.fit_summary import Summary

    model, reading, rows = outcome.model, outcome.reading, outcome.training
    if not show_rows:
        model = without_cells(model, rows and _labelled("training", model, rows))
        if not model.link.task.has_classes:  # the ends of the target's range are two rows' cells
            reading = replace(reading, target=reading.target.rsplit(", from ", 1)[0])
    test = outcome.test
    if test and not outcome.refitted:  # a refit is told by the test's having another model
        test = test._replace(model=model)
    summary = Summary(replace(outcome, model=model, test=test)).text(whole=True)
    return f"{reading.text()}\n\n{summary}\n\n{hardest_text(model, rows if show_rows else None)}\n"


def write_fit_page(path: str, source: str, outcome: "Outcome", show_rows: bool) -> None:
    from stumpwise.inspection.report import write_report

    model, test = outcome.model, outcome.test
    assert outcome.training is not None
    training = _labelled("training", model, outcome.training, outcome.weights)
    name = "standard input" if source == "-" else Path(source).name
    notes = [f"Trained on {formatting.counted(len(training.y), 'row')} of {name}."]
    if test:
        notes.append(f"Tested on {formatting.counted(len(test.rows.y), 'row')} {test.source}.")
    if outcome.seen:
        notes.append(f"The test leaves out {formatting.counted(outcome.seen, 'training row')}.")
    if outcome.refitted:
        notes.append(
            "The test's figures are those of a model that had not seen these rows. It was then refitted on all."
        )
    tested = test and _labelled("test", test.model, test.rows)
    write_report(
        path, model, training, tested, title=_title(model, source), notes=[" ".join(notes)], show_rows=show_rows
    )


# MERGED cli.tracing: The trace command's files and forms.


def _weights(model: Model, path: str, column: str, numbers: Array, reading: ReadOptions) -> Array:
    if path == "-":
        raise ValueError("--weight reads DATA twice, so DATA must be a file, not standard input")
    schema = table_schema(model)
    if column.isdecimal() and column not in schema.file_columns and 0 < int(column) <= len(schema.file_columns):
        column = schema.file_columns[int(column) - 1]
    batches = list(read_batches(path, replace(schema, features={column: "number"}), reading))
    if is_sparse(batches[0].features):
        raise ValueError("--weight: a LIBSVM file has no column of weights")
    values = pl.concat(batch.features for batch in batches).to_series().to_numpy()
    return read_weights(values[pl.concat(b.rows for b in batches).to_numpy().searchsorted(numbers)], len(numbers))


def read_sample(model: Model, path: str, weight: str | None, choices: RowChoices) -> LabelledRows:
    rows = read_all(model, path, labelled=True, **choices)
    weights = _weights(model, path, weight, rows.numbers, choices["reading"]) if weight else None
    return file_sample(model, path, rows, weights)


def row_names(sample: LabelledRows) -> tuple[list[str] | Array | None, str]:
    """A few rows that lie in order along one column go by their values, as in textbooks; others by their numbers."""
    schema = sample.model.schema
    if schema.n_features == 1 and schema.kind(0) == "number" and not is_sparse(sample.X) and len(sample.y) <= 1000:
        values = sample.X[:, 0]
        if (np.diff(values) > 0).all():
            return list(map(formatting.number, values.tolist())), formatting.feature_name(schema, 0)
    return sample.row_names, LINE


def facts(found: Trace | Traces) -> dict[str, object]:
    if isinstance(found, Traces):
        return {"problems": {name: facts(one) for name, one in found.items()}}
    rounds = pl.DataFrame(found.columns())
    finite = rounds.with_columns(pl.col(pl.Float64).replace(np.inf, None))  # JSON has no infinity
    return {"rounds": finite.to_dicts(), "as_trained": found.as_trained, "notes": found.notes}


def _weight_tables(found: Trace | Traces, sample: LabelledRows) -> Iterator[pl.DataFrame]:
    assert sample.row_names is not None
    for name, one in found.items() if isinstance(found, Traces) else [("", found)]:
        for number, weights in enumerate(one.weights):
            own = weights[one.rows].reshape(len(one.rows), -1).T
            names = ["weight"] if len(own) == 1 else [f"weight_{s}" for s in formatting.score_names(sample.model)]
            keys = ({"problem": name} if name else {}) | {"round": number, LINE: sample.row_names[one.rows]}
            yield pl.DataFrame(keys | dict(zip(names, own, strict=True)))


def write_weights(found: Trace | Traces, sample: LabelledRows, output: str) -> None:
    """A line for each round and row. Round 0 has the starting weights."""
    with output_stream(output) as stream:
        write_csv(_weight_tables(found, sample), stream)
