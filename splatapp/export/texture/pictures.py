"""The pictures that a texture is baked from: a run's photos, or failing those the model's own renders."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from splatapp.capture.capture import Capture
from splatapp.capture.images.loader import PhotoLoader
from splatapp.core.camera import Camera, spread_over, thumbnail_camera
from splatapp.core.progress import Progress
from splatapp.export.texture.atlas import unwrapped
from splatapp.export.texture.baking import Picture, bake
from splatapp.export.texture.charts import cut_charts
from splatapp.formats.mesh_files import Mesh
from splatapp.formats.packing import to_bytes
from splatapp.render.look import without_look
from splatapp.render.renderer import Renderer
from splatapp.render.surfaces import centre_depth

_MOST_PICTURES, _MOST_PIXELS, _CHART_VIEWS = 200, 4_000_000, 48
_SOLID, _IN_FRONT, _COVER_PIXELS = 0.9, 0.9, 100_000


class Pictures(NamedTuple):
    cameras: Sequence[Camera]  # in the model's coordinates
    load: Callable[[int], Picture]


def photos_of(renderer: Renderer, capture: Capture, whole: Renderer | None = None, held_out: bool = True) -> Pictures:
    """At their own size, not that of training, and under the model's neutral look.

    `whole` draws the model before its edits. The photos still show what those took away from in front of it.
    """
    sources, load = {view.name: view for view in capture.views}, PhotoLoader()
    views = spread_over([view for view in renderer.model.views if held_out or not view.held_out], _MOST_PICTURES)
    sized = (thumbnail_camera(sources[view.name].camera, _MOST_PIXELS) for view in views)
    cameras = [replace(camera, viewmat=view.camera.viewmat) for camera, view in zip(sized, views, strict=True)]

    def picture(number: int) -> Picture:
        photo, look = load(sources[views[number].name], cameras[number]), views[number].look
        color = photo.color / 255
        color = without_look(color, torch.tensor(look)) if look else color
        usable = np.ones(color.shape[1:], bool)
        for plane in (photo.alpha, photo.mask):
            usable &= True if plane is None else plane.numpy() > 255 * _SOLID
        if whole:
            usable &= ~_covered(renderer, whole, cameras[number])
        return Picture(cameras[number], to_bytes(255 * color.permute(1, 2, 0).numpy()), usable)

    return Pictures(cameras, picture)


def _covered(edited: Renderer, whole: Renderer, camera: Camera) -> np.ndarray:  # [H, W] bool
    small = thumbnail_camera(camera, _COVER_PIXELS)
    left, before = (centre_depth(x.engine, *x.project(small), small).cpu() for x in (edited, whole))
    covered = torch.nn.functional.max_pool2d((before < _IN_FRONT * left).float()[None, None], 3, 1, 1)
    return torch.nn.functional.interpolate(covered, (camera.height, camera.width))[0, 0].numpy() > 0


def renders_of(renderer: Renderer) -> Pictures:
    cameras = [view.camera for view in spread_over(renderer.model.views, _MOST_PICTURES)]

    def picture(number: int) -> Picture:
        frame = renderer.draw(cameras[number])
        assert frame.alpha is not None
        color = (frame.color / frame.alpha.clamp(min=0.5)).permute(1, 2, 0)
        return Picture(cameras[number], to_bytes(255 * color.numpy()), frame.alpha.numpy() > 0.5)

    return Pictures(cameras, picture)


def textured(mesh: Mesh, pictures: Pictures, largest_side: int, progress: Progress) -> Mesh:
    charts = cut_charts(mesh, spread_over(pictures.cameras, _CHART_VIEWS), progress)
    (mesh, side), count = unwrapped(mesh, charts, largest_side), len(pictures.cameras)

    def loaded(number: int) -> Picture:
        progress("Baking", number + 1, count)
        return pictures.load(number)

    return replace(mesh, texture=bake(mesh, side, map(loaded, range(count))))
