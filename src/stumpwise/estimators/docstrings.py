"""The parts of the estimators' docstrings that follow from the table of parameters and the registry of algorithms."""

import inspect
import textwrap
from typing import TypeVar

from stumpwise import algorithms
from stumpwise.core.parameters import PARAMETERS, Parameter
from stumpwise.core.tasks import Task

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
