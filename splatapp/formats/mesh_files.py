"""Writes triangle meshes. Open3D's writers cannot store an origin, and put sRGB colours in glTF."""

import io
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from PIL import Image

from splatapp.core.errors import InputError
from splatapp.core.model import Vector
from splatapp.formats.glb.writer import glb_pieces, vertex_colors
from splatapp.formats.packing import to_bytes
from splatapp.formats.ply.layout import frame_comments, header_bytes
from splatapp.formats.registry import MESH_FORMATS
from splatapp.system.atomic import atomic_file, write_atomically

_LINES = 1 << 15
_UNLIT = "KHR_materials_unlit"
_SAMPLER = {"magFilter": 9729, "minFilter": 9987, "wrapS": 33071, "wrapT": 33071}  # linear, with mipmaps, clamped


@dataclass(frozen=True, eq=False, kw_only=True)
class Mesh:
    vertices: np.ndarray  # [V, 3] float32, in the capture's coordinates less `origin`
    colors: np.ndarray  # [V, 3] float32 sRGB, 0 to 1
    triangles: np.ndarray  # [T, 3] int32, anticlockwise from outside
    normals: np.ndarray | None = None  # [V, 3] float32, unit
    uvs: np.ndarray | None = None  # [V, 2] float32, from 0 to 1 across and down the texture
    texture: np.ndarray | None = None  # [H, W, 3] uint8 sRGB, which replaces the colours
    origin: Vector = (0.0, 0.0, 0.0)


def encode_ply_mesh(mesh: Mesh, path: Path) -> Iterator[bytes]:
    floats = mesh.vertices if mesh.normals is None else np.hstack([mesh.vertices, mesh.normals])
    vertices = np.empty(len(floats), [("floats", "<f4", floats.shape[1]), ("color", "u1", 3)])
    vertices["floats"], vertices["color"] = floats, to_bytes(255 * mesh.colors)
    faces = np.empty(len(mesh.triangles), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.triangles
    properties = [f"float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")[: floats.shape[1]]]
    properties += ["uchar red", "uchar green", "uchar blue"]
    elements = {"vertex": (len(vertices), properties), "face": (len(faces), ["list uchar int vertex_indices"])}
    yield header_bytes(frame_comments(mesh.origin, None), elements)
    yield vertices.tobytes()
    yield faces.tobytes()


def encode_obj_mesh(mesh: Mesh, path: Path) -> Iterator[bytes]:
    """Colours follow each position, where Blender and MeshLab look for them. A texture goes in `companions`."""
    yield "".join(f"# {comment}\n" for comment in frame_comments(mesh.origin, None)).encode()
    sections = {b"v %.8g %.8g %.8g %.3f %.3f %.3f\n": np.hstack([mesh.vertices, mesh.colors])}
    (material, image), places = companions(path), mesh.triangles
    if mesh.uvs is not None:
        yield f"mtllib {material.name}\nusemtl photos\n".encode()
        vertices, shared = np.unique(mesh.vertices, axis=0, return_inverse=True)  # a solid stays closed at its seams
        sections = {b"v %.8g %.8g %.8g\n": vertices, b"vt %.6f %.6f\n": mesh.uvs * (1, -1) + (0, 1)}
        places = shared.ravel()[places]
    if mesh.normals is not None:
        sections[b"vn %.4f %.4f %.4f\n"] = mesh.normals
    corner = b"/".join(b"" if x is None else b"%d" for x in (mesh.vertices, mesh.uvs, mesh.normals)).rstrip(b"/")
    indices = np.stack([places, *[mesh.triangles] * (corner.count(b"%") - 1)], axis=2)
    sections[b" ".join([b"f", *[corner] * 3]) + b"\n"] = indices + 1
    for line, rows in sections.items():
        for block in np.split(rows, range(_LINES, len(rows), _LINES)):
            yield line * len(block) % tuple(block.ravel().tolist())
    if mesh.texture is not None:  # last, so that a failure above leaves an earlier mesh its own texture
        write_atomically(image, _jpeg(mesh.texture))
        write_atomically(material, f"newmtl photos\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {image.name}\n".encode())


def companions(path: Path) -> tuple[Path, Path]:
    """The material and the image of a textured OBJ. Its readers split their names at spaces."""
    stem = re.sub(r"[^\w.-]", "_", path.stem)
    if stem != path.stem:  # other names give the same one
        stem += f"-{zlib.crc32(os.fsencode(path.stem)):08x}"
    return path.with_name(f"{stem}.texture.mtl"), path.with_name(f"{stem}.texture.jpg")


def encode_glb_mesh(mesh: Mesh, path: Path) -> Iterator[bytes]:
    attributes = {"POSITION": mesh.vertices} | ({} if mesh.normals is None else {"NORMAL": mesh.normals})
    # The material is unlit, because the colours already hold the scene's lighting.
    shading: dict[str, Any] = {"metallicFactor": 0}
    material = {"pbrMetallicRoughness": shading, "doubleSided": True, "extensions": {_UNLIT: {}}}
    document, jpeg = {"materials": [material], "extensionsUsed": [_UNLIT]}, b""
    if mesh.uvs is not None and mesh.texture is not None:
        attributes["TEXCOORD_0"], shading["baseColorTexture"], jpeg = mesh.uvs, {"index": 0}, _jpeg(mesh.texture)
        document |= {"textures": [{"source": 0, "sampler": 0}], "samplers": [_SAMPLER]}
    else:
        attributes["COLOR_0"] = vertex_colors(mesh.colors, np.ones(len(mesh.colors)))
    triangles = mesh.triangles.astype(np.uint32)
    return glb_pieces(attributes, triangles, {"material": 0}, document, {"origin": mesh.origin}, jpeg)


def _jpeg(texture: np.ndarray) -> bytes:
    Image.fromarray(texture).save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return file.getvalue()


def mesh_suffix(path: Path) -> str:
    """The registered suffix that `path` has. Any other name is an InputError."""
    if path.suffix.lower() not in MESH_FORMATS:
        raise InputError(f"{path}: the extension chooses the mesh's format. Use one of {', '.join(MESH_FORMATS)}.")
    return path.suffix.lower()


def write_mesh(path: Path, mesh: Mesh) -> None:
    encode = resolve_name(MESH_FORMATS[mesh_suffix(path)])
    with atomic_file(path) as file:
        file.writelines(encode(mesh, path))
