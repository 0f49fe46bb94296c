"""Tells from thumbnails whether photos are 360 panoramas, or have a fisheye's dark surround."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from splatapp.capture.faces import Circle
from splatapp.capture.images.decode import opened, stored_pixels
from splatapp.capture.images.orientation import apply_orientation

SAMPLES = 6  # photos or frames of one camera
_SIDE = 384
_DARK, _DARK_SHARE = 12, 0.15  # a grey level; and a share of the lit part's median, since flare lifts the surround
_ROUNDNESS = 0.012  # the usual miss of the outline, in radii
_RIM = 0.98  # of the radius: beyond it the lens is dim and fringed


def grey_thumbnail(image: Image.Image) -> np.ndarray:  # [h, w] float32
    grey = image.convert("L")
    grey.thumbnail((_SIDE, _SIDE), Image.Resampling.BOX)
    return np.asarray(grey, np.float32)


def read_thumbnail(path: Path, orientation: int = 1) -> np.ndarray:  # [h, w] float32
    with opened(path) as image:
        image.draft(None, (_SIDE, _SIDE))
        return grey_thumbnail(apply_orientation(stored_pixels(image), orientation))


def wraps_round(grey: np.ndarray) -> bool:  # [h, w]
    """Whether the left edge goes on from the right one, and the top or the bottom row is of nearly one point."""
    detail = grey[2:] - grey[:-2]  # without the shading of a plain backdrop, which is alike on both sides
    seam, apart = np.abs(detail[:, 0] - detail[:, -1]).mean(), np.abs(detail[:, [0, -1]] - detail[:, [40, -41]]).mean()
    step, beside = np.abs(grey[:, 0] - grey[:, -1]).mean(), np.abs(grey[:, [0, -1]] - grey[:, [1, -2]]).mean()
    poles = min(grey[0].std(), grey[-1].std()) < 0.5 * grey.std()
    return bool(poles and step < 2 * beside + 1 and seam < 0.8 * apart)


def find_circle(greys: Sequence[np.ndarray]) -> Circle | None:  # [h, w] each
    """The circle outside which all of one camera's photos are dark, if they have one. The frame may cut it."""
    from scipy import ndimage  # it is slow to import

    height, width = greys[0].shape
    bright = np.max([grey for grey in greys if grey.shape == (height, width)], axis=0)
    middle = np.median(bright[height // 4 : height - height // 4, width // 4 : width - width // 4])
    lit = ndimage.binary_fill_holes(ndimage.binary_opening(bright > max(_DARK, _DARK_SHARE * middle), iterations=2))
    edge = lit & ~ndimage.binary_erosion(lit, border_value=1)
    edge[:3] = edge[-3:] = edge[:, :3] = edge[:, -3:] = False
    if len(outline := np.argwhere(edge)[:, ::-1] + 0.5) < width / 4:
        return None
    kept = np.ones(len(outline), bool)
    for _ in range(4):  # A dark ceiling dents the outline, so the fit is to its better part.
        design = np.column_stack([2 * outline[kept], np.ones(kept.sum())])
        centre = np.linalg.lstsq(design, np.square(outline[kept]).sum(1), rcond=None)[0][:2]
        distances = np.linalg.norm(outline - centre, axis=1)
        misses = np.abs(distances - (radius := float(np.median(distances[kept]))))
        kept = misses <= np.quantile(misses, 0.7)
    quadrants = len(np.unique(outline[kept] > centre, axis=0))
    outside = np.hypot(*(np.indices(lit.shape)[::-1] + 0.5 - centre[:, None, None])) > 1.03 * radius
    is_central = np.abs(centre - (width / 2, height / 2)).max() < 0.1 * radius and radius > 0.4 * min(lit.shape)
    if not (is_central and quadrants > 2 and np.median(misses) < _ROUNDNESS * radius and outside.any()):
        return None
    # It is rounded so that decoders which differ in the last bit cut the same faces.
    found = Circle(*np.round(np.array([*centre, _RIM * radius]) / width, 3).tolist())
    return found if lit[outside].mean() < 0.05 else None


def is_dual_fisheye(greys: Sequence[np.ndarray]) -> bool:  # [h, w] each
    """Side by side. In a 16:9 frame they are at the top."""
    half = greys[0].shape[1] // 2
    return all(find_circle([grey[:half, side] for grey in greys]) for side in (slice(half), slice(half, None)))
