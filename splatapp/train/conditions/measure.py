"""Measures a capture's conditions on thumbnails of a few training photos, whatever the size that it trains at."""

from collections.abc import Iterator, Mapping
from math import log

import numpy as np

from splatapp.capture.capture import Capture
from splatapp.capture.images.loader import load_photos
from splatapp.core.camera import locate, thumbnail_camera, unproject
from splatapp.simd.threads import thread_count
from splatapp.train.conditions.findings import Conditions
from splatapp.train.init.stereo import Stereo
from splatapp.train.init.thumbnails import SOLID, thumbnail
from splatapp.train.plan import Plan
from splatapp.train.scene import Scene
from splatapp.train.setup.coordinates import training_coordinates
from splatapp.train.sky.masks import sky_mask

_VIEWS, _NEIGHBOURS = 12, 3
_SAMPLED_POINTS = 10_000
_USABLE_LEVELS, _FEWEST_PIXELS = (16, 245), 100
_GAMMA = 2.2
_LEAST_SKY = 0.02  # of a photo
_LEAST_EXIF_CHANGE = 0.05


def measure_conditions(capture: Capture, plan: Plan) -> Conditions:
    cameras = tuple(view.camera for view in capture.views)
    coordinates = training_coordinates([cameras[view] for view in plan.train_views], capture.points)
    scene = Scene(capture, coordinates, cameras, plan.train_views, plan.test_views)
    points = coordinates.points(capture.points[:: max(1, len(capture.points) // _SAMPLED_POINTS)])
    stereo = Stereo(scene, points, _VIEWS, _NEIGHBOURS)
    views = stereo.needed
    small = [thumbnail_camera(cameras[view]) for view in views]
    photos = load_photos([capture.views[view] for view in views], small, thread_count())
    thumbnails = dict(zip(views, map(thumbnail, photos, small), strict=True))

    sky_share = np.mean([sky_mask(thumbnails[x], stereo.cameras[x], scene.up).mean() > _LEAST_SKY for x in views])
    if not (pairs := dict(_log_ratios(stereo, thumbnails))):
        return Conditions(0.0, 1 / _GAMMA, float(sky_share))
    ratios = np.array(list(pairs.values()))  # [pairs, 3]
    changes = np.array([scene.log_exposures[other] - scene.log_exposures[view] for view, other in pairs])
    # Where EXIF changes with the light, or the photos were evened out afterwards, it says little about their pixels.
    response = 1 / _GAMMA
    if np.abs(changes).max() > _LEAST_EXIF_CHANGE:
        response = np.clip((changes * ratios.mean(1)).sum() / (changes**2).sum(), 0, 1)
    stops = np.sqrt((ratios**2).mean(0).max()) * _GAMMA / log(2)
    return Conditions(float(stops), float(response), float(sky_share))


def _log_ratios(stereo: Stereo, thumbnails: Mapping[int, np.ndarray]) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    """For pairs of views: by how much [3] the second is brighter, at the median of the pixels that stereo matches."""
    planes = stereo.sweep(stereo.chosen, thumbnails)
    for view in stereo.chosen:
        own = stereo.depth_map(view, thumbnails[view], planes[view])
        rows, columns = np.nonzero(np.isfinite(own.inverse_depth))
        points = unproject(own.camera, np.stack([columns, rows], axis=1) + 0.5, 1 / own.inverse_depth[rows, columns])
        for other in stereo.neighbours[view]:
            pixels, _, inside = locate(stereo.cameras[other], points)
            across, down = pixels[inside].astype(np.int64).T
            theirs = thumbnails[other][:, down, across]
            both = np.stack([own.colors[:, rows[inside], columns[inside]], theirs[:3]]).astype(float)  # [2, 3, n]
            usable = ((both > _USABLE_LEVELS[0]) & (both < _USABLE_LEVELS[1])).all((0, 1)) & (theirs[3] == SOLID)
            if usable.sum() >= _FEWEST_PIXELS:
                yield (view, other), np.median(np.log(both[1][:, usable] / both[0][:, usable]), axis=1)
