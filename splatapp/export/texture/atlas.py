"""Packs charts into one square image, in shelves."""

from dataclasses import replace

import numpy as np

from splatapp.core.errors import InputError
from splatapp.export.texture.charts import Charts
from splatapp.formats.mesh_files import Mesh

_GUTTER = 2  # texels round each chart, so that filtering does not reach the next
_MOST_ZOOM, _SMALLEST_SIDE = 1.5, 256  # a few more texels than pixels keep resampling from blurring
_HALVINGS = 12


def unwrapped(mesh: Mesh, charts: Charts, largest_side: int) -> tuple[Mesh, int]:
    """With a vertex for each chart that shares one, and their `uvs`. Also returns the texture's side."""
    keys = charts.of_triangles[:, None].astype(np.int64) << 32 | mesh.triangles
    keys, firsts, triangles = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    owners, sources, places = keys >> 32, keys & 0xFFFFFFFF, charts.corners.reshape(-1, 2)[firsts]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    lows = np.minimum.reduceat(places, starts)
    sizes, places = np.maximum.reduceat(places, starts) - lows, places - lows[owners]
    tall = sizes[:, 1] > sizes[:, 0]  # lying down, they waste less of a shelf
    sizes[tall], places[tall[owners]] = sizes[tall, ::-1], places[tall[owners], ::-1]

    side = min(_SMALLEST_SIDE, largest_side)
    while side < largest_side and _shelved(sizes, side) is None:
        side = min(2 * side, largest_side)
    zoom, too_much = 0.0, _MOST_ZOOM
    for _ in range(_HALVINGS):
        middle = (zoom + too_much) / 2
        zoom, too_much = (zoom, middle) if _shelved(sizes * middle, side) is None else (middle, too_much)
    if not zoom or (corners := _shelved(sizes * zoom, side)) is None:
        raise InputError(f"the mesh's {len(sizes):,} pieces need a larger --texture-size, or fewer --max-triangles.")
    assert mesh.normals is not None
    split = {"vertices": mesh.vertices[sources], "colors": mesh.colors[sources], "normals": mesh.normals[sources]}
    uvs = ((corners[owners] + _GUTTER + 0.5 + zoom * places) / side).astype(np.float32)
    return replace(mesh, triangles=triangles.reshape(-1, 3).astype(np.int32), uvs=uvs, **split), side


def _shelved(sizes: np.ndarray, side: int) -> np.ndarray | None:  # [C, 2] -> [C, 2]
    """The top left corners, or None if they do not fit."""
    boxes = np.ceil(sizes).astype(np.int64) + 2 * _GUTTER + 1
    order, corners = np.argsort(-boxes[:, 1], kind="stable"), np.zeros_like(boxes)
    ends, first, top = np.append(0, boxes[order, 0].cumsum()), 0, 0
    while first < len(order):
        stop, height = int(np.searchsorted(ends, ends[first] + side, "right")) - 1, boxes[order[first], 1]
        if stop == first or top + height > side:
            return None
        corners[order[first:stop], 0], corners[order[first:stop], 1] = ends[first:stop] - ends[first], top
        first, top = stop, top + height
    return corners
