"""A model's measures on labelled rows, as data and as text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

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


def score(model: Model, batches: Iterable[FileRows]) -> Score | None:
    """All the measures, or None if there are no rows."""
    predictor = Predictor(model)
    parts = [(predictor.raw_scores(rows.X), rows.y) for rows in batches]
    if not parts:
        return None
    raw_scores, y = map(np.concatenate, zip(*parts, strict=True))
    return model.link.measure(y, raw_scores, answer_names(model))


def brief_score(model: Model, rows: FileRows) -> Score:
    """Only what `headline` shows, which needs no sorting."""
    choices = model.link.choices(Predictor(model).raw_scores(rows.X))
    return (metrics.counts if model.link.task.has_classes else metrics.regression)(rows.y, choices)


def _figure(value: float | None, form: str = ".4f") -> str:
    return "-" if value is None else format(value, form)


def headline(score: Score) -> str:
    if "r2" in score:
        return f"R² {_figure(score['r2'])}, RMSE {score['rmse']:.6g}"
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
            *(_figure(entry[key]) for key in ("precision", "recall", "f1", "auc")),
            f"{entry['support']:,}",
        ]
        for entry in score["classes"]
    ]
    return aligned(
        [["class" if "confusion" in score else "label", "precision", "recall", "F1", "AUC", "support"], *rows], "<>"
    )


def score_text(score: Score, source: str) -> str:
    form = ".6g" if "r2" in score else ".4f"
    others = ", ".join(f"{name} {_figure(score[key], form)}" for key, name in _NAMES.items() if key in score)
    strictness = " (a row is right if all its labels are)" * ("hamming_loss" in score)
    parts = [f"On {counted(score['rows'], 'row')} {source}: {headline(score)}{strictness}\n  {others}"]
    parts += [table(score) for key, table in (("confusion", _confusion), ("classes", _classes)) if key in score]
    return "\n\n".join(parts)
