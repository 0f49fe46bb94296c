"""The plane of each splat, in torch: the definition that the engines' kernels follow.

The points at which the rays near its centre meet a Gaussian's peak form a plane. Its normal is the inverse of the
covariance times the direction of view, which for a flat Gaussian is its own normal from every side.
"""

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.gaussians import rotation_matrices
from splatapp.core.params import LOG_SCALES, MEANS, QUATS
from splatapp.core.tensors.devices import upload_like
from splatapp.render.conventions import PLANE_VARIANCE


def splat_planes(params: Tensor, camera: Camera) -> Tensor:  # [m, P] -> [m, 4]
    """The unit normal in the camera's axes, facing it, and the camera's distance from the plane."""
    rays = params[:, MEANS] - upload_like(params, camera.position)
    rotations, squared_range = rotation_matrices(params[:, QUATS]), rays.square().sum(1, keepdim=True)
    variances = (2 * params[:, LOG_SCALES]).exp() / squared_range + PLANE_VARIANCE / (camera.fx * camera.fy)
    whitened = (rotations * rays[:, :, None]).sum(1) / variances
    normals = -(rotations * whitened[:, None]).sum(2)
    normals = normals / normals.norm(dim=1, keepdim=True)
    in_camera = (upload_like(params, camera.viewmat[:3, :3]) * normals[:, None]).sum(2)
    return torch.cat([in_camera, -(normals * rays).sum(1, keepdim=True)], dim=1)
