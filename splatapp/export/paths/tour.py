"""A path through the places where the photos were taken."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation, Slerp

from splatapp.core.camera import Camera, locate, spread_over
from splatapp.core.errors import InputError
from splatapp.core.framing import around_focus, frame_model, lone_object
from splatapp.core.model import Model
from splatapp.export.paths.open_space import OpenSpace
from splatapp.export.paths.path import CameraPath, by_name, interpolated, looking, unit
from splatapp.export.paths.routes import route_length, short_route

# A path's length, called effort, combines rotation and translation. Turning by a radian counts as 1, and so does
# moving by the distance to what is in view.
_EFFORT_PER_SECOND, _SECONDS_RANGE = 0.7, (3.0, 60.0)
_SMOOTHING, _KNOT_SPACING = 0.25, 0.02
_SAMPLED_POINTS, _SAMPLED_VIEWS = 20_000, 32
_DETOUR = 2.0  # if the order of the names is this much longer than a short route, the short route is used
_NEIGHBOURS = 10


def through_cameras(model: Model) -> CameraPath:
    """A smoothed path through the photos' cameras, at an even pace and with a level horizon."""
    if not model.views:
        raise InputError("a splat file has no cameras to fly through. Give the run's folder, or use --path orbit.")
    framing, cameras = frame_model(model), by_name(model)
    positions, axes = np.array([x.position for x in cameras]), np.array([x.viewmat[:3, :3] for x in cameras])
    places = np.hstack([positions / (_viewing_distance(model, cameras) or framing.radius), axes[:, 2]])
    space = OpenSpace(model)
    route = _round_obstacles(_route(places), positions, space)
    rotations = _levelled(Rotation.from_matrix(axes[route]), framing.up)
    turns = (rotations[1:] * rotations[:-1].inv()).magnitude()
    moves = np.linalg.norm(np.diff(places[route, :3], axis=0), axis=1)
    efforts = np.r_[0, np.cumsum(np.hypot(turns, moves) + 1e-9)]
    knots = np.linspace(0, efforts[-1], 2 + int(efforts[-1] / _KNOT_SPACING))
    quats = Slerp(efforts, rotations)(knots).as_quat()
    quats[1:] *= np.cumprod(np.where((quats[1:] * quats[:-1]).sum(1) < 0, -1, 1))[:, None]  # q and -q are the same
    poses = np.hstack([interpolated(knots, efforts, positions[route]), quats])
    # Holding the end poses while smoothing makes the camera ease in and out.
    sigma = _SMOOTHING / _KNOT_SPACING
    rough = np.pad(poses, ((int(sigma),) * 2, (0, 0)), "edge")
    poses = gaussian_filter1d(rough, sigma, axis=0, mode="nearest")
    # Where smoothing would cut a corner through something, the path stays where the photographer went.
    cuts = space.clearance(poses[:, :3], space.margin) < space.margin
    shares = gaussian_filter1d(maximum_filter1d(cuts, int(2 * sigma)).astype(float), sigma / 3)[:, None]
    poses[:, :3] += shares * (gaussian_filter1d(rough[:, :3], sigma / 6, axis=0, mode="nearest") - poses[:, :3])
    rotations = Rotation.from_quat(poses[:, 3:])
    if (alone := lone_object(model)) and around_focus(
        spread_over(cameras, _SAMPLED_VIEWS)
    ):  # photos are seldom aimed at its very middle
        rotations = looking(unit(alone[0] - poses[:, :3]), rotations.as_matrix()[:, 1])
    seconds = float(np.clip(efforts[-1] / _EFFORT_PER_SECOND, *_SECONDS_RANGE))
    return CameraPath(poses[:, :3], _levelled(rotations, framing.up), seconds, loops=False)


def _round_obstacles(route: np.ndarray, positions: np.ndarray, space: OpenSpace) -> np.ndarray:  # [K], [V, 3] -> [J]
    """A hop that something blocks goes by way of other photos. Photos that no clear way leads to are left out."""
    hops = list(zip(route[:-1].tolist(), route[1:].tolist(), strict=True))
    if all(clear := [space.can_hop(positions[a], positions[b]) for a, b in hops]):
        return route
    nearest = KDTree(positions).query(positions, min(_NEIGHBOURS, len(positions)))[1]
    pairs = {(min(a, b), max(a, b)) for a, row in enumerate(nearest.tolist()) for b in row}
    edges = {hop for hop, is_clear in zip(hops, clear, strict=True) if is_clear}
    edges |= {(a, b) for a, b in pairs if space.can_hop(positions[a], positions[b])}
    starts, ends = np.array(sorted(edges)).T
    lengths = np.linalg.norm(positions[starts] - positions[ends], axis=1) + 1e-12
    graph = coo_array((lengths, (starts, ends)), shape=(len(positions),) * 2).tocsr()
    groups = connected_components(graph, directed=False)[1]
    first, *stops = route[groups[route] == np.bincount(groups).argmax()].tolist()
    way = [first]
    for stop in stops:
        onward = None if (way[-1], stop) in edges else dijkstra(graph, False, stop, return_predecessors=True)[1]
        while way[-1] != stop:
            way.append(stop if onward is None else int(onward[way[-1]]))
    return np.array(way if len(way) > 1 else way * 2)


def _viewing_distance(model: Model, cameras: list[Camera]) -> float | None:
    """The usual distance to the nearer things in view, which sets how fast a moving camera seems."""
    points = model.gaussians.means[:: max(1, len(model.gaussians) // _SAMPLED_POINTS)].numpy()
    located = (locate(camera, points) for camera in cameras[:: max(1, len(cameras) // _SAMPLED_VIEWS)])
    nears = [np.quantile(depths[inside], 0.1) for _, depths, inside in located if inside.any()]
    return float(np.median(nears)) if nears else None


def _route(places: np.ndarray) -> np.ndarray:  # [V, 6] -> [max(V, 2)]
    """The order in which to visit the cameras: the given one, or a short route if the given one is much longer."""
    count = len(places)
    if count < 3:
        return np.array([0, count - 1])
    route = short_route(places)
    return route if route_length(places) > _DETOUR * route_length(places[route]) else np.arange(count)


def _levelled(rotations: Rotation, up: np.ndarray) -> Rotation:
    """Remove the cameras' roll. One that looks straight up or down has no horizon, and keeps its roll."""
    _, downs, forwards = rotations.as_matrix().transpose(1, 0, 2)
    level = forwards * (forwards @ up)[:, None] - up
    weights = np.clip((np.linalg.norm(level, axis=1, keepdims=True) - 0.3) / 0.3, 0, 1)
    return looking(forwards, weights * unit(level) + (1 - weights) * downs)
