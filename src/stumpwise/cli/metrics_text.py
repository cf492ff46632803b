"""A model's measures, their spread and its costs, as text."""

import math
from collections.abc import Mapping
from typing import Any

from stumpwise.cli.tables import answer_names
from stumpwise.inspection.formatting import aligned, counted, listing, plain
from stumpwise.io.targets import by_class
from stumpwise.models.model import Model
from stumpwise.training.evaluation import Score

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
_SPREAD = {  # each one's heading and format
    "accuracy": ("accuracy", ".2%"),
    "baseline_accuracy": ("baseline", ".2%"),
    "auc": ("AUC", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "f1": ("F1", ".4f"),
    "cost": ("cost", ".4g"),
    "r2": ("R²", ".4f"),
    "rmse": ("RMSE", ".6g"),
    "baseline_rmse": ("baseline", ".6g"),
}


def stated_costs(given: Mapping[str, float] | None, model: Model) -> tuple[float, ...]:
    """A mistake on a row of a class that is not named costs 1. With none given, they are the model's."""
    if not given:
        return model.costs
    if not model.link.task.one_class_each:
        raise ValueError(f"--cost needs one class for each row, and this is {model.link.task.name}")
    if not all(0 < cost < math.inf for cost in given.values()):
        raise ValueError("--cost takes numbers above 0")
    costs = by_class(given, model.link.classes, "--cost")
    return tuple(costs.get(label, 1.0) for label in model.link.classes.tolist())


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
    strictness = " (a row is right if all its labels are)" if "hamming_loss" in score else ""
    first = f"On {counted(score['rows'], 'row')} {source}: {headline(score)}{strictness}"
    costs = [_cost_text(score)] if "cost" in score else []
    finding = [_finding(score["rarer_class"])] if "rarer_class" in score else []
    return "\n  ".join([first, f"baseline: {_baseline(score)}", *costs, *finding, others])


def class_tables(score: Score) -> list[str]:
    return [table(score) for key, table in (("confusion", _confusion), ("classes", _classes)) if key in score]


def _cost_text(score: Mapping[str, Any]) -> str:
    costs = listing([f"{cost:g} on {plain(label)}" for label, cost in score["costs"].items()], 4)
    others = [f"{score['baseline']['cost']:.4g} for always answering {plain(score['baseline']['cheapest'])}"]
    if score["cost_without_threshold"] != score["cost"]:
        others.insert(0, f"{score['cost_without_threshold']:.4g} without the threshold")
    return f"cost {score['cost']:.4g} a row, against {' and '.join(others)} (a mistake costs {costs})"


def threshold_text(model: Model) -> str:
    """Empty if it has none."""
    if (threshold := model.link.threshold) is None:
        return ""
    return f"It answers {plain(answer_names(model)[1])} where the probability of that is {threshold:.10g} or more."


def spread_text(found: Mapping[str, Any]) -> str:
    def cells(measures: Score) -> list[str]:
        return [figure(measures[key], _SPREAD[key][1]) for key in found["mean"]]

    rows = [["", "rows", *(_SPREAD[key][0] for key in found["mean"])]]
    rows += [[part["part"], f"{part['rows']:,}", *cells(part)] for part in found["parts"]]
    rows += [["mean", "", *cells(found["mean"])], ["standard deviation", "", *cells(found["std"])]]
    return aligned(rows, "<>")


def comparison_text(before: Score, now: Score) -> str:
    """More rounds can leave the accuracy as it was and yet spoil the probabilities."""
    line = f"The earlier model, on the same rows: {headline(before)}"
    keys = ("mae",) if "r2" in now else ("auc", "log_loss")
    form = ".6g" if "r2" in now else ".4f"
    pairs = [f"{_NAMES[key]} {figure(before[key], form)} (now {figure(now[key], form)})" for key in keys]
    return f"{line}\n  {', '.join(pairs)}"
