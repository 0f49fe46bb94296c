"""Coarse depth maps for a spread of training views. Each rank computes a share, and all get every map."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from splatapp.capture.images.cache import PhotoCache
from splatapp.core.camera import Camera, locate, spread_over, thumbnail_camera, unproject
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import shared_arrays
from splatapp.simd.threads import thread_count
from splatapp.train.init.ground import ground_inverse_depth
from splatapp.train.init.plane_sweep import PLANES, best_planes, features
from splatapp.train.init.thumbnails import EMPTY, SOLID, shared_thumbnails
from splatapp.train.scene import Scene

_FEWEST_MAPS, _MOST_MAPS = 48, 400
_NEIGHBOURS, _CANDIDATES = 4, 48
_PARTS = 8  # across a photo, and down it
_BEST_ANGLE = math.radians(10)
_SUBSTEPS = 256  # planes travel between ranks as integers, with 0 for unknown
FAR = 50.0  # typical viewing distances: where the plane at infinity is put


@dataclass(frozen=True)
class DepthMap:
    camera: Camera
    colors: np.ndarray  # [3, h, w] uint8
    inverse_depth: np.ndarray  # [h, w] 1 / depth; NaN where unknown
    spacing: float  # of the planes, in inverse depth
    solid: np.ndarray  # [h, w] whether the photo is opaque here, and not masked
    empty: np.ndarray  # [h, w] whether it shows that nothing is here, nor in the next pixel
    farthest: np.ndarray  # [h, w] the least inverse depth that a surface can have


class Stereo:
    """Which views get a depth map, and which others each is matched with. Known `points` [P, 3] bound the depths."""

    def __init__(self, scene: Scene, points: np.ndarray, most_maps: int, neighbours: int = _NEIGHBOURS) -> None:
        self.cameras = cameras = {view: thumbnail_camera(scene.cameras[view]) for view in scene.train_views}
        self._points, self._up = points, scene.up
        self.chosen = spread_over(scene.train_views, most_maps)
        ranges = {view: _depth_range(cameras[view], points) for view in self.chosen}
        self._spacings = {view: 1 / (nearest * (PLANES - 1)) for view, (nearest, _) in ranges.items()}
        positions = np.array([camera.position for camera in cameras.values()])
        self.neighbours = {x: _neighbours(x, ranges[x][1], cameras, positions)[:neighbours] for x in self.chosen}
        self.needed = self._with_neighbours(self.chosen)

    def sweep(self, views: Sequence[int], thumbnails: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """Each pixel's plane [h, w], coded as an integer, for some of the `chosen` views."""

        def described(view: int) -> np.ndarray:
            return features(thumbnails[view][:3].astype(np.float32) / 255)

        def swept(view: int) -> np.ndarray:
            others = self.neighbours[view]
            warps = [_warp(self.cameras[view], self.cameras[other], self._spacings[view]) for other in others]
            planes = best_planes(known[view], [known[other] for other in others], warps)
            return ((planes + 1) * _SUBSTEPS).round().astype(np.int32)

        used = self._with_neighbours(views)
        with ThreadPoolExecutor(thread_count()) as pool:
            known = dict(zip(used, pool.map(described, used), strict=True))
            return dict(zip(views, pool.map(swept, views), strict=True))

    def depth_map(self, view: int, thumbnail: np.ndarray, coded: np.ndarray) -> DepthMap:
        solid, empty, spacing = thumbnail[3] == SOLID, thumbnail[3] == EMPTY, self._spacings[view]
        farthest = np.maximum(ground_inverse_depth(self.cameras[view], self._points, self._up), 1 / FAR)
        inverse_depth = np.where(solid & (coded > 0), np.maximum((coded / _SUBSTEPS - 1) * spacing, farthest), np.nan)
        return DepthMap(self.cameras[view], thumbnail[:3], inverse_depth, spacing, solid, empty, farthest)

    def _with_neighbours(self, views: Sequence[int]) -> list[int]:
        return sorted({*views, *(other for view in views for other in self.neighbours[view])})


def depth_maps(scene: Scene, photos: PhotoCache, points: np.ndarray, group: Group, slice_bytes: int) -> list[DepthMap]:
    stereo = Stereo(scene, points, max(_FEWEST_MAPS, min(len(scene.train_views) // 2, _MOST_MAPS)))
    thumbnails = shared_thumbnails(photos, {view: stereo.cameras[view] for view in stereo.needed}, group, slice_bytes)
    own = stereo.sweep(stereo.chosen[group.rank :: group.size], thumbnails)
    planes = shared_arrays(group, own, {view: thumbnails[view].shape[1:] for view in stereo.chosen}, slice_bytes)
    return [stereo.depth_map(view, thumbnails[view], planes[view]) for view in stereo.chosen]


def _depth_range(camera: Camera, points: np.ndarray) -> tuple[float, float]:
    """The nearest depth worth searching, and the typical one."""
    pixels, depths, inside = locate(camera, points)
    if inside.sum() < 10:
        return 0.25, 1.0
    nearest, typical = np.quantile(depths[inside], [0.02, 0.5])
    # Down a street, most points are far off and fill little of the photo, so its parts count too, each by its median.
    across, down = (pixels[inside] / (camera.width, camera.height) * _PARTS).astype(int).T
    parts = down * _PARTS + across
    by_part = ndimage.median(depths[inside], parts, np.unique(parts))
    typical = min(typical, np.median(by_part))
    return max(0.6 * min(nearest, np.quantile(by_part, 0.1)), 0.15 * typical), typical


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
    return [other for other in ranked if other != view and scores[other] > 0]


def _warp(camera: Camera, other: Camera, spacing: float) -> np.ndarray:  # [3, 4]
    to_index = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    relative = other.viewmat @ np.linalg.inv(camera.viewmat)
    rotation = relative[:3, :3] @ np.linalg.inv(to_index @ camera.intrinsics)
    return to_index @ other.intrinsics @ np.column_stack([rotation, relative[:3, 3] * spacing])
