"""Fuses rendered depth and colour into a triangle mesh, with Open3D's truncated signed distance field."""

from dataclasses import dataclass, replace

import numpy as np

from splatapp.core.camera import Camera, locate
from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported
from splatapp.core.simd.threads import thread_count
from splatapp.export import mesh_edits
from splatapp.export.regions import Crop, region_of
from splatapp.export.scans import Scans
from splatapp.export.voxels import BLOCK, VoxelPlan, no_surface, plan_voxels
from splatapp.formats.mesh_files import Mesh
from splatapp.formats.open3d_loader import import_open3d
from splatapp.render.painter import Painter

_CACHE_SHARE = 0.2  # of the budget, for rendered views
_TRUNCATION = 5.0  # voxels
_FEWEST_VIEWS = 3
_BATCH = 4096  # blocks


@dataclass(frozen=True)
class Meshing:
    mesh: Mesh
    voxel: float  # its side, in the capture's units
    finest_voxel: float  # what more memory could bring it down to


def build_mesh(
    painter: Painter,
    *,
    memory_bytes: float,
    crop: Crop | None = None,
    max_triangles: int | None = None,
    progress: Progress = unreported,
) -> Meshing:
    """`memory_bytes` covers the rendered views, the grid and the mesh, but not the model or the libraries."""
    model = painter.model
    if not model.views:
        raise InputError("a mesh needs the capture's cameras, which a splat file lacks. Give the run's folder.")
    o3d = import_open3d()  # fail before the long part
    if hasattr(o3d.utility, "set_max_threads"):  # from Open3D 0.20
        o3d.utility.set_max_threads(thread_count())
    region = None if crop is None else region_of(model, crop)
    scans = Scans(painter, _CACHE_SHARE * memory_bytes)
    plan = plan_voxels(scans, region, (1 - _CACHE_SHARE) * memory_bytes, progress)
    mesh = replace(_fuse(scans, plan, progress), origin=model.origin)
    del scans
    if region is not None:
        mesh = mesh_edits.with_triangles(mesh, region.holds(mesh.vertices)[mesh.triangles].all(1))
    if len(mesh.triangles) == 0:
        raise no_surface(region)
    mesh = mesh_edits.without_islands(mesh)
    if max_triangles is not None and len(mesh.triangles) > max_triangles:
        progress("Decimating", 0, 1)
        mesh = mesh_edits.decimated(mesh, max_triangles, memory_bytes)
        progress("Decimating", 1, 1)
    return Meshing(mesh, plan.voxel, plan.finest)


def _fuse(scans: Scans, plan: VoxelPlan, progress: Progress) -> Mesh:
    o3d = import_open3d()
    tensor = o3d.core.Tensor.from_numpy
    # Open3D makes room for as many new blocks as it is given, present or not, by doubling the whole grid.
    grid = o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight", "color"), (o3d.core.float32,) * 3, (1, 1, 3), plan.voxel, BLOCK, len(plan.blocks) + _BATCH
    )
    centres = (plan.blocks + 0.5) * (BLOCK * plan.voxel)
    for index, camera in enumerate(scans.cameras):
        scan = scans[index]
        images = [o3d.t.geometry.Image(tensor(x)) for x in (scan.depth, scan.color / np.float32(255))]
        lens, pose = tensor(camera.intrinsics), tensor(np.ascontiguousarray(camera.viewmat))
        # Every block in view, not only those on this view's surface, so that seeing through a floater erases it.
        blocks = plan.blocks[_in_view(camera, centres, BLOCK * plan.voxel)]
        for start in range(0, len(blocks), _BATCH):
            grid.integrate(tensor(blocks[start : start + _BATCH]), *images, lens, pose, 1.0, np.inf, _TRUNCATION)
        progress("Fusing", index + 1, len(scans))
    empty = np.empty((0, 3), np.float32)
    if grid.hashmap().size() == 0:
        return Mesh(vertices=empty, colors=empty, triangles=empty.astype(np.int32))
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        surface = grid.extract_triangle_mesh(weight_threshold=min(_FEWEST_VIEWS, len(scans)) - 0.5)
    del grid
    if "indices" not in surface.triangle:
        return Mesh(vertices=empty, colors=empty, triangles=empty.astype(np.int32))
    return Mesh(
        vertices=surface.vertex.positions.numpy(),
        colors=surface.vertex.colors.numpy().clip(0, 1),
        triangles=surface.triangle.indices.numpy(),
    )


def _in_view(camera: Camera, centres: np.ndarray, radius: float) -> np.ndarray:  # [B, 3] -> [B] bool
    """Whether each ball may reach into the frustum."""
    pixels, depths, _ = locate(camera, centres)
    half = np.array([camera.width, camera.height]) / 2
    margins = radius * np.hypot([camera.fx, camera.fy], 2 * half) / np.maximum(depths, radius)[:, None]
    return (depths > 0) & (np.abs(pixels - half) <= half + margins).all(1)
