"""The kinds of value that a parameter may take, and the error that refuses one."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple


class Check(NamedTuple):
    accepts: Callable[[Any], bool]
    words: str  # for an error message
    kind: type
    options: tuple[Any, ...] = ()


def whole(low: float, high: float = math.inf, words: str = "") -> Check:
    def accepts(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high

    return Check(accepts, words or f"a whole number from {low} " + ("up" if high == math.inf else f"to {high}"), int)


def number(within: Callable[[Any], bool], words: str) -> Check:
    return Check(lambda value: isinstance(value, Real) and not isinstance(value, bool) and within(value), words, float)


def among(*options: Any) -> Check:
    def accepts(value: Any) -> bool:
        # NumPy's truth values are known by name, so that `stumpwise --help` need not import it.
        return (value is None or isinstance(value, str) or type(value).__name__ == "bool") and value in options

    return Check(accepts, " or ".join(map(repr, options)), type(options[0]), options)


class Mention(NamedTuple):
    """A parameter in a message, with its value if that matters."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class PythonOnly(str):
    """Words in a message that would mean nothing at a command line."""


class ParameterError(ValueError):
    """Its message is its `parts` in a row. They are kept apart so that the command line can spell them as options."""

    def __init__(self, *parts: str | Mention) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts


def conflict(first: str | Mention, second: str | Mention, *reason: str | Mention) -> ParameterError:
    return ParameterError(first, " cannot be used with ", second, ": ", *reason)


NONE = among(None)
FLAG = among(True, False)
DICT = Check(lambda value: isinstance(value, dict), "a dict", dict)
SHARE = number(lambda x: 0 < x <= 1, "a fraction above 0 and up to 1")
FRACTION = number(lambda x: 0 < x < 1, "a fraction between 0 and 1")
