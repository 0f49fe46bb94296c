"""Pairs a model's renders with a capture's photos, for `splat eval`, the report and the viewer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from splatapp.capture.capture import View
from splatapp.capture.images.loader import load_photos
from splatapp.config.options import Config
from splatapp.core.camera import Camera, downscaled
from splatapp.core.coordinates import Coordinates
from splatapp.core.photo import Photo
from splatapp.export import ramps
from splatapp.render.engine import Color, Engine
from splatapp.render.renderer import Renderer
from splatapp.render.scoring import as_photographed, other_scores, score_image, scoring_background
from splatapp.simd.threads import thread_count

FULL_ERROR = 0.25  # An error image has its brightest colour at this share of the range from black to white.
_LOADED_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class ImagePair:
    """A render and the photo that it is scored against."""

    name: str
    render: Tensor  # [3, H, W] in 0..1, on the host
    photo: Photo
    background: Color
    as_exported: Tensor | None = None  # [3, H, W] the render before the photo's look, if it has one

    @property
    def target(self) -> Tensor:  # [3, H, W] in 0..1
        """The photo over the render's background."""
        return self.photo.over(self.background) / 255

    @property
    def masked_render(self) -> Tensor:  # [3, H, W] in 0..1
        """The render, with the target's own pixels where the photo is masked, so that those have no error."""
        mask = self.photo.mask
        return self.render if mask is None else self.render.where(mask > 127, self.target)

    def scores(self, engine: Engine) -> tuple[float, float]:
        """PSNR and SSIM, as training computes them."""
        return score_image(engine, self.render, self.photo, self.background)

    def other_scores(self, engine: Engine) -> dict[str, Any]:
        """Fields of `OtherScores`."""
        return other_scores(engine, self.render, self.as_exported, self.photo, self.background)


def draw_pairs(
    renderer: Renderer, views: Sequence[View], config: Config, cameras: Sequence[Camera] | None = None
) -> Iterator[ImagePair]:
    """Renders each view, under its look if the model has one, and loads its photo at the same size.

    `cameras`, in the model's coordinates, replace the capture's own. Training may have refined their poses.
    """
    if cameras is None:
        coordinates = Coordinates(renderer.model.origin)
        cameras = [coordinates.camera(downscaled(view.camera, config.downscale or 1)) for view in views]
    looks = {view.name: view.look for view in renderer.model.views}
    for first in range(0, len(views), _LOADED_AT_ONCE):
        batch = slice(first, first + _LOADED_AT_ONCE)
        photos = load_photos(views[batch], cameras[batch], thread_count())
        for view, camera, photo in zip(views[batch], cameras[batch], photos, strict=True):
            background = scoring_background(config, photo)
            frame, look = renderer.draw(camera, background), looks.get(view.name)
            render = as_photographed(frame, look, background).clamp(0, 1)
            yield ImagePair(view.name, render, photo, background, frame.color if look else None)


def as_image(color: Tensor) -> Image.Image:  # [3, H, W] in 0..1
    return Image.fromarray((255 * color).round().byte().permute(1, 2, 0).contiguous().numpy())


def error_image(error: Tensor) -> Image.Image:  # [H, W] in 0..1
    return as_image(torch.from_numpy(ramps.ERROR(error.numpy() / FULL_ERROR)).permute(2, 0, 1))
