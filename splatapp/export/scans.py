"""What a depth camera would have measured from each photo's place, rendered from the model."""

from dataclasses import dataclass

import numpy as np

from splatapp.core.camera import Camera, downscaled, unproject
from splatapp.formats.packing import to_bytes
from splatapp.render.median_depth import median_depth
from splatapp.render.renderer import Renderer

_LONGEST_SIDE = 1280  # pixels: no voxel grid that fits in memory resolves more
_WIDEST_SPREAD = 0.04  # as a share of the depth
_FEWEST_PHOTOS = 2  # one photo cannot fix a Gaussian's depth


@dataclass(frozen=True)
class Scan:
    camera: Camera
    depth: np.ndarray  # [H, W] float32, 0 where it is uncertain
    color: np.ndarray  # [H, W, 3] uint8

    def points(self, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """Those [n, 3] of every `stride`-th line and column, and their depths [n]."""
        ys, xs = (stride * index for index in self.depth[::stride, ::stride].nonzero())
        depths = self.depth[ys, xs]
        return unproject(self.camera, np.column_stack([xs, ys]) + 0.5, depths).astype(np.float32), depths


def take_scan(renderer: Renderer, camera: Camera) -> Scan:
    depths = median_depth(renderer, camera)
    near, median, far = depths.quartiles
    # A surface stops a quarter of the light near the median, on one side of it at least. Fog does not.
    certain = (median - near).abs().minimum((far - median).abs()) < _WIDEST_SPREAD * median
    if (degrees := renderer.model.degrees) is not None and degrees.any():
        certain &= degrees[depths.owners] >= _FEWEST_PHOTOS
    frame = renderer.draw(camera)
    assert frame.alpha is not None
    color = (frame.color / frame.alpha.clamp(min=0.5)).permute(1, 2, 0).contiguous()  # without the backdrop's black
    return Scan(camera, (median * certain).numpy(), to_bytes(255 * color.numpy()))


class Scans:
    """One for each of the model's views. They are kept while they fit in `cache_bytes`, and else rendered again."""

    def __init__(self, renderer: Renderer, cache_bytes: float) -> None:
        cameras = [view.camera for view in renderer.model.views]
        self.cameras = [downscaled(x, max(1, x.width / _LONGEST_SIDE, x.height / _LONGEST_SIDE)) for x in cameras]
        self._renderer, self._room = renderer, cache_bytes
        self._kept: dict[int, Scan] = {}

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: int) -> Scan:
        if index in self._kept:
            return self._kept[index]
        scan = take_scan(self._renderer, self.cameras[index])
        self._room -= scan.depth.nbytes + scan.color.nbytes
        if self._room >= 0:
            self._kept[index] = scan
        return scan
