"""An example loss: the standard one, plus a penalty on depth that jumps where the photo does not."""

from torch import Tensor

import splatapp


class SmoothDepth:
    def __init__(self, weight: float = 0.1, edge_sharpness: float = 20.0) -> None:
        self.weight, self.edge_sharpness = weight, edge_sharpness

    def __call__(self, rendering: splatapp.Rendering, target: splatapp.Target) -> Tensor:
        loss = target.standard_loss(rendering.color)
        depth = rendering.depth / rendering.depth.detach().mean().clamp(min=1e-12)  # [H, W], free of the scene's units
        for axis in (0, 1):
            edges = target.color.diff(dim=axis).abs().mean(2)
            loss = loss + self.weight * (depth.diff(dim=axis).abs() * (-self.edge_sharpness * edges).exp()).mean()
        return loss
