"""Opening a saved model as an estimator, and letting old pickles find the classes that they name."""

import os
import sys
from types import ModuleType, SimpleNamespace

from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from stumpwise.additive.settings import AdditiveSettings, CardSettings
from stumpwise.data.categories import Matcher
from stumpwise.data.schema import Schema
from stumpwise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.estimators.adaboost_cv import AdaBoostClassifierCV, AdaBoostRegressorCV
from stumpwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
from stumpwise.estimators.custom_learner import OwnWeakLearner
from stumpwise.estimators.scorecard import ScorecardClassifier
from stumpwise.export.model_file import load_error
from stumpwise.io.model_files import load_model_or_card
from stumpwise.models import tasks
from stumpwise.models.model import Link, Model, Votes
from stumpwise.parameters import restored_parameters
from stumpwise.tree.forest import Forest


def load(
    path: str | os.PathLike[str],
) -> AdaBoostClassifier | AdaBoostRegressor | AdditiveClassifier | AdditiveRegressor | ScorecardClassifier:
    """Open a model that `save` or `stumpwise fit` wrote.

    The file is checked, and nothing in it is run.

    Parameters
    ----------
    path : str or path-like
        The model's file, or a scorecard's CSV file or workbook.

    Returns
    -------
    estimator
        A fitted `AdaBoostClassifier`, `AdaBoostRegressor`, `AdditiveClassifier`, `AdditiveRegressor` or
        `ScorecardClassifier`.

    Examples
    --------
    >>> import stumpwise
    >>> stumpwise.AdaBoostClassifier().fit([[0], [1]], ["no", "yes"]).save("model.json")
    >>> stumpwise.load("model.json").predict([[1]]).tolist()
    ['yes']
    """
    model = load_model_or_card(path)
    try:
        is_additive = model.method in ("additive", "card")
        estimator = _additive_estimator(model) if is_additive else _boosting_estimator(model)
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError) as error:
        raise load_error(path, f"its parameters are damaged ({error})") from None
    if model.link.threshold is not None and not model.card:  # it may have been chosen after the fit
        estimator.set_params(threshold=model.link.threshold)
    return estimator._set_model(model)


def _additive_estimator(model: Model) -> AdditiveClassifier | AdditiveRegressor | ScorecardClassifier:
    """An unfitted one with the model's parameters."""
    if model.card:
        return ScorecardClassifier(**CardSettings.of(model).parameters())
    kind = AdditiveClassifier if model.link.task.has_classes else AdditiveRegressor
    return kind(**AdditiveSettings.of(model).parameters())


def _boosting_estimator(model: Model) -> AdaBoostClassifier | AdaBoostRegressor:
    """An unfitted one with the model's parameters. A search's model gets the plain estimator, with what it chose."""
    regression, parameters = not model.link.task.has_classes, restored_parameters(model.parameters)
    if parameters.get("estimator") is not None:
        tree = DecisionTreeRegressor() if regression else DecisionTreeClassifier()
        # Another version of scikit-learn may have had other parameters; those were at their defaults.
        known = parameters["estimator"].keys() & tree.get_params().keys()
        parameters["estimator"] = tree.set_params(**{name: parameters["estimator"][name] for name in known})
    estimator = AdaBoostRegressor(**parameters) if regression else AdaBoostClassifier(**parameters)
    estimator._resolve_estimator(estimator._stated_settings())  # raises if the parameters are not valid
    return estimator


def register_old_modules() -> None:
    """Put stand-ins into `sys.modules` for the modules that earlier releases had, with the classes that pickles name.

    A pickle finds a class by the module that it was in when the pickle was made. The estimator's class comes first,
    and looking for it imports `stumpwise.estimators`, which calls this in time for the rest.
    """
    searched: dict[str, object] = {
        "AdaBoostClassifierCV": AdaBoostClassifierCV,
        "AdaBoostRegressorCV": AdaBoostRegressorCV,
    }
    old_modules: dict[str, dict[str, object]] = {
        # Format 1's model is only read for its attributes, by `persistence._model_of_early_pickle`.
        "model": {"Model": SimpleNamespace, "Head": SimpleNamespace, "Forest": Forest},
        "features": {"Schema": Schema},
        "core.model": {"Model": Model, "Link": Link, "Votes": Votes},
        "core.schema": {"Schema": Schema},
        "core.categories": {"Matcher": Matcher},
        "core.tasks.classification": {"CLASSIFICATION": tasks.CLASSIFICATION},
        "core.tasks.multilabel": {"MULTILABEL": tasks.MULTILABEL},
        "core.tasks.regression": {"REGRESSION": tasks.REGRESSION},
        "estimators.classifier": {"AdaBoostClassifier": AdaBoostClassifier},
        "estimators.regressor": {"AdaBoostRegressor": AdaBoostRegressor},
        "estimators.tuned": searched,
        "estimators.cv": searched,
        "estimators.own_learner": {"OwnWeakLearner": OwnWeakLearner},
    }
    for name, contents in old_modules.items():
        module = sys.modules[f"stumpwise.{name}"] = ModuleType(f"stumpwise.{name}")
        vars(module).update(contents)
