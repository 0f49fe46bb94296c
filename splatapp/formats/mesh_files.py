"""Writes coloured triangle meshes. Open3D's writers cannot store an origin, and put sRGB colours in glTF."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.model import Vector
from splatapp.formats.glb.writer import glb_pieces, vertex_colors
from splatapp.formats.packing import to_bytes
from splatapp.formats.ply.layout import frame_comments, header_bytes
from splatapp.formats.registry import MESH_FORMATS
from splatapp.system.atomic import atomic_file

_LINES = 1 << 15
_UNLIT = "KHR_materials_unlit"


@dataclass(frozen=True, eq=False, kw_only=True)
class Mesh:
    vertices: np.ndarray  # [V, 3] float32, in the capture's coordinates less `origin`
    colors: np.ndarray  # [V, 3] float32 sRGB, 0 to 1
    triangles: np.ndarray  # [T, 3] int32, anticlockwise from outside
    origin: Vector = (0.0, 0.0, 0.0)


def encode_ply_mesh(mesh: Mesh) -> Iterator[bytes]:
    vertices = np.empty(len(mesh.vertices), [("position", "<f4", 3), ("color", "u1", 3)])
    vertices["position"], vertices["color"] = mesh.vertices, to_bytes(255 * mesh.colors)
    faces = np.empty(len(mesh.triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.triangles
    properties = ["float x", "float y", "float z", "uchar red", "uchar green", "uchar blue"]
    elements = {"vertex": (len(vertices), properties), "face": (len(faces), ["list uchar int vertex_indices"])}
    yield header_bytes(frame_comments(mesh.origin, None), elements)
    yield vertices.tobytes()
    yield faces.tobytes()


def encode_obj_mesh(mesh: Mesh) -> Iterator[bytes]:
    """Colours follow each position, where Blender and MeshLab look for them."""
    yield "".join(f"# {comment}\n" for comment in frame_comments(mesh.origin, None)).encode()
    sections = {
        b"v %.8g %.8g %.8g %.3f %.3f %.3f\n": np.hstack([mesh.vertices, mesh.colors]),
        b"f %d %d %d\n": mesh.triangles + 1,
    }
    for line, rows in sections.items():
        for block in np.split(rows, range(_LINES, len(rows), _LINES)):
            yield line * len(block) % tuple(block.ravel().tolist())


def encode_glb_mesh(mesh: Mesh) -> Iterator[bytes]:
    attributes = {"POSITION": mesh.vertices, "COLOR_0": vertex_colors(mesh.colors, np.ones(len(mesh.colors)))}
    # The material is unlit, because the vertex colours already hold the scene's lighting.
    material = {"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True, "extensions": {_UNLIT: {}}}
    document = {"materials": [material], "extensionsUsed": [_UNLIT]}
    return glb_pieces(attributes, mesh.triangles.astype(np.uint32), {"material": 0}, document, {"origin": mesh.origin})


def mesh_suffix(path: Path) -> str:
    """The registered suffix that `path` has. Any other name is an InputError."""
    if path.suffix.lower() not in MESH_FORMATS:
        raise InputError(f"{path}: the extension chooses the mesh's format. Use one of {', '.join(MESH_FORMATS)}.")
    return path.suffix.lower()


def write_mesh(path: Path, mesh: Mesh) -> None:
    encode = resolve_name(MESH_FORMATS[mesh_suffix(path)])
    with atomic_file(path) as file:
        file.writelines(encode(mesh))
