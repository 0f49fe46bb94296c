"""The narrow interface behind which a device does a training step's work.

Each stage is a forward and a backward with explicit saved state, so that training can call them in the same
order on every rank. No method needs a value on the host to decide whether to act: that is what a `gate` is for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, Literal

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.tensors.devices import uploaded
from splatapp.core.tensors.jagged import Jagged
from splatapp.render.conventions import MIN_TRANSMITTANCE, WEIGHT
from splatapp.render.look import look_backward, with_look
from splatapp.render.scatter import RowIndex
from splatapp.render.surface_loss import surface_loss

Color = tuple[float, float, float]
BLACK: Color = (0.0, 0.0, 0.0)
DeviceKind = Literal["cpu", "cuda"]


class Channel(Flag):
    """What can be rasterised. Each is the field of `Frame` with the same name."""

    COLOR = auto()
    ALPHA = auto()
    DEPTH = auto()
    SURFACE = auto()  # it needs planar splats2d, and brings DEPTH with it
    MEDIAN = auto()  # it needs planar splats2d, and `surfaces.Medians` adds it to an engine's frame


RGBA = Channel.COLOR | Channel.ALPHA  # every rasterised frame has these
PLANAR = Channel.SURFACE | Channel.MEDIAN


@dataclass(frozen=True)
class Frame:
    """One rasterised image, or the gradient of a loss with respect to one. In a gradient, None means zero."""

    color: Tensor  # [3, H, W] over the background
    alpha: Tensor | None = None  # [H, W]
    depth: Tensor | None = None  # [H, W] camera z, summed with the blend weights: divide by alpha for the mean
    surface: Tensor | None = None  # [5, H, W] the splats' PLANE columns and inverse depth, summed in the same way
    median: Tensor | None = None  # [5, H, W] the PLANE columns and depth of the splat that makes the pixel half opaque

    def planes(self) -> dict[str, Tensor]:
        """The channels that are present, by field name."""
        return {name: plane for name, plane in vars(self).items() if plane is not None}

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Frame":
        return Frame(**{name: change(plane) for name, plane in self.planes().items()})

    def __add__(self, other: "Frame") -> "Frame":
        ours, theirs = self.planes(), other.planes()
        return Frame(**ours | theirs | {name: ours[name] + theirs[name] for name in ours.keys() & theirs.keys()})


@dataclass(frozen=True)
class Projection:
    """The Gaussians that a batch of cameras can see."""

    splats2d: Jagged  # [M, SPLAT2D_WIDTH], one segment per camera
    index: RowIndex  # the row of the params that each came from
    saved: Any  # for `project_backward`
    counts: Tensor | None = None  # [B] int64 on the device: how many splats each camera sees, if segments are padded


@dataclass(frozen=True)
class LossWeights:
    """The loss is l1 * mean|error| + l2 * mean(error^2) + ssim * (1 - SSIM)."""

    l1: float
    l2: float
    ssim: float


@dataclass(frozen=True)
class Economy:
    """What an engine may leave out of a backward pass, if that saves it time."""

    least_transmittance: float = MIN_TRANSMITTANCE  # a pixel need give nothing to splats that get less of it
    absgrad: bool = True  # whether the ABSGRAD column will be read


IN_FULL = Economy()


@dataclass(frozen=True)
class AdamStep:
    rates: Tensor  # [A] on the host or the device: one per column in use, already corrected for bias
    beta1: float
    beta2: float
    epsilon: float
    gate: Tensor | None = None  # [] bool on the device: when False, nothing changes
    count: Tensor | None = None  # [] int64 on the device: the rows from here on are a `BoundedEngine`'s padding
    paces: Tensor | None = None  # [U] on the device: a factor on each row's rates; a row with 0 is left as it is
    own_axes: bool = False  # a mean moves by strides along its Gaussian's axes, in which its moments are kept too


@dataclass(frozen=True)
class StatsStep:
    """How one view is added to the densify stats. `gate` and `count` are as for Adam."""

    size: tuple[int, int]  # the image's width and height
    pixel_area: int  # how many full-size pixels, in which weights are counted, each of the image's covers
    repeated: bool  # the view has had its turn in this epoch, and adds nothing to the epoch's columns
    gate: Tensor | None = None
    count: Tensor | None = None


def check_same_size(color: Tensor, photo: Tensor) -> None:
    """Loss kernels do not check their bounds."""
    if color.shape != photo.shape:
        raise ValueError(f"an image of {tuple(color.shape)} against a photo of {tuple(photo.shape)}")


class Engine(ABC):
    """An engine owns the buffers that its stages work in. Training asks what it can do, and never which one it is."""

    name: str
    device: torch.device
    device_kind: DeviceKind = "cpu"  # chooses the default length and size of a run
    dtype: torch.dtype = torch.float32
    asynchronous: bool = False  # work is queued, so reading a result on the host stalls the device

    @abstractmethod
    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        """Cull, project and shade `params` [N, P] for each camera. Each segment keeps the order of `params`.

        `antialiased` compensates each opacity for how much the blur of BLUR_VARIANCE enlarges its splat.
        """

    @abstractmethod
    def with_planes(self, projection: Projection) -> Projection:
        """With planar splats2d [M, PLANAR_WIDTH]. Each stage takes those too, and gives gradients as wide."""

    @abstractmethod
    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        """[M, SPLAT2D_WIDTH] -> [M, params_width(sh_degree)]: each splat's gradient for its Gaussian, times `scale`."""

    @abstractmethod
    def rasterise(
        self, splats2d: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, channels: Channel = RGBA
    ) -> tuple[Frame, Any]:
        """Composite `splats2d` [m, SPLAT2D_WIDTH] front to back; persistent `ids` [m] break ties in depth."""

    @abstractmethod
    def rasterise_backward(self, saved: Any, grad_frame: Frame, economy: Economy = IN_FULL) -> Tensor:
        """grad_splats2d [m, SPLAT2D_WIDTH], which also holds each splat's WEIGHT and ABSGRAD."""

    @abstractmethod
    def median_rows(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:  # [H, W]
        """The row of the splat behind which each pixel is at least half opaque, or -1."""

    def blend_weights(self, splats2d: Tensor, ids: Tensor, camera: Camera) -> Tensor:  # [m]
        """Each splat's alpha times transmittance, summed over the pixels."""
        frame, saved = self.rasterise(splats2d, ids, camera)
        return self.rasterise_backward(saved, Frame(torch.zeros_like(frame.color)))[:, WEIGHT]

    def look(self, color: Tensor, look: Tensor, photo: Tensor) -> tuple[Tensor, Any]:
        """`color` [3, H, W] as the camera of the uint8 `photo` would show it: see `render/look.py`."""
        shown = with_look(color, look, photo)
        return shown, (color, look, photo, shown)

    def look_backward(self, saved: Any, grad_shown: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of the colour and of the look."""
        color, look, photo, shown = saved
        return look_backward(color, look, photo, shown, grad_shown)

    @abstractmethod
    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        """The loss [] of `color` [3, H, W] and its gradient. The uint8 `photo` is on the host or the device."""

    def surface_loss(
        self, frame: Frame, camera: Camera, weights: tuple[float, float], farthest: float
    ) -> tuple[Tensor, Frame]:
        """The loss [] of `render/surface_loss.py`, and its gradient."""
        assert frame.alpha is not None and frame.depth is not None and frame.surface is not None
        with torch.enable_grad():
            alpha, depth, surface = (x.detach().requires_grad_() for x in (frame.alpha, frame.depth, frame.surface))
            loss = surface_loss(alpha, depth, surface, camera, weights, farthest)
        return loss.detach(), Frame(torch.zeros_like(frame.color), *torch.autograd.grad(loss, (alpha, depth, surface)))

    @abstractmethod
    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        """Update the first A columns of the distinct rows `index` [U], given their `gradients` [U, A].

        `params` [N, P] and `moments` [N, 2, P] change in place. A non-finite gradient counts as zero.
        """

    @abstractmethod
    def accumulate_stats(self, stats: Tensor, index: Tensor, grad_splats2d: Tensor, step: StatsStep) -> None:
        """Add a view's `grad_splats2d` [m, SPLAT2D_WIDTH] to the distinct rows `index` [m] of the densify `stats`."""

    def upload(self, values: object) -> Tensor:
        """A few numbers on the device, without waiting for it as `new_tensor` would."""
        return uploaded(torch.as_tensor(values, dtype=self.dtype), self.device)

    def free_memory(self) -> int | None:
        """The bytes that could still be allocated on the device; None if it shares the host's memory."""
        return None

    def release_buffers(self) -> None:  # noqa: B027
        """Free the working memory that is kept from step to step."""


class FusingEngine(Engine):
    """It can train on one view without writing out the gradients of the params."""

    @abstractmethod
    def descend(self, projection: Projection, grad_splats2d: Tensor, moments: Tensor, step: AdamStep) -> None:
        """`project_backward` for one camera and then `adam` on the params that were projected, to the same bits."""
