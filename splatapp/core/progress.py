"""How long work tells its caller where it stands."""

from collections.abc import Callable

# What is being done, the units done, and their total, which is 0 when it is not known.
Progress = Callable[[str, int, int], None]
Warn = Callable[[str], None]


def unreported(label: str, done: int, total: int) -> None:
    pass
