"""Training reports itself as a stream of events, which the progress bar, the viewer and the report consume."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from splatapp.core.model import Model
from splatapp.core.photo import Photo
from splatapp.formats.curves import CurvePoint
from splatapp.runs.coverage import CoverageSurvey
from splatapp.runs.metrics import Metrics
from splatapp.train.plan import Plan

PREVIEW_GAUSSIANS = 500_000  # the most that a `Previewed` model holds


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Working:
    """The progress of long work before training, such as recovering poses."""

    label: str
    done: int
    total: int


@dataclass(frozen=True)
class Planned:
    plan: Plan


@dataclass(frozen=True)
class Began:
    """The first step is next. The run folder holds nothing from after `step`."""

    step: int


@dataclass(frozen=True)
class Stepped:
    step: int  # steps done
    progress: float
    loss: float
    gaussians: int


@dataclass(frozen=True)
class Recorded:
    """A point has joined the run's curves."""

    point: CurvePoint


@dataclass(frozen=True)
class Previewed:
    """Rank 0's answer to `ControlFlags.preview`: a copy of the model, or of the most visible part of a large one."""

    step: int
    model: Model


@dataclass(frozen=True)
class Paused:
    step: int
    paused: bool  # False when the pause has ended


@dataclass(frozen=True)
class Saved:
    checkpoint: Path
    requested: bool


@dataclass(frozen=True)
class Stopped:
    run: Path
    step: int


@dataclass(frozen=True, eq=False)
class Findings:
    """What the report shows of a model."""

    coverage: CoverageSurvey
    pictures: dict[str, tuple[Tensor, Photo]]  # of the `ranked_examples`, by name: render [3, H, W] uint8, and photo
    masked: dict[str, Tensor] = field(default_factory=dict)  # `Transients.pictures`


@dataclass(frozen=True)
class Finished:
    run: Path
    metrics: Metrics
    findings: Findings | None = None  # on rank 0, if this process has just held the model


Event = Note | Working | Planned | Began | Stepped | Recorded | Previewed | Paused | Saved | Stopped | Finished
Listener = Callable[[Event], None]
