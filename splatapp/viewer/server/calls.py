"""All that a tab may ask of the viewer. None of it names a path."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter, model_validator

from splatapp.core.camera import Camera
from splatapp.core.model import Vector
from splatapp.runs.edits import Erasure, Point, Record, Upright

_Side = Annotated[int, Field(ge=1, le=8192)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Word = Annotated[str, Field(max_length=64)]
_MOST_PIXELS = 40_000_000


class Eye(Upright):
    """The tab's camera, in the capture's coordinates. `up` is up in the picture."""

    position: Point
    fov: Annotated[float, Field(gt=0.01, lt=179)]  # vertical, in degrees
    width: _Side
    height: _Side
    near: Annotated[float, Field(ge=0)] = 0.0  # Nothing nearer is drawn, which lets a top view see under the sky.

    @model_validator(mode="after")
    def _small_enough(self) -> "Eye":
        if self.width * self.height > _MOST_PIXELS:
            raise ValueError(f"a picture has at most {_MOST_PIXELS:,} pixels")
        return self

    def camera(self, origin: Vector) -> Camera:
        """In the coordinates of a model with this origin."""
        (right, ahead, up), viewmat = self.axes(), np.eye(4)
        viewmat[:3, :3] = right, -up, ahead
        viewmat[:3, 3] = -viewmat[:3, :3] @ np.subtract(self.position, origin)
        width, height, focal = self.width, self.height, self.height / 2 / math.tan(math.radians(self.fov) / 2)
        return Camera(viewmat=viewmat, fx=focal, fy=focal, cx=width / 2, cy=height / 2, width=width, height=height)


class Once(Record):
    once: _Word | None = None  # A call that is sent again after a dropped connection is known by this.


class Plain(Once):
    call: Literal["layout", "kept", "path", "rank", "undo", "redo", "save"]


class Hello(Record):
    call: Literal["hello"]
    tab: _Word  # It stays the same through a reload.


class Pause(Record):
    call: Literal["pause"]
    paused: bool


class Show(Record):
    call: Literal["show"]
    step: int | None  # None follows the newest.


class Splats(Record):
    call: Literal["splats"]
    start: Annotated[int, Field(ge=0)]


class Draw(Record):
    call: Literal["draw"]
    eye: Eye
    mode: Literal["colour", "depth", "alpha", "coverage"] = "colour"
    background: tuple[_Share, _Share, _Share] = (0.0, 0.0, 0.0)
    lossless: bool = False


class Pick(Record):
    call: Literal["pick", "floor"]
    eye: Eye
    at: tuple[_Share, _Share]  # across and down the picture


class Edit(Once):
    call: Literal["edit"]
    changes: dict[str, Any]  # fields of `Edits`
    gesture: _Word | None = None  # Changes of one gesture, such as a drag, are undone together.


class Erase(Once):
    call: Literal["erase"]
    erasure: Erasure
    nearest: bool = False


class Compare(Record):
    call: Literal["compare"]
    photo: Annotated[int, Field(ge=0)]


class Download(Record):
    call: Literal["download"]
    suffix: _Word


Call = Plain | Hello | Pause | Show | Splats | Draw | Pick | Edit | Erase | Compare | Download
CALLS: TypeAdapter[Call] = TypeAdapter(Annotated[Call, Field(discriminator="call")])
