"""Makes a coloured triangle mesh of a model."""

from dataclasses import dataclass, replace

from splatapp.core.errors import InputError
from splatapp.core.progress import Progress, unreported
from splatapp.export.mesh import edits
from splatapp.export.mesh.closing import closed
from splatapp.export.mesh.depth_maps import DepthMaps
from splatapp.export.mesh.fusion import fused, surface_of
from splatapp.export.mesh.smoothing import smoothed, with_normals
from splatapp.export.mesh.voxels import Grid, plan_grids
from splatapp.export.mesh.welding import welded, without_pinholes
from splatapp.export.regions import Ball, Region, subject_ball
from splatapp.formats.mesh_files import Mesh
from splatapp.render.renderer import Renderer
from splatapp.simd.threads import thread_count
from splatapp.system.open3d_loader import import_open3d

_CACHE_SHARE = 0.2  # of the budget, for rendered views
_FEWEST_VIEWS = 3
_LEAST_EMPTY = 0.1  # of the pixels, for a model to be an object


@dataclass(frozen=True)
class MeshResult:
    mesh: Mesh
    voxel: float  # the side of a voxel of the subject, in the capture's units
    finest_voxel: float  # the smallest side that more memory would allow


def build_mesh(
    renderer: Renderer,
    *,
    memory_bytes: float,
    region: Region | None = None,
    max_triangles: int | None = None,
    close: bool = False,
    progress: Progress = unreported,
) -> MeshResult:
    """Mesh the renderer's model from its views. `memory_bytes` covers depth maps, voxels and the mesh, but not it."""
    model, o3d = renderer.model, import_open3d()  # fail before the long part
    if hasattr(o3d.utility, "set_max_threads"):
        o3d.utility.set_max_threads(thread_count())
    depth_maps, subject = DepthMaps(renderer, _CACHE_SHARE * memory_bytes), subject_ball(model)
    is_object = depth_maps.empty_share() >= _LEAST_EMPTY
    if close and region is None and not is_object:
        raise InputError("only an object can be closed, and this is a scene. Train with --isolate, or give a --crop.")
    for_voxels = (1 - _CACHE_SHARE) * memory_bytes
    grids = plan_grids(depth_maps, None if close else subject, region, for_voxels, progress)
    border = subject if len(grids) > 1 else None
    found = ((_part(depth_maps, grid, region, border, place, progress), grid) for place, grid in enumerate(grids))
    parts = [(mesh, grid) for mesh, grid in found if mesh]
    if close and parts:
        solid = closed(parts[0][0], depth_maps, grids[0], region, model.up, for_voxels, progress)
        parts = [(solid, grids[0])] if solid else []
    if not parts and region is not None:
        raise InputError("the photos show no solid surface inside the crop. Widen it.")
    if not parts:
        raise InputError("the model has no solid surface that several photos agree on. Train it for longer.")
    del depth_maps

    meshes = [smoothed(mesh, grid.voxel) for mesh, grid in parts]
    mesh = welded(meshes[0], meshes[1], subject, grids[1].voxel) if len(meshes) > 1 else meshes[0]
    mesh = without_pinholes(mesh)
    if max_triangles is not None and len(mesh.triangles) > max_triangles:
        progress("Decimating", 0, 1)
        mesh = edits.decimated(mesh, max_triangles, memory_bytes, border, keep_closed=close)
        progress("Decimating", 1, 1)
    return MeshResult(replace(with_normals(mesh), origin=model.origin), grids[0].voxel, grids[0].finest)


def _part(
    depth_maps: DepthMaps, grid: Grid, region: Region | None, border: Ball | None, place: int, progress: Progress
) -> Mesh | None:
    """The surface of the first grid inside the `border`, or that of the second outside it."""
    volume = fused(depth_maps, grid, "Fusing the surroundings" if place else "Fusing", progress)
    if (part := surface_of(volume, min(_FEWEST_VIEWS, len(depth_maps)))) is None:
        return None
    del volume
    if region is not None:
        part = edits.with_triangles(part, region.holds(part.vertices)[part.triangles].all(1))
    if border is not None:
        part = edits.with_triangles(part, (border.holds(part.vertices) == (place == 0))[part.triangles].all(1))
    return edits.without_islands(part) if len(part.triangles) else None
