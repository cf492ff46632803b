"""A command's options from a TOML file."""

import difflib
from pathlib import Path

import click


def _typed(value: object, option: click.Parameter) -> str | list[str]:
    """A TOML value as the text that one would type, so that it meets the same checks."""
    if isinstance(value, dict):
        return ",".join(f"{key}={entry}" for key, entry in value.items())
    if option.multiple or option.nargs == -1:
        return [str(item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, list):
        raise click.BadParameter("it takes one value, not a list", param_hint=f"{option.opts[-1]} in --config")
    return str(value)


def _read(ctx: click.Context, _: click.Parameter, path: str | None) -> str | None:
    if path is None:
        return None
    import tomllib

    try:
        entries = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path}: is not valid TOML: {error}") from None
    options = [option for option in ctx.command.params if option.name != "config"]
    known = {flag.lstrip("-"): option for option in options for flag in (*option.opts, *option.secondary_opts)}
    ctx.default_map = {}
    for key, value in entries.items():
        if (option := known.get(name := key.replace("_", "-"))) is None:
            advice = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, n=1))
            raise ValueError(f"{path}: there is no option {key!r}{advice}")
        negated = f"--{name}" in option.secondary_opts
        ctx.default_map[str(option.name)] = not click.BOOL(str(value), option) if negated else _typed(value, option)
    return path


config_option = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    callback=_read,
    help="Take options, and DATA, from a TOML file. The command line overrides it.",
)
