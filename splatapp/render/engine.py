"""The narrow interface behind which a device does a training step's work.

Each stage is a forward and a backward with explicit saved state, so that training can call them in the same
order on every rank.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.jagged import Jagged, uploaded
from splatapp.core.photo import Photo
from splatapp.render.scatter import RowIndex

Color = tuple[float, float, float]
BLACK: Color = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Projection:
    """The Gaussians that a batch of cameras can see."""

    rows: Jagged  # [M, SPLAT2D_WIDTH], one segment per camera
    index: RowIndex  # each row's place in the table
    saved: Any  # for `project_backward`


@dataclass(frozen=True)
class Frame:
    """One blended image, or the gradient of a loss with respect to one."""

    color: Tensor  # [3, H, W] over the background
    alpha: Tensor | None = None  # [H, W]; always there in a blended image
    depth: Tensor | None = None  # [H, W] camera z, summed with the blend weights


@dataclass(frozen=True)
class LossWeights:
    """The loss is l1 * mean|error| + l2 * mean(error^2) + ssim * (1 - SSIM)."""

    l1: float
    l2: float
    ssim: float


@dataclass(frozen=True)
class AdamStep:
    rates: Tensor  # [A] on the host: one per column in use, already corrected for bias
    beta1: float
    beta2: float
    epsilon: float
    gate: Tensor | None = None  # [] bool on the device: when False, nothing changes. A GPU never waits to read it


class Engine(ABC):
    name: str
    device: torch.device
    dtype: torch.dtype = torch.float32

    @abstractmethod
    def project(
        self, params: Tensor, cameras: Sequence[Camera], sh_degree: int, *, antialiased: bool = False
    ) -> Projection:
        """Cull, project and shade `table` [N, P] for each camera. Segments keep the table's order.

        `antialiased` dims each Gaussian by as much as the blur of BLUR_VARIANCE enlarges it.
        """

    @abstractmethod
    def project_backward(self, projection: Projection, grad_splats2d: Tensor, scale: float = 1.0) -> Tensor:
        """[M, SPLAT2D_WIDTH] -> [M, params_width(sh_degree)]: each row's gradient for its Gaussian, times `scale`."""

    @abstractmethod
    def blend(
        self, rows: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, depth: bool = False
    ) -> tuple[Frame, Any]:
        """Composite `rows` [m, SPLAT2D_WIDTH] front to back; persistent `ids` [m] break ties in depth."""

    @abstractmethod
    def blend_backward(self, saved: Any, gradient: Frame) -> Tensor:
        """[m, SPLAT2D_WIDTH]: each row's gradient, with its WEIGHT and ABSGRAD."""

    @abstractmethod
    def loss(self, color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
        """The loss [] of `color` [3, H, W] and its gradient. The uint8 `photo` is on the host or the device."""

    @abstractmethod
    def adam(self, params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
        """Update the first A columns of the distinct rows `index` [U], given their `gradients` [U, A].

        `table` [N, P] and `moments` [N, 2, P] change in place. A non-finite gradient counts as zero.
        """

    @abstractmethod
    def tally(
        self,
        sums: Tensor,
        index: Tensor,
        grad_splats2d: Tensor,
        camera: Camera,
        pixel_area: int,
        repeated: bool,
        gate: Tensor | None = None,
    ) -> None:
        """Add one view's `grad_splats2d` [m, SPLAT2D_WIDTH] to the distinct rows `index` [m] of `sums`.

        `sums` is [N, STATS_WIDTH]. Weights are counted in full-size pixels, of which the camera's each cover
        `pixel_area`. A view that is `repeated` in this pass adds nothing to the pass's columns. `gate` is as
        in `AdamStep`.
        """

    def upload(self, values: object) -> Tensor:
        """A few numbers on the device, without waiting for it as `new_tensor` would."""
        return uploaded(torch.as_tensor(values, dtype=self.dtype), self.device)

    def photo(self, key: Hashable, load: Callable[[], Photo]) -> Photo:
        """The photo that `load` gives, on the device and ready for the current stream. One `key` is one photo."""
        return load()

    def prefetch(self, key: Hashable, load: Callable[[], Photo]) -> None:  # noqa: B027
        """Start sending a photo that the next step will ask for."""

    def keep_photos(self, limit_bytes: int) -> None:  # noqa: B027
        """Let this much of the photos stay on the device, and drop what is over. At first none stays."""

    def free_memory(self) -> int | None:
        """The bytes that could still be allocated on a GPU; None on the CPU."""
        return None
