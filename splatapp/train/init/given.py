"""What `--init` starts from: a point cloud, cleaned and thinned, or the Gaussians of a splat file."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from splatapp.capture.capture import file_errors_explained
from splatapp.capture.point_cloud import CLOUD_SUFFIXES, Cloud, is_splat_ply, read_cloud
from splatapp.core.coordinates import Coordinates
from splatapp.core.errors import InputError
from splatapp.core.gaussians import to_params
from splatapp.core.model import Model
from splatapp.core.params import LOG_SCALES, LOGIT_OPACITY, params_width, sh_columns
from splatapp.core.progress import Warn
from splatapp.core.tensors.rng import uniform
from splatapp.formats.registry import splat_formats
from splatapp.formats.splat_files import is_sog_folder, read_splat_file
from splatapp.runs.load import open_model
from splatapp.system.open3d_loader import import_open3d

# A PLY may be a point cloud or a splat file, so it is told by its content.
_SPLAT_SUFFIXES = tuple(suffix for suffix, kind in splat_formats().items() if kind.read and not suffix.endswith(".ply"))
_NEIGHBOURS, _DEVIATIONS = 16, 3.0
_HALVINGS = 10
_FINEST_VOXEL, _COARSEST_VOXEL = 1e-4, 1.0  # in viewing distances
_FARTHEST = 1e4  # likewise; Open3D numbers voxels in 32 bits


def read_init(path: Path, warn: Warn) -> Cloud | Model:
    suffix = path.suffix.lower()
    with file_errors_explained(path):
        if path.is_dir() or is_sog_folder(path):
            return open_model(path, warn)
        if suffix not in CLOUD_SUFFIXES + _SPLAT_SUFFIXES:
            raise InputError(
                f"{path}: --init takes a point cloud or a splat file, or a run or one of its checkpoints.\n"
                f"Convert it to one of {', '.join(CLOUD_SUFFIXES + _SPLAT_SUFFIXES)}."
            )
        path.open("rb").close()  # Open3D would only call a missing file empty
        if suffix in _SPLAT_SUFFIXES or (suffix == ".ply" and is_splat_ply(path)):
            return read_splat_file(path, warn)
        return read_cloud(path, warn)


def cleaned(cloud: Cloud, count: int) -> Cloud:
    """Without stray points, and evened out to about `count`: a scanner samples most densely at its own feet.

    The cloud is in training coordinates.
    """
    open3d = import_open3d()
    cloud = cloud.take(np.abs(cloud.points).max(1) < _FARTHEST)
    whole = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(cloud.points))
    whole.colors = open3d.utility.Vector3dVector(cloud.colors_or_grey / 255)
    if len(cloud.points) > _NEIGHBOURS:
        whole = whole.remove_duplicated_points().remove_statistical_outlier(_NEIGHBOURS, _DEVIATIONS)[0]
    thinned, fine, coarse = whole, _FINEST_VOXEL, _COARSEST_VOXEL
    for _ in range(_HALVINGS if len(whole.points) > count else 0):
        middle = (fine * coarse) ** 0.5
        if len((trial := whole.voxel_down_sample(middle)).points) >= count:
            thinned, fine = trial, middle
        else:
            coarse = middle
    points, colors = np.array(thinned.points), np.rint(255 * np.array(thinned.colors)).astype(np.uint8)
    # Voxels come out of a hash table, in an order that ranks on different systems would not share.
    return Cloud(points, None if cloud.colors is None else colors).take(np.lexsort(points.T))


def params_from(model: Model, coordinates: Coordinates, sh_degree: int, budget: int, seed: int) -> Tensor:  # [N, P]
    """In training coordinates and at `sh_degree`. Over the budget, the large and opaque are likeliest to stay."""
    params = coordinates.params(to_params(model.gaussians), Coordinates(model.origin))
    params = params[:, : sh_columns(min(sh_degree, model.gaussians.sh_degree)).stop]
    if len(params) > budget:
        # The root keeps a share of the small ones, which hold the detail.
        weights = (params[:, LOGIT_OPACITY].sigmoid() * params[:, LOG_SCALES].mean(1).div(2).exp()).double().numpy()
        waits = -np.log(uniform(seed, 0, np.arange(len(params)), stream=2)) / np.maximum(weights, 1e-30)
        params = params[torch.from_numpy(np.sort(waits.argsort(kind="stable")[:budget]))]
    return pad(params, (0, params_width(sh_degree) - params.shape[1]))
