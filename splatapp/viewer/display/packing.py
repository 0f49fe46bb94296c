"""Gaussians as the browser draws them, 80 bytes each. `client/drawing/project.glsl` unpacks them."""

import numpy as np
from scipy.spatial.transform import Rotation

from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model
from splatapp.viewer.display.pictures import coverage

SPLATS_PER_MESSAGE = 128_000  # whole rows of the browser's texture
_LARGEST_HALF = 65504.0
SPLAT = np.dtype(
    [
        ("mean", "<f4", 3),
        ("opacity", "<f2"),
        ("sh_scale", "<f2"),
        ("rotation", "<i2", 3),  # a rotation vector, with 32767 for half a turn
        ("log_scales", "<f2", 3),
        ("colour", "<f2", 3),
        ("coverage", "u1"),
        ("sh", "i1", (15, 3)),  # with 127 for `sh_scale`
    ]
)


def packed(model: Model) -> bytes:
    g = model.gaussians
    splats, sh = np.zeros(len(g), SPLAT), g.sh[:, :16].numpy().clip(-_LARGEST_HALF, _LARGEST_HALF)
    quats = g.quats.numpy()[:, [1, 2, 3, 0]]
    quats[~(np.square(quats).sum(1) > 0)] = 0, 0, 0, 1
    splats["mean"], splats["opacity"] = g.means.numpy(), g.logit_opacities.sigmoid().numpy()
    splats["rotation"] = np.rint(Rotation.from_quat(quats).as_rotvec() * (32767 / np.pi)) if len(g) else 0
    splats["log_scales"], splats["colour"] = g.log_scales.numpy().clip(-40, 40), 0.5 + SH_DC * sh[:, 0]
    splats["sh_scale"] = np.abs(sh[:, 1:]).max((1, 2), initial=1e-3)
    steps = sh[:, 1:] * (127 / splats["sh_scale"].astype(np.float32))[:, None, None]
    splats["sh"][:, : sh.shape[1] - 1] = np.rint(steps).clip(-127, 127)
    splats["coverage"] = np.rint(255 * coverage(model))
    return splats.tobytes()
