"""A model's scores as text, for `fit` and `evaluate`. `Measures` is the plain data that --json prints."""

import math
from collections.abc import Mapping
from typing import Any

from stumpwise.cli.model_rows import label_spellings
from stumpwise.inspection.formatting import align_table, count_of, join_names, printable
from stumpwise.io.targets import values_by_class
from stumpwise.models.metrics import deviance_name
from stumpwise.models.model import Model
from stumpwise.training.evaluation import Measures

_WIDEST_CONFUSION = 30  # classes
_FEWEST_FOR_TENTHS = 100  # rows; the mean of under ten would be mostly noise, and would nearly quote their targets
_MEASURE_NAMES = {  # those that follow the headline, in this order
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
_SPREAD_COLUMNS = {  # each one's heading and format
    "accuracy": ("accuracy", ".2%"),
    "baseline_accuracy": ("baseline", ".2%"),
    "auc": ("AUC", ".4f"),
    "log_loss": ("log loss", ".4f"),
    "f1": ("F1", ".4f"),
    "cost": ("cost", ".4g"),
    "r2": ("R²", ".4f"),
    "rmse": ("RMSE", ".6g"),
    "baseline_rmse": ("baseline", ".6g"),
    "deviance": ("deviance", ".6g"),
    "baseline_deviance": ("baseline", ".6g"),
}


def class_costs(given: Mapping[str, float] | None, model: Model) -> tuple[float, ...]:
    """The cost of a mistake on each class: that of --cost, or 1 if it is not named. Without --cost, the model's."""
    if not given:
        return model.costs
    if not model.link.task.one_class_each:
        raise ValueError(f"--cost needs one class for each row, and this is {model.link.task.name}")
    if not all(0 < cost < math.inf for cost in given.values()):
        raise ValueError("--cost takes numbers above 0")
    costs = values_by_class(given, model.link.classes, "--cost")
    return tuple(costs.get(label, 1.0) for label in model.link.classes.tolist())


def headline(score: Measures) -> str:
    if _is_regression(score):
        return f"R² {_figure(score['r2'])}, RMSE {score['rmse']:.6g}{_deviance_text(score, score)}"
    if "gini" in score:
        return f"Gini {_figure(score['gini'])}, KS {_figure(score['ks'])}"
    return f"{score['right']:,} right, {score['wrong']:,} wrong, accuracy {score['accuracy']:.2%}"


def overall_text(score: Measures, source: str) -> str:
    """The headline, the baseline and the other measures. `source` says where the rows came from."""
    strictness = " (a row is right if all its labels are)" if "hamming_loss" in score else ""
    lines = [
        f"On {count_of(score['rows'], 'row')} {source}: {headline(score)}{strictness}",
        _approvals_text(score) if "gini" in score else f"baseline: {_baseline_text(score)}",
    ]
    if "cost" in score:
        lines.append(_cost_text(score))
    if "rarer_class" in score:
        lines.append(_rarer_class_text(score["rarer_class"]))
    lines.append(", ".join(f"{name} {_measure(score, key)}" for key, name in _MEASURE_NAMES.items() if key in score))
    return "\n  ".join(lines)


def score_tables(score: Measures) -> list[str]:
    """The confusion matrix and the measures of each class or label, or for regression the tenths."""
    tables = []
    if len(score.get("tenths", ())) > 1 and score["rows"] >= _FEWEST_FOR_TENTHS:
        tables.append(_tenths_table(score))
    if "confusion" in score:
        tables.append(_confusion_table(score))
    if "classes" in score:
        tables.append(_per_class_table(score))
    return tables


def threshold_text(model: Model) -> str:
    """The model's threshold as a sentence, or nothing if it has none."""
    if (threshold := model.link.threshold) is None:
        return ""
    if card := model.card:
        return (
            f"It answers {printable(label_spellings(model)[1 - card.bad])} from the cut-off of {card.cutoff} points up."
        )
    return (
        f"It answers {printable(label_spellings(model)[1])} where the probability of that is {threshold:.10g} or more."
    )


def spread_text(spread: Mapping[str, Any]) -> str:
    """A table of the scores by fold, period or part, from `training.evaluation.measure_spread`."""
    keys = list(spread["mean"])

    def cells(measures: Measures) -> list[str]:
        return [_figure(measures[key], _SPREAD_COLUMNS[key][1]) for key in keys]

    rows = [["", "rows", *(_SPREAD_COLUMNS[key][0] for key in keys)]]
    rows += [[part["part"], f"{part['rows']:,}", *cells(part)] for part in spread["parts"]]
    rows += [["mean", "", *cells(spread["mean"])], ["standard deviation", "", *cells(spread["std"])]]
    return align_table(rows, "<>")


def comparison_text(before: Measures, now: Measures) -> str:
    """The scores before and after --continue.

    AUC and log loss are shown because more rounds can leave the accuracy as it was and yet spoil the probabilities.
    """
    keys = ("mae",) if _is_regression(now) else ("auc", "log_loss")
    pairs = [f"{_MEASURE_NAMES[key]} {_measure(before, key)} (now {_measure(now, key)})" for key in keys]
    return f"The earlier model, on the same rows: {headline(before)}\n  {', '.join(pairs)}"


def _is_regression(score: Measures) -> bool:
    return "r2" in score


def _figure(value: float | None, form: str = ".4f") -> str:
    """A measure is None where it is undefined, as the precision of a class that is never predicted is."""
    return "-" if value is None else format(value, form)


def _measure(score: Measures, key: str) -> str:
    """Errors of regression are in the target's unit, so they get significant digits instead of decimal places."""
    return _figure(score[key], ".6g" if _is_regression(score) else ".4f")


def _approvals_text(score: Measures) -> str:
    approved = (
        f"{score['approval_rate']:.1%} approved, of which {_figure(score['bad_rate_of_approved'], '.2%')} are bad"
    )
    unweighted = " (counting each row once, though training had weights)" if score["trained_with_weights"] else ""
    return f"{approved}, against {score['bad_rate']:.2%} of all{unweighted}"


def _baseline_text(score: Measures) -> str:
    """The score of the one constant prediction that suits these rows best."""
    baseline = score["baseline"]
    if _is_regression(score):
        measures = f"R² 0, RMSE {baseline['rmse']:.6g}{_deviance_text(score, baseline)}"
        return f"always answering the mean, {baseline['answer']:.6g}, gives {measures}"
    measures = f"accuracy {baseline['accuracy']:.2%}, log loss {baseline['log_loss']:.4f}"
    return f"always answering {printable(baseline['answer'])} gives {measures}"


def _deviance_text(score: Measures, of: Measures) -> str:
    """The deviance `of` the model or of the baseline, if the model has a log link."""
    if "deviance" not in score:
        return ""
    return f", {deviance_name(score['power'])} {_figure(of['deviance'], '.6g')}"


def _tenths_table(score: Measures) -> str:
    """The mean target against the mean prediction, from the lowest predictions to the highest."""
    whole = {"rows": score["rows"], "predicted": score["mean_prediction"], "actual": score["baseline"]["answer"]}
    rows = [["tenth, by prediction", "rows", "predicted", "actual"]]
    for name, group in (*enumerate(score["tenths"], 1), ("all", whole)):
        rows.append([str(name), f"{group['rows']:,}", f"{group['predicted']:.6g}", f"{group['actual']:.6g}"])
    return align_table(rows, "<>")


def _cost_text(score: Measures) -> str:
    costs = join_names([f"{cost:g} on {printable(label)}" for label, cost in score["costs"].items()], 4)
    others = [f"{score['baseline']['cost']:.4g} for always answering {printable(score['baseline']['cheapest'])}"]
    if score["cost_without_threshold"] != score["cost"]:
        others.insert(0, f"{score['cost_without_threshold']:.4g} without the threshold")
    return f"cost {score['cost']:.4g} a row, against {' and '.join(others)} (a mistake costs {costs})"


def _rarer_class_text(entry: Measures) -> str:
    precision, recall, f1 = (_figure(entry[key]) for key in ("precision", "recall", "f1"))
    return f"for the rarer class, {printable(entry['label'])}: precision {precision}, recall {recall}, F1 {f1}"


def _confusion_table(score: Measures) -> str:
    labels = [printable(entry["label"]) for entry in score["classes"]]
    if len(labels) > _WIDEST_CONFUSION:
        return f"The confusion matrix of {len(labels):,} classes is too wide to show; --json has it."
    rows = [[label, *map(str, counts)] for label, counts in zip(labels, score["confusion"], strict=True)]
    return align_table([["true \\ predicted", *labels], *rows], "<>")


def _per_class_table(score: Measures) -> str:
    rows = [["class" if "confusion" in score else "label", "precision", "recall", "F1", "AUC", "support"]]
    for entry in score["classes"]:
        figures = [_figure(entry[key]) for key in ("precision", "recall", "f1", "auc")]
        rows.append([printable(entry["label"]), *figures, f"{entry['support']:,}"])
    return align_table(rows, "<>")
