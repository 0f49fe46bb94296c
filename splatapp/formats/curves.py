"""A run's training curves: one JSON object per line, appended as it trains."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from splatapp.system.atomic import write_atomically


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    step: int
    seconds: float
    gaussians: int
    loss: float | None = None  # the mean since the previous point
    psnr: float | None = None  # on the held-out photos, where they were scored at this step
    ssim: float | None = None


def read_curves(path: Path) -> list[CurvePoint]:
    """The points of the file. A missing file gives none, and a line that a crash cut short is left out."""
    points = []
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError, AttributeError, RecursionError):
                found = json.loads(line)
                values = {x.name: found[x.name] for x in fields(CurvePoint) if found.get(x.name) is not None}
                if all(isinstance(value, int | float) for value in values.values()):
                    points.append(CurvePoint(**values))
    return points


def append_point(path: Path, point: CurvePoint) -> None:
    with path.open("ab") as file:
        file.write(_line(point))


def write_curves(path: Path, points: Iterable[CurvePoint]) -> None:
    write_atomically(path, b"".join(map(_line, points)))


def _line(point: CurvePoint) -> bytes:
    return json.dumps({name: value for name, value in asdict(point).items() if value is not None}).encode() + b"\n"
