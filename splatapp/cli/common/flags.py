"""Declares command-line flags."""

from typing import Any

import typer
from typer.core import TyperCommand

from splatapp.core.errors import InputError


def flag(metavar: str, text: str, *names: str) -> Any:
    """A flag whose help `text` states the default in words, so Typer is told not to print its own."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


class StrictCommand(TyperCommand):
    """Refuses `--max-gaussians 150.000`, which newer versions of Typer read as 150."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = self.make_parser(ctx).parse_args(list(args))[0]
        rest = super().parse_args(ctx, args)
        for flag in self.params:
            if isinstance(ctx.params.get(flag.name), int) and "." in (text := str(typed.get(flag.name or ""))):
                from splatapp.config.value_types import refuse_grouping

                try:
                    refuse_grouping(text)
                except ValueError as error:
                    raise InputError(f"{flag.opts[0]} is {text!r}, but {error}.") from None
        return rest
