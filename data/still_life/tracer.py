"""Finds what rays hit and how much light reaches it. Nothing is sampled at random, so there is no noise."""

import math

import numpy as np
from numba import njit

from .shapes import Vector, solid_distance

HIT_TOLERANCE = 1e-5
PENUMBRA = 0.11  # a shadow's blur per unit of distance from what casts it
OCCLUSION_REACH = 0.2


@njit
def _distance_along(solid: np.void, origin: Vector, direction: Vector, t: float) -> float:
    return solid_distance(
        solid, origin[0] + t * direction[0], origin[1] + t * direction[1], origin[2] + t * direction[2]
    )


@njit
def _span(solid: np.void, origin: Vector, direction: Vector, spread: float) -> tuple[float, float]:
    """The stretch of a ray, widening by `spread`, inside the solid's bounding sphere; empty on a miss."""
    x, y, z = solid.centre[0] - origin[0], solid.centre[1] - origin[1], solid.centre[2] - origin[2]
    closest = x * direction[0] + y * direction[1] + z * direction[2]
    radius = solid.bound + spread * max(closest + solid.bound, 0.0) + 1e-3
    squared = radius * radius + closest * closest - x * x - y * y - z * z
    if squared < 0:
        return 0.0, 0.0
    return max(closest - math.sqrt(squared), 0.0), closest + math.sqrt(squared)


@njit
def cast(
    solids: np.ndarray,  # SOLID [S], the room first
    eye: Vector,
    directions: np.ndarray,  # [N,3], unit
) -> tuple[np.ndarray, np.ndarray]:  # distance [N], solid index [N]
    distances, indices = np.empty(len(directions)), np.empty(len(directions), np.int64)
    room = solids[0]
    for n in range(len(directions)):
        direction = (directions[n, 0], directions[n, 1], directions[n, 2])
        nearest, indices[n] = np.inf, 0
        for axis in range(3):
            if direction[axis] != 0:
                wall = room.centre[axis] + math.copysign(room.half_size[axis], direction[axis])
                nearest = min(nearest, (wall - eye[axis]) / direction[axis])
        for index in range(1, len(solids)):
            t, end = _span(solids[index], eye, direction, 0.0)
            while t < min(end, nearest):
                clearance = _distance_along(solids[index], eye, direction, t)
                if clearance < HIT_TOLERANCE:
                    nearest, indices[n] = t, index
                t += clearance
        distances[n] = nearest
    return distances, indices


@njit
def _sunlight(solids: np.ndarray, point: Vector, to_sun: Vector) -> float:
    """Shades by how narrowly the ray to the sun misses each solid. The room lets the sun through."""
    light = 1.0
    for index in range(1, len(solids)):
        t, end = _span(solids[index], point, to_sun, PENUMBRA)
        t, opening = max(t, 0.01), 1.0
        while t < end:
            clearance = _distance_along(solids[index], point, to_sun, t)
            opening = min(opening, clearance / (PENUMBRA * t))
            if opening <= 0:
                return 0.0
            t += max(0.7 * clearance, 0.004)
        light *= opening * opening * (3 - 2 * opening)
    return light


@njit
def _openness(solids: np.ndarray, own: int, point: Vector, normal: Vector) -> float:
    """Ambient occlusion: probes along the normal find less room where other surfaces are near."""
    openness = 1.0
    for index in range(len(solids)):
        solid = solids[index]
        x, y, z = solid.centre[0] - point[0], solid.centre[1] - point[1], solid.centre[2] - point[2]
        if x * x + y * y + z * z < (solid.bound + 2 * OCCLUSION_REACH) ** 2:
            blocked = 0.0
            for share in (0.15, 0.45, 1.0):
                reach = share * OCCLUSION_REACH
                blocked += min(max(1 - _distance_along(solid, point, normal, reach) / reach, 0.0), 1.0)
            openness *= 1 - (0.2 if index == own else 0.28) * blocked
    return openness


@njit
def illuminate(
    solids: np.ndarray,  # SOLID [S]
    points: np.ndarray,  # [N,3], on the surface
    indices: np.ndarray,  # [N], the solid each lies on
    to_sun: Vector,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # normal [N,3], sunlight [N], openness [N]
    normals, sunlight, openness = np.empty((len(points), 3)), np.empty(len(points)), np.empty(len(points))
    for n in range(len(points)):
        solid, x, y, z = solids[indices[n]], points[n, 0], points[n, 1], points[n, 2]
        here = solid_distance(solid, x, y, z)
        nx = solid_distance(solid, x + 1e-6, y, z) - here
        ny = solid_distance(solid, x, y + 1e-6, z) - here
        nz = solid_distance(solid, x, y, z + 1e-6) - here
        length = max(math.sqrt(nx * nx + ny * ny + nz * nz), 1e-30)
        nx, ny, nz = nx / length, ny / length, nz / length
        normals[n, 0], normals[n, 1], normals[n, 2] = nx, ny, nz
        lifted = (x + 0.002 * nx, y + 0.002 * ny, z + 0.002 * nz)
        faces_sun = nx * to_sun[0] + ny * to_sun[1] + nz * to_sun[2] > 0
        sunlight[n] = _sunlight(solids, lifted, to_sun) if faces_sun else 0.0
        openness[n] = _openness(solids, indices[n], (x, y, z), (nx, ny, nz))
    return normals, sunlight, openness
