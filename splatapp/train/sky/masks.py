"""Finds the open sky in a thumbnail, by colour and place. It errs towards finding too little."""

import numpy as np
from scipy import ndimage

from splatapp.core.camera import Camera, unproject
from splatapp.train.init.thumbnails import SOLID

_ROUGHEST = 0.1  # the range of a channel over 3 x 3 pixels
_SMALLEST = 0.005  # of the photo
_BELOW_HORIZON, _MOST_BELOW = -0.08, 0.03  # a sine of elevation, and the share of a region that may lie under it
_TOP = 0.35  # the upper share of the photo's elevations, where the sky must reach its edge
_WHITE_CONTRAST = 1.25  # how much brighter a white sky is than the photo's lower half


def pixel_directions(camera: Camera) -> np.ndarray:  # [h, w, 3] unit
    pixels = np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T + 0.5
    rays = unproject(camera, pixels, np.ones(len(pixels))) - camera.position
    return (rays / np.linalg.norm(rays, axis=1, keepdims=True)).reshape(camera.height, camera.width, 3)


def sky_mask(thumbnail: np.ndarray, camera: Camera, up: np.ndarray) -> np.ndarray:  # [4, h, w] -> [h, w] bool
    """Smooth blue or bright white that runs out of the top of the photo, with the clouds inside it.

    A wall, a ceiling or a studio's backdrop can look the same, but goes on below the horizon.
    """
    colors, sines = thumbnail[:3] / 255, (pixel_directions(camera) * up).sum(2)
    red, green, blue = colors
    pale = (blue > 0.45) & (blue >= np.maximum(red, green) - 0.02)
    white_from = max(0.75, _WHITE_CONTRAST * np.median(colors[:, sines <= np.median(sines)]))
    likely = pale & (((blue > red + 0.12) & (green >= red)) | (colors.min(0) > white_from))
    smooth = ndimage.morphological_gradient(colors, (1, 3, 3)).max(0) < _ROUGHEST
    regions, count = ndimage.label(likely & smooth & (thumbnail[3] == SOLID))

    def pixels_of_each(where: np.ndarray) -> np.ndarray:  # [h, w] bool -> [count + 1]
        return np.bincount(regions[where], minlength=count + 1)

    top = sines > sines.max() - _TOP * (sines.max() - max(0, sines.min()))
    top[1:-1, 1:-1] = False
    sizes = pixels_of_each(regions > 0)
    is_sky = (sizes > _SMALLEST * regions.size) & (pixels_of_each(top) > 0)
    mask = (is_sky & (pixels_of_each(sines < _BELOW_HORIZON) <= _MOST_BELOW * sizes))[regions] & (sines > 0)
    holes, _ = ndimage.label(ndimage.binary_fill_holes(mask) & ~mask)
    return mask | ((holes > 0) & ~np.isin(holes, holes[~pale]))
