"""The sky as Gaussians, in two shells round the cameras. It is the same on every rank.

The inner shell is seeded where photos show sky, and is trained like any other Gaussians, so it learns the clouds.
The outer one, the backdrop, is smooth, opaque and whole. It is fitted to the photos directly and never trained, so
that it stays clean where no photo looked.
"""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from splatapp.capture.images.cache import PhotoCache
from splatapp.config.resolved import ResolvedConfig
from splatapp.core.camera import locate, spread_over, thumbnail_camera
from splatapp.core.gaussians import round_gaussians, to_params
from splatapp.parallel.group import Group
from splatapp.render.free_space import count_seen_through
from splatapp.train.init.thumbnails import shared_thumbnails
from splatapp.train.scene import Scene
from splatapp.train.sky.masks import pixel_directions, sky_mask

_VIEWS, _PIXELS = 96, 40_000
_MOST_BACKDROP, _MOST_INNER, _SHARE_OF_BUDGET = 500, 6000, 0.05
_BACKDROP_DISTANCE, _LOWEST_SINE = 1.3, -0.1  # it reaches just under the horizon, and not under a drone's ground
_BACKDROP_OPACITY, _INNER_OPACITY = 0.95, 0.5
_LEVEL_WEIGHT = 6  # the sky changes faster with height than with bearing
_COLOR_TOLERANCE = 0.2
_SHARE_OF_VIEWS = 0.2  # in which a Gaussian must be against the sky; fewer may be faults of the masks


