"""The estimators' parameters as options of the same names. Each is None unless the user sets it."""

import contextlib
import functools
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields

import click

from stumpwise import algorithms
from stumpwise.cli.options import Command, class_values, options
from stumpwise.core.checks import Mention, ParameterError, PythonOnly
from stumpwise.core.parameters import PARAMETERS, Parameter

# With one of these the user describes a particular run, so its settings are not searched for.
PARTICULAR = ("algorithm", "criterion", "target_error")
_OTHER_FLAGS = {"warm_start": "--continue", "monotonic_cst": "--monotonic"}


def _number_or_word(text: str) -> int | float | str:
    with contextlib.suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)
    return text


def _class_weights(text: str) -> str | dict[str, float]:
    return text if text == "balanced" else class_values(text)


def flag(name: str) -> str:
    return _OTHER_FLAGS.get(name) or "--" + name.replace("_", "-")


def _option(name: str, parameter: Parameter) -> Callable[[Command], Command]:
    """Its type follows from the kinds of value that the parameter takes."""
    kinds = {check.kind for check in parameter.checks} - {type(None)}
    words = [word for check in parameter.checks for word in check.options if isinstance(word, str)]
    words = list(algorithms.REGISTRY) if name == "algorithm" else words
    meaning = parameter.meaning.split(". ")[0].removesuffix(".").replace("`", "") + "."
    option = functools.partial(click.option, default=None, help=f"{meaning} ({', '.join(words)})" if words else meaning)
    if bool in kinds:
        return option(f"{flag(name)}/{flag('no_' + name)}", help=meaning)
    if dict in kinds:
        return option(flag(name), type=_class_weights, metavar="LIST", help=f"{meaning} (balanced, or as yes=5,no=1)")
    if kinds <= {str}:
        return option(flag(name), type=click.Choice(words, case_sensitive=False), metavar="NAME")
    kind = kinds.pop() if len(kinds) == 1 else _number_or_word
    return option(flag(name), type=kind, metavar="X" if kind is float else "N")


NAMES = tuple(name for name, parameter in PARAMETERS.items() if parameter.option)
parameter_options = options(*(_option(name, PARAMETERS[name]) for name in NAMES))


def _typed(name: str, value: object) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if isinstance(value, dict):
        value = ",".join(f"{label}={weight}" for label, weight in value.items())
    return f"{flag(name)} {shlex.quote(str(value))}"


def as_options(parameters: Mapping[str, object]) -> str:
    """Parameters as they would be typed."""
    return " ".join(_typed(name, value) for name, value in parameters.items() if value is not None)


def _spelled(part: str | Mention) -> str:
    if isinstance(part, Mention):
        return flag(part.name) if part.value is ... else _typed(*part)
    return "" if isinstance(part, PythonOnly) else part


@contextlib.contextmanager
def in_option_words() -> Iterator[None]:
    """Refusals of settings come out naming options: `--max-depth 2` for `max_depth=2`."""
    try:
        yield
    except ParameterError as error:
        raise ValueError("".join(map(_spelled, error.parts))) from None


SHARED_PARAMETERS = ("max_bins", "n_jobs", "threshold")  # of boosting's, those that apply
CARD_PARAMETERS = ("max_lines", "min_bin_size", "base_score", "odds", "points_to_double")

additive_options = options(
    click.option("--additive", is_flag=True, help="Fit a curve for each column, and tables for a few pairs."),
    click.option(
        "--monotonic",
        "--monotonic-cst",
        multiple=True,
        metavar="LIST",
        help="As debt=up,age=down: the way that the prediction, or on a card the risk, must go with a column.",
    ),
    click.option("--interactions", multiple=True, metavar="N|LIST", help="How many pairs, or which, as age:income."),
    click.option("--card", metavar="FILE", help="Fit a points scorecard, and write it here as CSV."),
    click.option("--bad", metavar="CLASS", help="The class that loses points on the card."),
    click.option(
        "--max-lines", type=click.IntRange(3), metavar="N", help="The card's most bins in all; by default 50."
    ),
    click.option(
        "--min-bin-size", type=click.FloatRange(0, 0.5), metavar="X", help="A bin's least share; by default 0.01."
    ),
    click.option("--base-score", type=int, metavar="N", help="The total at --odds; by default 600."),
    click.option("--odds", type=float, metavar="X", help="Good rows to each bad one at --base-score; by default 50."),
    click.option("--points-to-double", type=int, metavar="N", help="The points that double the odds; by default 20."),
)


@dataclass(frozen=True)
class AdditiveChoices:
    """The options of the same names."""

    additive: bool = False
    monotonic: tuple[str, ...] = ()
    interactions: tuple[str, ...] = ()
    card: str | None = None
    bad: str | None = None
    max_lines: int | None = None
    min_bin_size: float | None = None
    base_score: int | None = None
    odds: float | None = None
    points_to_double: int | None = None

    @property
    def option(self) -> str | None:
        """The one that asks for an additive model, if one does."""
        return "--card" if self.card else "--additive" if self.additive else None

    def given(self, *names: str) -> dict[str, object]:
        return {name: value for name in names if (value := getattr(self, name)) is not None and value != ()}


ADDITIVE_NAMES = tuple(entry.name for entry in fields(AdditiveChoices))
