"""What stands where, and the true surface for tests. World z is up and the table top is z = 0."""

import numpy as np
from numba import njit

from . import materials as paint
from .shapes import Shape, Vector, box, cylinder, lathe, room, solid_distance, sphere, torus

FLOOR = -0.75
ROOM_BOUNDS = np.array([[-3.2, -3.2, FLOOR], [3.2, 3.2, 3.25]])  # holds every surface and camera
SUBJECT_BOUNDS = np.array([[-1.2, -1.2, -0.09], [1.2, 1.2, 0.95]])  # the table top and all on it
SCENE_SIZE = float(np.linalg.norm(ROOM_BOUNDS[1] - ROOM_BOUNDS[0]))

Part = tuple[np.ndarray, paint.Material]  # a SOLID record and its finish


def _furniture() -> list[Part]:
    return [
        (room(*np.ptp(ROOM_BOUNDS, axis=0)).placed(ROOM_BOUNDS.mean(axis=0)), paint.tiled_room),
        (cylinder(1.2, 0.09, 0.03).placed((0, 0, -0.045)), paint.inlaid_wood),
        (cylinder(0.3, 0.7, 0.02).placed((0, 0, FLOOR + 0.34)), paint.wood),
    ]


def _vase(x: float, y: float) -> list[Part]:
    body = lathe(0.12, 62, [(0.44, 26), (0.25, 66), (0.12, -68), (0.1, -5), (0.09, -50)], wall=0.024)
    return [
        (body.placed((x, y, 0.02)), paint.porcelain),
        (cylinder(0.145, 0.04, 0.012).placed((x, y, 0.02)), paint.brass),
    ]


def _fruit_bowl(x: float, y: float) -> list[Part]:
    fruit = [
        ((0.135, 0.02, 0.15), 0.112, paint.orange),
        ((-0.075, 0.12, 0.15), 0.112, paint.orange),
        ((-0.06, -0.115, 0.145), 0.106, paint.apple),
        ((0.0, 0.005, 0.318), 0.104, paint.orange),
        ((0.33, 0.31, 0.095), 0.095, paint.apple),
    ]
    parts = [
        (lathe(0.1, 6, [(0.31, 58)], wall=0.022).placed((x, y, 0.02)), paint.turquoise_glaze),
        (cylinder(0.13, 0.034, 0.01).placed((x, y, 0.017)), paint.turquoise_glaze),
    ]
    for index, ((dx, dy, z), radius, material) in enumerate(fruit):
        parts.append((sphere(radius).placed((x + dx, y + dy, z), 22, 130 * index), material))
    return parts


def _books_and_globe(x: float, y: float) -> list[Part]:
    parts, height = [], 0.0
    for width, depth, thickness, turn, cover in [
        (0.46, 0.62, 0.09, 25, (0.03, 0.16, 0.13)),
        (0.39, 0.54, 0.08, 46, (0.42, 0.03, 0.03)),
    ]:
        book = box(width, depth, thickness, 0.012).placed((x, y, height + thickness / 2), turn=turn)
        parts.append((book, paint.book(cover, (width / 2, depth / 2, thickness / 2))))
        height += thickness
    centre = (x, y, height + 0.33)
    return [
        *parts,
        (cylinder(0.1, 0.026, 0.012).placed((x, y, height + 0.013)), paint.brass),
        (cylinder(0.02, 0.1, 0.01).placed((x, y, height + 0.05)), paint.brass),
        (torus(0.235, 0.012).placed(centre, 90, 130), paint.brass),
        (cylinder(0.009, 0.53, 0.009).placed(centre, 23, 40), paint.brass),
        (sphere(0.205).placed(centre, 23, 40), paint.globe),
    ]


def _teapot(x: float, y: float, turn: float) -> list[Part]:
    def place(shape: Shape, forward: float, z: float, tilt: float = 0.0, twist: float = 0.0) -> np.ndarray:
        at: Vector = (x + forward * np.cos(np.radians(turn)), y + forward * np.sin(np.radians(turn)), z)
        return shape.placed(at, tilt, turn + twist)

    spout = lathe(0.055, 103, [(0.22, -13)], wall=0.012)
    return [
        (place(cylinder(0.2, 0.28, 0.135), 0, 0.14), paint.flowered_enamel),
        (place(spout, 0.15, 0.11, tilt=48), paint.red_enamel),
        (place(torus(0.082, 0.015), -0.215, 0.16, tilt=90, twist=90), paint.brass),
        (place(torus(0.09, 0.009), 0, 0.28), paint.brass),
        (place(cylinder(0.085, 0.04, 0.02), 0, 0.28), paint.red_enamel),
        (place(sphere(0.026), 0, 0.32), paint.brass),
    ]


def _teacup(x: float, y: float) -> list[Part]:
    return [
        (lathe(0.06, 2, [(0.1, 26)], wall=0.012).placed((x, y, 0.006)), paint.saucer),
        (lathe(0.04, 25, [(0.085, 55), (0.055, -6)], wall=0.012).placed((x, y, 0.014)), paint.cup),
        (cylinder(0.065, 0.014, 0.005).placed((x, y, 0.007)), paint.saucer),
        (cylinder(0.09, 0.006, 0.002).placed((x, y, 0.092)), paint.tea),
        (torus(0.028, 0.007).placed((x + 0.116, y, 0.08), 90, 90), paint.brass),
    ]


_PARTS = [
    *_furniture(),
    *_vase(-0.2, 0.1),
    *_fruit_bowl(0.46, -0.2),
    *_books_and_globe(0.2, 0.62),
    *_teapot(-0.22, -0.6, turn=200),
    *_teacup(-0.76, -0.1),
    *_teacup(0.24, -0.8),
    (sphere(0.1).placed((-0.52, 0.58, 0.1), 30, 60), paint.orange),
]
SOLIDS = np.stack([solid for solid, _ in _PARTS])  # SOLID [S]; the room comes first
MATERIALS = [material for _, material in _PARTS]


@njit
def _nearest_solid_distance(solids: np.ndarray, points: np.ndarray) -> np.ndarray:  # [S], [N,3] -> [N]
    distances = np.full(len(points), np.inf)
    for i in range(len(points)):
        for solid in solids:
            distances[i] = min(distances[i], solid_distance(solid, points[i, 0], points[i, 1], points[i, 2]))
    return distances


def surface_distance(points: np.ndarray) -> np.ndarray:  # [N,3] -> [N]
    """Distance to the true surface. Exact, except inside solids that overlap, where it is a lower bound."""
    points = np.ascontiguousarray(points, dtype=np.float64)
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"points must have shape [N,3], not {list(points.shape)}")
    return np.abs(_nearest_solid_distance(SOLIDS, points))
