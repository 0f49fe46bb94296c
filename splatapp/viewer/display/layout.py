"""What a tab is told of a scene once: its size and floor, where to look from, and the photos' cameras."""

import math
from typing import Any

import numpy as np

from splatapp.core.framing import frame_model, sheet_normal
from splatapp.core.model import Model, Viewpoint
from splatapp.experiments.scoring.pictures import FULL_ERROR
from splatapp.export import ramps
from splatapp.export.saved.levelling import opening_camera, rough_alignment
from splatapp.formats.splat_files import SUFFIXES
from splatapp.viewer.display.pictures import FULL_COVERAGE
from splatapp.viewer.server.web import valid_unicode

_LOW_ELEVATION, _HIGH_ELEVATION = 15.0, 40.0  # degrees above the horizon
_RAMPS = {"depth": ramps.DEPTH, "alpha": ramps.ALPHA, "coverage": ramps.COVERAGE, "error": ramps.ERROR}


def layout(model: Model) -> dict[str, Any]:
    """Positions are in the capture's coordinates."""
    framing = frame_model(model)
    opening, normal = opening_camera(model.views, framing), sheet_normal(model, framing)
    is_ground = normal is not None and abs(normal @ framing.up) > math.sqrt(0.5)
    return {
        "centre": (framing.centre + model.origin).tolist(),
        "radius": float(framing.radius),
        "alignment": rough_alignment(model).model_dump(),
        "opening": next((index for index, view in enumerate(model.views) if view.camera is opening), None),
        "elevation": _HIGH_ELEVATION if is_ground else _LOW_ELEVATION,  # of the opening view, if no photo gives it
        "photos": [_photo(view, model) for view in model.views],
        "ramps": {name: ramp(np.linspace(0, 1, 17)).astype(float).round(3).tolist() for name, ramp in _RAMPS.items()},
        "full_coverage": FULL_COVERAGE,
        "full_error": FULL_ERROR,
        "formats": SUFFIXES,
    }


def _photo(view: Viewpoint, model: Model) -> dict[str, Any]:
    camera = view.camera
    return {
        "name": valid_unicode(view.name),
        "held_out": view.held_out,
        "position": (camera.position + model.origin).tolist(),
        "axes": camera.viewmat[:3, :3].round(6).tolist(),  # right, down and forward
        "slopes": [float(camera.width / camera.fx / 2), float(camera.height / camera.fy / 2)],
    }
