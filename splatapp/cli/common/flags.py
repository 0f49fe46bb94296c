"""Declares command-line flags."""

from typing import Any

import typer


def flag(metavar: str, text: str, *names: str) -> Any:
    """A flag whose help `text` states the default in words, so Typer is told not to print its own."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)
