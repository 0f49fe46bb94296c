"""Cleans, decimates and rotates meshes. Each edit returns a new Mesh."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from splatapp.core.model import Vector
from splatapp.export.edits import turned, upright_rotation
from splatapp.formats.axes import GLTF_SIGNS
from splatapp.formats.mesh_files import Mesh
from splatapp.system.open3d_loader import import_open3d

_SMALLEST_ISLAND = 0.002  # of the largest piece's triangles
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


def without_islands(mesh: Mesh) -> Mesh:
    """The mesh without connected components that are tiny compared with the largest."""
    starts, ends = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    edges = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(len(mesh.vertices),) * 2)
    pieces = connected_components(edges, directed=False)[1][mesh.triangles[:, 0]]
    sizes = np.bincount(pieces)
    return with_triangles(mesh, sizes[pieces] >= _SMALLEST_ISLAND * sizes.max())


def decimated(mesh: Mesh, max_triangles: int, memory_bytes: float) -> Mesh:
    """Decimate by quadric edge collapse. If that would take too much memory, nearby vertices are merged first."""
    o3d = import_open3d()
    thinned = o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(mesh.vertices.astype(float)), o3d.utility.Vector3iVector(mesh.triangles)
    )
    thinned.vertex_colors = o3d.utility.Vector3dVector(mesh.colors.astype(float))
    affordable = max(memory_bytes / _DECIMATION_BYTES, max_triangles)
    if len(mesh.triangles) > affordable:
        corners = mesh.vertices[mesh.triangles[:: 1 + len(mesh.triangles) // 10_000]]
        edge = np.linalg.norm(corners[:, 0] - corners[:, 1], axis=1).mean()
        thinned = thinned.simplify_vertex_clustering(edge * math.sqrt(len(mesh.triangles) / affordable))
    if len(thinned.triangles) > max_triangles:
        thinned = thinned.simplify_quadric_decimation(max_triangles)
    vertices, colors = (np.array(x, np.float32) for x in (thinned.vertices, thinned.vertex_colors))
    mesh = replace(mesh, vertices=vertices, colors=colors, triangles=np.array(thinned.triangles, np.int32))
    return with_triangles(mesh, (mesh.triangles != np.roll(mesh.triangles, 1, axis=1)).all(1))


def stood_upright(mesh: Mesh, up: Vector | None) -> Mesh:
    """The mesh with +y up, as glTF and OBJ expect. It lines up with the same run's upright splat .glb."""
    rotation = np.diag(GLTF_SIGNS) @ upright_rotation(up)
    return replace(mesh, vertices=(mesh.vertices @ rotation.T).astype(np.float32), origin=turned(mesh.origin, rotation))
