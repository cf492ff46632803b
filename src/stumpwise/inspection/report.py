"""One HTML file that shows a model and how it does. It loads nothing, so it works offline and can be mailed.

`report` gathers a value for each section, and templates/report.html lays them out. A scorecard has sections of its
own, from `card_validation`. Scores, thresholds and the hardest
rows use every row; the pictures of a large table use a sample, within the limits below.

Because the page is sent on, it holds no single row's values unless `show_rows` asks for them. So by default it lacks
the hardest rows and the slider through the rounds, shows a regressor's predictions in groups instead of as dots, and
hides the names of rare categories and any leaf that holds a single row's target.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import jinja2
import numpy as np

from stumpwise.inspection import charts, decision_regions, drawing, formatting, terms
from stumpwise.inspection.card_validation import validation_pack
from stumpwise.inspection.importance import importance
from stumpwise.inspection.labelled_rows import FEWEST_SHARING, LabelledRows, redacted_model
from stumpwise.inspection.margins import hardest_rows
from stumpwise.inspection.partial_dependence import Curves, curves, variance_explained
from stumpwise.inspection.rules import rules
from stumpwise.inspection.scorecard import describe_link, has_scorecard, scorecard
from stumpwise.inspection.terms import Direction, column_directions
from stumpwise.inspection.trace import Trace, trace
from stumpwise.models.metrics import deviance_name
from stumpwise.models.model import STOP_REASONS, Model
from stumpwise.models.thresholds import constant_costs
from stumpwise.runtime.files import atomic_write
from stumpwise.tree.forest import Forest

# Limits that keep the page quick to make and small enough to mail.
_CURVE_ROWS = 20_000  # replayed for the error curve
_MEDIAN_WORK = 1 << 26  # for R2, those rows times the rounds squared
_CHART_CELLS = 200_000  # rows times scores, for margins, ROC, calibration, precision and lift
_DOTS = 1500  # in a regressor's plot of predictions
_HARDEST, _SHOWN_COLUMNS = 20, 5  # the hardest rows, and how many of their values are shown
_WIDEST_TABLE = 30  # classes or scores side by side
_SLIDER_ROWS, _SLIDER_ROUNDS = 1000, 200  # with more rows there is no slider; later rounds are left out
_SLIDER_CELLS = 80  # along each side of its decision regions
_RULE_NODES = 4000  # a model with more shows only its strongest rules,
_RULE_LINES = 1500  # and cuts those to about so many lines in all
_RULE_NAMES, _LONGEST_LINE = 12, 600  # categories in a test, and letters in a line
_CARD_CELLS, _TERM_CELLS = 20_000, 40_000  # in the scorecard's table, and in all the terms' tables
_STEP_CHARTS = 6  # pictures of the stumps' step functions
_TERM_CHARTS, _CURVE_CHARTS = 40, 16  # pictures of terms: for a model without trees, and with
_DIRECTIONS = 8  # columns in "Which way they push"


def write_report(path: str | os.PathLike[str], model: Model, *samples: LabelledRows | None, **details: Any) -> None:
    """Write `report(model, training, test, title=..., notes=..., show_rows=...)`."""
    page = report(model, *samples, **details)
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))


def report(
    model: Model,
    training: LabelledRows | None = None,
    test: LabelledRows | None = None,
    *,
    title: str | None = None,
    notes: Sequence[str] = (),
    show_rows: bool = False,
) -> str:
    """The page. Without rows it shows the model alone; `notes` are sentences to show under its title."""
    if not show_rows:
        model = redacted_model(model, training, test)
        # The rows' own models take the hidden names, but keep their leaves, which they need to predict.
        if training:
            training = replace(training, model=replace(training.model, schema=model.schema))
        if test:
            test = replace(test, model=replace(test.model, schema=model.schema))
    samples = [sample for sample in (test, training) if sample]  # the first is scored, and the last gives the curves
    ranking = importance(model).ranking if isinstance(model.learners, Forest) else []
    features = [entry.feature for entry in ranking]
    sections = _card_sections(model, training, test) if model.card else _sections(model, training, test, show_rows)
    return _template().render(
        sections,
        title=title or _default_title(model),
        notes=notes,
        facts=_facts(model),
        task=model.link.task,
        classes=formatting.class_names(model),
        colours=charts.COLOURS,
        untested=test is None,
        is_card=bool(model.card),
        hardest={sample.name: _hardest_table(sample, features[:_SHOWN_COLUMNS]) for sample in samples if show_rows},
        show_rows=show_rows,
        knows_rare=bool(samples or model.terms or not model.n_rounds),
        fewest_sharing=FEWEST_SHARING,
        shortened=formatting.shorten,
    )


def _card_sections(model: Model, training: LabelledRows | None, test: LabelledRows | None) -> dict[str, Any]:
    """A card's page is a validation pack."""
    return validation_pack(model, training, test) | {"scale": describe_link(model)}


