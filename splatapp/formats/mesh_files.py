"""Writes coloured triangle meshes. Open3D's writers have no room for an origin, and give glTF sRGB colours."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.model import Vector
from splatapp.formats.glb import glb_pieces, vertex_colors
from splatapp.formats.packing import to_bytes
from splatapp.formats.ply.layout import frame_comments, header_bytes
from splatapp.system.atomic import atomic_file

_LINES = 1 << 15
_UNLIT = "KHR_materials_unlit"


@dataclass(frozen=True, eq=False, kw_only=True)
class Mesh:
    vertices: np.ndarray  # [V, 3] float32, in the capture's coordinates less `origin`
    colors: np.ndarray  # [V, 3] float32 sRGB, 0 to 1
    triangles: np.ndarray  # [T, 3] int32, anticlockwise from outside
    origin: Vector = (0.0, 0.0, 0.0)


def _encode_ply(mesh: Mesh) -> Iterator[bytes]:
    vertices = np.empty(len(mesh.vertices), [("position", "<f4", 3), ("color", "u1", 3)])
    vertices["position"], vertices["color"] = mesh.vertices, to_bytes(255 * mesh.colors)
    faces = np.empty(len(mesh.triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.triangles
    properties = ["float x", "float y", "float z", "uchar red", "uchar green", "uchar blue"]
    elements = {"vertex": (len(vertices), properties), "face": (len(faces), ["list uchar int vertex_indices"])}
    yield header_bytes(frame_comments(mesh.origin, None), elements)
    yield vertices.tobytes()
    yield faces.tobytes()


def _encode_obj(mesh: Mesh) -> Iterator[bytes]:
    """Colours follow each position, where Blender and MeshLab look for them."""
    yield "".join(f"# {comment}\n" for comment in frame_comments(mesh.origin, None)).encode()
    sections = {
        b"v %.8g %.8g %.8g %.3f %.3f %.3f\n": np.hstack([mesh.vertices, mesh.colors]),
        b"f %d %d %d\n": mesh.triangles + 1,
    }
    for line, rows in sections.items():
        for block in np.split(rows, range(_LINES, len(rows), _LINES)):
            yield line * len(block) % tuple(block.ravel().tolist())


def _encode_glb(mesh: Mesh) -> Iterator[bytes]:
    attributes = {"POSITION": mesh.vertices, "COLOR_0": vertex_colors(mesh.colors, np.ones(len(mesh.colors)))}
    # The light is already in the colours.
    material = {"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True, "extensions": {_UNLIT: {}}}
    document = {"materials": [material], "extensionsUsed": [_UNLIT]}
    return glb_pieces(attributes, mesh.triangles.astype(np.uint32), {"material": 0}, document, {"origin": mesh.origin})


_ENCODERS: dict[str, Callable[[Mesh], Iterator[bytes]]] = {
    ".ply": _encode_ply,
    ".obj": _encode_obj,
    ".glb": _encode_glb,
}


def mesh_suffix(path: Path) -> str:
    if path.suffix.lower() not in _ENCODERS:
        raise InputError(f"{path}: the extension chooses the mesh's format. Use one of {', '.join(_ENCODERS)}.")
    return path.suffix.lower()


def write_mesh(path: Path, mesh: Mesh) -> None:
    encode = _ENCODERS[mesh_suffix(path)]
    with atomic_file(path) as file:
        file.writelines(encode(mesh))
