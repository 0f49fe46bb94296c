"""COLMAP's camera models, which project a ray to a pixel of the distorted photo."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

Plane = tuple[np.ndarray, np.ndarray]  # x and y, of shapes that broadcast
Coefficients = tuple[float, ...]


def _series(r2: np.ndarray, k: Coefficients) -> np.ndarray:
    """k[0] r^2 + k[1] r^4 + ..."""
    total = np.zeros_like(r2)
    for coefficient in reversed(k):
        total = (total + coefficient) * r2
    return total


def _tangential(x: np.ndarray, y: np.ndarray, p1: float, p2: float) -> Plane:
    r2, xy = x * x + y * y, x * y
    return 2 * p1 * xy + p2 * (r2 + 2 * x * x), 2 * p2 * xy + p1 * (r2 + 2 * y * y)


def _equidistant(x: np.ndarray, y: np.ndarray) -> Plane:
    """The fisheye projection, in which a point's radius is its angle from the optical axis."""
    radius = np.maximum(np.hypot(x, y), 1e-12)
    gain = np.arctan(radius) / radius
    return x * gain, y * gain


def _radial(x: np.ndarray, y: np.ndarray, k: Coefficients) -> Plane:
    gain = 1 + _series(x * x + y * y, k)
    return x * gain, y * gain


def _opencv(x: np.ndarray, y: np.ndarray, k: Coefficients) -> Plane:
    """`k` is k1 k2 p1 p2, and for the full model also k3 and the denominator's k4 k5 k6."""
    r2 = x * x + y * y
    gain = (1 + _series(r2, k[:2] + k[4:5])) / (1 + _series(r2, k[5:]))
    dx, dy = _tangential(x, y, k[2], k[3])
    return x * gain + dx, y * gain + dy


def _thin_prism(x: np.ndarray, y: np.ndarray, k: Coefficients) -> Plane:
    """`k` is k1 k2 p1 p2 k3 k4 sx1 sy1."""
    r2 = x * x + y * y
    gain = 1 + _series(r2, k[:2] + k[4:6])
    dx, dy = _tangential(x, y, k[2], k[3])
    return x * gain + dx + k[6] * r2, y * gain + dy + k[7] * r2


def _radial_then_thin_prism(x: np.ndarray, y: np.ndarray, k: Coefficients) -> Plane:
    """`k` is six radial terms, two tangential terms in the opposite order to OpenCV's, and four prism terms."""
    x, y = _radial(x, y, k[:6])
    r2 = x * x + y * y
    dx, dy = _tangential(x, y, k[7], k[6])
    return x + dx + _series(r2, k[8:10]), y + dy + _series(r2, k[10:12])


def _field_of_view(x: np.ndarray, y: np.ndarray, k: Coefficients) -> Plane:
    omega, r2 = k[0], x * x + y * y
    if omega * omega < 1e-4:
        # COLMAP's own approximation, which its calibrations were fitted with.
        gain = 1 + omega * omega * (r2 / 3 - 1 / 12)
    else:
        radius = np.maximum(np.sqrt(r2), 1e-12)
        gain = np.arctan(2 * np.tan(omega / 2) * radius) / (omega * radius)
    return x * gain, y * gain


def _division(x: np.ndarray, y: np.ndarray, k: Coefficients) -> Plane:
    gain = 2 / (1 + np.sqrt(1 - 4 * k[0] * (x * x + y * y)))
    return x * gain, y * gain


def _enhanced_unified(x: np.ndarray, y: np.ndarray, k: Coefficients, z: np.ndarray | float = 1.0) -> Plane:
    alpha, beta = k
    depth = alpha * np.sqrt(beta * (x * x + y * y) + z * z) + (1 - alpha) * z
    depth = np.where(depth > 0, depth, np.nan)
    return x / depth, y / depth


def _brown(x: np.ndarray, y: np.ndarray, k: Coefficients) -> Plane:
    """`k` is six radial terms, p1 p2, four prism terms, and the skew as a share of the focal length."""
    r2 = x * x + y * y
    gain, (dx, dy) = 1 + _series(r2, k[:6]), _tangential(x, y, k[6], k[7])
    y = y * gain + dy + _series(r2, k[10:12])
    return x * gain + dx + _series(r2, k[8:10]) + k[12] * y, y


