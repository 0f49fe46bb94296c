"""3D Tiles 1.1, as CesiumJS draws splats: each tile is a GLB that holds an SPZ, and its children replace it."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import Transformer

from splatapp.core.errors import InputError
from splatapp.core.model import Model, selected
from splatapp.core.progress import Progress, Warn
from splatapp.export.chunks import Chunks
from splatapp.export.edits import cropped, rotated
from splatapp.export.levels.bounds import bounds_of, union
from splatapp.export.levels.partition import Node
from splatapp.export.levels.pyramid import Pyramid
from splatapp.formats.glb.spz_tile import EXTENSIONS, encode_spz_glb
from splatapp.runs.edits import Edits

_TO_GLTF = np.diag([1.0, -1.0, -1.0])  # from an upright splat file's right, down and ahead
_TO_TILE = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # and from those to right, ahead and up
_ERROR_PER_SIZE = 12.0  # Cesium refines a tile at an error of 16 pixels, and a Gaussian should be about one.


def write_tiles(pyramid: Pyramid, data: Path, transform: np.ndarray | None, progress: Progress, warn: Warn) -> bytes:
    """Fills the folder `data`, and returns the tileset that goes beside it. A node has the level of its height."""
    tree, nodes, warnings = pyramid.tree, list(pyramid.tree.walk()), list[str]()
    tiles: dict[Node, tuple[str, np.ndarray, float]] = {}
    data.mkdir()
    for height, level in enumerate(pyramid.levels(tree.height + 1)):
        filled = [node for node in nodes if node.height == height and level.counts[node.cells].any()]
        for done, node in enumerate(filled, 1):
            model, name = level.read(node.cells), f"{height}_{node.cells[0]}.glb"
            (data / name).write_bytes(encode_spz_glb(rotated(model, _TO_GLTF), warnings.append))
            tiles[node] = f"{data.name}/{name}", bounds_of(model.gaussians), _ERROR_PER_SIZE * _usual_size(model)
            progress(f"Compressing level {height}", done, len(filled))
    if warnings:
        warn(f"in one of the tiles, {warnings[0]}")

    def described(node: Node) -> dict[str, Any]:
        corners = union([tiles[each][1] for each in node.walk() if each in tiles]) @ _TO_TILE.T
        box = [*corners.mean(0).tolist(), *np.diag(np.ptp(corners, axis=0) / 2 + 1e-6).ravel().tolist()]
        tile: dict[str, Any] = {"boundingVolume": {"box": box}, "geometricError": 0.0}
        if children := list(map(described, node.children)):
            errors = [1.2 * child["geometricError"] for child in children] + [tiles[node][2] if node in tiles else 0]
            tile |= {"geometricError": max(errors), "children": children}
        return tile | ({"content": {"uri": tiles[node][0]}} if node in tiles else {})

    root: dict[str, Any] = described(tree) | {"refine": "REPLACE"}
    if transform is not None:
        root["transform"] = transform.T.ravel().tolist()
    tileset = {
        "asset": {"version": "1.1"},
        "extensionsUsed": ["3DTILES_content_gltf"],
        "extensions": {"3DTILES_content_gltf": {"extensionsUsed": EXTENSIONS, "extensionsRequired": EXTENSIONS}},
        "geometricError": max(2 * root["geometricError"], 2 * float(np.linalg.norm(root["boundingVolume"]["box"][3:]))),
        "root": root,
    }
    return json.dumps(tileset).encode()


def without_sky_or_outliers(chunks: Chunks, warn: Warn) -> Chunks:
    """A globe has a sky of its own, and a far stray would coarsen the positions of its whole tile."""
    grounded = chunks.filtered(lambda x: x if x.sky is None else selected(x, ~x.sky))
    if not grounded.count:
        raise InputError("nothing is left to export but the sky.")
    near = grounded.filtered(partial(cropped, crop="scene", framed_by=grounded.sample))
    if strays := grounded.count - near.count:
        warn(f"left out {strays:,} Gaussians that lie far outside the scene.")
    return near


def earth_transform(edits: Edits, raised: float) -> np.ndarray | None:  # [4, 4]
    """From an aligned export's right, ahead and up to Earth-centred coordinates, if the scene has a place."""
    if (place := edits.place) is None:
        return None
    alignment = edits.alignment or place
    to_enu = place.east_north_up(alignment)
    longitude, latitude = np.radians([place.longitude, place.latitude])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    up = np.array([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    to_earth = np.column_stack([east, np.cross(up, east), up]) @ to_enu
    geodetic = place.longitude, place.latitude, (place.height or 0.0) + raised
    transform = np.eye(4)
    transform[:3, :3] = to_earth @ alignment.axes().T
    transform[:3, 3] = Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True).transform(*geodetic)
    transform[:3, 3] += to_earth @ np.subtract(alignment.zero, place.zero) * (edits.metres_per_unit or 1.0)
    return transform


def _usual_size(model: Model) -> float:
    return float(model.gaussians.log_scales.amax(1).median().exp())
