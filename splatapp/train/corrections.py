"""Each training photo's exposure, white balance and pose. Every rank holds and updates all of them alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.camera import Camera
from splatapp.core.devices import upload_like
from splatapp.core.params import MEANS, QUATS

# Log gains of red, green and blue; a turn about the camera's centre, in world axes; and a shift of that centre.
GAINS, TURN, SHIFT, POSE = slice(0, 3), slice(3, 6), slice(6, 9), slice(3, 9)
CORRECTION_WIDTH = 9
_GAIN_RATE, _POSE_RATE, _FINAL_RATE_SHARE = 0.07, 2e-3, 0.05
# A photo is visited once a pass, so Adam's memory has to be short.
_BETAS = (0.5, 0.95)


class Corrections:
    def __init__(self, config: Config, cameras: Sequence[Camera], train_views: Sequence[int]) -> None:
        self._cameras, self._train_views = cameras, list(train_views)
        self._rates = np.zeros(CORRECTION_WIDTH)
        self._rates[GAINS], self._rates[POSE] = _GAIN_RATE * config.exposure, _POSE_RATE * config.refine_poses
        self.enabled = bool(self._rates.any())
        self.values = np.zeros((len(cameras), CORRECTION_WIDTH))
        self._moments = np.zeros((len(cameras), 2, CORRECTION_WIDTH))
        self._visits = np.zeros(len(cameras))

    def camera(self, view: int) -> Camera:
        camera, values = self._cameras[view], self.values[view]
        if not values[POSE].any():
            return camera
        viewmat = np.eye(4)
        viewmat[:3, :3] = camera.viewmat[:3, :3] @ Rotation.from_rotvec(values[TURN]).as_matrix().T
        viewmat[:3, 3] = -viewmat[:3, :3] @ (camera.position + values[SHIFT])
        return replace(camera, viewmat=viewmat)

    def gains(self, view: int) -> np.ndarray:  # [3, 1, 1]
        return np.exp(self.values[view, GAINS])[:, None, None]

    def update(self, view: int, gradient: np.ndarray, progress: float) -> None:  # [CORRECTION_WIDTH]
        self._visits[view] += 1
        unbiased = []
        for moment, beta, sample in zip(self._moments[view], _BETAS, (gradient, gradient**2), strict=True):
            moment += (1 - beta) * (sample - moment)
            unbiased.append(moment / (1 - beta ** self._visits[view]))
        self.values[view] -= self._rates * _FINAL_RATE_SHARE**progress * unbiased[0] / (np.sqrt(unbiased[1]) + 1e-15)

    def recentre(self) -> None:
        """Remove what all photos share, so that the model keeps the capture's mean exposure and its frame."""
        values = self.values[self._train_views]
        values[:, GAINS] -= values[:, GAINS].mean(0)
        positions = np.array([self._cameras[view].position for view in self._train_views])
        arms = positions - positions.mean(0)
        turn = values[:, TURN].mean(0)
        values[:, TURN] -= turn
        values[:, SHIFT] -= values[:, SHIFT].mean(0) + np.cross(turn, arms)
        values[:, SHIFT] -= arms * (arms * values[:, SHIFT]).sum() / max((arms * arms).sum(), 1e-12)
        self.values[self._train_views] = values

    def state(self) -> dict[str, Any] | None:
        arrays = {"values": self.values, "moments": self._moments, "visits": self._visits}
        return {name: array.tolist() for name, array in arrays.items()} if self.enabled else None

    def restore(self, state: dict[str, Any] | None) -> None:
        if state:
            self.values, self._moments, self._visits = (np.array(state[x]) for x in ("values", "moments", "visits"))


def pose_gradient(camera: Camera, gaussians: Tensor, gradients: Tensor) -> Tensor:  # [m, 10+], [m, 10+] -> [6]
    """Moving a camera is moving all that it sees the other way, so its gradient is their summed torque and force.

    This is a sum over a segment, never a gather of the camera for each row. It treats view-dependent colour as
    turning with the means, a small error.
    """
    forces, quats, grad_quat = gradients[:, MEANS], gaussians[:, QUATS], gradients[:, QUATS]
    arms = gaussians[:, MEANS] - upload_like(forces, camera.position)
    spins = (
        quats[:, :1] * grad_quat[:, 1:]
        - grad_quat[:, :1] * quats[:, 1:]
        + torch.linalg.cross(quats[:, 1:], grad_quat[:, 1:])
    )
    # In float64, so that the order of the rows does not show in float32.
    return -torch.cat([torch.linalg.cross(arms, forces) + spins / 2, forces], dim=1).nan_to_num(0.0).double().sum(0)
