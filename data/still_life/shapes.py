"""Analytic solids and their exact signed distances (negative inside)."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.spatial.transform import Rotation

Vector = tuple[float, float, float]

BOX, CYLINDER, TORUS, LATHE, ROOM = range(5)
MAX_ARCS = 5

# One flat record per solid, which compiled code reads without chasing pointers.
SOLID = np.dtype(
    [
        ("kind", "i8"),
        ("centre", "f8", 3),
        ("axes", "f8", (3, 3)),  # rows: the local axes in the world
        ("half_size", "f8", 3),  # of the core, which `rounding` then inflates
        ("rounding", "f8"),
        ("bound", "f8"),  # radius of a sphere about `centre` that holds the solid
        ("arc_count", "i8"),
        ("arcs", "f8", (MAX_ARCS, 7)),  # centre (2), unit start (2), unit end (2), radius
    ]
)


@dataclass(frozen=True)
class Shape:
    """A core about the local origin, inflated by `rounding`. Round shapes turn about local z."""

    kind: int
    half_size: Vector
    rounding: float
    arcs: tuple[tuple[float, ...], ...] = ()
    lift: float = 0.0  # height of the local origin above the point the shape is placed by

    def placed(self, at: Vector, tilt: float = 0.0, turn: float = 0.0) -> np.ndarray:  # SOLID []
        """Tilts the shape about y, turns it about z (both in degrees) and moves it to `at`."""
        axes = Rotation.from_euler("yz", [tilt, turn], degrees=True).as_matrix().T
        x, y, z = self.half_size
        bound = math.hypot(x, y if self.kind in (BOX, ROOM) else 0.0, z) + self.rounding
        arcs = np.array([*self.arcs, *[(0.0,) * 7] * (MAX_ARCS - len(self.arcs))])
        centre = at + self.lift * axes[2]
        fields = (self.kind, centre, axes, self.half_size, self.rounding, bound, len(self.arcs), arcs)
        return np.array(fields, SOLID)


def box(x: float, y: float, z: float, rounding: float) -> Shape:
    return Shape(BOX, (x / 2 - rounding, y / 2 - rounding, z / 2 - rounding), rounding)


def room(x: float, y: float, z: float) -> Shape:
    """Everything outside a box."""
    return Shape(ROOM, (x / 2, y / 2, z / 2), 0.0)


def cylinder(radius: float, height: float, rounding: float) -> Shape:
    return Shape(CYLINDER, (radius - rounding, radius - rounding, height / 2 - rounding), rounding)


def sphere(radius: float) -> Shape:
    return cylinder(radius, 2 * radius, radius)


def torus(radius: float, tube_radius: float) -> Shape:
    return Shape(TORUS, (radius, radius, 0.0), tube_radius)


def lathe(foot_radius: float, heading: float, bends: list[tuple[float, float]], wall: float) -> Shape:
    """A thin-walled vessel, placed by its foot, whose outline is a smooth chain of circular arcs.

    The outline leaves the foot `heading` degrees above outwards. Each bend is (length, degrees turned
    towards the axis), with a turn between 0 and 180 in size.
    """
    point, angle = np.array([foot_radius, 0.0]), math.radians(heading)
    arcs, outline = [], []
    for length, degrees in bends:
        turn = math.radians(degrees)
        signed_radius = length / turn
        angles = np.linspace(angle, angle + turn, 64)
        spokes = signed_radius * np.stack([np.sin(angles), -np.cos(angles)], axis=1)
        centre, radius = point - spokes[0], abs(signed_radius)
        start, end = spokes[[0, -1] if turn > 0 else [-1, 0]] / radius  # always anticlockwise
        arcs.append((*centre, *start, *end, radius))
        outline.extend(centre + spokes)
        point, angle = outline[-1], angle + turn
    widest, height = np.max(outline, axis=0)
    centred = tuple((r, z - height / 2, *rest) for r, z, *rest in arcs)
    return Shape(LATHE, (widest, widest, height / 2), wall / 2, centred, lift=height / 2)


@njit
def _outline_distance(solid: np.void, r: float, z: float) -> float:
    nearest = np.inf
    for i in range(solid.arc_count):
        arcs = solid.arcs
        u, v, radius = r - arcs[i, 0], z - arcs[i, 1], arcs[i, 6]
        start_u, start_v, end_u, end_v = arcs[i, 2], arcs[i, 3], arcs[i, 4], arcs[i, 5]
        if start_u * v >= start_v * u and end_u * v <= end_v * u:
            nearest = min(nearest, (math.sqrt(u * u + v * v) - radius) ** 2)
        else:
            nearest = min(nearest, (u - radius * start_u) ** 2 + (v - radius * start_v) ** 2)
            nearest = min(nearest, (u - radius * end_u) ** 2 + (v - radius * end_v) ** 2)
    return math.sqrt(nearest)


@njit
def solid_distance(solid: np.void, world_x: float, world_y: float, world_z: float) -> float:
    dx, dy, dz = world_x - solid.centre[0], world_y - solid.centre[1], world_z - solid.centre[2]
    x = solid.axes[0, 0] * dx + solid.axes[0, 1] * dy + solid.axes[0, 2] * dz
    y = solid.axes[1, 0] * dx + solid.axes[1, 1] * dy + solid.axes[1, 2] * dz
    z = solid.axes[2, 0] * dx + solid.axes[2, 1] * dy + solid.axes[2, 2] * dz
    c = abs(z) - solid.half_size[2]
    if solid.kind == BOX or solid.kind == ROOM:
        a, b = abs(x) - solid.half_size[0], abs(y) - solid.half_size[1]
    else:
        r = math.sqrt(x * x + y * y)
        if solid.kind == LATHE:
            return _outline_distance(solid, r, z) - solid.rounding
        a, b = r - solid.half_size[0], -np.inf
        if solid.kind == TORUS:
            a = abs(a)
    outside = math.sqrt(max(a, 0.0) ** 2 + max(b, 0.0) ** 2 + max(c, 0.0) ** 2)
    distance = outside + min(max(a, max(b, c)), 0.0) - solid.rounding
    return -distance if solid.kind == ROOM else distance
