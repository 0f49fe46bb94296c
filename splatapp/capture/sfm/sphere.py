"""Finds a panorama's features on the faces of a cube, where they look as they do in any photo.

The faces are a rig with one centre, so their features are given back to the panorama, and it is posed as one camera.
"""

from functools import lru_cache

import numpy as np
import pycolmap
from scipy.ndimage import map_coordinates

from splatapp.capture.faces import Face
from splatapp.capture.lens import Lens
from splatapp.capture.reconstruction import sphere_lens
from splatapp.core.faces import FACE_NAMES

_REACH = 1.2  # the slope at a face's edge: a feature near the cube's edge needs its surroundings
_MOST_PER_FACE = 2048
_STEEPEST = np.sin(np.radians(75))  # Nearer to a pole, a small turn is many pixels, and would outweigh the rest.


def face_pictures(grey: np.ndarray) -> list[pycolmap.Bitmap]:  # [H, W] uint8
    places = _places(sphere_lens("", *grey.shape[::-1]))
    wrapped = np.pad(grey, ((0, 0), (1, 1)), "wrap")
    return [pycolmap.Bitmap.from_array(map_coordinates(wrapped, x, order=1, mode="nearest")) for x in places]


def sphere_features(
    grey: np.ndarray, usable: np.ndarray | None, threshold: float
) -> tuple[np.ndarray, np.ndarray]:  # [H, W] each -> pixels [K, 2] float32, descriptors [K, 128] uint8
    options = pycolmap.FeatureExtractionOptions(use_gpu=False)
    options.sift.peak_threshold, options.sift.max_num_features = threshold, _MOST_PER_FACE
    extractor, lens = pycolmap.FeatureExtractor.create(options), sphere_lens("", *grey.shape[::-1])
    pixels, descriptors = [], []
    for name, bitmap in zip(FACE_NAMES, face_pictures(grey), strict=True):
        keypoints, found = extractor.extract(bitmap)
        x, y = _REACH * (2 * np.reshape([(k.x, k.y) for k in keypoints], (-1, 2)).T / bitmap.width - 1)
        places = np.column_stack(Face(name).project(lens, x, y))
        kept = (np.maximum(abs(x), abs(y)) < 1) & (
            abs(Face(name).rays(x, y)[1]) < _STEEPEST * np.sqrt(1 + x * x + y * y)
        )
        if usable is not None:
            kept &= usable[places[:, 1].astype(int) % lens.height, places[:, 0].astype(int) % lens.width] > 0
        pixels.append(places[kept])
        descriptors.append(np.array(found.data).reshape(-1, 128)[kept])
    return np.concatenate(pixels).astype(np.float32), np.concatenate(descriptors)


@lru_cache(1)
def _places(lens: Lens) -> list[np.ndarray]:  # [2, S, S] each: rows and columns of the panorama, once it is wrapped
    side = round(2 * _REACH * lens.fx)
    slopes = _REACH * ((np.arange(side) + 0.5) * 2 / side - 1)
    pixels = (Face(name).project(lens, slopes[None], slopes[:, None]) for name in FACE_NAMES)
    return [np.array([v - 0.5, u + 0.5], np.float32) for u, v in pixels]