class Sky:
    def __init__(self, scene: Scene, photos: PhotoCache, config: ResolvedConfig, group: Group) -> None:
        """It is a collective."""
        self.views, self._scene, self._sh_degree = spread_over(scene.train_views, _VIEWS), scene, config.sh_degree
        cameras = {view: thumbnail_camera(scene.cameras[view], _PIXELS) for view in self.views}
        thumbnails = shared_thumbnails(photos, cameras, group, config.slice_bytes)
        self._up = scene.up
        self._cameras, self._colors = list(cameras.values()), [thumbnails[view][:3] for view in self.views]
        self._masks = [sky_mask(thumbnails[view], cameras[view], self._up) for view in self.views]

        self._most_in_shell = int(_SHARE_OF_BUDGET * config.max_gaussians)
        directions = _lattice(_MOST_INNER, self._up, 0.0)
        samples = np.full((len(self.views), len(directions), 3), np.nan)
        for row, camera, colors, mask in zip(samples, self._cameras, self._colors, self._masks, strict=True):
            pixels, _, inside = locate(camera, directions * scene.sky_distance)
            across, down = pixels[inside].astype(np.int64).T
            row[inside] = np.where(mask[down, across], colors[:, down, across] / 255, np.nan).T
        seen = np.isfinite(samples[..., 0]).any(0)
        self._seen, self._samples = directions[seen], samples[:, seen]  # [S, 3], [views, S, 3]

    @property
    def is_seen(self) -> bool:
        return len(self._seen) > 0

    def seeds(self, gains: np.ndarray) -> tuple[Tensor, Tensor]:
        """The params of the backdrop and of the inner shell. `gains` [views, 3] are those of `self.views`."""
        inner = _lattice(min(_MOST_INNER, self._most_in_shell), self._up, 0.0)
        gaps, nearest = KDTree(self._seen).query(inner)
        seen = gaps < _spacing(_MOST_INNER, 0.0) / 2
        scale, colors = 0.7 * _spacing(len(inner), 0.0), self._seen_colors(gains)[nearest[seen]]
        backdrop = self.backdrop(min(_MOST_BACKDROP, self._most_in_shell), gains)
        return backdrop, self._params(inner[seen], 1.0, scale, colors, _INNER_OPACITY)

    def backdrop(self, count: int, gains: np.ndarray) -> Tensor:  # [count, P]
        directions, scale = _lattice(count, self._up, _LOWEST_SINE), 0.8 * _spacing(count, _LOWEST_SINE)
        return self._params(directions, _BACKDROP_DISTANCE, scale, self._smooth(directions, gains), _BACKDROP_OPACITY)

    def hanging(self, points: np.ndarray, gains: np.ndarray) -> np.ndarray:  # [N, 3] -> [N] bool
        """Which points are in front of the open sky. Nothing real is, in any photo."""
        directions = _lattice(_MOST_BACKDROP, self._up, _LOWEST_SINE)
        usual, tree, empty = self._smooth(directions, gains), KDTree(directions), []
        for camera, colors, mask, gain in zip(self._cameras, self._colors, self._masks, gains, strict=True):
            # A white gable can pass for sky in one photo, but other photos give its direction another colour.
            regions, count = ndimage.label(mask)
            coarse = camera.resized(-(-camera.width // 4), -(-camera.height // 4))
            expected = (usual[tree.query(pixel_directions(coarse))[1]] * gain).clip(0, 1)
            agrees = np.abs(expected - colors[:, ::4, ::4].transpose(1, 2, 0) / 255).max(2) < _COLOR_TOLERANCE
            votes = np.bincount(regions[::4, ::4].ravel(), 2.0 * agrees.ravel() - 1, count + 1)
            empty.append(np.where(mask & (votes > 0)[regions], np.inf, 0))
        inside, against_sky = count_seen_through(points, self._cameras, empty)
        often = (against_sky >= np.minimum(2, inside)) & (against_sky > _SHARE_OF_VIEWS * inside)
        return often & (np.linalg.norm(points, axis=1) < self._scene.sky_from)

    def _seen_colors(self, gains: np.ndarray) -> np.ndarray:  # [S, 3]
        """The median over the photos. Sorting puts NaN last, and is much quicker than `nanmedian`."""
        middles = np.isfinite(self._samples).sum(0, keepdims=True) // 2
        return np.take_along_axis(np.sort(self._samples / gains[:, None], axis=0), middles, 0)[0]

    def _smooth(self, directions: np.ndarray, gains: np.ndarray) -> np.ndarray:  # [K, 3] -> [K, 3]
        """The colour in any direction, from those seen. einsum, unlike BLAS, rounds alike on any number of threads."""
        rises = (directions * self._up).sum(1)[:, None] - (self._seen * self._up).sum(1)
        gaps = 2 - 2 * np.einsum("kc,sc->ks", directions, self._seen) + _LEVEL_WEIGHT * rises**2
        weights = np.sqrt(np.isfinite(self._samples[..., 0]).sum(0)) / (gaps + _spacing(_MOST_BACKDROP, 0) ** 2) ** 2
        return np.einsum("ks,sc->kc", weights, self._seen_colors(gains)) / weights.sum(1, keepdims=True)

    def _params(
        self, directions: np.ndarray, distance: float, scale: float, colors: np.ndarray, opacity: float
    ) -> Tensor:
        radius = distance * self._scene.sky_distance
        scales = np.full(len(directions), scale * radius)
        return to_params(round_gaussians(directions * radius, scales, colors, opacity, self._sh_degree))


def _lattice(count: int, up: np.ndarray, lowest_sine: float) -> np.ndarray:  # [count, 3]
    """Directions spread evenly over a cap of the sphere, along a Fibonacci spiral."""
    steps = np.arange(count)[:, None] + 0.5
    sines, bearings = lowest_sine + (1 - lowest_sine) * steps / max(1, count), steps * math.pi * (3 - math.sqrt(5))
    east = np.cross(up, np.eye(3)[np.abs(up).argmin()])
    east /= np.linalg.norm(east)
    return sines * up + np.sqrt(1 - sines**2) * (np.cos(bearings) * east + np.sin(bearings) * np.cross(up, east))


def _spacing(count: int, lowest_sine: float) -> float:
    return math.sqrt(2 * math.pi * (1 - lowest_sine) / max(1, count))