def _sections(
    model: Model, training: LabelledRows | None, test: LabelledRows | None, show_rows: bool
) -> dict[str, Any]:
    """Those of any other model."""
    samples = [sample for sample in (test, training) if sample]
    n_used = len(importance(model).ranking) if isinstance(model.learners, Forest) else 0
    positive_class = charts.class_of_interest(samples[0]) if samples else None
    as_curves = formatting.reads_as_curves(model)
    X = samples[-1].rows_for_curves() if samples else None
    found = curves(model, X, votes=True) if n_used and (samples or as_curves) else None
    return {
        "widest": _WIDEST_TABLE,
        "scores": {sample.name: sample.measure() for sample in samples},
        "figures": _captioned(_figures(model, training, test, positive_class, show_rows) if samples else ()),
        "positive_class": positive_class,
        "deciding": _threshold_section(samples[0], positive_class) if samples else None,
        "directions": _directions(model, found, positive_class) if found else [],
        "by_pair": model.link.combine == "vote",
        "in_votes": not as_curves,
        "importance": drawing.svg_layout(charts.importance_bars(model)) if n_used else None,
        "by_word": bool(model.schema.words),
        "n_used": n_used,
        "slider": _slider_section(training) if show_rows and not as_curves else None,
        "n_rounds": model.n_rounds,
        "scorecard": None if as_curves else _scorecard_section(model),
        "terms": _terms_section(model, found, samples) if found and as_curves else None,
        "rules": None if as_curves else _rules_section(model),
        "deviance_name": deviance_name,
        "signed": formatting.format_signed,
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stumpwise.inspection"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html")


def _default_title(model: Model) -> str:
    if model.card:
        return "Scorecard"
    return "AdaBoost model" if model.n_rounds else "Additive model"


def _facts(model: Model) -> dict[str, str]:
    """The few facts under the page's title."""
    link, names = model.link, formatting.class_names(model)
    kinds = {"classification": "Classes", "multilabel": "Labels"}
    return {
        kinds.get(link.task.name, "Task"): formatting.join_names(names, 6) or "regression",
        **_method(model),
        "Columns": f"{model.schema.n_columns:,}",
        **_decision(model),
    }


def _decision(model: Model) -> dict[str, str]:
    if (threshold := model.link.threshold) is None:
        return {}
    if model.card:
        return {"Cut-off": f"{model.card.cutoff} points"}
    return {"Threshold": f"{formatting.format_number(threshold)} for {formatting.class_names(model)[1]}"}


def _method(model: Model) -> dict[str, str]:
    link, forest = model.link, model.learners
    if not model.n_rounds:
        return {"Method": terms.describe_additive_model(model)}
    if isinstance(forest, Forest):
        leaves = int(np.diff(forest.starts).max() + 1) // 2
        learner = "stumps" if leaves <= 2 else f"trees of up to {leaves:,} leaves"
    else:
        learner = f"× {type(forest[0].estimator).__name__}"
    if formatting.reads_as_curves(model):
        blended = ", blended with an additive model" if model.terms else ""
        return {"Method": f"a sum of {len(forest):,} {learner}{blended}"}
    reduction = {"ovr": ", one against the rest", "ovo": ", one against one"}.get(link.multi_class, "")
    return {
        "Method": f"{link.algorithm.name}{reduction}, {len(forest):,} {learner}",
        "Rounds": f"{model.n_rounds:,}: {STOP_REASONS[model.stop_reason]}",
    }


