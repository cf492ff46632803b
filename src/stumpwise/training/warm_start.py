"""Going on from a finished model: Python's `warm_start`, `--continue` and `--mend`, on one machine or a cluster."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stumpwise.additive import Options
from stumpwise.additive.blending import for_later_trees
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.continuing import why_unprotected
from stumpwise.boosting.problem import Problem
from stumpwise.core.checks import Mention, ParameterError, PythonOnly, conflict
from stumpwise.core.model import Model

MORE_ROUNDS = 50
_WARM_START = Mention("warm_start")


class UnrepresentativeRows(ParameterError):
    """New rounds answer to the new rows alone, and these do not stand for the old ones."""


def starting_model(model: Model) -> Model:
    """The model as one that trees can join. An additive one becomes a blend that has no trees yet."""
    if model.card:
        raise conflict(_WARM_START, "a scorecard", "it holds only points, so fit it anew")
    if model.method != "additive":
        return model
    options, n_classes = replace(Options.of(model), threshold=model.link.threshold), len(model.link.classes)
    if options.directions(model.schema, n_classes).any():
        raise conflict(_WARM_START, "a monotonic model", "trees would not keep to its directions, so fit it anew")
    settings = replace(options.settings(), additive_share=1.0, **for_later_trees(n_classes))
    return replace(model, method="boosting", parameters=settings.saved())


def inherited_settings(previous: Model, given: Mapping[str, Any]) -> Settings:
    """The model's own, as its loaded estimator shows them, except for those `given` and where it was trained."""
    fresh = {"n_estimators": previous.n_rounds + MORE_ROUNDS, "n_jobs": None, "device": "cpu", "warm_start": False}
    settings = replace(Settings.of(previous), **{**fresh, **given})
    if settings.n_estimators <= previous.n_rounds:
        reason = f" counts all rounds, and the model already has {previous.n_rounds:,}"
        raise ParameterError(Mention("n_estimators"), reason)
    return settings


def check_rows(settings: Settings, problem: Problem, previous: Model) -> None:
    """Refuse rows on which more rounds would make the model forget the others."""
    if reason := why_unprotected(settings, problem, previous):
        advice = (
            " Give the old rows together with the new, or to correct a few cases, call mend(X, y, X_old=..., y_old=...)"
        )
        raise UnrepresentativeRows(_WARM_START, f" would damage the model on other rows: {reason}.", PythonOnly(advice))
