"""Writes binary glTF with one primitive in one buffer, and Gaussians as KHR_gaussian_splatting."""

import json
import zlib
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC
from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.core.version import __version__
from splatapp.formats.axes import GLTF_SIGNS, flipped, flipped_vector
from splatapp.formats.glb.reader import CHUNK, COMPONENT_TYPES, HEADER, SPLATS, SRGB, read_glb, sh_attributes
from splatapp.formats.packing import unit_quats
from splatapp.formats.registry import SplatFormat

_VERTEX_BUFFER, _INDEX_BUFFER = 34962, 34963
_POINTS = 0


def glb_pieces(
    attributes: dict[str, np.ndarray],  # [N, 1 to 4] each
    indices: np.ndarray | None,
    primitive: dict[str, Any],
    document: dict[str, Any],
    metadata: dict[str, Any],
    jpeg: bytes = b"",  # becomes image 0
) -> Iterator[bytes]:
    """Yield the bytes of a .glb with one primitive.

    `metadata` goes in the asset's extras. The origin belongs there, because as a node's translation it would make the
    scene jitter in float32 viewers.
    """
    arrays = [*attributes.values(), *([] if indices is None else [indices.reshape(-1, 1)])]
    views, accessors, size = [], [], 0
    for place, array in enumerate(arrays):
        target = _VERTEX_BUFFER if place < len(attributes) else _INDEX_BUFFER
        views.append({"buffer": 0, "byteOffset": size, "byteLength": array.nbytes, "target": target})
        kind = "SCALAR" if array.shape[1] == 1 else f"VEC{array.shape[1]}"
        component = COMPONENT_TYPES[array.dtype.name]
        accessor = {"bufferView": place, "componentType": component, "count": len(array), "type": kind}
        if array is attributes["POSITION"]:
            accessor |= {"min": array.min(0).tolist(), "max": array.max(0).tolist()}
        accessors.append(accessor | ({"normalized": True} if array.dtype == np.uint16 else {}))
        size += array.nbytes
    if jpeg:
        document = document | {"images": [{"bufferView": len(views), "mimeType": "image/jpeg"}]}
        views.append({"buffer": 0, "byteOffset": size, "byteLength": len(jpeg)})
        jpeg += bytes(-len(jpeg) % 4)
        size += len(jpeg)
    primitive = primitive | {"attributes": {name: place for place, name in enumerate(attributes)}}
    document = document | {
        "asset": {"version": "2.0", "generator": f"splatapp {__version__}", "extras": metadata},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive | ({} if indices is None else {"indices": len(attributes)})]}],
        "buffers": [{"byteLength": size}],
        "bufferViews": views,
        "accessors": accessors,
    }
    text = json.dumps(document, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 4)
    if (total := 28 + len(text) + size) >= 2**32:
        raise InputError("a .glb holds 4 GB at most. Export less of the scene, or a .ply.")
    yield HEADER.pack(b"glTF", 2, total) + CHUNK.pack(len(text), b"JSON") + text + CHUNK.pack(size, b"BIN")
    yield from (array.tobytes() for array in arrays)
    yield jpeg


def vertex_colors(srgb: np.ndarray, alphas: np.ndarray) -> np.ndarray:  # [N, 3], [N] -> [N, 4] uint16
    """Convert sRGB colours to the linear ones that glTF expects. Left as sRGB, a scene looks washed out."""
    srgb = srgb.clip(0, 1)
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    return np.rint(np.column_stack([linear, alphas]) * 65535).astype(np.uint16)


def encode_glb(model: Model, warn: Warn) -> Iterator[bytes]:
    g = flipped(model.gaussians, GLTF_SIGNS)
    if model.antialiased:
        warn("glTF has no antialiased flag. It is noted in the file's extras, but viewers may draw thin parts bolder.")
    sh, opacities = g.sh.numpy(), g.logit_opacities.sigmoid().numpy()
    attributes = {
        "POSITION": g.means.numpy(),
        "COLOR_0": vertex_colors(0.5 + SH_DC * sh[:, 0], opacities),  # for viewers that can only draw points
        f"{SPLATS}:ROTATION": unit_quats(g.quats).roll(-1, 1).numpy(),  # xyzw
        f"{SPLATS}:SCALE": g.log_scales.exp().numpy(),
        f"{SPLATS}:OPACITY": opacities[:, None],
    }
    attributes |= {name: sh[:, k] for k, name in enumerate(sh_attributes(g.sh_degree))}
    primitive = {"mode": _POINTS, "extensions": {SPLATS: {"kernel": "ellipse", "colorSpace": SRGB}}}
    metadata: dict[str, Any] = {"origin": flipped_vector(model.origin, GLTF_SIGNS), "antialiased": model.antialiased}
    if model.up:
        metadata["up"] = flipped_vector(model.up, GLTF_SIGNS)
    # The file ends with harmonics, which may truly be zero, so only a checksum shows a download that stopped early.
    metadata["crc32"] = reduce(lambda crc, array: zlib.crc32(array.tobytes(), crc), attributes.values(), 0)
    return glb_pieces(attributes, None, primitive, {"extensionsUsed": [SPLATS]}, metadata)


GLB = SplatFormat(
    name="glTF", encode=encode_glb, read=read_glb, recognise=lambda path, start: start.startswith(b"glTF")
)
