"""Coordinate systems that differ from the capture's by a shift and a uniform scale.

There is no rotation, so quaternions and spherical harmonics mean the same in all of them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.params import LOG_SCALES, MEANS
from splatapp.core.tensors.devices import upload_like

# This many units from zero, float32 steps by about a twentieth of a pixel of a 4K photo.
_FARTHEST_WITHOUT_ORIGIN = 256


@dataclass(frozen=True)
class Coordinates:
    """A point here is (its capture coordinates - centre) / unit."""

    centre: tuple[float, ...] = (0.0, 0.0, 0.0)
    unit: float = 1.0

    def points(self, in_capture: np.ndarray) -> np.ndarray:  # [N, 3] float64
        return (in_capture - self.centre) / self.unit

    def camera(self, in_capture: Camera) -> Camera:
        viewmat = in_capture.viewmat.copy()
        viewmat[:3, 3] = (viewmat[:3, :3] @ self.centre + viewmat[:3, 3]) / self.unit
        return replace(in_capture, viewmat=viewmat)

    def params(self, params: Tensor, source: "Coordinates") -> Tensor:  # [N, P]
        """A copy of `params` moved here from `source`, in float64 until the last rounding."""
        moved = params.clone()
        moved[:, MEANS] = self.means(params[:, MEANS], source)
        moved[:, LOG_SCALES] += math.log(source.unit / self.unit)
        return moved

    def means(self, means: Tensor, source: "Coordinates") -> Tensor:  # [N, 3]
        """As `params`, for positions alone."""
        shift = [(theirs - ours) / self.unit for theirs, ours in zip(source.centre, self.centre, strict=True)]
        exact = means.double()
        return (exact * (source.unit / self.unit) + upload_like(exact, shift)).to(means.dtype)

    def for_files(self) -> "Coordinates":
        """The coordinates of written files: the capture's, less an origin if float32 could not hold them."""
        if max(map(abs, self.centre)) < _FARTHEST_WITHOUT_ORIGIN * self.unit:
            return Coordinates()
        digits = -math.floor(math.log10(self.unit))
        return Coordinates(tuple(round(value, digits) for value in self.centre))
