"""How a score varies among folds, periods or groups."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from stumpwise.cli.scoring import Score, figure
from stumpwise.inspection.formatting import aligned

_COLUMNS = {  # each one's heading and format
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


def _measures(score: Score, whole: Score) -> Score:
    flat = score | {f"baseline_{key}": value for key, value in score["baseline"].items()}
    if "confusion" in score:  # one answer for all parts; each part's commonest would be known only afterwards
        supports = {entry["label"]: entry["support"] for entry in score["classes"]}
        flat["baseline_accuracy"] = supports[whole["baseline"]["answer"]] / score["rows"]
    if "rarer_class" in whole:
        flat["f1"] = next(entry["f1"] for entry in score["classes"] if entry["label"] == whole["rarer_class"]["label"])
    return {key: flat[key] for key in _COLUMNS if key in flat}


def spread(scores: Sequence[tuple[str, Score]], whole: Score) -> dict[str, Any]:
    """Each titled part's main measures, and their mean and standard deviation where they are defined."""
    parts = [{"part": title, "rows": score["rows"]} | _measures(score, whole) for title, score in scores]
    values = {key: [part[key] for part in parts if part[key] is not None] for key in _measures(whole, whole)}
    return {
        "parts": parts,
        "mean": {key: statistics.fmean(own) if own else None for key, own in values.items()},
        "std": {key: statistics.stdev(own) if len(own) > 1 else None for key, own in values.items()},
    }


def spread_text(found: Mapping[str, Any]) -> str:
    def cells(measures: Score) -> list[str]:
        return [figure(measures[key], _COLUMNS[key][1]) for key in found["mean"]]

    rows = [["", "rows", *(_COLUMNS[key][0] for key in found["mean"])]]
    rows += [[part["part"], f"{part['rows']:,}", *cells(part)] for part in found["parts"]]
    rows += [["mean", "", *cells(found["mean"])], ["standard deviation", "", *cells(found["std"])]]
    return aligned(rows, "<>")
