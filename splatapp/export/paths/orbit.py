"""A path round the subject."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from splatapp.core.framing import frame_model, lone_object
from splatapp.core.model import Model, Vector
from splatapp.core.sides import missing_side
from splatapp.export.paths.open_space import OpenSpace
from splatapp.export.paths.path import CameraPath, by_name, interpolated, looking, unit, video_lens

_SECONDS, _FILE_ELEVATION, _STEEPEST = 10.0, math.radians(15), math.radians(60)
_FILE_DISTANCE, _ROOM = 3.12, 1.12  # in radii of the subject; and the frame's shorter side over an object's size
_KNOTS, _BEARINGS = 721, 121
# The places that an orbit may swerve to: factors on its distance, and additions to its elevation.
_FACTORS, _RISES = 1.1 ** np.arange(-9, 7), np.radians(np.arange(-20, 41, 5))
_BLOCKED_COST, _UNKNOWN_COST, _SWERVE_COST, _STOOD_NEAR = 20.0, 2.0, 40.0, 0.35


@dataclass(frozen=True)
class OrbitChoices:
    """What is left open is chosen from the photos."""

    centre: Vector | None = None  # in the capture's coordinates
    distance: float | None = None
    elevation: float | None = None  # degrees above the centre
    arc: float | None = None  # degrees, anticlockwise from above


def orbit(model: Model, choices: OrbitChoices | None = None, lens_size: tuple[int, ...] = ()) -> CameraPath:
    """From the first photo's side, at the photos' median distance and height, or so that a lone object just fits."""
    choices, framing, alone = choices or OrbitChoices(), frame_model(model), lone_object(model)
    up, (centre, radius) = framing.up, alone or (framing.centre, framing.radius)
    centre = centre if choices.centre is None else np.subtract(choices.centre, model.origin)
    distance, elevation = _FILE_DISTANCE * radius, _FILE_ELEVATION
    starts = [np.array([0.0, 0.0, -1.0]), np.array([0.0, -1.0, 0.0])]
    if model.views:
        offsets = np.array([camera.position for camera in by_name(model)]) - centre
        lengths = np.linalg.norm(offsets, axis=1).clip(1e-6 * radius)
        distance = max(float(np.median(lengths)), radius / 2)
        elevation = np.clip(np.median(np.arcsin((offsets @ up / lengths).clip(-1, 1))), -_STEEPEST, _STEEPEST)
        starts.insert(0, offsets[0] / lengths[0])
    if alone:
        lens = video_lens(model, *lens_size)
        distance = _ROOM * radius * math.hypot(1, 2 * lens.fx / min(lens.width, lens.height))
    arc, shares = 360.0 if choices.arc is None else choices.arc, np.linspace(0, 1, _KNOTS)
    loops = arc % 360 == 0
    if choices.centre is None and abs(arc) < 360 + (choices.arc is None) and (gap := missing_side(model.views)):
        # It swings over the side that was photographed, and back.
        covered, beside = math.radians(360 - gap.degrees), np.cross(up, gap.end)
        arc = math.degrees(covered) if choices.arc is None else arc
        first = (covered - math.radians(arc)) / 2
        starts.insert(0, math.cos(first) * gap.end + math.sin(first) * beside)
        shares = (1 - np.cos(2 * math.pi * shares)) / 2 if choices.arc is None else shares
    side = unit(next(x for start in starts if np.linalg.norm(x := np.cross(up, start)) > 0.1))

    def outwards(share: np.ndarray, rise: np.ndarray) -> np.ndarray:  # [...], [...] -> [..., 3]
        angle, rise = math.radians(arc) * share[..., None], rise[..., None]
        return np.cos(rise) * (np.cos(angle) * np.cross(side, up) + np.sin(angle) * side) + np.sin(rise) * up

    elevation = elevation if choices.elevation is None else math.radians(choices.elevation)
    distances, rises = np.full(_KNOTS, choices.distance or distance), np.full(_KNOTS, elevation)
    if model.views and not alone and choices.distance is None:
        bearings, additions = np.linspace(0, 1, _BEARINGS), _RISES if choices.elevation is None else np.zeros(1)
        moves = np.stack(np.meshgrid(np.log(_FACTORS), additions), axis=2).reshape(-1, 2)
        moves = moves[(moves[:, 1] == 0) | (np.abs(elevation + moves[:, 1]) <= _STEEPEST)]
        places = centre + distance * np.exp(moves[:, :1]) * outwards(bearings[:, None], elevation + moves[:, 1])
        swerves = _swerves(OpenSpace(model), places, moves, _STOOD_NEAR * distance, wraps=arc % 360 == 0)
        logs, added = interpolated(shares, bearings, swerves).T
        distances, rises = distances * np.exp(logs), rises + added
    directions = outwards(shares, rises)
    return CameraPath(centre + distances[:, None] * directions, looking(-directions, -up), _SECONDS, loops)


def _swerves(space: OpenSpace, places: np.ndarray, moves: np.ndarray, reach: float, *, wraps: bool) -> np.ndarray:
    """For each bearing, one of `moves` [M, 2], whose `places` are [B, M, 3]: the cheapest way round, smoothed."""
    blocked = maximum_filter1d(space.clearance(places, space.margin) < space.margin, 5, axis=0)
    unknown = ~space.is_known(places.reshape(-1, 3), reach).reshape(blocked.shape)
    costs = _BLOCKED_COST * blocked + _UNKNOWN_COST * unknown + np.linalg.norm(moves, axis=1)
    costs = np.tile(costs[:-1], (3, 1)) if wraps else costs  # the middle lap of three ends where it begins
    steps, totals, origins = _SWERVE_COST * np.square(moves[:, None] - moves).sum(2), costs[0], []
    for cost in costs[1:]:
        origins.append((totals + steps).argmin(1))
        totals = cost + (totals + steps).min(1)
    chosen = [int(totals.argmin())]
    for origin in reversed(origins):
        chosen.append(int(origin[chosen[-1]]))
    way = moves[chosen[::-1]]
    if not wraps:
        return gaussian_filter1d(way, 2, axis=0, mode="nearest")
    lap = gaussian_filter1d(way[len(places) - 1 : 2 * (len(places) - 1)], 2, axis=0, mode="wrap")
    return np.concatenate([lap, lap[:1]])
