"""Scores any trainer's PLY with none of the code that wrote it: plyfile, the reference engine and raw poses."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from plyfile import PlyData

from splatapp import Gaussians, render_view
from splatapp.capture.capture import View
from splatapp.capture.images.loader import load_photos
from splatapp.core.camera import downscaled
from splatapp.core.coordinates import Coordinates
from splatapp.render.reference.ops import ssim


class Score(NamedTuple):
    psnr: float
    ssim: float
    gaussians: int


def read_ply(path: Path, dtype: torch.dtype) -> tuple[Gaussians, tuple[float, ...], bool]:
    """The finite Gaussians, the file's origin, and whether it is antialiased."""
    ply = PlyData.read(path)
    vertices = ply["vertex"].data
    vertices = vertices[np.all([np.isfinite(vertices[name]) for name in vertices.dtype.names], axis=0)]

    def columns(*prefixes: str) -> torch.Tensor:
        names = [name for name in vertices.dtype.names if name.rstrip("0123456789") in prefixes]
        return torch.tensor(np.array([vertices[name] for name in names]).reshape(-1, len(vertices)).T, dtype=dtype)

    rest = columns("f_rest_")
    gaussians = Gaussians(
        means=columns("x", "y", "z"),
        log_scales=columns("scale_"),
        quats=columns("rot_"),
        logit_opacities=columns("opacity")[:, 0],
        sh=torch.cat([columns("f_dc_")[:, None], rest.unflatten(1, (3, rest.shape[1] // 3)).mT], dim=1),
    )
    origins = [comment.split()[1:] for comment in ply.comments if comment.startswith("origin ")]
    return (gaussians, tuple(map(float, origins[0] if origins else (0, 0, 0))), "SplatRenderMode: mip" in ply.comments)


def score_ply(
    path: Path,
    views: Sequence[View],
    downscale: float = 1.0,
    dtype: torch.dtype = torch.float64,
    pictures: Path | None = None,
) -> Score:
    """Transparent photos are scored on white. With `pictures`, saves each photo beside its render there."""
    gaussians, origin, antialiased = read_ply(path, dtype)
    cameras = [Coordinates(origin).camera(downscaled(view.camera, downscale)) for view in views]
    psnrs, ssims = [], []
    for view, camera, photo in zip(views, cameras, load_photos(views, cameras, 2), strict=True):
        frame, level = render_view(gaussians, camera, antialiased=antialiased), float(photo.alpha is not None)
        image = (frame.color.permute(2, 0, 1) + level * (1 - frame.alpha)).clamp(0, 1)
        target = photo.over((level, level, level)).to(dtype) / 255
        psnrs.append(-10 * math.log10((image - target).square().mean()))
        ssims.append(float(ssim(image, target)))
        if pictures:
            pictures.mkdir(parents=True, exist_ok=True)
            pair = (torch.cat([target, image], dim=2) * 255).round().byte().permute(1, 2, 0)
            Image.fromarray(pair.numpy()).save(pictures / f"{Path(view.name).stem}.png")
    return Score(fmean(psnrs), fmean(ssims), len(gaussians))
