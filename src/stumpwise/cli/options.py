"""The options that commands share, and those that stand for the estimators' parameters.

A parameter's option is made from its entry in `stumpwise.parameters.PARAMETERS`, so its name, type and help are written
once. This module is imported for `--help`, and must stay free of NumPy.
"""

import contextlib
import difflib
import functools
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from stumpwise import algorithms
from stumpwise.parameters import PARAMETERS, Mention, Parameter, ParameterError, PythonOnly

Command = Callable[..., Any]

PARAMETER_NAMES = tuple(name for name, parameter in PARAMETERS.items() if parameter.option)
# With one of these the user describes a particular run, so there is no search unless --search asks for one.
NO_SEARCH_PARAMETERS = ("algorithm", "criterion", "target_error")
SHARED_PARAMETERS = ("max_bins", "n_jobs", "threshold")  # those of boosting that an additive model takes too
LOSS_PARAMETERS = ("loss", "algorithm", "power")  # and those by which it is given a loss
_ADDITIVE_LOSSES = ("squared_error", "poisson", "gamma", "tweedie")
CARD_PARAMETERS = ("cutoff", "max_lines", "min_bin_size", "base_score", "odds", "points_to_double")
_OTHER_FLAGS = {"warm_start": "--continue", "monotonic_cst": "--monotonic"}  # not named as in Python

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_READING: dict[str, dict[str, Any]] = {
    "--encoding": {"metavar": "NAME", "help": "The text's encoding, such as utf-8, gbk or cp1252."},
    "--separator": {"metavar": "CHAR", "help": "What divides cells: one character, 'tab' or 'space'."},
    "--header/--no-header": {"help": "Whether the table starts with a row of names."},
    "--decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark."},
    "--date-order": {"type": click.Choice(["dmy", "mdy"]), "help": "How to read 01/02/2024."},
    "--missing": {"multiple": True, "metavar": "TEXT", "help": "Another spelling of a missing value, such as -999."},
    "--sheet": {"metavar": "NAME", "help": "The sheet of a workbook; by default the first."},
}


# Options of several commands


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine several options into one decorator. Help lists them in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


model_argument = click.argument("model_path", metavar="MODEL")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
target_option = click.option(
    "--target",
    multiple=True,
    metavar="COLUMN",
    help="The column of right answers, by name or position from 1, if it is not the one that the model recorded.",
)


def reading_options(command: Command) -> Command:
    """Add --encoding, --separator and the like. The command gets them as one `reading`, a `ReadOptions`."""

    @functools.wraps(command)
    def with_read_options(**given: Any) -> Any:
        from stumpwise.io.options import ReadOptions

        stated = {name: given.pop(name) for name in ReadOptions.__dataclass_fields__}
        stated["separator"] = _SEPARATORS.get(stated["separator"], stated["separator"])
        return command(reading=ReadOptions(**stated), **given)

    return options(*(click.option(flag, default=None, **details) for flag, details in _READING.items()))(
        with_read_options
    )


def row_range(text: str) -> slice:
    """Parse A:B as people count rows: from 1, with both ends included, and either left open."""
    if not (ends := re.fullmatch(r"\s*(\d*)\s*:\s*(\d*)\s*", text)):
        raise ValueError(f"{text!r} is not a range such as 1:100, :100 or 101:")
    first = max(1, int(ends[1] or 1))
    last = int(ends[2]) if ends[2] else None
    if last is not None and last < first:
        raise ValueError(f"{text!r} ends before it starts")
    return slice(first - 1, last)


def class_values(text: str) -> dict[str, float]:
    """Parse a number for each of some classes, as in yes=5,no=1."""
    try:
        pairs = [part.rsplit("=", 1) for part in text.split(",")]
        return {label.strip(): float(value) for label, value in pairs}
    except ValueError:
        raise ValueError(f"{text!r} is not a list of classes and numbers, such as yes=5,no=1") from None


