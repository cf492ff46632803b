"""Methods that an estimator has only where they can work, so that `hasattr` tells the truth.

It is scikit-learn's `available_if`, but the error says why, and is a ValueError too, as a refusal at the call would be.
Before a fit, a method that depends on the model is there, and says that there is none yet.
"""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

from stumpwise.core.model import Model
from stumpwise.inspection import formatting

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
