"""Small copies of training photos, for stereo and for finding the sky."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter
from torch import Tensor

from splatapp.capture.images.cache import PhotoCache
from splatapp.core.camera import Camera
from splatapp.core.photo import Photo
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import shared_arrays
from splatapp.simd.threads import thread_count

UNSURE, SOLID, EMPTY = range(3)  # what a pixel tells
_CLEAR = 4  # of 255: alpha below this is noise


def shared_thumbnails(
    photos: PhotoCache, cameras: Mapping[int, Camera], group: Group, slice_bytes: int
) -> dict[int, np.ndarray]:
    """Of these views, on every rank. Each is made as soon as its photo is decoded, while others may go on loading."""

    def make(view: int) -> tuple[int, np.ndarray]:
        return view, thumbnail(photos.get(view), cameras[view])

    pool = ThreadPoolExecutor(thread_count())
    try:
        own = dict(pool.map(make, photos.as_loaded([view for view in cameras if view in photos])))
    finally:
        pool.shutdown(cancel_futures=True)
    return shared_arrays(group, own, {view: (4, k.height, k.width) for view, k in cameras.items()}, slice_bytes)


def thumbnail(photo: Photo, camera: Camera) -> np.ndarray:  # [4, h, w] colour, then what each pixel tells
    def small(plane: Tensor | None) -> np.ndarray:
        if plane is None:
            return np.full((camera.height, camera.width), 255, np.uint8)
        return np.array(Image.fromarray(plane.numpy()).resize((camera.width, camera.height), Image.Resampling.BILINEAR))

    alpha, counts = small(photo.alpha), small(photo.mask) > 127
    state = np.select([counts & (alpha > 127), counts & (maximum_filter(alpha, 3) < _CLEAR)], [SOLID, EMPTY], UNSURE)
    return np.stack([*map(small, photo.color), state.astype(np.uint8)])