row_options = options(
    click.option("--rows", type=row_range, metavar="A:B", help="Use only these rows of DATA, from 1, both included."),
    click.option("--drop-unlabelled", is_flag=True, help="Skip rows whose target is empty."),
    click.option("--drop-unknown", is_flag=True, help="Skip test rows whose label the model never saw."),
)
cost_option = click.option(
    "--cost", type=class_values, metavar="LIST", help="As fraud=10: what a mistake on a row of a class costs; else 1."
)
keep_option = click.option(
    "--keep", multiple=True, metavar="COLUMNS", help="Columns of DATA, such as ids, to copy beside each row's result."
)


def report_options(command: Command) -> Command:
    """Add --report and --show-rows."""

    @functools.wraps(command)
    def checked(**given: Any) -> Any:
        if given["show_rows"] and not given["report"]:
            raise click.UsageError("--show-rows needs --report")
        return command(**given)

    return options(
        click.option("--report", metavar="FILE", help="Also write the full result: text, or a page if .html."),
        click.option("--show-rows", is_flag=True, help="Let the report quote single rows, such as the hardest."),
    )(checked)


# Options from a TOML file, and help in sections


def _groups_as_text(groups: object) -> str:
    if not isinstance(groups, list):
        return str(groups)
    return ",".join("|".join(map(str, group)) if isinstance(group, list) else str(group) for group in groups)


def _toml_as_text(value: object, option: click.Parameter) -> str | list[str]:
    """A TOML value as the text that one would type, so that it meets the same checks."""
    if option.name in ("bins", "special_codes") and isinstance(value, dict | list):
        if isinstance(value, dict):
            return [f"{column}={_groups_as_text(groups)}" for column, groups in value.items()]
        if not all(isinstance(item, str) for item in value):
            return [_groups_as_text(value)]
    if isinstance(value, dict):
        value = ",".join(f"{key}={entry}" for key, entry in value.items())
    if option.multiple or option.nargs == -1:
        return [str(item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, list):
        raise click.BadParameter("it takes one value, not a list", param_hint=f"{option.opts[-1]} in --config")
    return str(value)


def _read_config(ctx: click.Context, _: click.Parameter, path: str | None) -> str | None:
    """Make the file's entries the command's defaults, so that the command line overrides them.

    A key is any of an option's flags, without its dashes. Paths in the file are relative to the working folder.
    """
    if path is None:
        return None
    import tomllib

    try:
        entries = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path}: is not valid TOML: {error}") from None
    settable = [option for option in ctx.command.params if option.name != "config"]
    known = {flag.lstrip("-"): option for option in settable for flag in (*option.opts, *option.secondary_opts)}
    ctx.default_map = {}
    for key, value in entries.items():
        name = key.replace("_", "-")
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"; did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"{path}: there is no option {key!r}{advice}")
        option = known[name]
        if f"--{name}" in option.secondary_opts:  # `no_search = true` means `search = false`
            ctx.default_map[str(option.name)] = not click.BOOL(str(value), option)
        else:
            ctx.default_map[str(option.name)] = _toml_as_text(value, option)
    return path


config_option = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    callback=_read_config,
    help="Take options, and DATA, from a TOML file. The command line overrides it.",
)


class SectionedCommand(click.Command):
    """A command with too many options for one list. `sections` has each heading's flags, with spaces between."""

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        unlisted = {}  # each option's line of help, by its first flag, until a section takes it
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                unlisted[option.opts[0]] = record
        sections = {heading: [unlisted.pop(flag) for flag in flags.split()] for heading, flags in self.sections.items()}
        sections["Other options"] = list(unlisted.values())
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


# The estimators' parameters as options of the same names. Each is None unless the user sets it.


def _number_or_word(text: str) -> int | float | str:
    with contextlib.suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)
    return text


def _class_weights(text: str) -> str | dict[str, float]:
    return text if text == "balanced" else class_values(text)


def flag(name: str) -> str:
    """The option for a parameter: --max-depth for `max_depth`."""
    return _OTHER_FLAGS.get(name) or "--" + name.replace("_", "-")


