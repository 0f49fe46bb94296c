"""A photo as training and scoring use it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Photo:
    color: Tensor  # [3, H, W] uint8, already multiplied by alpha
    alpha: Tensor | None = None  # [H, W] uint8; None for an opaque photo
    mask: Tensor | None = None  # [H, W] uint8: 255 where a pixel counts, 0 where a mask says to ignore it

    @property
    def nbytes(self) -> int:
        return sum(plane.nbytes for plane in (self.color, self.alpha, self.mask) if plane is not None)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Photo":
        alpha, mask = (None if plane is None else change(plane) for plane in (self.alpha, self.mask))
        return Photo(change(self.color), alpha, mask)

    def over(self, background: tuple[float, float, float]) -> Tensor:  # [3, H, W] uint8
        if self.alpha is None or not any(background):
            return self.color
        clear, planes = 255.0 - self.alpha, self.color.float()
        for plane, level in zip(planes, background, strict=True):
            plane.add_(clear, alpha=level)
        return planes.round_().clamp_(max=255).byte()
