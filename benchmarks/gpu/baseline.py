"""The usual way to use gsplat: `rasterization`, `DefaultStrategy` and `torch.optim.Adam`, on the 30,000-step defaults.

Two things favour it. Its photos are on the card already, where gsplat's example uploads floats every step. And its
loss is our fused kernel, in place of the fused-ssim package, which has to be compiled from a checkout.
"""

from collections.abc import Sequence
from typing import Any

import gsplat
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import SH_DC, Gaussians
from splatapp.render.engine import Engine, LossWeights

_SCHEDULE_STEPS, _STEPS_PER_BAND = 30_000, 1000
_RATES = {"means": 1.6e-4, "scales": 5e-3, "quats": 1e-3, "opacities": 5e-2, "sh0": 2.5e-3, "shN": 2.5e-3 / 20}
_WEIGHTS = LossWeights(l1=0.8, l2=0.0, ssim=0.2)


def seeds(points: np.ndarray, colors: np.ndarray) -> Gaussians:  # [P, 3], [P, 3] uint8
    count, spacing = len(points), np.sqrt((KDTree(points).query(points, k=4)[0][:, 1:] ** 2).mean(1))
    sh = torch.zeros(count, 16, 3)
    sh[:, 0] = torch.tensor((colors / 255 - 0.5) / SH_DC)
    return Gaussians(
        means=torch.tensor(points).float(),
        log_scales=torch.tensor(spacing).float().clamp(min=1e-7).log()[:, None].repeat(1, 3),
        quats=torch.rand(count, 4, generator=torch.Generator().manual_seed(0)),
        logit_opacities=torch.full((count,), 0.1).logit(),
        sh=sh,
    )


class Baseline:
    def __init__(self, engine: Engine, start: Gaussians, cameras: Sequence[Camera], *, frozen: bool = False) -> None:
        """When `frozen`, a step does all its work at SH degree 3, but the Gaussians neither move nor multiply."""
        self._engine, self._cameras, self._frozen, self._steps = engine, cameras, frozen, 0
        self._viewmats = engine.upload(np.stack([camera.viewmat for camera in cameras]))
        self._intrinsics = engine.upload(np.stack([camera.intrinsics for camera in cameras]))
        positions = np.array([camera.position for camera in cameras])
        extent = 1.1 * float(np.linalg.norm(positions - positions.mean(0), axis=1).max())
        values = start.means, start.log_scales, start.quats, start.logit_opacities, start.sh[:, :1], start.sh[:, 1:]
        self.parameters = torch.nn.ParameterDict(
            {name: x.contiguous().to(engine.device, copy=True) for name, x in zip(_RATES, values, strict=True)}
        )
        rates = {name: 0.0 if frozen else rate * (extent if name == "means" else 1) for name, rate in _RATES.items()}
        self._optimisers = {name: torch.optim.Adam([self.parameters[name]], rates[name], eps=1e-15) for name in rates}
        self._decay = torch.optim.lr_scheduler.ExponentialLR(self._optimisers["means"], 0.01 ** (1 / _SCHEDULE_STEPS))
        self._strategy = gsplat.DefaultStrategy(**({"refine_start_iter": _SCHEDULE_STEPS} if frozen else {}))
        self._strategy.check_sanity(self.parameters, self._optimisers)
        self._state = self._strategy.initialize_state(extent)

    def render(self, view: int, sh_degree: int = 3) -> tuple[Tensor, dict[str, Any]]:  # [3, H, W]
        p, camera, one = self.parameters, self._cameras[view], slice(view, view + 1)
        images, _, info = gsplat.rasterization(
            p["means"], p["quats"], p["scales"].exp(), p["opacities"].sigmoid(), torch.cat([p["sh0"], p["shN"]], 1),
            self._viewmats[one], self._intrinsics[one], camera.width, camera.height, sh_degree=sh_degree, packed=False,
        )  # fmt: skip
        return images.squeeze(0).permute(2, 0, 1), info

    def step(self, view: int, photo: Tensor) -> float:
        image, info = self.render(view, 3 if self._frozen else min(3, self._steps // _STEPS_PER_BAND))
        context = self.parameters, self._optimisers, self._state, self._steps, info
        self._strategy.step_pre_backward(*context)
        loss, grad_image = self._engine.loss(image.detach(), photo, _WEIGHTS)
        image.backward(grad_image)
        shown = loss.item()  # the example's progress bar
        for optimiser in self._optimisers.values():
            optimiser.step()
            optimiser.zero_grad(set_to_none=True)
        self._decay.step()
        self._strategy.step_post_backward(*context, packed=False)
        self._steps += 1
        return shown
