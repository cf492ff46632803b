"""The parts of the estimators' docstrings that follow from the table of parameters and the registry of algorithms."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

from stumpwise import algorithms
from stumpwise.inspection import formatting
from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.parameters import PARAMETERS, Parameter

# MERGED estimators.availability: Methods that an estimator has only where they can work, so that `hasattr` tells the
# truth.
#
# It is scikit-learn's `available_if`, but the error says why, and is a ValueError too, as a refusal at the call would
# be. Before a fit, a method that depends on the model is there, and says that there is none yet.


Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[[Any], object]  # raises a ValueError if the estimator cannot


class Unavailable(AttributeError, ValueError):
    pass


class _Conditional:
    def __init__(self, method: Callable[..., Any], checks: tuple[Check, ...]) -> None:
        self._method, self._checks = method, checks
        functools.update_wrapper(self, method)  # type: ignore[arg-type]

    def __get__(self, estimator: Any, owner: type) -> Callable[..., Any]:
        if estimator is None:
            return self._method
        try:
            for check in self._checks:
                check(estimator)
        except ValueError as refusal:
            raise Unavailable(f"this {owner.__name__} has no {self._method.__name__}: {refusal}") from None
        return MethodType(self._method, estimator)


def available_if(*checks: Check) -> Callable[[Function], Function]:
    def decorate(method: Function) -> Function:
        return cast(Function, _Conditional(method, checks))

    return decorate


def once_fitted(check: Callable[[Model], object]) -> Check:
    return lambda estimator: estimator.__sklearn_is_fitted__() and check(estimator.model_)


def built_in_trees(wanted: str) -> Check:
    return once_fitted(lambda model: formatting.check_built_in(model, wanted))


def has_classes(estimator: Any) -> None:
    if not estimator._task.has_classes:
        raise ValueError("that is about classes. For regression, look at the residuals, hardest_rows or the report")


def has_rounds(estimator: Any) -> None:
    if "n_estimators" not in estimator.get_params(deep=False):
        raise ValueError("it is a sum of terms, and has no rounds to replay. Read it with terms and plot_terms")


# MERGED estimators.docstrings: The parts of the estimators' docstrings that follow from the table of parameters and the
# registry of algorithms.


Documented = TypeVar("Documented", bound=type)

_CLASSES = """\
classes_ : ndarray of shape (n_classes,)
    The labels, in order; for many labels, their positions.
n_classes_ : int
    How many they are.
"""
_ATTRIBUTES = """\
estimators_ : sequence
    Each round's learner, or a list of them where a round has one for each class.
estimator_weights_ : ndarray of shape (n_estimators,)
    Each round's weight, padded with zeros.
estimator_errors_ : ndarray of shape (n_estimators,)
    Each round's weighted error, padded with ones.
feature_importances_ : ndarray of shape (n_features_in_,)
    As in scikit-learn, though `importance` ranks the columns better. For a searched model or a
    blend, those of `importance`.
stop_reason_ : str
    Why training ended.
n_features_in_ : int
    The number of columns.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The columns' names, if they had any."""


def _type(parameter: Parameter) -> str:
    words = [repr(word) for check in parameter.checks for word in check.options if isinstance(word, str)]
    kinds = dict.fromkeys(check.kind.__name__ for check in parameter.checks if check.kind not in (str, type(None)))
    return parameter.shown_type or " or ".join([*kinds, *([f"{{{', '.join(words)}}}"] if words else [])])


def parameter_entry(name: str, default: object, task: Task) -> str:
    parameter = PARAMETERS[name]
    kind, lines = _type(parameter), textwrap.wrap(parameter.meaning, 84)
    if name == "algorithm":
        kinds = algorithms.for_task(task)
        kind = f"{{{', '.join(repr(kind.name) for kind in kinds)}}}"
        lines += ["", *(textwrap.fill(f"- {k.name!r}: {k.summary}", 84, subsequent_indent="  ") for k in kinds)]
    return f"{name} : {kind}, default={default!r}\n" + textwrap.indent("\n".join(lines), "    ")


def documented(estimator: Documented) -> Documented:
    """Fill in {parameters}, for the constructor's undescribed arguments that are in the table, and {attributes}."""
    task: Task = estimator._task  # type: ignore[attr-defined]
    arguments = inspect.signature(estimator).parameters.values()
    text = inspect.cleandoc(estimator.__doc__ or "")
    wanted = [one for one in arguments if one.name in PARAMETERS and f"\n{one.name} : " not in text]
    text = text.replace("{parameters}", "\n".join(parameter_entry(one.name, one.default, task) for one in wanted))
    estimator.__doc__ = text.replace("{attributes}", (_CLASSES if task.has_classes else "") + _ATTRIBUTES)
    return estimator
