"""Draws a video's frames, in colour or depth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from splatapp.core.camera import Camera, downscaled
from splatapp.core.progress import Progress
from splatapp.export.ramps import VIDEO_DEPTH
from splatapp.formats.packing import to_bytes
from splatapp.render.engine import BLACK, Color, Frame
from splatapp.render.renderer import Renderer
from splatapp.render.surfaces import mean_depth, median_depth

_PROBES, _PROBE_SIDE = 24, 128


def draw_frames(
    renderer: Renderer,
    cameras: Sequence[Camera],
    progress: Progress,
    *,
    depth: bool = False,
    background: Color | None = BLACK,
) -> Iterator[np.ndarray]:  # [H, W, 3] uint8, or with no background [H, W, 4]
    """Yields a frame for each camera. Depth runs from red (near) to blue (far), on one scale so as not to flicker."""
    is_clear, background = background is None, background or BLACK
    progress("Rendering", 0, len(cameras))
    if depth:
        near, far = _log_depth_range(renderer, cameras)
    for index, camera in enumerate(cameras):
        frame = _with_depth(renderer, camera) if depth else renderer.draw(camera, background)
        image = frame.color.permute(1, 2, 0)
        if frame.depth is not None and frame.alpha is not None:
            colors = torch.from_numpy(VIDEO_DEPTH(((frame.depth.log() - near) / (far - near)).numpy()))
            image = torch.lerp(colors.new_tensor(background), colors, frame.alpha[..., None].float())
        if is_clear and frame.alpha is not None:  # a PNG's colours are not multiplied by its alpha
            image = torch.cat([image / frame.alpha[..., None].clamp(min=1e-6), frame.alpha[..., None]], 2)
        yield np.ascontiguousarray(to_bytes(255 * image.numpy()))
        progress("Rendering", index + 1, len(cameras))


def _with_depth(renderer: Renderer, camera: Camera) -> Frame:
    """The median depth, as meshes use, and the mean where a pixel is too clear to have one."""
    frame = renderer.draw_surface(camera)[0]
    median = median_depth(frame, camera)
    return replace(frame, depth=median.where(median > 0, mean_depth(frame)))


def _log_depth_range(renderer: Renderer, cameras: Sequence[Camera]) -> tuple[float, float]:
    """The logarithms of the near and far depths, from small renders of a sample of the cameras, without outliers."""
    solid = []
    for camera in cameras[:: max(1, len(cameras) // _PROBES)]:
        frame = _with_depth(renderer, downscaled(camera, max(camera.width, camera.height) / _PROBE_SIDE))
        assert frame.depth is not None and frame.alpha is not None
        solid.append(frame.depth[frame.alpha >= 0.5 * frame.alpha.max()])
    depths = torch.cat(solid)
    if not depths.any():
        return 0.0, 1.0
    near, far = np.quantile(depths[depths > 0].log().numpy(), [0.01, 0.98]).tolist()
    return near, max(far, near + 0.01)
