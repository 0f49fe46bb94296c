"""Draws a video's frames, in colour or depth."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from splatapp.core.camera import Camera, downscaled
from splatapp.core.progress import Progress
from splatapp.formats.packing import to_bytes
from splatapp.render.engine import BLACK, Color
from splatapp.render.renderer import Renderer

_PROBES, _PROBE_SIDE = 24, 128


def draw_frames(
    renderer: Renderer, cameras: Sequence[Camera], progress: Progress, *, depth: bool = False, background: Color = BLACK
) -> Iterator[np.ndarray]:  # [H, W, 3] uint8
    """Depth runs from red (near) to blue (far), on one scale for the whole video so that it does not flicker."""
    progress("Rendering", 0, len(cameras))
    if depth:
        from matplotlib import colormaps

        palette = torch.from_numpy(colormaps["turbo_r"](np.linspace(0.03, 0.97, 256))[:, :3]).float()
        near, far = _log_depth_range(renderer, cameras)
    for index, camera in enumerate(cameras):
        frame = renderer.draw(camera, background, depth=depth)
        image = frame.color.permute(1, 2, 0)
        if frame.depth is not None and frame.alpha is not None:
            shares = ((frame.depth.log() - near) / (far - near)).nan_to_num().clamp(0, 1)
            colors = palette[(shares * (len(palette) - 1)).round().long()]
            image = torch.lerp(colors.new_tensor(background), colors, frame.alpha[..., None].float())
        yield np.ascontiguousarray(to_bytes(255 * image.numpy()))
        progress("Rendering", index + 1, len(cameras))


def _log_depth_range(renderer: Renderer, cameras: Sequence[Camera]) -> tuple[float, float]:
    solid = []
    for camera in cameras[:: max(1, len(cameras) // _PROBES)]:
        frame = renderer.draw(downscaled(camera, max(camera.width, camera.height) / _PROBE_SIDE), depth=True)
        assert frame.depth is not None and frame.alpha is not None
        solid.append(frame.depth[frame.alpha >= 0.5 * frame.alpha.max()])
    depths = torch.cat(solid)
    if not depths.any():
        return 0.0, 1.0
    near, far = np.quantile(depths[depths > 0].log().numpy(), [0.01, 0.98]).tolist()
    return near, max(far, near + 0.01)
