"""A trained scene, as it is opened from a run or a splat file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import Gaussians

Vector = tuple[float, float, float]
_PER_GAUSSIAN = ("degrees", "visibilities", "sky")


@dataclass(frozen=True, eq=False, kw_only=True)
class Viewpoint:
    """Where a photo was taken from."""

    name: str
    camera: Camera  # at the size trained on, in the model's coordinates
    held_out: bool
    look: tuple[float, ...] | None = None  # its exposure and vignetting, if the run learnt any: see `render/look.py`


@dataclass(frozen=True)
class Placement:
    """How an export stands a model that the user has levelled. It is in the capture's coordinates."""

    zero: Vector  # becomes the origin
    ahead: Vector  # a level unit vector, which becomes +z
    scale: float = 1.0  # metres in a unit, if that is known


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Gaussians, and what is known about them. A splat file has no views, degrees, visibilities or sky."""

    gaussians: Gaussians  # float32 on the CPU, in the capture's coordinates less `origin`
    origin: Vector = (0.0, 0.0, 0.0)
    antialiased: bool = False
    up: Vector | None = None  # a unit vector, where the source says or shows which way is up
    views: tuple[Viewpoint, ...] = ()
    degrees: Tensor | None = None  # [N] each Gaussian's view degree: how many training photos see it
    visibilities: Tensor | None = None  # [N] its blend weight over them, in pixels
    sky: Tensor | None = None  # [N] bool: which are of the sky, if the run made a dome
    placement: Placement | None = None


def as_vector(values: Any) -> Vector:
    x, y, z = (float(value) + 0.0 for value in values)
    return x, y, z


def selected(model: Model, rows: Tensor) -> Model:  # [k] indices or [N] bool
    gaussians = Gaussians(**{field.name: getattr(model.gaussians, field.name)[rows] for field in fields(Gaussians)})
    known = {name: values[rows] for name in _PER_GAUSSIAN if (values := getattr(model, name)) is not None}
    return replace(model, gaussians=gaussians, **known)


def or_sky(model: Model, kept: Tensor) -> Tensor:  # [N] bool -> [N] bool
    """The sky is far off and partly unseen on purpose, so filters for strays spare it."""
    return kept if model.sky is None else kept | model.sky


def concatenated(chunks: Sequence[Model]) -> Model:
    """One model of all the `chunks`' Gaussians. All that is not per Gaussian is the first chunk's."""

    def joined(owners: Sequence[object], name: str) -> Any:
        return None if getattr(owners[0], name) is None else torch.cat([getattr(owner, name) for owner in owners])

    parts = [chunk.gaussians for chunk in chunks]
    gaussians = Gaussians(**{field.name: joined(parts, field.name) for field in fields(Gaussians)})
    return replace(chunks[0], gaussians=gaussians, **{name: joined(chunks, name) for name in _PER_GAUSSIAN})
