"""Help for a command with too many options to read as one list."""

from collections.abc import Mapping
from typing import Any

import click


class Sectioned(click.Command):
    """`sections` has, under each heading, its options' first flags with spaces between them."""

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        left = {option.opts[0]: record for option in options if (record := option.get_help_record(ctx))}
        sections = {heading: [left.pop(flag) for flag in flags.split()] for heading, flags in self.sections.items()}
        for heading, records in (sections | {"Other options": list(left.values())}).items():
            with formatter.section(heading):
                formatter.write_dl(records)
