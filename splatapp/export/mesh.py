"""Fuses rendered depth and colour into a triangle mesh, with Open3D's truncated signed distance field."""

from dataclasses import dataclass, replace

import numpy as np

from splatapp.core.camera import Camera, locate
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported
from splatapp.export import mesh_edits
from splatapp.export.depth_maps import DepthMaps
from splatapp.export.regions import Crop, region_of, subject_ball
from splatapp.export.voxels import BLOCK, Grid, plan_grids
from splatapp.formats.mesh_files import Mesh
from splatapp.render.renderer import Renderer
from splatapp.simd.threads import thread_count
from splatapp.system.open3d_loader import import_open3d

_CACHE_SHARE = 0.2  # of the budget, for rendered views
_FEWEST_VIEWS = 3
_BATCH = 2048  # blocks


@dataclass(frozen=True)
class MeshResult:
    mesh: Mesh
    voxel: float  # the side of a voxel of the subject, in the capture's units
    finest_voxel: float  # the smallest side that more memory would allow


def build_mesh(
    renderer: Renderer,
    *,
    memory_bytes: float,
    crop: Crop | None = None,
    max_triangles: int | None = None,
    progress: Progress = unreported,
) -> MeshResult:
    """Mesh the renderer's model. `memory_bytes` covers depth maps, voxels and the mesh, but not the model."""
    model = renderer.model
    if not model.views:
        raise InputError("a mesh needs the capture's cameras, which a splat file lacks. Give the run's folder.")
    region, subject = None if crop is None else region_of(model, crop), subject_ball(model)
    o3d = import_open3d()  # fail before the long part
    if hasattr(o3d.utility, "set_max_threads"):
        o3d.utility.set_max_threads(thread_count())
    depth_maps = DepthMaps(renderer, _CACHE_SHARE * memory_bytes)
    grids = plan_grids(depth_maps, subject, region, (1 - _CACHE_SHARE) * memory_bytes, progress)
    parts = []
    for place, grid in enumerate(grids):
        if (part := _fuse(depth_maps, grid, "Fusing the surroundings" if place else "Fusing", progress)) is None:
            continue
        if region is not None:
            part = mesh_edits.with_triangles(part, region.holds(part.vertices)[part.triangles].all(1))
        if len(grids) > 1:  # both keep the triangles that straddle the border, so that they overlap there
            own = subject.holds(part.vertices) == (place == 0)
            part = mesh_edits.with_triangles(part, own[part.triangles].any(1))
        if len(part.triangles):
            parts.append(mesh_edits.without_islands(part))
    if not parts and region is not None:
        raise InputError("the photos show no solid surface inside the crop. Widen it.")
    if not parts:
        raise InputError("the model has no solid surface that several photos agree on. Train it for longer.")
    del depth_maps, part
    total = sum(len(part.triangles) for part in parts)
    if max_triangles is not None and total > max_triangles:
        # Each part shrinks by one factor. Decimated together, the coarse surroundings would keep all the triangles.
        for place, part in enumerate(parts):
            progress("Decimating", place, len(parts))
            parts[place] = mesh_edits.decimated(part, len(part.triangles) * max_triangles // total, memory_bytes)
        progress("Decimating", len(parts), len(parts))
    return MeshResult(replace(mesh_edits.joined(parts), origin=model.origin), grids[0].voxel, grids[0].finest)


def _fuse(depth_maps: DepthMaps, grid: Grid, label: str, progress: Progress) -> Mesh | None:
    """Integrate every depth map into the grid and extract its surface, or None if it has none."""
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
            images = [o3d.t.geometry.Image(tensor(x)) for x in (depth_map.depth, depth_map.color / np.float32(255))]
            lens, pose = tensor(camera.intrinsics), tensor(np.array(camera.viewmat, order="C"))
            for start in range(0, len(blocks), _BATCH):
                batch = tensor(blocks[start : start + _BATCH])
                volume.integrate(batch, *images, lens, pose, 1.0, np.inf, grid.truncation)
        progress(label, index + 1, len(depth_maps))
    if volume.hashmap().size() == 0:
        return None
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        surface = volume.extract_triangle_mesh(weight_threshold=min(_FEWEST_VIEWS, len(depth_maps)) - 0.5)
    del volume
    if "indices" not in surface.triangle:
        return None
    colors = surface.vertex.colors.numpy().clip(0, 1)
    return Mesh(vertices=surface.vertex.positions.numpy(), colors=colors, triangles=surface.triangle.indices.numpy())


def _in_view(camera: Camera, centres: np.ndarray, radius: float) -> np.ndarray:  # [B, 3] -> [B] bool
    """Whether a sphere of `radius` at each centre may reach into the camera's frustum."""
    pixels, depths, _ = locate(camera, centres)
    half = np.array([camera.width, camera.height]) / 2
    margins = radius * np.hypot([camera.fx, camera.fy], 2 * half) / np.maximum(depths, radius)[:, None]
    return (depths > 0) & (np.abs(pixels - half) <= half + margins).all(1)
