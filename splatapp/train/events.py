"""Training reports itself as a stream of events, which the progress bar consumes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from splatapp.train.plan import Plan


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Planned:
    plan: Plan


@dataclass(frozen=True)
class Stepped:
    step: int  # steps done
    progress: float
    loss: float
    gaussians: int


@dataclass(frozen=True)
class Saved:
    checkpoint: Path
    requested: bool


@dataclass(frozen=True)
class Stopped:
    run: Path
    step: int


@dataclass(frozen=True)
class Finished:
    run: Path
    metrics: dict[str, Any]


Event = Note | Planned | Stepped | Saved | Stopped | Finished
Listener = Callable[[Event], None]
