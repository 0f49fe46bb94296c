"""The pictures that the server draws for a tab."""

import io
import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model, Viewpoint
from splatapp.experiments.pages import jpeg_data_url
from splatapp.experiments.scoring.pictures import as_image, error_image
from splatapp.export import ramps
from splatapp.render.engine import BLACK
from splatapp.viewer.server.calls import Draw
from splatapp.viewer.sources.photos import RunPhotos
from splatapp.viewer.sources.source import Snapshot

FULL_COVERAGE = 16  # photos
_LONGEST_SIDE, _QUALITY = 2048, 92


def picture(snapshot: Snapshot, shown: Tensor | None, call: Draw) -> bytes:  # [N] bool
    """A JPEG, or a PNG if it is to be lossless."""
    model, mode = snapshot.model, call.mode
    background = BLACK if mode in ("depth", "alpha") else call.background
    frame = snapshot.renderer.draw(
        call.eye.camera(model.origin), background, depth=mode == "depth", shown=shown, colors=_colors(model, mode)
    )
    color = frame.color
    if frame.depth is not None and frame.alpha is not None:
        color = torch.from_numpy(_depth_colors(frame.depth.numpy(), frame.alpha.numpy())).permute(2, 0, 1)
    image, file = Image.fromarray(_as_pixels(color)), io.BytesIO()
    if call.lossless:
        image.save(file, "PNG", compress_level=3)
    else:
        image.save(file, "JPEG", quality=_QUALITY, subsampling=0)
    return file.getvalue()


def comparison(view: Viewpoint, snapshot: Snapshot, photos: RunPhotos) -> dict[str, Any]:
    """The photo, the render and their error, and its PSNR. Without the photo, it is the render alone."""
    if pair := photos.pair(snapshot.renderer, view):
        error = (pair.masked_render - pair.target).square_().mean(0).sqrt_()
        images = {"Photo": as_image(pair.target), "Render": as_image(pair.render), "Error": error_image(error)}
        psnr, _ = pair.scores(snapshot.engine)
    else:
        images, psnr = {"Render": as_image(snapshot.renderer.draw(view.camera).color.clamp(0, 1))}, None
    return {"psnr": psnr, "pictures": {name: jpeg_data_url(x, _LONGEST_SIDE, _QUALITY) for name, x in images.items()}}


def warm_up(snapshot: Snapshot) -> None:
    """Draws a tiny frame, so that the kernels load while the browser loads the page."""
    viewmat = np.eye(4)
    viewmat[:3, 3] = (0, 0, 1) - snapshot.model.gaussians.means[:1].sum(0).numpy()
    snapshot.renderer.draw(Camera(viewmat=viewmat, fx=64, fy=64, cx=8, cy=8, width=16, height=16))


def coverage(model: Model) -> np.ndarray:  # [N] from 0, for one photo, to 1
    if model.degrees is None:
        return np.ones(len(model.gaussians))
    return np.log(model.degrees.numpy().clip(1, FULL_COVERAGE)) / math.log(FULL_COVERAGE)


def _colors(model: Model, mode: str) -> Tensor | None:  # [N, 3]
    """The colours that the display mode gives the Gaussians, or None if they keep their own."""
    if mode == "alpha":
        return torch.ones(len(model.gaussians), 3)
    if mode != "coverage" or model.degrees is None:
        return None
    # Some of the scene's own shading is kept, so that the poorly covered places can be recognised.
    shading = (0.4 + (0.5 + SH_DC * model.gaussians.sh[:, 0]).clamp_(0, 1).mean(1, keepdim=True)).clamp_(max=1)
    return torch.from_numpy(ramps.COVERAGE(coverage(model))) * shading


def _as_pixels(color: Tensor) -> np.ndarray:  # [3, H, W] from 0 to 1 -> [H, W, 3] uint8
    return np.stack(list(color.mul(255).add_(0.5).clamp_(0, 255).byte().numpy()), axis=-1)


def _depth_colors(depth: np.ndarray, alpha: np.ndarray) -> np.ndarray:  # [H, W] -> [H, W, 3]
    """Colours depth on a logarithmic scale that spans the picture's own depths, without outliers."""
    logs = np.log(depth.clip(min=1e-30))
    seen = logs[::4, ::4][alpha[::4, ::4] > min(0.5, alpha[::4, ::4].max() / 2)]
    near, far = np.quantile(seen, [0.02, 0.98]) if len(seen) else (0.0, 1.0)
    return ramps.DEPTH((logs - near) / max(far - near, 1e-3)) * alpha[..., None]
