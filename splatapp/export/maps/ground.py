"""A model in a map's coordinates: east, north and height."""

from dataclasses import dataclass

import numpy as np
import torch
from pyproj import CRS, Transformer

from splatapp.core.camera import locate, spread_over
from splatapp.core.errors import InputError
from splatapp.core.gaussians import rotation_matrices
from splatapp.core.harmonics import sh_basis
from splatapp.core.model import Model
from splatapp.export.aligning.geodesy import WGS84, LocalFrame, height_unit, is_outside, utm_of
from splatapp.runs.edits import Alignment, Place

_CHUNK, _SAMPLED_POINTS, _SAMPLED_VIEWS = 500_000, 20_000, 64
_FEWEST_PHOTOS = 2  # One photo cannot fix a height.
_STEEPEST = 3.0  # A Gaussian that is steeper is a wall or a needle, whose plane says nothing of its height.
_MOST_STRETCH = 1.1


@dataclass(frozen=True)
class Georeference:
    """From a model's coordinates to a map's. Without a place, the map is a plan in metres about the floor's zero."""

    axes: np.ndarray  # [3, 3] east, north and up
    zero: np.ndarray  # [3] in the model's coordinates
    metres_per_unit: float
    frame: LocalFrame | None
    crs: CRS | None

    @staticmethod
    def of(model: Model, alignment: Alignment, scale: float, place: Place | None, crs: CRS | None) -> "Georeference":
        if place is None:
            return Georeference(alignment.axes(), np.subtract(alignment.zero, model.origin), scale, None, None)
        frame = LocalFrame(place.longitude, place.latitude, place.height or 0.0)
        axes = place.east_north_up(alignment)
        crs = crs or utm_of(place.longitude, place.latitude)
        reference = Georeference(axes, np.subtract(place.zero, model.origin), scale, frame, crs)
        if not crs.is_projected:
            raise InputError(f"--crs: {crs.name} is not a map projection. Give one such as a UTM zone.")
        outside, slopes = is_outside(crs, np.array([[place.longitude, place.latitude]])), reference.jacobian()[:2]
        if outside.any() or not np.isfinite(slopes).all() or np.linalg.cond(slopes) > _MOST_STRETCH:
            raise InputError(f"--crs: {crs.name} is not made for where this scene is.")
        return reference

    @property
    def metres_per_map_unit(self) -> float:
        """On the ground. Web Mercator's metre, for one, is far shorter than a metre."""
        if self.crs is None:
            return 1.0
        stated = self.crs.axis_info[0].unit_conversion_factor
        true = self.metres_per_unit / float(np.linalg.norm(self.jacobian()[0]))
        return stated if abs(true / stated - 1) < 0.01 else true

    @property
    def metres_per_height_unit(self) -> float:
        return height_unit(self.crs) if self.crs else 1.0

    def mapped(self, points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N, 3] float64
        local = (points - self.zero) @ self.axes.T * self.metres_per_unit
        if self.frame is None or self.crs is None:
            return local
        *place, height = self.frame.geodetic(local).T
        across = Transformer.from_crs(WGS84, self.crs.to_2d(), always_xy=True).transform(*place)
        return np.column_stack([*across, height / self.metres_per_height_unit])

    def roughly_unmapped(self, places: np.ndarray) -> np.ndarray:  # [N, 3] -> [N, 3]
        return self.zero + (places - self.mapped(self.zero[None])) @ np.linalg.inv(self.jacobian()).T

    def jacobian(self) -> np.ndarray:  # [3, 3]
        step = 10 / self.metres_per_unit
        corners = self.mapped(self.zero + step * np.vstack([np.zeros(3), np.eye(3)]))
        with np.errstate(invalid="ignore"):
            return (corners[1:] - corners[0]).T / step


@dataclass(frozen=True)
class Ground:
    """Gaussians as they are seen from straight above, in the map's unit."""

    centres: np.ndarray  # [N, 3] float64
    covariances: np.ndarray  # [N, 3] east-east, east-north and north-north
    slopes: np.ndarray  # [N, 2] how its height rises to the east and to the north
    opacities: np.ndarray  # [N]
    colors: np.ndarray  # [N, 3]

    def rows(self, rows: np.ndarray) -> "Ground":
        return Ground(**{name: values[rows] for name, values in vars(self).items()})


def ground_of(model: Model, reference: Georeference) -> Ground:
    """Without the sky, or what one photo alone sees. Colours are as the steepest photo sees them, which is sure."""
    g, jacobian = model.gaussians, torch.from_numpy(reference.jacobian())
    forwards = [view.camera.viewmat[2, :3] for view in model.views] or [-reference.axes[2]]
    direction = min(forwards, key=lambda forward: forward @ reference.axes[2])
    basis = torch.tensor(np.ravel(sh_basis(*direction[:, None])[: g.sh.shape[1]]), dtype=torch.float32)
    level_unit = reference.metres_per_map_unit
    parts, kept = [], torch.ones(len(g), dtype=torch.bool) if model.sky is None else ~model.sky
    if model.degrees is not None and model.degrees.any():
        kept &= model.degrees >= _FEWEST_PHOTOS
    if kept.sum() < 10:
        raise InputError("too little of the scene is seen by two photos or more to map it.")
    for rows in kept.nonzero()[:, 0].split(_CHUNK):
        axes = jacobian @ (rotation_matrices(g.quats[rows]) * g.log_scales[rows].exp()[:, None]).double()
        full = axes @ axes.mT
        flat = full[:, :2, :2] + 1e-12 * full[:, 2:, 2:] * torch.eye(2)
        slopes = torch.linalg.solve_ex(flat, full[:, :2, 2])[0].nan_to_num(0, 0, 0)
        slopes *= slopes.norm(dim=1, keepdim=True) < _STEEPEST * level_unit / reference.metres_per_height_unit
        looks = [g.logit_opacities[rows].sigmoid(), (0.5 + basis @ g.sh[rows]).clamp(min=0)]
        shapes = [full[:, [0, 0, 1], [0, 1, 1]].float(), slopes.float()]
        parts.append([reference.mapped(g.means[rows].numpy()), *(x.numpy() for x in shapes + looks)])
    return Ground(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def photo_pixel(model: Model) -> float | None:
    """How wide a pixel of the training photos usually is on the scene, in the model's unit."""
    points, widths = model.gaussians.means[:: 1 + len(model.gaussians) // _SAMPLED_POINTS].numpy(), []
    for view in spread_over(model.views, _SAMPLED_VIEWS):
        _, depths, inside = locate(view.camera, points)
        widths += [np.median(depths[inside]) / view.camera.fx] if inside.any() else []
    return float(np.median(widths)) if widths else None
