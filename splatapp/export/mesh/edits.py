"""Cleans, decimates and rotates meshes. Each edit returns a new Mesh."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from splatapp.core.model import Model
from splatapp.export.edits import placed_rotation, turned, upright_rotation
from splatapp.export.regions import Ball
from splatapp.formats.axes import GLTF_SIGNS
from splatapp.formats.mesh_files import Mesh
from splatapp.system.open3d_loader import import_open3d

_SMALLEST_ISLAND = 0.002  # of the largest piece's triangles
_SHRINK = 0.2  # the power of the distance from the subject
_DECIMATION_BYTES = 600  # that Open3D takes for each triangle


def with_triangles(mesh: Mesh, mask: np.ndarray) -> Mesh:  # [T] bool
    """The mesh with only the triangles that `mask` selects, and the vertices that they use."""
    triangles, used = mesh.triangles[mask], np.zeros(len(mesh.vertices), bool)
    used[triangles] = True
    places = used.cumsum(dtype=np.int32) - 1
    return replace(mesh, vertices=mesh.vertices[used], colors=mesh.colors[used], triangles=places[triangles])


def joined(parts: Sequence[Mesh]) -> Mesh:
    starts = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])], dtype=np.int32)
    return Mesh(
        vertices=np.concatenate([part.vertices for part in parts]),
        colors=np.concatenate([part.colors for part in parts]),
        triangles=np.concatenate([part.triangles + start for part, start in zip(parts, starts, strict=True)]),
    )


def without_islands(mesh: Mesh, smallest: float = _SMALLEST_ISLAND) -> Mesh:
    """The mesh without connected components that are tiny compared with the largest."""
    starts, ends = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    edges = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(len(mesh.vertices),) * 2)
    pieces = connected_components(edges, directed=False)[1][mesh.triangles[:, 0]]
    sizes = np.bincount(pieces)
    return with_triangles(mesh, sizes[pieces] >= smallest * sizes.max())


def decimated(
    mesh: Mesh, max_triangles: int, memory_bytes: float, subject: Ball | None = None, *, keep_closed: bool = False
) -> Mesh:
    """Decimate by quadric edge collapse. If that would take too much memory, nearby vertices are merged first.

    Space outside the `subject` is shrunk meanwhile, or the coarse surroundings would keep all the triangles.
    """
    o3d = import_open3d()
    thinned = o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(_warped(mesh.vertices.astype(float), subject, _SHRINK)),
        o3d.utility.Vector3iVector(mesh.triangles),
    )
    thinned.vertex_colors = o3d.utility.Vector3dVector(mesh.colors.astype(float))
    affordable = math.inf if keep_closed else max(memory_bytes / _DECIMATION_BYTES, max_triangles)
    if len(mesh.triangles) > affordable:
        corners = np.asarray(thinned.vertices)[mesh.triangles[:: 1 + len(mesh.triangles) // 10_000]]
        edge = np.linalg.norm(corners[:, 0] - corners[:, 1], axis=1).mean()
        thinned = thinned.simplify_vertex_clustering(edge * math.sqrt(len(mesh.triangles) / affordable))
    if len(thinned.triangles) > max_triangles:
        thinned = thinned.simplify_quadric_decimation(max_triangles)
    vertices = _warped(np.array(thinned.vertices), subject, 1 / _SHRINK).astype(np.float32)
    colors = np.array(thinned.vertex_colors, np.float32)
    mesh = replace(mesh, vertices=vertices, colors=colors, triangles=np.array(thinned.triangles, np.int32))
    return with_triangles(mesh, (mesh.triangles != np.roll(mesh.triangles, 1, axis=1)).all(1))


def _warped(points: np.ndarray, ball: Ball | None, power: float) -> np.ndarray:  # [n, 3]
    if ball is None:
        return points
    distances = np.linalg.norm(points - ball.centre, axis=1, keepdims=True) / ball.radius
    return ball.centre + (points - ball.centre) * distances.clip(min=1) ** (power - 1)


def stood_upright(mesh: Mesh, model: Model) -> Mesh:
    """The mesh of `model` with +y up, as glTF and OBJ expect. It lines up with the model's upright splat .glb."""
    vertices, origin, placement = mesh.vertices.astype(float), mesh.origin, model.placement
    rotation = np.diag(GLTF_SIGNS) @ (placed_rotation(model) if placement else upright_rotation(model.up))
    if placement:
        vertices, origin = placement.scale * (vertices + np.subtract(origin, placement.zero)), (0.0, 0.0, 0.0)
    normals = None if mesh.normals is None else (mesh.normals @ rotation.T).astype(np.float32)
    vertices = (vertices @ rotation.T).astype(np.float32)
    return replace(mesh, vertices=vertices, normals=normals, origin=turned(origin, rotation))
