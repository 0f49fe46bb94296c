"""Reads Gaussians from binary glTF: one primitive of KHR_gaussian_splatting, in the file's own buffer."""

import json
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.model import Model
from splatapp.core.params import MAX_SH_DEGREE
from splatapp.core.progress import Warn
from splatapp.formats.axes import GLTF_SIGNS, flipped, flipped_vector
from splatapp.formats.guards import (
    SMALLEST_LOG_SCALE,
    cut_short,
    direction,
    from_arrays,
    vector,
    warn_of_unused,
)
from splatapp.formats.packing import logits_of

SPLATS, SRGB = "KHR_gaussian_splatting", "srgb_rec709_display"
HEADER, CHUNK = struct.Struct("<4sII"), struct.Struct("<I4s")  # magic, version, length; length, kind
COMPONENT_TYPES = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}
_UNMOVED = {
    "translation": [0, 0, 0],
    "rotation": [0, 0, 0, 1],
    "scale": [1, 1, 1],
    "matrix": np.eye(4).ravel().tolist(),
}
_CONVERT = "Export it as PLY or SPZ from the tool that made it."


def sh_attributes(sh_degree: int) -> list[str]:
    """The attribute that holds each SH coefficient, from the base colour on."""
    return [f"{SPLATS}:SH_DEGREE_{band}_COEF_{n}" for band in range(sh_degree + 1) for n in range(2 * band + 1)]


def read_glb(path: Path, warn: Warn) -> Model:
    content = memoryview(path.read_bytes())
    try:
        _, version, total = HEADER.unpack_from(content)
        if version != 2 or total > len(content):
            raise cut_short(path, f"its header says glTF version {version}, and {total:,} bytes")
        start = HEADER.size + CHUNK.size
        end = start + CHUNK.unpack_from(content, HEADER.size)[0]
        return _decode(json.loads(bytes(content[start:end])), content[end + CHUNK.size : total], path, warn)
    except (struct.error, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise cut_short(path, "its glTF description does not fit its data") from None


def _decode(document: dict[str, Any], buffer: memoryview, path: Path, warn: Warn) -> Model:
    primitive = _splat_primitive(document, path, warn)
    attributes, asset = primitive["attributes"], document["asset"]
    extras = asset.get("extras", {}) if asset.get("generator", "").startswith("splatapp") else {}
    if "crc32" in extras and extras["crc32"] != zlib.crc32(buffer):
        raise cut_short(path, "its data does not match its checksum")
    sh_degree = max(band for band in range(MAX_SH_DEGREE + 1) if band == 0 or sh_attributes(band)[-1] in attributes)
    widths = {"POSITION": 3, f"{SPLATS}:SCALE": 3, f"{SPLATS}:ROTATION": 4, f"{SPLATS}:OPACITY": 1}
    widths |= dict.fromkeys(sh_attributes(sh_degree), 3)
    if missing := [name for name in widths if name not in attributes]:
        raise InputError(f"{path}: it lacks {missing[0]}, as early drafts of {SPLATS} do. {_CONVERT}")
    warn_of_unused([name for name in attributes if name not in widths and name != "COLOR_0"], path, warn)
    if primitive["extensions"][SPLATS].get("colorSpace", SRGB) != SRGB:
        warn(f"{path}: its colours are not sRGB, and are read as stored. It may look too dark.")
    columns = [_values(document, attributes[name], width, buffer, path) for name, width in widths.items()]
    means, scales, xyzw, opacities, *sh = columns
    if len({len(column) for column in columns}) > 1:
        raise cut_short(path, "its attributes differ in length")
    with np.errstate(divide="ignore", invalid="ignore"):
        log_scales = np.log(scales).clip(SMALLEST_LOG_SCALE)
    gaussians = from_arrays(
        means=means,
        log_scales=log_scales,
        quats=np.roll(xyzw, 1, axis=1),
        logit_opacities=logits_of(opacities[:, 0]),
        sh=np.stack(sh, axis=1),
    )
    up = direction(extras.get("up", (0, 0, 0)), path, "up")
    return Model(
        gaussians=flipped(gaussians, GLTF_SIGNS),
        origin=flipped_vector(vector(extras.get("origin", (0, 0, 0)), path, "origin"), GLTF_SIGNS),
        antialiased=extras.get("antialiased") is True,
        up=up and flipped_vector(up, GLTF_SIGNS),
    )


def _splat_primitive(document: dict[str, Any], path: Path, warn: Warn) -> dict[str, Any]:
    """The one primitive of Gaussians. A file that would be misread by taking only that one as stored is refused."""
    primitives = [primitive for mesh in document.get("meshes", ()) for primitive in mesh["primitives"]]
    splats = [primitive for primitive in primitives if SPLATS in primitive.get("extensions", ())]
    if not splats:
        raise InputError(f"{path}: this is a mesh or points, not Gaussian splats. Give a trained splat file or a run.")
    if needed := sorted(set(document.get("extensionsRequired", ())) - {SPLATS, "KHR_mesh_quantization"}):
        raise InputError(f"{path}: it needs the glTF extension {needed[0]}, which is not read. {_CONVERT}")
    nodes = document.get("nodes", ())
    moved = any(node.get(key, unmoved) != unmoved for node in nodes for key, unmoved in _UNMOVED.items())
    if len(splats) > 1 or moved:
        raise InputError(f"{path}: a glTF scene with several sets of Gaussians or moved nodes is not read. {_CONVERT}")
    if len(primitives) > 1:
        warn(f"{path}: its {len(primitives) - 1:,} primitives that are not Gaussians are left out.")
    return splats[0]


def _values(document: dict[str, Any], index: int, width: int, buffer: memoryview, path: Path) -> np.ndarray:
    """An accessor's values, as [N, width] float32. NumPy checks that they lie within their buffer view."""
    accessor = document["accessors"][index]
    view = document["bufferViews"][accessor["bufferView"]]
    if "sparse" in accessor or "uri" in document["buffers"][view["buffer"]]:
        raise InputError(f"{path}: glTF data that is sparse, or in another file, is not read. {_CONVERT}")
    if accessor["type"] != ("SCALAR" if width == 1 else f"VEC{width}") or accessor["count"] < 0:
        raise ValueError
    kind = np.dtype({code: name for name, code in COMPONENT_TYPES.items()}[accessor["componentType"]])
    stored = buffer[view.get("byteOffset", 0) :][: view["byteLength"]]
    strides = max(view.get("byteStride", 0), width * kind.itemsize), kind.itemsize
    values: np.ndarray = np.ndarray((accessor["count"], width), kind, stored, accessor.get("byteOffset", 0), strides)
    if accessor.get("normalized"):
        return (values / np.float32(np.iinfo(kind).max)).clip(-1).astype(np.float32)
    return values.astype(np.float32)
