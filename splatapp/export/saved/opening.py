"""Opens a run or a splat file with its edits applied."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.model import Model, Placement, as_vector, selected
from splatapp.core.progress import Warn
from splatapp.export.saved.levelling import rough_alignment
from splatapp.export.saved.selector import Selector
from splatapp.runs.edits import CropShape, Edits, EditsFile
from splatapp.runs.load import open_model


@dataclass(frozen=True)
class Edited:
    model: Model  # still in the capture's coordinates: an export applies its `placement`
    whole: Model
    edits: Edits
    note: str = ""  # what to tell the user, if the edits changed the model

    @property
    def region(self) -> CropShape | None:
        """The crop, in the model's coordinates."""
        crop = self.edits.crop
        return crop and crop.model_copy(update={"centre": as_vector(np.subtract(crop.centre, self.model.origin))})


def open_edited(source: Path, warn: Warn, *, use_edits: bool = True) -> Edited:
    file = EditsFile.of(source)
    edits, whole = file.read() if use_edits and source.exists() else Edits(), open_model(source, warn)
    if not edits.in_words():
        return Edited(whole, whole, edits)
    if (edits.min_views and whole.degrees is None) or (edits.remove_floaters and not whole.views):
        warn(f"{source}: this does not say what the photos saw, so the filters that need them are not applied.")
    model = selected(whole, Selector(whole).kept(edits))
    note = edits_note(file, edits, len(model.gaussians), len(whole.gaussians))
    return Edited(aligned(model, edits), whole, edits, note)


def edits_note(file: EditsFile, edits: Edits, count: int, total: int) -> str:
    if not count:
        raise InputError(f"{file.path}: these edits leave nothing. Loosen them in the viewer, or add --no-edits.")
    kept = f", which keeps {count:,} of {total:,} Gaussians" if count < total else ""
    return f"Using the edits in {file.path}: {', '.join(edits.in_words())}{kept}."


def aligned(model: Model, edits: Edits) -> Model:
    if not (edits.alignment or edits.place or edits.metres_per_unit):
        return model
    alignment = edits.alignment or edits.place or rough_alignment(model)
    placement = Placement(alignment.zero, as_vector(alignment.axes()[1]), edits.metres_per_unit or 1.0)
    return replace(model, up=alignment.up, placement=placement)
