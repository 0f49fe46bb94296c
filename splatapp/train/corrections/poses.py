"""Pose refinement: a small rotation and translation that is learnt for each training camera."""

import numpy as np
import torch
from torch import Tensor

from splatapp.core.camera import Camera, moved_camera
from splatapp.core.params import MEANS, QUATS
from splatapp.core.tensors.jagged import Jagged
from splatapp.render.engine import Projection
from splatapp.train.corrections.learnt import Correction, Corrections
from splatapp.train.scene import Scene

POSE = "pose"
# A rotation vector about the camera's centre, in world axes, and a translation of that centre.
ROTATION, TRANSLATION = slice(0, 3), slice(3, 6)
_LEARNING_RATE = 2e-3


def pose_correction(scene: Scene) -> Correction:
    arms = scene.train_positions - scene.train_positions.mean(0)

    def remove_similarity(values: np.ndarray) -> None:
        """What rotates, moves or scales all cameras together would take the model out of the capture's frame."""
        rotation = values[:, ROTATION].mean(0)
        values[:, ROTATION] -= rotation
        values[:, TRANSLATION] -= values[:, TRANSLATION].mean(0) + np.cross(rotation, arms)
        values[:, TRANSLATION] -= arms * (arms * values[:, TRANSLATION]).sum() / max((arms * arms).sum(), 1e-12)

    return Correction(POSE, 6, _LEARNING_RATE, remove_similarity, per_photo=True)


def refined_camera(scene: Scene, corrections: Corrections, view: int) -> Camera:
    return moved_camera(scene.cameras[view], corrections.of(POSE, view))


def pose_gradients(positions: Tensor, params: Tensor, projection: Projection, grad_rows: Tensor) -> Tensor:
    """This rank's part [B, 6] of the gradient of cameras at `positions` [B, 3], from the splats' `grad_rows` [M, A]."""
    offsets, geometry = projection.splats2d.offsets, projection.index.gather(params[:, : QUATS.stop])
    return torch.stack(list(map(_pose_gradient, positions, Jagged(geometry, offsets), Jagged(grad_rows, offsets))))


def _pose_gradient(position: Tensor, gaussians: Tensor, gradients: Tensor) -> Tensor:  # [3], [m, 10+], [m, 10+] -> [6]
    """Moving a camera is moving all that it sees the other way, so its gradient is their summed torque and force.

    This is a sum over a segment, never a gather of the camera for each row. It treats view-dependent colour as
    turning with the means, a small error.
    """
    forces, quats, grad_quat = gradients[:, MEANS], gaussians[:, QUATS], gradients[:, QUATS]
    arms = gaussians[:, MEANS] - position
    spins = (
        quats[:, :1] * grad_quat[:, 1:]
        - grad_quat[:, :1] * quats[:, 1:]
        + torch.linalg.cross(quats[:, 1:], grad_quat[:, 1:])
    )
    return -_exact_sum(torch.cat([torch.linalg.cross(arms, forces) + spins / 2, forces], dim=1).nan_to_num(0.0))


def _exact_sum(terms: Tensor) -> Tensor:  # [m, C] -> [C] float64
    """In integers, so that neither the order of the rows nor a GPU's rows of padding change a bit of it."""
    if len(terms) == 0:
        return terms.double().sum(0)
    unit = terms.abs().amax().double().clamp(min=1e-30) / 2**32
    return (terms.double() / unit).round().long().sum(0) * unit
