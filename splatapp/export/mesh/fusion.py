"""Fuses depth maps into a truncated signed distance field, with Open3D, and extracts its surface."""

from typing import Any

import numpy as np

from splatapp.core.camera import Camera, locate
from splatapp.core.progress import Progress
from splatapp.export.mesh.depth_maps import DepthMaps
from splatapp.export.mesh.voxels import BLOCK, Grid
from splatapp.formats.mesh_files import Mesh
from splatapp.system.open3d_loader import import_open3d

_BATCH = 2048  # blocks
_BEYOND = np.float32(1e30)


def fused(depth_maps: DepthMaps, grid: Grid, label: str, progress: Progress, *, carve: bool = False) -> Any:
    """Open3D's volume. With `carve`, a pixel that shows nothing empties all of its ray."""
    o3d = import_open3d()
    tensor = o3d.core.Tensor.from_numpy
    # Open3D makes room for as many new blocks as it is given, present or not, by doubling the whole volume. Small
    # batches and a little slack keep that from happening.
    volume = o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight", "color"), (o3d.core.float32,) * 3, (1, 1, 3), grid.voxel, BLOCK, len(grid.blocks) + _BATCH
    )
    centres = (grid.blocks + 0.5) * (BLOCK * grid.voxel)
    for index, camera in enumerate(depth_maps.cameras):
        # Update every block in view, not only those on the surface, so that seeing through a floater erases it.
        if len(blocks := grid.blocks[_in_view(camera, centres, BLOCK * grid.voxel)]):
            depth_map = depth_maps[index]
            depth = np.where(depth_map.empty, _BEYOND, depth_map.depth) if carve else depth_map.depth
            images = [o3d.t.geometry.Image(tensor(x)) for x in (depth, depth_map.color / np.float32(255))]
            lens, pose = tensor(camera.intrinsics), tensor(np.array(camera.viewmat, order="C"))
            for start in range(0, len(blocks), _BATCH):
                batch = tensor(blocks[start : start + _BATCH])
                volume.integrate(batch, *images, lens, pose, 1.0, np.inf, grid.truncation)
        progress(label, index + 1, len(depth_maps))
    return volume


def surface_of(volume: Any, fewest_views: int) -> Mesh | None:
    """None if it has none."""
    o3d = import_open3d()
    if volume.hashmap().size() == 0:
        return None
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        surface = volume.extract_triangle_mesh(weight_threshold=fewest_views - 0.5)
    if "indices" not in surface.triangle or not len(surface.triangle.indices):
        return None
    colors = surface.vertex.colors.numpy().clip(0, 1)
    return Mesh(vertices=surface.vertex.positions.numpy(), colors=colors, triangles=surface.triangle.indices.numpy())


def _in_view(camera: Camera, centres: np.ndarray, radius: float) -> np.ndarray:  # [B, 3] -> [B] bool
    """Whether a sphere of `radius` at each centre may reach into the camera's frustum."""
    pixels, depths, _ = locate(camera, centres)
    half = np.array([camera.width, camera.height]) / 2
    margins = radius * np.hypot([camera.fx, camera.fy], 2 * half) / np.maximum(depths, radius)[:, None]
    return (depths > 0) & (np.abs(pixels - half) <= half + margins).all(1)
