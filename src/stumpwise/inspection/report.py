"""One HTML file that shows a model and how it does. It loads nothing, so it works offline and can be mailed.

Because it is sent on, it holds no row's cells unless `show_rows` asks for them.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import jinja2
import numpy as np

from stumpwise.inspection import charts, decision_regions, drawing, formatting, terms
from stumpwise.inspection import charts as lift
from stumpwise.inspection import charts as term_charts
from stumpwise.inspection.importance import importance
from stumpwise.inspection.labelled_rows import FEWEST_SHARING, LabelledRows, without_cells
from stumpwise.inspection.margins import hardest_rows
from stumpwise.inspection.partial_dependence import Curves, accounted, curves
from stumpwise.inspection.rules import rules
from stumpwise.inspection.scorecard import has_scorecard, scorecard
from stumpwise.inspection.terms import Direction, directions
from stumpwise.inspection.trace import Trace, trace
from stumpwise.models.model import STOP_REASONS, Model
from stumpwise.models.thresholds import constant_costs, costs_of
from stumpwise.runtime.files import atomic_write
from stumpwise.tree.forest import Forest

_CURVE_ROWS = 20_000  # replayed for the error curve
_MEDIAN_WORK = 1 << 26  # for R2, of those rows times rounds squared
_CHART_CELLS = 200_000  # of rows times scores in the other curves
_DOTS, _HARDEST, _SHOWN_COLUMNS, _STEP_CHARTS, _WIDEST_TABLE = 1500, 20, 5, 6, 30
_SLIDER_ROWS, _SLIDER_ROUNDS, _SLIDER_CELLS = 1000, 200, 80
_RULE_NODES, _RULE_LINES, _RULE_NAMES, _LONGEST_LINE, _CARD_CELLS = 4000, 1500, 12, 600, 20_000
_TERM_CHARTS, _CURVE_CHARTS, _TERM_CELLS, _DIRECTIONS = 40, 16, 40_000, 8


def _method(model: Model) -> dict[str, str]:
    link, forest = model.link, model.learners
    if not model.n_rounds:
        return {"Method": terms.description(model)}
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


def _facts(model: Model) -> dict[str, str]:
    link, names = model.link, formatting.class_names(model)
    kinds = {"classification": "Classes", "multilabel": "Labels"}
    return {
        kinds.get(link.task.name, "Task"): formatting.listing(names, 6) or "regression",
        **_method(model),
        "Columns": f"{model.schema.n_columns:,}",
        **({} if link.threshold is None else {"Threshold": f"{formatting.number(link.threshold)} for {names[1]}"}),
    }


def _errors_chart(model: Model, training: LabelledRows | None, test: LabelledRows | None) -> tuple[charts.Chart, str]:
    most = max(500, _CURVE_ROWS // max(1, len(model.link.base) // 4))
    if model.link.combine == "median":
        most = max(200, min(most, _MEDIAN_WORK // model.n_rounds**2))
    chart = charts.errors_chart(training and training.thinned(most), *([test.thinned(most)] if test else []))
    caption = "Each round adds a learner."
    if any(series.name == "bound" for series in chart.series):
        caption += " The training error provably stays under the grey bound."
    if any(sample and len(sample.y) > most for sample in (training, test)):
        caption += f" Measured on {most:,} rows drawn at random."
    return chart, caption


def _charted(sample: LabelledRows, as_dots: bool = False) -> tuple[LabelledRows, str]:
    """As many of the rows as a curve needs, and which those are."""
    most = _DOTS if as_dots else max(1000, _CHART_CELLS // len(sample.model.link.base))
    drawn = f" ({most:,} of them, drawn at random)" if len(sample.y) > most else ""
    return sample.thinned(most), f"On the {sample.name} rows{drawn}"


def _deciding(sample: LabelledRows, sought: int | None) -> dict[str, Any] | None:
    if not sample.model.link.task.has_classes:
        return None
    charted, which = _charted(sample)
    if not (curves := lift.gains(charted, sought)):
        return None
    choices = [] if sought is None else lift.threshold_table(sample, sought)
    own = next((choice for choice in choices if choice.own), None)
    figures = [
        (lift.precision_chart(curves, own), f"{which}: catching more of a class takes more false alarms."),
        (lift.lift_chart(curves), f"{which}: how many times commoner a class is among its likeliest rows."),
    ]
    costs = costs_of(sample.model)
    return {
        "figures": _laid_out(figures),
        "choices": choices,
        "own": own,
        "rows": sample.name,
        "baseline_cost": None if costs is None else constant_costs(costs, sample.y).min(),
    }


def _laid_out(figures: Iterable[tuple[charts.Chart, str]]) -> list[dict[str, Any]]:
    return [drawing.laid_out(chart) | {"caption": caption} for chart, caption in figures]


def _figures(
    model: Model, training: LabelledRows | None, test: LabelledRows | None, sought: int | None, show_rows: bool
) -> Iterator[tuple[charts.Chart, str]]:
    """Each chart of how the model does, and its caption."""
    if not formatting.reads_as_curves(model):
        yield _errors_chart(model, training, test)
    as_dots = show_rows and not model.link.task.has_classes
    samples, captions = zip(*(_charted(sample, as_dots) for sample in (training, test) if sample), strict=True)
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
    if len((roc := charts.roc_chart(scored, sought)).series) > 1:
        yield roc, f"{which}: what is caught, against false alarms, as the threshold moves."
        yield (
            charts.calibration_chart(scored, sought),
            f"{which}: on the grey line, what is called 80% likely happens 80% of the time.",
        )


def _hardest(sample: LabelledRows, features: Sequence[int]) -> list[list[str]]:
    """The hardest rows, with their values in the most important columns."""
    found, schema = hardest_rows(sample.model, sample.raw_scores, sample.y, _HARDEST, sample.ids), sample.model.schema
    cells = [[formatting.cell(schema, j, float(sample.X[row, j])) for j in features] for row in found.rows]
    heading = [formatting.feature_name(schema, j) for j in features]
    return [
        first + more
        for first, more in zip(found.table(sample.row_names, sample.row_noun), [heading, *cells], strict=True)
    ]


def _rules(model: Model) -> dict[str, Any]:
    count = len(model.weights)
    nodes = len(model.learners.nodes) if isinstance(model.learners, Forest) else count
    found = rules(model, None if nodes <= _RULE_NODES else max(1, min(100, _RULE_NODES * count // nodes)), _RULE_NAMES)
    room = max(3, _RULE_LINES // len(found)) if nodes > _RULE_NODES else _RULE_NODES
    learners = [rule._replace(text=formatting.clipped(rule.text, room, _LONGEST_LINE)) for rule in found]
    return {"heading": found.heading, "learners": learners}


def _card(model: Model) -> dict[str, Any] | None:
    if not has_scorecard(model):
        return None
    card = scorecard(model)
    cells = np.cumsum([steps.points.size for steps in card.columns])
    shown = card.columns[: np.searchsorted(cells, _CARD_CELLS)] if len(card.scores) <= _WIDEST_TABLE else []
    drawn = charts.steps_charts(model.schema, card.columns, card.scores)
    pictures = list(map(drawing.laid_out, islice(drawn, _TERM_CHARTS if model.card else _STEP_CHARTS)))
    return {"card": card, "columns": shown, "table": replace(card, columns=shown).table(), "pictures": pictures}


def _directions(model: Model, found: Curves, sought: int | None) -> list[Direction]:
    """In the unit of `why` and of the rest of the page, and of the same class as any terms that the page draws."""
    if not formatting.reads_as_curves(model):
        found = found._replace(terms=[term.scaled(1 / model.link.temperature) for term in found.terms])
    elif not model.card:
        sought = None
    return directions(model, found, _DIRECTIONS, sought)


def _terms(model: Model, found: Curves, samples: Sequence[LabelledRows]) -> dict[str, Any]:
    room, tables, shown = _TERM_CELLS, {}, found.terms[: _CURVE_CHARTS if model.n_rounds else _TERM_CHARTS]
    for term in shown:
        if len(term.axes) == 1 and term.values.size <= room:
            room -= term.values.size
            tables[terms.name(model, term)] = terms.cells(model, term)
    pictures = [
        drawing.laid_out(term_charts.picture(model, term)) | {"caption": terms.in_words(model, term)} for term in shown
    ]
    return {
        "heading": terms.heading(model, found, len(shown)),
        "pictures": pictures,
        "tables": tables,
        "has_trees": bool(model.n_rounds),
        "has_pairs": any(len(term.axes) == 2 for term in found.terms),
        "accounted": samples and (samples[-1].name, *accounted(model, found, samples[-1].thinned(_CURVE_ROWS).X)),
    }


def _slider_picture(sample: LabelledRows, where: decision_regions.Plane) -> dict[str, Any]:
    """Where the slider's picture puts each row and cell."""
    x, y = where.x, where.y
    size = (640, 400 if y.name else 150)
    frame = drawing.axes((x.edges[0], x.edges[-1]), (y.edges[0], y.edges[-1]), x.kind, y.name and y.kind, size)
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


