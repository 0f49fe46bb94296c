"""What each way of aligning gives, and how that joins the edits."""

from dataclasses import dataclass, field

import numpy as np

from splatapp.core.model import Model, as_vector
from splatapp.export.aligning.geodesy import LocalFrame
from splatapp.export.aligning.similarity import Similarity
from splatapp.export.saved.levelling import standing_alignment, subject_of
from splatapp.runs.edits import Alignment, Edits, Place


@dataclass(frozen=True)
class Result:
    metres_per_unit: float
    alignment: Alignment
    place: Place | None = None
    lines: list[tuple[str, str]] = field(default_factory=list)  # a label and what was found
    warnings: list[str] = field(default_factory=list)

    def applied_to(self, edits: Edits) -> Edits:
        """A new scale keeps an earlier place."""
        found = {"metres_per_unit": self.metres_per_unit, "alignment": self.alignment}
        return Edits.model_validate(dict(edits) | found | {"place": self.place or edits.place})


def placed(model: Model, fit: Similarity, frame: LocalFrame, *, has_height: bool = True) -> tuple[Alignment, Place]:
    """Facing north, with zero on the floor. `fit` takes the model's coordinates to the frame's."""
    zero = standing_alignment(model, subject_of(model, fit.rotation[2]), fit.rotation[2]).zero
    ((longitude, latitude, height),) = frame.geodetic(fit(np.subtract([zero], model.origin))).tolist()
    # Meridians converge, so north is taken again where the place is stored.
    there = LocalFrame(longitude, latitude, height).geodetic(np.array([[0.0, 0, 0], [0, 1, 0]]))
    north = as_vector(np.append(np.diff(frame.local(there)[:, :2], axis=0), 0) @ fit.rotation)
    axes = {"up": as_vector(fit.rotation[2]), "ahead": north, "zero": zero}
    where = {"longitude": longitude, "latitude": latitude, "height": height if has_height else None}
    return Alignment.model_validate(axes), Place.model_validate(axes | where)
