"""Renders a depth map and a colour image from each photo's camera, as the input of TSDF fusion."""

from dataclasses import dataclass

import numpy as np

from splatapp.core.camera import Camera, downscaled, spread_over, thumbnail_camera, unproject
from splatapp.formats.packing import to_bytes
from splatapp.render.renderer import Renderer
from splatapp.render.surfaces import depth_spread, median_depth, plane_depth

_LONGEST_SIDE = 1280  # pixels: no voxel grid that fits in memory resolves more
_THIN, _WIDEST_SPREAD, _FOG = 0.03, 0.05, 0.3  # as shares of the depth
_FOGGIER, _CLEAR, _PROBES = 4, 0.2, 12
_FEWEST_PHOTOS = 2  # one photo cannot fix a Gaussian's depth


@dataclass(frozen=True)
class DepthMap:
    camera: Camera
    depth: np.ndarray  # [H, W] float32, 0 where it is uncertain
    color: np.ndarray  # [H, W, 3] uint8
    empty: np.ndarray  # [H, W] bool: where it shows nothing

    def points(self, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """The 3D points [n, 3] and depths [n] of the certain pixels in every `stride`-th row and column."""
        ys, xs = (stride * index for index in self.depth[::stride, ::stride].nonzero())
        depths = self.depth[ys, xs]
        return unproject(self.camera, np.column_stack([xs, ys]) + 0.5, depths).astype(np.float32), depths


def render_depth_map(renderer: Renderer, camera: Camera) -> DepthMap:
    frame, owners = renderer.draw_surface(camera)
    assert frame.alpha is not None and frame.surface is not None
    median, mean, spread = median_depth(frame, camera), plane_depth(frame, camera), depth_spread(frame)
    # The mean of the planes is smoother than any one of them, but only where all lie on one surface.
    is_thin = (spread < _THIN) & ((mean - median).abs() < _THIN * median)
    # Most models have few such pixels. Their solid ones have a harmonic mean, which what shows through hardly moves,
    # near the median, and are not much foggier than the rest.
    usual = float(spread[median > 0].median().nan_to_num())
    harmonic = frame.alpha / frame.surface[4].clamp(min=1e-30)
    is_solid = ((harmonic - median).abs() < _WIDEST_SPREAD * median) & (spread < min(_FOGGIER * usual, _FOG))
    depth, certain = mean.where(is_thin, median), is_thin | is_solid
    if (degrees := renderer.model.degrees) is not None and degrees.any():
        certain &= degrees[owners] >= _FEWEST_PHOTOS
    if (sky := renderer.model.sky) is not None:
        certain &= ~sky[owners]
    color = (frame.color / frame.alpha.clamp(min=0.5)).permute(1, 2, 0).contiguous()  # removes the black background
    return DepthMap(camera, (depth * certain).numpy(), to_bytes(255 * color.numpy()), (frame.alpha < _CLEAR).numpy())


class DepthMaps:
    """A depth map for each of the model's views. Those that do not fit in `cache_bytes` are rendered again."""

    def __init__(self, renderer: Renderer, cache_bytes: float) -> None:
        cameras = [view.camera for view in renderer.model.views]
        self.cameras = [downscaled(x, max(1, x.width / _LONGEST_SIDE, x.height / _LONGEST_SIDE)) for x in cameras]
        self._renderer, self._room = renderer, cache_bytes
        self._cache: dict[int, DepthMap] = {}

    def __len__(self) -> int:
        return len(self.cameras)

    def empty_share(self) -> float:
        """Of the pixels in a few small views."""
        cameras = map(thumbnail_camera, spread_over(self.cameras, _PROBES))
        return float(np.mean([render_depth_map(self._renderer, camera).empty.mean() for camera in cameras]))

    def __getitem__(self, index: int) -> DepthMap:
        if index in self._cache:
            return self._cache[index]
        depth_map = render_depth_map(self._renderer, self.cameras[index])
        self._room -= depth_map.depth.nbytes + depth_map.color.nbytes + depth_map.empty.nbytes
        if self._room >= 0:
            self._cache[index] = depth_map
        return depth_map
