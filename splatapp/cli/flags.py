"""A flag whose help states its default in words."""

from typing import Any

import typer


def flag(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)
