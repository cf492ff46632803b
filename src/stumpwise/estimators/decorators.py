"""Two decorators for the estimators.

`available_if` gives an estimator a method only where it can work, so that `hasattr` tells the truth.
`complete_docstring` writes the parts of a docstring that follow from the table of parameters and the algorithms.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, TypeVar, cast

from stumpwise import algorithms
from stumpwise.inspection import formatting
from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.parameters import PARAMETERS, Parameter

# Methods that only some estimators have.

Function = TypeVar("Function", bound=Callable[..., Any])
AvailabilityCheck = Callable[[Any], object]  # raises a ValueError that says why an estimator lacks the method


class Unavailable(AttributeError, ValueError):
    """An AttributeError for `hasattr`, and a ValueError as a refusal at the call would be."""


class _ConditionalMethod:
    """A descriptor that runs the checks whenever the method is looked up on an estimator."""

    def __init__(self, method: Callable[..., Any], checks: tuple[AvailabilityCheck, ...]) -> None:
        self._method, self._checks = method, checks
        functools.update_wrapper(self, method)  # type: ignore[arg-type]

    def __get__(self, estimator: Any, owner: type) -> Callable[..., Any]:
        if estimator is None:  # the class always has it, for `help` and the documentation
            return self._method
        try:
            for check in self._checks:
                check(estimator)
        except ValueError as refusal:
            raise Unavailable(f"this {owner.__name__} has no {self._method.__name__}: {refusal}") from None
        return MethodType(self._method, estimator)


def available_if(*checks: AvailabilityCheck) -> Callable[[Function], Function]:
    """Like scikit-learn's, but the error says why the method is absent."""

    def decorate(method: Function) -> Function:
        return cast(Function, _ConditionalMethod(method, checks))

    return decorate


def once_fitted(check: Callable[[Model], object]) -> AvailabilityCheck:
    """A check of the model. Before a fit it passes, so that the method is there to say that there is no model yet."""
    return lambda estimator: estimator.__sklearn_is_fitted__() and check(estimator.model_)


def built_in_trees(wanted: str) -> AvailabilityCheck:
    """`wanted` names what the method gives, for the refusal."""
    return once_fitted(lambda model: formatting.check_built_in(model, wanted))


def has_classes(estimator: Any) -> None:
    if not estimator._task.has_classes:
        raise ValueError("that is about classes. For regression, look at the residuals, hardest_rows or the report")


def has_rounds(estimator: Any) -> None:
    if "n_estimators" not in estimator.get_params(deep=False):
        raise ValueError("it is a sum of terms, and has no rounds to replay. Read it with terms and plot_terms")


# Docstrings.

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


def complete_docstring(estimator: Documented) -> Documented:
    """Fill in {parameters}, for the constructor's undescribed arguments that are in the table, and {attributes}."""
    task: Task = estimator._task  # type: ignore[attr-defined]
    arguments = inspect.signature(estimator).parameters.values()
    text = inspect.cleandoc(estimator.__doc__ or "")
    wanted = [one for one in arguments if one.name in PARAMETERS and f"\n{one.name} : " not in text]
    text = text.replace("{parameters}", "\n".join(parameter_entry(one.name, one.default, task) for one in wanted))
    estimator.__doc__ = text.replace("{attributes}", (_CLASSES if task.has_classes else "") + _ATTRIBUTES)
    return estimator


def parameter_entry(name: str, default: object, task: Task) -> str:
    """One parameter's entry in a numpydoc docstring."""
    parameter = PARAMETERS[name]
    shown_type, lines = _type_in_words(parameter), textwrap.wrap(parameter.meaning, 84)
    if name == "algorithm":
        kinds = algorithms.for_task(task)
        shown_type = _set_of(kind.name for kind in kinds)
        lines.append("")
        lines += [textwrap.fill(f"- {kind.name!r}: {kind.summary}", 84, subsequent_indent="  ") for kind in kinds]
    return f"{name} : {shown_type}, default={default!r}\n" + textwrap.indent("\n".join(lines), "    ")


def _type_in_words(parameter: Parameter) -> str:
    """Such as "float or {'sqrt', 'log2'}"."""
    if parameter.shown_type:
        return parameter.shown_type
    kinds = [check.kind.__name__ for check in parameter.checks if check.kind not in (str, type(None))]
    words = [word for check in parameter.checks for word in check.options if isinstance(word, str)]
    if words:
        kinds.append(_set_of(words))
    return " or ".join(dict.fromkeys(kinds))


def _set_of(words: Iterable[str]) -> str:
    return "{" + ", ".join(map(repr, words)) + "}"
