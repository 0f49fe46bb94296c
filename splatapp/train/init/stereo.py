"""Coarse depth maps for a spread of training views. Each rank computes a share, and all get every map."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter
from torch import Tensor

from splatapp.capture.images.cache import PhotoCache
from splatapp.core.camera import Camera, downscaled, locate, unproject
from splatapp.core.photo import Photo
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import shared_arrays
from splatapp.simd.threads import thread_count
from splatapp.train.init.plane_sweep import PLANES, best_planes, features
from splatapp.train.scene import Scene

_THUMBNAIL_PIXELS = 12_000
_FEWEST_MAPS, _MOST_MAPS = 48, 400
_NEIGHBOURS, _CANDIDATES = 4, 48
_BEST_ANGLE = math.radians(10)
_SUBSTEPS = 256  # planes travel between ranks as integers, with 0 for unknown
_UNSURE, _SOLID, _EMPTY = range(3)
_CLEAR = 4  # of 255: alpha below this is noise
FAR = 50.0  # typical viewing distances: where the plane at infinity is put


@dataclass(frozen=True)
class DepthMap:
    camera: Camera
    colors: np.ndarray  # [3, h, w] uint8
    inverse_depth: np.ndarray  # [h, w] 1 / depth; NaN where unknown
    spacing: float  # of the planes, in inverse depth
    solid: np.ndarray  # [h, w] whether the photo is opaque here, and not masked
    empty: np.ndarray  # [h, w] whether it shows that nothing is here, nor in the next pixel


def depth_maps(scene: Scene, photos: PhotoCache, points: np.ndarray, group: Group, slice_bytes: int) -> list[DepthMap]:
    views = scene.train_views
    cameras = {view: _thumbnail_camera(scene.cameras[view]) for view in views}
    count = min(len(views), max(_FEWEST_MAPS, min(len(views) // 2, _MOST_MAPS)))
    chosen = [views[number * len(views) // count] for number in range(count)]
    ranges = {view: _depth_range(cameras[view], points) for view in chosen}
    spacings = {view: 1 / (nearest * (PLANES - 1)) for view, (nearest, _) in ranges.items()}
    positions = np.array([camera.position for camera in cameras.values()])
    neighbours = {view: _neighbours(view, ranges[view][1], cameras, positions) for view in chosen}

    needed = sorted({*chosen, *(other for others in neighbours.values() for other in others)})
    own = _thumbnails(photos, {view: cameras[view] for view in needed if view in photos})
    thumbnails = shared_arrays(group, own, {v: (4, cameras[v].height, cameras[v].width) for v in needed}, slice_bytes)

    def described(view: int) -> np.ndarray:
        return features(thumbnails[view][:3].astype(np.float32) / 255)

    def sweep(view: int) -> np.ndarray:
        warps = [_warp(cameras[view], cameras[other], spacings[view]) for other in neighbours[view]]
        planes = best_planes(known[view], [known[other] for other in neighbours[view]], warps)
        return ((planes + 1) * _SUBSTEPS).round().astype(np.int32)

    share = chosen[group.rank :: group.size]
    used = sorted({*share, *(other for view in share for other in neighbours[view])})
    with ThreadPoolExecutor(thread_count()) as pool:
        known = dict(zip(used, pool.map(described, used), strict=True))
        own = dict(zip(share, pool.map(sweep, share), strict=True))
    planes = shared_arrays(group, own, {view: thumbnails[view].shape[1:] for view in chosen}, slice_bytes)
    return [_depth_map(cameras[view], thumbnails[view], planes[view], spacings[view]) for view in chosen]


def _depth_map(camera: Camera, thumbnail: np.ndarray, coded: np.ndarray, spacing: float) -> DepthMap:
    solid, empty = thumbnail[3] == _SOLID, thumbnail[3] == _EMPTY
    inverse_depth = np.where(solid & (coded > 0), np.maximum((coded / _SUBSTEPS - 1) * spacing, 1 / FAR), np.nan)
    return DepthMap(camera, thumbnail[:3], inverse_depth, spacing, solid, empty)


def _thumbnail_camera(camera: Camera) -> Camera:
    return downscaled(camera, max(1, math.sqrt(camera.width * camera.height / _THUMBNAIL_PIXELS)))


def _thumbnails(photos: PhotoCache, cameras: Mapping[int, Camera]) -> dict[int, np.ndarray]:
    """Each is made as soon as its photo is decoded. The photos that stereo does not need may go on loading."""

    def make(view: int) -> tuple[int, np.ndarray]:
        return view, _thumbnail(photos.get(view), cameras[view])

    pool = ThreadPoolExecutor(thread_count())
    try:
        return dict(pool.map(make, photos.as_loaded(cameras)))
    finally:
        pool.shutdown(cancel_futures=True)


def _thumbnail(photo: Photo, camera: Camera) -> np.ndarray:  # [4, h, w] colour, then what each pixel tells
    def small(plane: Tensor | None) -> np.ndarray:
        if plane is None:
            return np.full((camera.height, camera.width), 255, np.uint8)
        return np.array(Image.fromarray(plane.numpy()).resize((camera.width, camera.height), Image.Resampling.BILINEAR))

    alpha, counts = small(photo.alpha), small(photo.mask) > 127
    state = np.select([counts & (alpha > 127), counts & (maximum_filter(alpha, 3) < _CLEAR)], [_SOLID, _EMPTY], _UNSURE)
    return np.stack([*map(small, photo.color), state.astype(np.uint8)])


def _depth_range(camera: Camera, points: np.ndarray) -> tuple[float, float]:
    """The nearest depth worth searching, and the typical one."""
    _, depths, inside = locate(camera, points)
    if inside.sum() < 10:
        return 0.25, 1.0
    nearest, typical = np.quantile(depths[inside], [0.02, 0.5])
    return max(0.6 * nearest, 0.15 * typical), typical


def _neighbours(view: int, depth: float, cameras: Mapping[int, Camera], positions: np.ndarray) -> list[int]:
    """The views that see most of what this one sees at `depth`, from a usefully different angle."""
    camera, views = cameras[view], list(cameras)
    grid = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 5)] * 2), axis=-1).reshape(-1, 2)
    probes = unproject(camera, grid * (camera.width, camera.height), np.full(len(grid), depth))
    near = np.linalg.norm(positions - camera.position, axis=1).argsort(kind="stable")[:_CANDIDATES]
    rays, theirs = probes - camera.position, probes - positions[near, None]  # [P, 3], [C, P, 3]
    angles = np.arctan2(np.linalg.norm(np.cross(rays, theirs), axis=2), (rays * theirs).sum(2)) / _BEST_ANGLE
    seen = np.array([locate(cameras[views[number]], probes)[2] for number in near])
    scores = dict(zip([views[number] for number in near], (seen * angles / (1 + angles**2)).sum(1), strict=True))
    ranked = sorted(scores, key=lambda other: -scores[other])
    return [other for other in ranked if other != view and scores[other] > 0][:_NEIGHBOURS]


def _warp(camera: Camera, other: Camera, spacing: float) -> np.ndarray:  # [3, 4]
    to_index = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    relative = other.viewmat @ np.linalg.inv(camera.viewmat)
    rotation = relative[:3, :3] @ np.linalg.inv(to_index @ camera.intrinsics)
    return to_index @ other.intrinsics @ np.column_stack([rotation, relative[:3, 3] * spacing])