def _parameter_option(name: str, parameter: Parameter) -> Callable[[Command], Command]:
    """The option's type follows from the kinds of value that the parameter takes."""
    kinds = {check.kind for check in parameter.checks} - {type(None)}
    if name == "algorithm":
        words = list(algorithms.REGISTRY)
    else:
        words = [word for check in parameter.checks for word in check.options if isinstance(word, str)]
    # The help is the first sentence of the parameter's documentation.
    meaning = parameter.meaning.split(". ")[0].removesuffix(".").replace("`", "") + "."
    if name == "loss":
        words, meaning = [*words, *_ADDITIVE_LOSSES], "AdaBoost.R2's loss, or with --additive that model's."
    option = functools.partial(click.option, default=None, help=f"{meaning} ({', '.join(words)})" if words else meaning)
    if bool in kinds:
        return option(f"{flag(name)}/{flag('no_' + name)}", help=meaning)
    if dict in kinds:
        return option(flag(name), type=_class_weights, metavar="LIST", help=f"{meaning} (balanced, or as yes=5,no=1)")
    if kinds <= {str}:
        return option(flag(name), type=click.Choice(words, case_sensitive=False), metavar="NAME")
    kind = kinds.pop() if len(kinds) == 1 else _number_or_word
    return option(flag(name), type=kind, metavar="X" if kind is float else "N")


parameter_options = options(*(_parameter_option(name, PARAMETERS[name]) for name in PARAMETER_NAMES))


def _as_option(name: str, value: object) -> str:
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if isinstance(value, dict):
        value = ",".join(f"{label}={weight}" for label, weight in value.items())
    if isinstance(value, list):
        value = ",".join(map(str, value))
    return f"{flag(name)} {shlex.quote(str(value))}"


def as_options(parameters: Mapping[str, object]) -> str:
    """Parameters as they would be typed."""
    return " ".join(_as_option(name, value) for name, value in parameters.items() if value is not None)


def _part_in_option_words(part: str | Mention) -> str:
    """One part of a `ParameterError`'s message. Advice that only holds in Python is dropped."""
    if isinstance(part, Mention):
        return flag(part.name) if part.value is ... else _as_option(*part)
    return "" if isinstance(part, PythonOnly) else part


@contextlib.contextmanager
def in_option_words() -> Iterator[None]:
    """Reword the library's errors about parameters, so that they say `--max-depth 2` for `max_depth=2`."""
    try:
        yield
    except ParameterError as error:
        raise ValueError("".join(map(_part_in_option_words, error.parts))) from None


# Options of additive models and scorecards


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
    click.option(
        "--special-codes",
        multiple=True,
        metavar="LIST",
        help="As late=96,98: numbers that measure nothing, and get lines of their own. With no name, in every column.",
    ),
    click.option("--card", metavar="FILE", help="Fit a points scorecard, and write it here as CSV."),
    click.option("--bad", metavar="CLASS", help="The class that loses points on the card."),
    click.option(
        "--bins",
        multiple=True,
        metavar="LIST",
        help="A column's own bins: edges, as age=25,35,50, or groups, as 'home=own|mortgage,rent'.",
    ),
    click.option("--cutoff", "--cut-off", type=int, metavar="N", help="The least total that is given the good class."),
    click.option("--refit", metavar="CARD", help="Keep this card's bins, and learn only their points and counts."),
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
class AdditiveOptions:
    """The values of `additive_options`, each under its option's name."""

    additive: bool = False
    monotonic: tuple[str, ...] = ()
    interactions: tuple[str, ...] = ()
    special_codes: tuple[str, ...] = ()
    card: str | None = None
    bad: str | None = None
    bins: tuple[str, ...] = ()
    cutoff: int | None = None
    refit: str | None = None
    max_lines: int | None = None
    min_bin_size: float | None = None
    base_score: int | None = None
    odds: float | None = None
    points_to_double: int | None = None

    @property
    def option(self) -> str | None:
        """The option that asks for an additive model, if one does."""
        if self.card:
            return "--card"
        return "--additive" if self.additive else None

    def given(self, *names: str) -> dict[str, object]:
        """The values of those of these options that the user set."""
        return {name: value for name in names if (value := getattr(self, name)) is not None and value != ()}


ADDITIVE_NAMES = tuple(entry.name for entry in fields(AdditiveOptions))
