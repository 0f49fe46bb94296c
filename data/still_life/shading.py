"""Turns rays into colours under a warm sun and a cool sky, both fixed in the world."""

import numpy as np

from .cameras import HEIGHT, WIDTH, View
from .scene import MATERIALS, SOLIDS
from .tracer import cast, illuminate

TO_SUN = np.array([-0.56, -0.42, 0.714]) / np.linalg.norm([-0.56, -0.42, 0.714])
TO_WINDOW = np.array([0.64, 0.48, 0.6])  # a second highlight, for views of the shaded side
SUN, SKY, BOUNCE = np.array([1.6, 1.36, 1.05]), np.array([0.46, 0.52, 0.62]), np.array([0.5, 0.36, 0.25])

# A rotated grid about the pixel's centre smooths near-level edges better than a square one.
SUBPIXELS = np.array([[-3, -1], [1, -3], [3, 1], [-1, 3]]) / 8


def hit_points(view: View, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [N,3] -> [N,3], [N]
    """Where rays from the camera end, and on which solid."""
    distances, indices = cast(SOLIDS, tuple(view.eye), directions)
    return view.eye + distances[:, None] * directions, indices


def _radiance(view: View, pixels: np.ndarray) -> np.ndarray:  # [N,2] -> linear RGB [N,3]
    directions = view.rays(pixels)
    points, indices = hit_points(view, directions)
    normals, sunlight, openness = illuminate(SOLIDS, points, indices, tuple(TO_SUN))

    albedo, tint = np.empty_like(points), np.empty_like(points)
    for index in np.flatnonzero(np.bincount(indices)):
        solid, material, hits = SOLIDS[index], MATERIALS[index], np.flatnonzero(indices == index)
        albedo[hits] = colour = material.albedo((points[hits] - solid["centre"]) @ solid["axes"].T)
        tint[hits] = material.gloss * (3 * colour if material.metal else 1.0)

    ambient = (BOUNCE + (SKY - BOUNCE) * (0.5 + 0.5 * normals[:, 2:])) * openness[:, None]
    direct = SUN * (sunlight * np.maximum(normals @ TO_SUN, 0))[:, None]
    facing = -np.einsum("ni,ni->n", directions, normals)
    mirrored = directions + 2 * facing[:, None] * normals
    highlight = 0.7 * sunlight * np.exp(45 * (mirrored @ TO_SUN - 1))
    highlight += 0.22 * openness * np.exp(25 * (mirrored @ TO_WINDOW - 1))
    sheen = ambient * (0.02 + 0.4 * (1 - facing[:, None]) ** 4)
    # The light fades away from the table, which sets the subject off from the room.
    pool = 0.24 + 0.76 * np.exp(-((points[:, 0] ** 2 + points[:, 1] ** 2) ** 2) / 14)
    return (albedo * (ambient + direct) + tint * (highlight[:, None] + sheen)) * pool[:, None]


def pixel_colours(view: View, centres: np.ndarray) -> np.ndarray:  # [N,2] -> sRGB uint8 [N,3]
    radiance = _radiance(view, (centres[:, None] + SUBPIXELS).reshape(-1, 2))
    # Highlights roll off before averaging, so that bright edges stay smooth.
    linear = np.tanh(radiance).reshape(len(centres), -1, 3).mean(axis=1)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.round(255 * encoded).astype(np.uint8)


def photograph(view: View, columns: range = range(WIDTH), rows: range = range(HEIGHT)) -> np.ndarray:
    """The photo, or a part of it, as sRGB uint8 [rows,columns,3]."""
    centres = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2) + 0.5
    batches = np.array_split(centres, len(centres) // 6000 + 1)  # small enough to stay in cache
    return np.concatenate([pixel_colours(view, batch) for batch in batches]).reshape(len(rows), -1, 3)
