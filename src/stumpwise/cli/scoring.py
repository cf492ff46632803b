"""A model's measures on labelled rows, as data and as text."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from stumpwise.cli.costs import cost_text, with_cost
from stumpwise.cli.inputs import FileRows, answer_names
from stumpwise.core import metrics
from stumpwise.core.model import Model
from stumpwise.inspection.formatting import aligned, counted, plain
from stumpwise.tree.predictor import Predictor

Score = dict[str, Any]

_WIDEST_CONFUSION = 30  # classes
_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "hamming_loss": "Hamming loss",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "auc": "AUC",
    "log_loss": "log loss",
    "mae": "mean absolute error",
    "median_error": "median error",
    "max_error": "largest error",
}


def score(parts: Iterable[tuple[Model, FileRows]]) -> Score | None:
    """All the measures of the rows together, each answered by the model of its own part. None if there are no rows."""
    answered, predictor_of = [], functools.cache(Predictor)
    for model, rows in parts:
        link, raw_scores = model.link, predictor_of(model).raw_scores(rows.X)
        answered.append((rows.y, link.choices(raw_scores), link.task.choices(raw_scores), link.logits(raw_scores)))
    if not answered:
        return None
    y, choices, likeliest, logits = map(np.concatenate, zip(*answered, strict=True))
    measures = link.task.measure(y, choices, logits, answer_names(model))
    if link.threshold is not None:  # it gives up accuracy to find more of one class, so say how that goes
        measures["rarer_class"] = min(reversed(measures["classes"]), key=lambda entry: entry["support"])
    return with_cost(measures, model, y, choices, likeliest)


def brief_score(model: Model, rows: FileRows) -> Score:
    """Only what `headline` shows, which needs no sorting."""
    choices = model.link.choices(Predictor(model).raw_scores(rows.X))
    return (metrics.counts if model.link.task.has_classes else metrics.regression)(rows.y, choices)


def figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def headline(score: Score) -> str:
    if "r2" in score:
        return f"R² {figure(score['r2'])}, RMSE {score['rmse']:.6g}"
    return f"{score['right']:,} right, {score['wrong']:,} wrong, accuracy {score['accuracy']:.2%}"


def _confusion(score: Score) -> str:
    labels = [plain(entry["label"]) for entry in score["classes"]]
    if len(labels) > _WIDEST_CONFUSION:
        return f"The confusion matrix of {len(labels):,} classes is too wide to show; --json has it."
    rows = [[label, *map(str, counts)] for label, counts in zip(labels, score["confusion"], strict=True)]
    return aligned([["true \\ predicted", *labels], *rows], "<>")


def _classes(score: Score) -> str:
    rows = [
        [
            plain(entry["label"]),
            *(figure(entry[key]) for key in ("precision", "recall", "f1", "auc")),
            f"{entry['support']:,}",
        ]
        for entry in score["classes"]
    ]
    return aligned(
        [["class" if "confusion" in score else "label", "precision", "recall", "F1", "AUC", "support"], *rows], "<>"
    )


def _baseline(score: Score) -> str:
    base = score["baseline"]
    if "r2" in score:
        return f"always answering the mean, {base['answer']:.6g}, gives R² 0, RMSE {base['rmse']:.6g}"
    measures = f"accuracy {base['accuracy']:.2%}, log loss {base['log_loss']:.4f}"
    return f"always answering {plain(base['answer'])} gives {measures}"


def _finding(entry: Score) -> str:
    precision, recall, f1 = (figure(entry[key]) for key in ("precision", "recall", "f1"))
    return f"for the rarer class, {plain(entry['label'])}: precision {precision}, recall {recall}, F1 {f1}"


def overall_text(score: Score, source: str) -> str:
    form = ".6g" if "r2" in score else ".4f"
    others = ", ".join(f"{name} {figure(score[key], form)}" for key, name in _NAMES.items() if key in score)
    strictness = " (a row is right if all its labels are)" * ("hamming_loss" in score)
    first = f"On {counted(score['rows'], 'row')} {source}: {headline(score)}{strictness}"
    costs = [cost_text(score)] if "cost" in score else []
    finding = [_finding(score["rarer_class"])] if "rarer_class" in score else []
    return "\n  ".join([first, f"baseline: {_baseline(score)}", *costs, *finding, others])


def class_tables(score: Score) -> list[str]:
    return [table(score) for key, table in (("confusion", _confusion), ("classes", _classes)) if key in score]
