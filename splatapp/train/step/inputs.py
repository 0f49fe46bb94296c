"""All that a step is given besides the model. What changes from one step to the next is on the device."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splatapp.core.photo import Photo
from splatapp.render.bounded import BoundedEngine
from splatapp.render.engine import BLACK, Color
from splatapp.train.appearance.background import training_background
from splatapp.train.control.flags import NO_FLAGS, StepFlags
from splatapp.train.corrections.learnt import Corrections
from splatapp.train.state import Runtime
from splatapp.train.step.batch import Batch
from splatapp.train.step.objective_part import TrainingView
from splatapp.train.step.schedule import StepSettings
from splatapp.train.step.status import host_part


class StepRequest(NamedTuple):
    """A step as the loop asks for it. It is kept until the step's result arrives, in case it has to be taken again."""

    batch: Batch
    settings: StepSettings
    flags: StepFlags = NO_FLAGS
    clock_share: float = 0.0


class Numbers(NamedTuple):
    cameras: Tensor  # [B, K] as a `BoundedEngine` packs them; K is 0 for another engine
    rates: Tensor  # [A] Adam's
    positions: Tensor  # [B, 3] of the cameras
    backgrounds: Tensor  # [B, 3]
    corrections: Tensor  # [B, corrections.width]
    status: Tensor  # the host's part of the step's status


class HeldPhoto(NamedTuple):
    photo: Photo
    background: Color
    pixels: Tensor  # [3, H, W] uint8: the photo over the background


@dataclass(frozen=True)
class StepInputs:
    """A replay sees new values only in `tensors`. Of the rest, a step may use only `fixed_settings` and `layout`."""

    batch: Batch
    settings: StepSettings
    photos: dict[int, HeldPhoto]  # by item, those that this rank holds
    packed: Tensor  # the `numbers` one after another, which go up in one copy from pinned memory
    shapes: tuple[tuple[int, ...], ...]  # of the `numbers`

    @cached_property
    def numbers(self) -> Numbers:
        parts = self.packed.split([math.prod(shape) for shape in self.shapes])
        return Numbers._make(part.view(shape) for part, shape in zip(parts, self.shapes, strict=True))

    def view(self, item: int) -> TrainingView:
        batch, (photo, _, pixels) = self.batch, self.photos[item]
        index, background = batch.visits[item].view, self.numbers.backgrounds[item]
        return TrainingView(index, batch.cameras[item], batch.shrink, photo, background, pixels, batch.progress)

    @property
    def fixed_settings(self) -> Hashable:
        s, adam = self.settings, self.settings.adam
        of_adam = adam.beta1, adam.beta2, adam.epsilon, adam.own_axes
        return s.sh_degree, s.antialiased, s.sparse_adam, s.economy, of_adam, self.batch.shrink

    @property
    def layout(self) -> Hashable:
        photos = [(x.pixels.shape, x.photo.alpha is None, x.photo.mask is None) for x in self.photos.values()]
        return *photos, *(visit.repeated for visit in self.batch.visits)

    def tensors(self) -> list[Tensor]:
        """Steps with one `layout` have as many, of the same shapes."""
        planes: list[Tensor | None] = [self.packed]
        for photo, _, pixels in self.photos.values():
            planes += [photo.color, photo.alpha, photo.mask, None if photo.alpha is None else pixels]
        return [plane for plane in planes if plane is not None]

    def cloned(self) -> "StepInputs":
        """With tensors of its own."""
        photos = {}
        for item, (photo, background, pixels) in self.photos.items():
            own = photo.mapped(torch.clone)
            photos[item] = HeldPhoto(own, background, own.color if photo.alpha is None else pixels.clone())
        return replace(self, photos=photos, packed=self.packed.clone())

    def fill_from(self, other: "StepInputs") -> None:
        for ours, theirs in zip(self.tensors(), other.tensors(), strict=True):
            ours.copy_(theirs)


def prepare_inputs(runtime: Runtime, corrections: Corrections, request: StepRequest) -> StepInputs:
    """It also starts fetching the photos of the steps that follow."""
    (batch, settings, flags, clock_share), engine, group = request, runtime.engine, runtime.group
    photos = {}
    for item in range(group.rank, len(batch), group.size):
        photo = runtime.images.on_device(batch.visits[item].view, batch.shrink)
        background = training_background(photo, batch.visits[item].view, batch.seed, batch.step, settings.opaque)
        photos[item] = HeldPhoto(photo, background, photo.over(background))
    runtime.images.prefetch(batch.upcoming_photos(group))

    cameras = np.zeros((len(batch), 0))
    if isinstance(engine, BoundedEngine):
        cameras = engine.pack_cameras(batch.cameras, settings.antialiased)
    parts = (
        cameras,
        settings.adam.rates.numpy(),
        np.array([camera.position for camera in batch.cameras]),
        np.array([photos[item].background if item in photos else BLACK for item in range(len(batch))]),
        corrections.values[[visit.view for visit in batch.visits]],
        np.array(host_part(False, clock_share, flags)),
    )
    packed = engine.upload(np.concatenate([part.ravel() for part in parts]))
    return StepInputs(batch, settings, photos, packed, tuple(part.shape for part in parts))