def _slider(sample: LabelledRows | None) -> dict[str, Any] | None:
    if sample is None or len(sample.y) > _SLIDER_ROWS:
        return None
    replayed, where = trace(sample), decision_regions.plane(sample, _SLIDER_CELLS)
    table = replayed.table() if isinstance(replayed, Trace) else None
    rounds = [
        {
            "weights": [float(f"{weight:.2g}") for weight in snapshot.weights.tolist()],
            "wrong": np.flatnonzero(snapshot.wrong).tolist(),
            "regions": None
            if snapshot.regions is None
            else "".join(map(str, snapshot.regions.ravel() % len(charts.COLOURS))),
            "cells": table[number] if table else [str(number), f"{snapshot.wrong.sum():,}"],
        }
        for number, snapshot in enumerate(
            islice(decision_regions.snapshots(sample, replayed, where), _SLIDER_ROUNDS), 1
        )
    ]
    return {
        "rounds": rounds,
        "headings": table[0] if table else ["round", "rows wrong"],
        "notes": replayed.notes if isinstance(replayed, Trace) else [],
        "weighted": table is not None,
        "stage": where and _slider_picture(sample, where),
    }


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
        model = without_cells(model, training, test)
        training, test = (
            sample and replace(sample, model=replace(sample.model, schema=model.schema)) for sample in (training, test)
        )
    samples = [sample for sample in (test, training) if sample]
    ranking = importance(model).ranking if isinstance(model.learners, Forest) else []
    features = [entry.feature for entry in ranking]
    sought = lift.sought_class(samples[0]) if samples else None
    as_curves = formatting.reads_as_curves(model)
    X = samples[-1].one_for_one() if samples else None
    found = curves(model, X, votes=True) if features and (samples or as_curves) else None
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stumpwise.inspection"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    figures = _figures(model, training, test, sought, show_rows) if samples else ()
    return environment.get_template("report.html").render(
        title=title or ("Scorecard" if model.card else "Additive model" if not model.n_rounds else "AdaBoost model"),
        notes=notes,
        facts=_facts(model),
        task=model.link.task,
        classes=formatting.class_names(model),
        colours=charts.COLOURS,
        widest=_WIDEST_TABLE,
        scores={sample.name: sample.measure() for sample in samples},
        untested=test is None,
        figures=_laid_out(figures),
        sought=sought,
        deciding=_deciding(samples[0], sought) if samples else None,
        directions=_directions(model, found, sought) if found else [],
        by_pair=model.link.combine == "vote",
        in_votes=not as_curves,
        is_card=bool(model.card),
        importance=drawing.laid_out(charts.importance_bars(model)) if ranking else None,
        by_word=bool(model.schema.words),
        n_used=len(ranking),
        slider=_slider(training) if show_rows and not as_curves else None,
        n_rounds=model.n_rounds,
        scorecard=_card(model) if model.card or not as_curves else None,
        terms=_terms(model, found, samples) if found and as_curves and not model.card else None,
        rules=None if as_curves else _rules(model),
        hardest={sample.name: _hardest(sample, features[:_SHOWN_COLUMNS]) for sample in samples if show_rows},
        show_rows=show_rows,
        knows_rare=bool(samples or model.terms or not model.n_rounds),
        fewest_sharing=FEWEST_SHARING,
        shortened=formatting.shortened,
        signed=formatting.signed,
    )


def write_report(path: str | os.PathLike[str], model: Model, *samples: LabelledRows | None, **details: Any) -> None:
    """Write `report(model, training, test, title=..., notes=..., show_rows=...)`."""
    page = report(model, *samples, **details)
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))
