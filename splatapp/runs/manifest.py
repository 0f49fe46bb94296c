"""What a checkpoint stores besides the Gaussians: the `state` of its manifest.json, typed.

Aliases are the keys of format version 1. A key that was added since has a default, so older checkpoints open.
"""

from enum import StrEnum
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from splatapp.config.resume import with_later_options
from splatapp.core.camera import Camera, moved_camera
from splatapp.core.coordinates import Coordinates

# Every table of corrections begins with these columns, whether or not they are learnt.
FIXED_CORRECTION_COLUMNS = {"exposure": (0, 3), "pose": (3, 9)}


class Phase(StrEnum):
    TRAINING = "training"  # also when every step is done, but the final survey is not
    SURVEYED = "surveyed"  # the Gaussians are final, and only the results may be left to write


class _Record(BaseModel):
    model_config = ConfigDict(populate_by_name=True)


class StageSeconds(_Record):
    startup: float = 0.0  # from the start of the command to the first step
    loop: float = 0.0
    finish: float = 0.0  # after the last step


class Counters(_Record):
    """How far a run has come. They are the same on every rank."""

    initial_gaussians: Annotated[int, Field(alias="seeds")]
    gaussians: int  # on all ranks
    next_id: int  # the persistent id that the next new Gaussian gets
    backdrop: int = 0  # the Gaussians with ids below this are the sky's backdrop, which is not trained
    step: int = 0  # steps done
    progress: float = 0.0  # the fraction of the schedule that is done
    skipped_steps: int = 0
    seconds: float = 0.0  # spent on this run up to its last checkpoint
    stage_seconds: StageSeconds | None = None  # the parts of `seconds`
    peak_memory_bytes: int = 0
    most_that_fit: int | None = None  # the number of Gaussians at which densification ran out of memory
    # From the final survey, by photo name: the share of its blend weight that is of Gaussians that three photos see.
    view_overlap: Annotated[dict[str, float], Field(alias="ties")] = {}


class CorrectionsRecord(_Record):
    """The numbers that are learnt for each photo, such as its exposure, with their Adam state."""

    values: list[list[float]]  # [V, C]
    moments: list[list[list[float]]]  # [V, 2, C]
    visits: list[float]  # [V] how often each photo was trained on
    columns: dict[str, tuple[int, int]] = FIXED_CORRECTION_COLUMNS  # the start and stop of each correction


class ViewRecord(_Record):
    """A photo's camera at training size, in the capture's coordinates, so that a run opens without its capture."""

    name: str
    held_out: bool
    viewmat: list[list[float]]  # [4, 4]
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    look: tuple[float, ...] | None = None  # learnt, or for a held-out photo predicted

    @classmethod
    def of(cls, name: str, camera: Camera, held_out: bool) -> Self:
        return cls(name=name, held_out=held_out, **vars(camera) | {"viewmat": camera.viewmat.tolist()})

    def camera(self) -> Camera:
        lens = self.model_dump(exclude={"name", "held_out", "viewmat", "look"})
        return Camera(viewmat=np.array(self.viewmat), **lens)


class Manifest(_Record):
    splatapp_version: str
    capture_fingerprint: str
    # Not a `Config`, so that a model still opens if a newer splatapp has stored options that this one lacks.
    options: Annotated[dict[str, Any], Field(alias="config"), AfterValidator(with_later_options)]
    coordinates: Coordinates  # of the stored Gaussians
    phase: Phase
    counters: Counters
    corrections: CorrectionsRecord | None = None
    strategy_state: dict[str, list[int]] = {}  # the shape of one row of each column that the strategy added
    views: list[ViewRecord]
    sky_from: float | None = None  # Gaussians this far from zero, in `coordinates`, are of the sky

    @model_validator(mode="before")
    @classmethod
    def _infer_phase(cls, stored: Any) -> Any:
        """The first release stored no phase, but only its final survey filled in `ties`."""
        if isinstance(stored, dict) and "phase" not in stored and isinstance(stored.get("counters"), dict):
            return {**stored, "phase": Phase.SURVEYED if stored["counters"].get("ties") else Phase.TRAINING}
        return stored

    @property
    def antialiased(self) -> bool:
        return bool(self.options.get("antialiased"))

    def refined_views(self) -> list[ViewRecord]:
        """`views`, with the poses that the Gaussians were trained from."""
        if not (self.corrections and self.options.get("refine_poses")):
            return self.views
        moves = np.array(self.corrections.values)[:, slice(*FIXED_CORRECTION_COLUMNS["pose"])]
        moves[:, 3:] *= self.coordinates.unit
        return [
            view.model_copy(update={"viewmat": moved_camera(view.camera(), move).viewmat.tolist()})
            for view, move in zip(self.views, moves, strict=True)
        ]

    def as_stored(self) -> dict[str, Any]:
        has_looks = any(view.look for view in self.views)
        return self.model_dump(by_alias=True, exclude=None if has_looks else {"views": {"__all__": {"look"}}})
