"""A model's renders of a capture's views, beside their photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from splatapp.capture.capture import View
from splatapp.capture.images.loader import load_photos
from splatapp.config.options import Config
from splatapp.core.camera import downscaled
from splatapp.core.coordinates import Coordinates
from splatapp.core.photo import Photo
from splatapp.render.engine import Color
from splatapp.render.renderer import Renderer
from splatapp.render.scoring import scoring_background
from splatapp.simd.threads import thread_count

_LOADED_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Pair:
    name: str
    render: Tensor  # [3, H, W] in 0..1, on the host
    photo: Photo
    background: Color

    @property
    def truth(self) -> Tensor:  # [3, H, W] in 0..1
        return self.photo.over(self.background) / 255

    @property
    def judged(self) -> Tensor:  # [3, H, W] in 0..1
        """The render, with the photo itself where a mask says not to look."""
        mask = self.photo.mask
        return self.render if mask is None else self.render.where(mask > 127, self.truth)


def draw_pairs(renderer: Renderer, views: Sequence[View], config: Config) -> Iterator[Pair]:
    coordinates = Coordinates(renderer.model.origin)
    for first in range(0, len(views), _LOADED_AT_ONCE):
        batch = views[first : first + _LOADED_AT_ONCE]
        cameras = [downscaled(view.camera, config.downscale or 1) for view in batch]
        for view, camera, photo in zip(batch, cameras, load_photos(batch, cameras, thread_count()), strict=True):
            background = scoring_background(config, photo)
            render = renderer.draw(coordinates.camera(camera), background).color.clamp(0, 1)
            yield Pair(view.name, render, photo, background)


def as_image(color: Tensor) -> Image.Image:  # [3, H, W] in 0..1
    return Image.fromarray((255 * color).round().byte().permute(1, 2, 0).contiguous().numpy())