@dataclass(frozen=True)
class LensModel:
    """A camera model. Its parameters are its focal lengths, the principal point, then its distortion coefficients."""

    name: str
    focal_count: int
    coefficient_count: int
    distort: Callable[[np.ndarray, np.ndarray, Coefficients], Plane]
    fisheye: bool = False

    @property
    def parameter_count(self) -> int:
        return self.focal_count + 2 + self.coefficient_count


# A model's index in this tuple is its id in COLMAP.
LENS_MODELS = (
    LensModel("SIMPLE_PINHOLE", 1, 0, _radial),
    LensModel("PINHOLE", 2, 0, _radial),
    LensModel("SIMPLE_RADIAL", 1, 1, _radial),
    LensModel("RADIAL", 1, 2, _radial),
    LensModel("OPENCV", 2, 4, _opencv),
    LensModel("OPENCV_FISHEYE", 2, 4, _radial, fisheye=True),
    LensModel("FULL_OPENCV", 2, 8, _opencv),
    LensModel("FOV", 2, 1, _field_of_view),
    LensModel("SIMPLE_RADIAL_FISHEYE", 1, 1, _radial, fisheye=True),
    LensModel("RADIAL_FISHEYE", 1, 2, _radial, fisheye=True),
    LensModel("THIN_PRISM_FISHEYE", 2, 8, _thin_prism, fisheye=True),
    LensModel("RAD_TAN_THIN_PRISM_FISHEYE", 2, 12, _radial_then_thin_prism, fisheye=True),
    LensModel("SIMPLE_DIVISION", 1, 1, _division),
    LensModel("DIVISION", 2, 1, _division),
    LensModel("SIMPLE_FISHEYE", 1, 0, _radial, fisheye=True),
    LensModel("FISHEYE", 2, 0, _radial, fisheye=True),
    LensModel("EUCM", 2, 2, _enhanced_unified),
)
# nerfstudio's OPENCV model, in which k3 and k4 multiply r^6 and r^8. COLMAP has no such model.
EIGHTH_ORDER = LensModel("OPENCV_K4", 2, 6, lambda x, y, k: _thin_prism(x, y, (*k, 0.0, 0.0)))
# These hold every term of RealityScan's, Metashape's and OpenSfM's models.
BROWN, BROWN_FISHEYE = LensModel("BROWN", 2, 13, _brown), LensModel("BROWN_FISHEYE", 2, 13, _brown, fisheye=True)
# COLMAP's parameters for it are only its size. Its focal lengths here are pixels per radian.
EQUIRECTANGULAR = LensModel("EQUIRECTANGULAR", 0, 0, _radial)


@dataclass(frozen=True, kw_only=True)
class Lens:
    """A calibrated camera, distortion included. The centre of the top left pixel is (0.5, 0.5)."""

    model: LensModel
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    coefficients: Coefficients

    @property
    def is_pinhole(self) -> bool:
        return not (self.model.fisheye or self.model is EQUIRECTANGULAR or any(self.coefficients))

    def project_rays(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Plane:
        """As `project`, for rays in any direction. Only a fisheye or a panorama has pixels for those behind it."""
        with np.errstate(all="ignore"):
            if self.model is EQUIRECTANGULAR:
                x, y = np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))
            elif self.model.fisheye:
                radius = np.maximum(np.hypot(x, y), 1e-12)
                gain = np.arctan2(radius, z) / radius
                x, y = self.model.distort(x * gain, y * gain, self.coefficients)
            elif self.model.distort is _enhanced_unified:
                x, y = _enhanced_unified(x, y, self.coefficients, z)
            else:
                depth = np.where(z > 0, z, np.nan)
                x, y = self.model.distort(x / depth, y / depth, self.coefficients)
            return self.fx * x + self.cx, self.fy * y + self.cy

    def project(self, x: np.ndarray, y: np.ndarray) -> Plane:
        """The pixel coordinates of the rays (x, y, 1). They are not finite for rays that the model cannot project."""
        with np.errstate(all="ignore"):
            if self.model.fisheye:
                x, y = _equidistant(x, y)
            x, y = self.model.distort(x, y, self.coefficients)
            return self.fx * x + self.cx, self.fy * y + self.cy

    def resized(self, width: int, height: int) -> "Lens":
        """The lens for a resized copy of the photo."""
        x, y = width / self.width, height / self.height
        return replace(self, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y, width=width, height=height)