def _errors_chart(model: Model, training: LabelledRows | None, test: LabelledRows | None) -> tuple[charts.Chart, str]:
    most = max(500, _CURVE_ROWS // max(1, len(model.link.base) // 4))
    if model.link.combine == "median":
        most = max(200, min(most, _MEDIAN_WORK // model.n_rounds**2))
    tests = [test.subsample(most)] if test else []
    chart = charts.errors_chart(training.subsample(most) if training else None, *tests)
    caption = "Each round adds a learner."
    if any(series.name == "bound" for series in chart.series):
        caption += " The training error provably stays under the grey bound."
    if any(sample and len(sample.y) > most for sample in (training, test)):
        caption += f" Measured on {most:,} rows drawn at random."
    return chart, caption


def _rows_to_chart(sample: LabelledRows, as_dots: bool = False) -> tuple[LabelledRows, str]:
    """As many of the rows as a chart needs, and the start of a caption that says which those are."""
    most = _DOTS if as_dots else max(1000, _CHART_CELLS // len(sample.model.link.base))
    drawn = f" ({most:,} of them, drawn at random)" if len(sample.y) > most else ""
    return sample.subsample(most), f"On the {sample.name} rows{drawn}"


def _threshold_section(sample: LabelledRows, positive_class: int | None) -> dict[str, Any] | None:
    """The section "Deciding": precision, recall and lift, and for two classes what each threshold would do."""
    if not sample.model.link.task.has_classes:
        return None
    charted, which = _rows_to_chart(sample)
    curves = charts.gains(charted, positive_class)
    if not curves:
        return None
    choices = [] if positive_class is None else charts.threshold_table(sample, positive_class)
    own = next((choice for choice in choices if choice.own), None)
    figures = [
        (charts.precision_chart(curves, own), f"{which}: catching more of a class takes more false alarms."),
        (charts.lift_chart(curves), f"{which}: how many times commoner a class is among its likeliest rows."),
    ]
    costs = sample.model.costs
    return {
        "figures": _captioned(figures),
        "choices": choices,
        "own": own,
        "rows": sample.name,
        "baseline_cost": constant_costs(np.array(costs), sample.y).min() if costs else None,
    }


def _captioned(figures: Iterable[tuple[charts.Chart, str]]) -> list[dict[str, Any]]:
    return [drawing.svg_layout(chart) | {"caption": caption} for chart, caption in figures]


def _figures(
    model: Model, training: LabelledRows | None, test: LabelledRows | None, positive_class: int | None, show_rows: bool
) -> Iterator[tuple[charts.Chart, str]]:
    """Each chart of how the model does, and its caption."""
    if not formatting.reads_as_curves(model):
        yield _errors_chart(model, training, test)
    as_dots = show_rows and not model.link.task.has_classes
    samples, captions = zip(*(_rows_to_chart(sample, as_dots) for sample in (training, test) if sample), strict=True)
    scored, which = samples[-1], captions[-1]
    if as_dots:
        yield charts.predictions_chart(scored), f"{which}. Good predictions lie near the grey line."
        return
    if not model.link.task.has_classes:
        how = "the mean target, and one standard deviation to each side. Good predictions keep it near the grey line"
        yield charts.grouped_predictions_chart(scored), f"{which}, grouped by their predictions: {how}."
        return
    if not formatting.reads_as_curves(model):
        yield charts.margins_chart(*samples), "How far the right answer leads the vote. Further right is more certain."
    roc = charts.roc_chart(scored, positive_class)
    if len(roc.series) > 1:  # more than the diagonal
        yield roc, f"{which}: what is caught, against false alarms, as the threshold moves."
        yield (
            charts.calibration_chart(scored, positive_class),
            f"{which}: on the grey line, what is called 80% likely happens 80% of the time.",
        )


def _hardest_table(sample: LabelledRows, features: Sequence[int]) -> list[list[str]]:
    """The hardest rows, with their values in the most important columns."""
    found, schema = hardest_rows(sample.model, sample.raw_scores, sample.y, _HARDEST, sample.ids), sample.model.schema
    cells = [[formatting.format_cell(schema, j, float(sample.X[row, j])) for j in features] for row in found.rows]
    heading = [formatting.feature_name(schema, j) for j in features]
    return [
        first + more
        for first, more in zip(found.table(sample.row_names, sample.row_noun), [heading, *cells], strict=True)
    ]


def _rules_section(model: Model) -> dict[str, Any]:
    count = len(model.weights)
    nodes = len(model.learners.nodes) if isinstance(model.learners, Forest) else count
    if nodes <= _RULE_NODES:
        found, room = rules(model, None, _RULE_NAMES), _RULE_NODES
    else:
        found = rules(model, max(1, min(100, _RULE_NODES * count // nodes)), _RULE_NAMES)
        room = max(3, _RULE_LINES // len(found))  # lines for each
    learners = [rule._replace(text=formatting.clip_lines(rule.text, room, _LONGEST_LINE)) for rule in found]
    return {"heading": found.heading, "learners": learners}


def _scorecard_section(model: Model) -> dict[str, Any] | None:
    if not has_scorecard(model):
        return None
    card = scorecard(model)
    cells = np.cumsum([steps.points.size for steps in card.columns])
    shown = card.columns[: np.searchsorted(cells, _CARD_CELLS)] if len(card.scores) <= _WIDEST_TABLE else []
    drawn = charts.steps_charts(model.schema, card.columns, card.scores)
    pictures = list(map(drawing.svg_layout, islice(drawn, _STEP_CHARTS)))
    return {"card": card, "columns": shown, "table": replace(card, columns=shown).table(), "pictures": pictures}


def _directions(model: Model, found: Curves, positive_class: int | None) -> list[Direction]:
    """Which way the columns push, in the unit of `why`, and for the same class as any terms that the page draws."""
    if not formatting.reads_as_curves(model):
        found = found._replace(terms=[term.scaled(1 / model.link.temperature) for term in found.terms])
    else:
        positive_class = None
    return column_directions(model, found, _DIRECTIONS, positive_class)


def _terms_section(model: Model, found: Curves, samples: Sequence[LabelledRows]) -> dict[str, Any]:
    room, tables, shown = _TERM_CELLS, {}, found.terms[: _CURVE_CHARTS if model.n_rounds else _TERM_CHARTS]
    for term in shown:
        if len(term.axes) == 1 and term.values.size <= room:
            room -= term.values.size
            tables[terms.term_name(model, term)] = terms.term_table(model, term)
    pictures = [
        drawing.svg_layout(charts.term_picture(model, term)) | {"caption": terms.describe_term(model, term)}
        for term in shown
    ]
    explained = None
    if samples:
        explained = samples[-1].name, *variance_explained(model, found, samples[-1].subsample(_CURVE_ROWS).X)
    return {
        "heading": terms.terms_heading(model, found, len(shown)),
        "pictures": pictures,
        "tables": tables,
        "has_trees": bool(model.n_rounds),
        "has_pairs": any(len(term.axes) == 2 for term in found.terms),
        "accounted": explained,
    }


def _slider_picture(sample: LabelledRows, where: decision_regions.Plane) -> dict[str, Any]:
    """Where the slider's picture puts each row and cell."""
    x, y = where.x, where.y
    size = (640, 400 if y.name else 150)
    frame = drawing.svg_axes((x.edges[0], x.edges[-1]), (y.edges[0], y.edges[-1]), x.kind, y.name and y.kind, size)
    placed = np.flatnonzero(charts.drawable(x.values) & charts.drawable(y.values))
    return {
        "frame": frame,
        "x_label": x.name,
        "y_label": y.name,
        "edges": [frame["x"](x.edges).tolist(), frame["y"](y.edges).tolist()],
        "dots": list(
            zip(placed, frame["x"](x.values[placed]), frame["y"](y.values[placed]), sample.y[placed], strict=True)
        ),
        "has_regions": where.grid is not None,
    }


def _slider_section(sample: LabelledRows | None) -> dict[str, Any] | None:
    """The section "Round by round", with each round in the form that templates/slider.js reads."""
    if sample is None or len(sample.y) > _SLIDER_ROWS:
        return None
    replayed, where = trace(sample), decision_regions.plane(sample, _SLIDER_CELLS)
    table = replayed.table() if isinstance(replayed, Trace) else None
    rounds = []
    for number, snapshot in enumerate(islice(decision_regions.snapshots(sample, replayed, where), _SLIDER_ROUNDS), 1):
        regions = None
        if snapshot.regions is not None:  # a digit for each cell, which is the number of its colour
            regions = "".join(map(str, snapshot.regions.ravel() % len(charts.COLOURS)))
        rounds.append(
            {
                "weights": [float(f"{weight:.2g}") for weight in snapshot.weights.tolist()],
                "wrong": np.flatnonzero(snapshot.wrong).tolist(),
                "regions": regions,
                "cells": table[number] if table else [str(number), f"{snapshot.wrong.sum():,}"],
            }
        )
    return {
        "rounds": rounds,
        "headings": table[0] if table else ["round", "rows wrong"],
        "notes": replayed.notes if isinstance(replayed, Trace) else [],
        "weighted": table is not None,
        "stage": _slider_picture(sample, where) if where else None,
    }
