"""Arguments and options that several commands take."""

import functools
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_READING: dict[str, dict[str, Any]] = {
    "--encoding": {"metavar": "NAME", "help": "The text's encoding, such as utf-8, gbk or cp1252."},
    "--separator": {"metavar": "CHAR", "help": "What divides cells: one character, 'tab' or 'space'."},
    "--header/--no-header": {"help": "Whether the table starts with a row of names."},
    "--decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark."},
    "--date-order": {"type": click.Choice(["dmy", "mdy"]), "help": "How to read 01/02/2024."},
    "--sheet": {"metavar": "NAME", "help": "The sheet of a workbook; by default the first."},
}

model_argument = click.argument("model_path", metavar="MODEL")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
target_option = click.option(
    "--target",
    multiple=True,
    metavar="COLUMN",
    help="The column of right answers, by name or position from 1, if it is not the one that the model recorded.",
)


def reading_options(command: Command) -> Command:
    """Adds --encoding, --separator and the like. The command gets them as one `reading`, a tables.ReadOptions."""

    @functools.wraps(command)
    def gathered(**given: Any) -> Any:
        from stumpwise.tables import ReadOptions

        stated = {name: given.pop(name) for name in ReadOptions.__dataclass_fields__}
        stated["separator"] = _SEPARATORS.get(stated["separator"], stated["separator"])
        return command(reading=ReadOptions(**stated), **given)

    decorated: Command = gathered
    for flag, details in reversed(_READING.items()):
        decorated = click.option(flag, default=None, **details)(decorated)
    return decorated
