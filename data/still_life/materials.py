"""Procedural finishes. Each maps points in a solid's own frame [N,3] to linear RGB albedo [N,3]."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .noise import NO_WRAP, cells, fractal
from .shapes import Vector

Texture = Callable[[np.ndarray], np.ndarray]
Colour = Vector | np.ndarray  # [3] or [N,3]

IVORY, GOLD, COBALT = (0.8, 0.75, 0.63), (0.8, 0.5, 0.12), (0.012, 0.045, 0.3)
WHITE = (0.84, 0.84, 0.82)
TEAL, TERRACOTTA, NAVY = (0.02, 0.27, 0.28), (0.5, 0.14, 0.05), (0.015, 0.05, 0.13)


@dataclass(frozen=True)
class Material:
    albedo: Texture
    gloss: float
    metal: bool = False  # metals tint what they reflect


def _material(gloss: float, metal: bool = False) -> Callable[[Texture], Material]:
    return lambda albedo: Material(albedo, gloss, metal)


def _mix(under: Colour, over: Colour, cover: np.ndarray) -> np.ndarray:  # cover [N] -> [N,3]
    return under + np.subtract(over, under) * np.clip(cover, 0.0, 1.0)[:, None]


def _mottled(colour: Colour, points: np.ndarray, strength: float, octaves: int = 3) -> np.ndarray:
    return colour * np.exp(strength * fractal(points, octaves))[:, None]


def _pick(palette: list[Vector], choice: np.ndarray) -> np.ndarray:  # choice [N] in [0, 1) -> [N,3]
    return np.array(palette)[(choice * len(palette)).astype(int)]


def _flowers(u: np.ndarray, v: np.ndarray, period: int = NO_WRAP) -> np.ndarray:  # [N], [N] -> cover [N]
    """Scattered blossoms about one unit apart, each with its own size, turn and petal count."""
    du, dv, border, size, turn = cells(u, v, 0.6, period)
    radius = np.hypot(du, dv) / (0.3 + 0.17 * size)
    petals = np.abs(np.cos(np.arctan2(dv, du) * (2.5 + np.floor(turn * 4) / 2) + 40 * turn))
    petal_cover = np.clip((0.5 + 0.5 * petals - radius) * 14, 0, 1) * np.clip(border * 20, 0, 1)
    return petal_cover * np.clip(np.abs(radius - 0.26) * 16 - 0.6, 0, 1) * (0.9 + 0.1 * petals)


def _flowers_around(points: np.ndarray, per_turn: int, per_unit_height: float) -> np.ndarray:  # -> cover [N]
    turns = np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi)
    return _flowers(turns * per_turn, points[:, 2] * per_unit_height, per_turn)


def _star_tiles(u: np.ndarray, v: np.ndarray, palette: list[Vector], ground: Vector) -> np.ndarray:
    """Unit tiles with an eight-pointed star; colours and sizes differ so that no two tiles match."""
    du, dv, _, first, second = cells(u, v, 0.0, NO_WRAP)
    square, diamond = np.maximum(np.abs(du), np.abs(dv)), (np.abs(du) + np.abs(dv)) * 0.7071
    star = np.minimum(square, diamond) / (0.24 + 0.07 * second)
    colour = _mix(ground, _pick(palette, first), (1 - star) * 25)
    colour = _mix(colour, _pick([ground, GOLD, ground, *palette], second), (0.45 - star) * 25)
    colour = _mix(colour, palette[0], (diamond - 0.57) * 90)
    colour *= (0.75 + 0.4 * (first * 17 % 1))[:, None]
    return _mix(colour, (0.16, 0.13, 0.1), (square - 0.478) * 90)


@_material(gloss=0.1)
def tiled_room(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    height = z + 2.0
    on_wall = height > 1e-3
    u, v = (
        np.where(on_wall, (x + y + 30 * (x > y)) * 2.5, x * 1.875),
        np.where(on_wall, height * 2.5, y * 1.875),
    )
    colour = np.empty_like(points)
    floor_palette = [NAVY, TERRACOTTA, TEAL, NAVY, (0.45, 0.26, 0.07)]
    colour[~on_wall] = _star_tiles(u[~on_wall], v[~on_wall], floor_palette, (0.36, 0.3, 0.23))
    colour[on_wall] = _star_tiles(u[on_wall], v[on_wall], [NAVY, IVORY, TERRACOTTA, GOLD], (0.03, 0.2, 0.21))
    colour[on_wall & (height < 0.1)] = (0.12, 0.055, 0.03)
    return _mottled(colour, points * 3.5, 0.5, 4)


@_material(gloss=0.3)
def wood(points: np.ndarray) -> np.ndarray:
    plank = np.floor(points[:, 1] / 0.26)
    log = points + plank[:, None] * (3.7, 0.0, 1.3)  # every plank is cut from another place
    rings = np.sin(26 * fractal(log * (1.1, 6.0, 6.0), 2))
    colour = _mix((0.13, 0.045, 0.016), (0.33, 0.14, 0.048), 0.5 + 0.24 * rings + 0.3 * np.sin(plank * 2.4))
    joint = np.abs(points[:, 1] / 0.26 - plank - 0.5)
    return _mix(_mottled(colour, log * (9.0, 45.0, 45.0), 0.45), (0.05, 0.02, 0.01), (joint - 0.482) * 120)


@_material(gloss=0.3)
def inlaid_wood(points: np.ndarray) -> np.ndarray:
    colour = wood.albedo(points)
    from_band = np.abs(np.hypot(points[:, 0], points[:, 1]) - 1.045)
    band = (from_band < 0.075) & (points[:, 2] > 0)
    _, _, border, choice, shade = cells(points[band, 0] * 19, points[band, 1] * 19, 0.9, NO_WRAP)
    stones = _pick([IVORY, TEAL, COBALT, IVORY, TEAL, GOLD, (0.15, 0.5, 0.5)], choice)
    mosaic = _mix((0.06, 0.045, 0.035), stones * (0.6 + 0.45 * shade)[:, None], border * 14 - 0.5)
    colour[band] = _mix(mosaic, GOLD, (from_band[band] - 0.063) * 500)
    return colour


@_material(gloss=1.0)
def porcelain(points: np.ndarray) -> np.ndarray:
    z = points[:, 2]
    vines = np.clip(1.6 - 26 * np.abs(fractal(points * 13, 2)), 0, 0.85)
    body = np.maximum(_flowers_around(points, 10, 7.5), vines)
    ink = np.where(z > 0.2, 1 - _flowers_around(points, 7, 15), body)  # the neck is white on blue
    ink[(np.abs(z + 0.37) < 0.02) | (np.abs(z - 0.205) < 0.012) | (z > 0.39)] = 1
    return _mix(WHITE, _mottled(COBALT, points * 35, 1.2, 2), ink * 1.12)


@_material(gloss=1.0)
def cup(points: np.ndarray) -> np.ndarray:
    ink = 1 - _flowers_around(points, 9, 18)
    return _mix(_mix(WHITE, COBALT, ink), GOLD, (points[:, 2] - 0.053) * 400)


@_material(gloss=1.0)
def saucer(points: np.ndarray) -> np.ndarray:
    x, y, _ = points.T
    return _mix(WHITE, COBALT, np.maximum(_flowers(x * 19, y * 19), (np.hypot(x, y) - 0.143) * 400))


@_material(gloss=1.0)
def red_enamel(points: np.ndarray) -> np.ndarray:
    return _mottled((0.46, 0.02, 0.015), points * 18, 0.5)


@_material(gloss=1.0)
def flowered_enamel(points: np.ndarray) -> np.ndarray:
    blossoms = _flowers_around(points, 13, 11) * np.clip((0.125 - points[:, 2]) * 80, 0, 1)
    return _mix(red_enamel.albedo(points), (0.85, 0.66, 0.34), blossoms)


@_material(gloss=0.9)
def turquoise_glaze(points: np.ndarray) -> np.ndarray:
    border = cells(points[:, 0] * 17, points[:, 1] * 17, 1.0, NO_WRAP)[2]
    glaze = _mix((0.01, 0.24, 0.3), (0.13, 0.56, 0.5), 0.5 + fractal(points * 11, 3))
    return _mix(_mix(glaze, NAVY, 0.7 - border * 8), GOLD, (points[:, 2] - 0.079) * 400)


@_material(gloss=1.6, metal=True)
def brass(points: np.ndarray) -> np.ndarray:
    return _mottled((0.5, 0.27, 0.055), points * 30, 0.5)


@_material(gloss=0.4)
def tea(points: np.ndarray) -> np.ndarray:
    return _mottled((0.13, 0.03, 0.004), points * 14, 0.5)


def _with_stalk(peel: np.ndarray, points: np.ndarray) -> np.ndarray:
    near_top = (0.013 - np.hypot(points[:, 0], points[:, 1])) * 250 * (points[:, 2] > 0)
    return _mix(peel, (0.06, 0.06, 0.01), near_top)


@_material(gloss=0.4)
def orange(points: np.ndarray) -> np.ndarray:
    peel = _mix((0.85, 0.19, 0.006), (0.9, 0.34, 0.01), 0.5 + fractal(points * 12, 2))
    return _with_stalk(_mottled(peel, points * 90, 0.25, 2), points)


@_material(gloss=0.7)
def apple(points: np.ndarray) -> np.ndarray:
    blush = 0.25 + fractal(points * (45.0, 45.0, 7.0), 3) * 0.6 + points[:, 0] * 5
    return _with_stalk(_mix((0.33, 0.48, 0.03), (0.62, 0.3, 0.03), blush), points)


@_material(gloss=0.6)
def globe(points: np.ndarray) -> np.ndarray:
    elevation = fractal(points * 8 + 3.0, 5) - 0.04
    sea = _mix((0.015, 0.12, 0.24), (0.1, 0.42, 0.46), 1 + elevation * 5)
    land = _mix((0.8, 0.62, 0.3), (0.2, 0.3, 0.06), elevation * 3 + fractal(points * 30, 2) * 0.6)
    x, y, z = points.T
    latitude, longitude = np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)
    to_grid = np.minimum(np.abs(np.sin(latitude * 8)), np.abs(np.sin(longitude * 6)))
    return _mix(_mix(sea, land, elevation * 80), IVORY, 0.35 - to_grid * 3)


def book(cover: Vector, half_size: Vector) -> Material:
    """Gilded leather, with the spine towards -x and pages on the other three edges."""

    def albedo(points: np.ndarray) -> np.ndarray:
        x, y, z = points.T
        inset = np.minimum(half_size[0] - np.abs(x), half_size[1] - np.abs(y))
        gilding = np.where(inset > 0.05, _flowers(x * 15, y * 15), np.abs(inset - 0.034) < 0.005)
        spine = x < 0.012 - half_size[0]
        gilding = np.where(spine, np.abs(np.abs(y) / half_size[1] % 0.4 - 0.3) < 0.025, gilding)
        colour = _mix(_mottled(cover, points * 25, 0.6), GOLD, gilding)
        pages = (np.abs(z) < half_size[2] - 0.013) & ~spine
        colour[pages] = _mottled(IVORY, points[pages] * (6.0, 6.0, 150.0), 0.5)
        return colour

    return Material(albedo, gloss=0.25)
