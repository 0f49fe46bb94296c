"""A GLB whose Gaussians are one SPZ, which is the only kind that CesiumJS draws as splats."""

import json

from splatapp.core.model import Model
from splatapp.core.progress import Warn
from splatapp.formats.glb.reader import CHUNK, HEADER, SPLATS, sh_attributes
from splatapp.formats.spz.writer import encode_version_3

EXTENSIONS = [SPLATS, f"{SPLATS}_compression_spz_2"]
_FLOAT, _BYTE = 5126, 5121


def encode_spz_glb(model: Model, warn: Warn) -> bytes:
    """`model` is in glTF's axes, and has no far outliers. The accessors have counts, and the SPZ has their data."""
    g = model.gaussians
    spz = b"".join(encode_version_3(model, warn))
    widths = {"POSITION": 3, "COLOR_0": 4, f"{SPLATS}:SCALE": 3, f"{SPLATS}:ROTATION": 4}
    widths |= dict.fromkeys(sh_attributes(g.sh_degree)[1:], 3)
    accessors = [{"componentType": _FLOAT, "count": len(g), "type": f"VEC{width}"} for width in widths.values()]
    accessors[0] |= {"min": g.means.amin(0).tolist(), "max": g.means.amax(0).tolist()}
    accessors[1] |= {"componentType": _BYTE, "normalized": True}
    splats = {
        "kernel": "ellipse",
        "colorSpace": "srgb_rec709_display",
        "extensions": {EXTENSIONS[1]: {"bufferView": 0}},
    }
    attributes = {name: place for place, name in enumerate(widths)}
    document = {
        "asset": {"version": "2.0"},
        "extensionsUsed": [*EXTENSIONS, "KHR_materials_unlit"],
        "extensionsRequired": EXTENSIONS,
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0, "matrix": [float(place % 5 == 0) for place in range(16)]}],  # Cesium needs it stated.
        "materials": [{"extensions": {"KHR_materials_unlit": {}}}],
        "meshes": [
            {"primitives": [{"mode": 0, "material": 0, "attributes": attributes, "extensions": {SPLATS: splats}}]}
        ],
        "buffers": [{"byteLength": len(spz)}],
        "bufferViews": [{"buffer": 0, "byteLength": len(spz)}],
        "accessors": accessors,
    }
    text = json.dumps(document, separators=(",", ":")).encode()
    text, spz = text + b" " * (-len(text) % 4), spz + bytes(-len(spz) % 4)
    body = CHUNK.pack(len(text), b"JSON") + text + CHUNK.pack(len(spz), b"BIN") + spz
    return HEADER.pack(b"glTF", 2, HEADER.size + len(body)) + body
