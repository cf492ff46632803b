"""Opening a saved model as an estimator."""

import os

from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from stumpwise import additive
from stumpwise.cards.options import CardOptions
from stumpwise.core.model import Model
from stumpwise.core.saved_parameters import restored_parameters
from stumpwise.estimators.additive import AdditiveClassifier, AdditiveRegressor
from stumpwise.estimators.classifier import AdaBoostClassifier
from stumpwise.estimators.regressor import AdaBoostRegressor
from stumpwise.estimators.scorecard import ScorecardClassifier
from stumpwise.export.model_file import unloadable
from stumpwise.io.cards.files import load_model_or_card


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
        estimator = _additive(model) if model.method in ("additive", "card") else _boosted(model)
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError) as error:
        raise unloadable(path, f"its parameters are damaged ({error})") from None
    if (threshold := model.link.threshold) is not None:  # it may have been chosen after the fit
        estimator.set_params(threshold=threshold)
    return estimator._adopt(model)


def _additive(model: Model) -> AdditiveClassifier | AdditiveRegressor | ScorecardClassifier:
    if model.card:
        return ScorecardClassifier(**CardOptions.of(model).parameters())
    kind = AdditiveClassifier if model.link.task.has_classes else AdditiveRegressor
    return kind(**additive.Options.of(model).parameters())


def _boosted(model: Model) -> AdaBoostClassifier | AdaBoostRegressor:
    regression, parameters = not model.link.task.has_classes, restored_parameters(model.parameters)
    if parameters.get("estimator") is not None:
        tree = (DecisionTreeRegressor if regression else DecisionTreeClassifier)()
        # Another version of scikit-learn may have had other parameters; those were at their defaults.
        known = parameters["estimator"].keys() & tree.get_params().keys()
        parameters["estimator"] = tree.set_params(**{name: parameters["estimator"][name] for name in known})
    estimator = AdaBoostRegressor(**parameters) if regression else AdaBoostClassifier(**parameters)
    estimator._with_estimator(estimator._stated_settings())
    return estimator
