"""edits.json: what the user has aligned, cropped, filtered and erased, and a camera path.

All is geometry in the capture's coordinates, so it holds for any checkpoint of the run, and after training it again.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from splatapp.capture.fingerprint import file_sample
from splatapp.core.errors import InputError
from splatapp.runs.load import run_of
from splatapp.system.atomic import write_atomically

VERSION = 1
MOST_ERASURES, MOST_STROKE_POINTS, MOST_KEYFRAMES, _MOST_BYTES = 1000, 500, 200, 32_000_000


def _unit(vector: tuple[float, float, float]) -> tuple[float, float, float]:
    if not (length := float(np.linalg.norm(vector))) > 1e-9:
        raise ValueError("a direction cannot be zero")
    return vector if abs(length - 1) < 1e-9 else (vector[0] / length, vector[1] / length, vector[2] / length)


Number = Annotated[float, Field(gt=-1e30, lt=1e30)]
Length = Annotated[float, Field(gt=0, lt=1e30)]
Point = tuple[Number, Number, Number]
Direction = Annotated[Point, AfterValidator(_unit)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Upright(Record):
    """Three axes. `ahead` is made level."""

    up: Direction
    ahead: Direction

    @model_validator(mode="after")
    def _apart(self) -> "Upright":
        if np.linalg.norm(np.cross(self.ahead, self.up)) < 1e-3:
            raise ValueError("`ahead` cannot be along `up`")
        return self

    def axes(self) -> np.ndarray:  # [3, 3]
        """Right, ahead and up, as rows."""
        right = np.cross(self.ahead, self.up)
        right /= np.linalg.norm(right)
        return np.array([right, np.cross(self.up, right), self.up])


class Alignment(Upright):
    zero: Point  # on the floor. Exports have their origin here.


class Place(Alignment):
    """Where `zero` is on Earth. `ahead` is north."""

    longitude: Annotated[float, Field(ge=-360, le=360)]
    latitude: Annotated[float, Field(ge=-90, le=90)]
    height: Annotated[float, Field(gt=-1e5, lt=1e6)] | None = None  # metres, in the datum of what it was aligned by

    def east_north_up(self, alignment: Alignment) -> np.ndarray:  # [3, 3]
        """As rows. Up is the alignment's, so that levelling a scene again corrects its maps and tiles too."""
        return self.model_copy(update={"up": alignment.up}).axes()


class CropShape(Upright):
    shape: Literal["box", "sphere", "cylinder"] = "box"
    centre: Point
    size: tuple[Length, Length, Length]  # along right, ahead and up
    keep_sky: bool = False

    def holds(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N] bool
        x, y, z = np.square((self.axes() / np.array(self.size)[:, None] * 2) @ (points - self.centre).T)
        if self.shape == "box":
            return (x <= 1) & (y <= 1) & (z <= 1)
        return x + y + z <= 1 if self.shape == "sphere" else (x + y <= 1) & (z <= 1)


class Erasure(Record):
    """A lasso or a brush stroke on a picture, between two depths."""

    projection: Annotated[tuple[tuple[Number, Number, Number, Number], ...], Field(min_length=3, max_length=3)]
    points: Annotated[tuple[tuple[Number, Number], ...], Field(min_length=1, max_length=MOST_STROKE_POINTS)]
    radius: Length | None = None  # of a brush, in the same pixels
    near: Annotated[float, Field(ge=0)] = 0.0
    far: Length | None = None
    outside: bool = False  # whether all but that is erased


class Keyframe(Record):
    position: Point
    forward: Direction
    fov: Annotated[float, Field(gt=0.01, lt=170)]  # vertical, in degrees


class Edits(Record):
    version: Literal[1] = 1
    file_digest: str | None = None  # of the splat file that they are kept beside
    alignment: Alignment | None = None
    metres_per_unit: Annotated[float, Field(gt=1e-12, lt=1e12)] | None = None
    place: Place | None = None
    crop: CropShape | None = None
    min_opacity: Annotated[float, Field(ge=0, le=1)] = 0.0
    min_views: Annotated[int, Field(ge=0, le=10**6)] = 0
    remove_floaters: bool = False
    erasures: Annotated[tuple[Erasure, ...], Field(max_length=MOST_ERASURES)] = ()
    keyframes: Annotated[tuple[Keyframe, ...], Field(max_length=MOST_KEYFRAMES)] = ()
    path_seconds: Annotated[float, Field(gt=0, le=3600)] = 10.0
    path_loops: bool = False

    def in_words(self) -> list[str]:
        """What they do to the model, which leaves out the camera path."""
        count = len(self.erasures)
        phrases = [
            (self.alignment or self.place, "levelled"),
            (self.metres_per_unit, "in metres"),
            (self.crop, f"cropped to a {self.crop and self.crop.shape}"),
            (count, f"{count} erased region{'s' * (count > 1)}"),
            (self.min_opacity, f"opacity of {self.min_opacity:g} or more"),
            (self.min_views, f"seen by {self.min_views} or more photos"),
            (self.remove_floaters, "without floaters"),
        ]
        return [phrase for applies, phrase in phrases if applies]


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, fault['loc'])) or 'its content'}: {message[:1].lower()}{message[1:]}"


@dataclass(frozen=True)
class EditsFile:
    path: Path
    splat_file: Path | None = None  # what it is beside, if it is not a run's

    @staticmethod
    def of(source: Path) -> "EditsFile":
        """Of a run or any part of one, or else of a splat file or a checkpoint by itself."""
        if run := run_of(source):
            return EditsFile(run.edits)
        if source.is_dir():
            return EditsFile(source / "edits.json")
        return EditsFile(source.with_name(f"{source.name}.edits.json"), source)

    def read(self) -> Edits:
        way_out = "Correct it, or move it away to go without it."
        try:
            if self.path.stat().st_size > _MOST_BYTES:
                raise InputError(f"{self.path}: this is over {_MOST_BYTES // 10**6} MB, so it is not edits. {way_out}")
            stored = json.loads(self.path.read_bytes())
            if isinstance(stored, dict) and isinstance(version := stored.get("version"), int) and version > VERSION:
                raise InputError(f"{self.path}: version {version} is newer than this splatapp reads. Upgrade it.")
            edits = Edits.model_validate(stored)
            if edits.file_digest not in (None, self._digest()):
                raise InputError(f"{self.path}: these edits are of another file, or the file has changed. {way_out}")
        except FileNotFoundError:
            return Edits()
        except ValidationError as error:
            raise InputError(f"{self.path}: {first_fault(error)}. {way_out}") from None
        except (OSError, ValueError, RecursionError) as error:
            cause = error.strerror if isinstance(error, OSError) else f"this is not whole JSON ({error})"
            raise InputError(f"{self.path}: {cause}. {way_out}") from None
        return edits

    def write(self, edits: Edits) -> None:
        stored = edits.model_dump(exclude_defaults=True) | {"file_digest": self._digest()}
        lines = [f'  "{key}": {json.dumps(x)}' for key, x in ({"version": VERSION} | stored).items() if x is not None]
        write_atomically(self.path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())

    def _digest(self) -> str | None:
        return hashlib.sha256(file_sample(self.splat_file)).hexdigest()[:16] if self.splat_file else None
