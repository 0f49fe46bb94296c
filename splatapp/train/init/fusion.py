"""Turns depth maps into seed points that cover every photo and hide nothing that another photo shows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from splatapp.core.camera import locate, unproject
from splatapp.core.tensors.rng import uniform
from splatapp.simd.threads import thread_count
from splatapp.train.init.stereo import DepthMap
from splatapp.train.init.votes import TOLERANCE, count_votes

_STRIDE = 2
_WITNESSES, _MOST_OBJECTORS = 12, 64
_GUESS_RARITY = 12  # a pixel of unknown depth is taken as seldom as one that this many maps share
_CLEARANCE = 0.5  # a guess stays this share of its depth away from every camera
_RETREATS = (1.0, 0.8, 0.6, 0.4, 0.2)  # shares of a guessed inverse depth, tried in turn before the far shell


def fuse(maps: Sequence[DepthMap], known: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` points [K, 3] and their colours [K, 3], spread evenly over what the photos show.

    The `known` points [P, 3] help to guess depths that stereo did not find.
    """
    nearby = _nearby(maps)

    def others(of: Sequence[DepthMap], number: int, most: int) -> list[DepthMap]:
        return [of[other] for other in nearby[number][:most]]

    with ThreadPoolExecutor(thread_count()) as pool:
        checks = pool.map(lambda number: _confirmed(maps[number], others(maps, number, _WITNESSES)), range(len(maps)))
        confirmed, copies = zip(*checks, strict=True)
        # A surface that k maps show is on offer k times over, so each offer is k times less likely to be taken.
        odds = np.concatenate([each.ravel() for each in copies])
        taken = np.zeros(len(odds), bool)
        taken[(uniform(seed, 0, np.arange(len(odds)), stream=1) * odds).argsort()[:count]] = True
        taken &= np.isfinite(odds)
        by_map = np.split(taken, np.cumsum([each.size for each in copies])[:-1])

        def place(number: int) -> tuple[np.ndarray, np.ndarray]:
            rows, columns = np.nonzero(by_map[number].reshape(copies[number].shape))
            objectors = others(confirmed, number, _MOST_OBJECTORS)
            return _placed(confirmed[number], known, rows * _STRIDE, columns * _STRIDE, objectors)

        points, colors = zip(*pool.map(place, range(len(maps))), strict=True)
    return np.concatenate(points), np.concatenate(colors)


def confirmed_maps(maps: Sequence[DepthMap]) -> list[DepthMap]:
    """Without the depths that the maps nearby do not bear out."""
    witnesses = ([maps[other] for other in others[:_WITNESSES]] for others in _nearby(maps))
    return [_confirmed(own, others)[0] for own, others in zip(maps, witnesses, strict=True)]


def surface_points(maps: Sequence[DepthMap]) -> np.ndarray:  # [K, 3]
    """Those that several maps have a surface at, and few see through."""
    pixels = (np.nonzero(np.isfinite(own.inverse_depth[::_STRIDE, ::_STRIDE])) for own in maps)
    strided = ((own, _STRIDE * rows, _STRIDE * columns) for own, (rows, columns) in zip(maps, pixels, strict=True))
    points = np.concatenate([_points(own, ys, xs, own.inverse_depth[ys, xs]) for own, ys, xs in strided])
    agree, see_through = count_votes(points, maps)
    return points[(agree >= min(4, len(maps))) & (agree > 4 * see_through)]


def _nearby(maps: Sequence[DepthMap]) -> list[list[int]]:
    """For each map, the others, nearest first."""
    positions = np.array([depth_map.camera.position for depth_map in maps])
    orders = (np.linalg.norm(positions - position, axis=1).argsort(kind="stable") for position in positions)
    return [[other for other in order.tolist() if other != number] for number, order in enumerate(orders)]


def outside_silhouettes(points: np.ndarray, maps: Sequence[DepthMap]) -> np.ndarray:  # [K, 3] -> [K]
    """Whether photos show empty space where each point is. One may have a wrong mask, so it takes two."""
    objections = np.zeros(len(points), np.int64)
    for witness in (each for each in maps if each.empty.any()):
        inside, rows, columns, _ = _landing(points, witness)
        objections[inside] += witness.empty[rows, columns]
    return objections >= 2


def colors_seen(points: np.ndarray, maps: Sequence[DepthMap]) -> np.ndarray:  # [K, 3] -> [K, 3] uint8
    """For a scan with no colour: the mean over the photos of each point, above all those with a surface there."""
    total, weight = np.full((len(points), 3), 128e-6), np.full((len(points), 1), 1e-6)
    for witness in maps:
        inside, rows, columns, in_front = _landing(points, witness)
        trust = (witness.solid[rows, columns] * np.where(np.abs(in_front) <= TOLERANCE, 1, 0.01))[:, None]
        total[inside] += trust * witness.colors[:, rows, columns].T
        weight[inside] += trust
    return np.rint(total / weight).astype(np.uint8)


def _landing(points: np.ndarray, witness: DepthMap) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Which points the map holds; and for those, the row, the column, and how many planes before its surface."""
    pixels, depths, inside = locate(witness.camera, points)
    columns, rows = pixels[inside].astype(np.int64).T
    return inside, rows, columns, (1 / depths[inside] - witness.inverse_depth[rows, columns]) / witness.spacing


def _points(own: DepthMap, rows: np.ndarray, columns: np.ndarray, inverse_depth: np.ndarray) -> np.ndarray:  # [K, 3]
    return unproject(own.camera, np.stack([columns, rows], axis=1) + 0.5, 1 / inverse_depth)


def _confirmed(own: DepthMap, witnesses: Sequence[DepthMap]) -> tuple[DepthMap, np.ndarray]:
    """The map without the depths that its witnesses do not bear out, and how many share each strided pixel."""
    rows, columns = np.indices(own.inverse_depth.shape)[:, ::_STRIDE, ::_STRIDE]
    points = _points(own, rows.ravel(), columns.ravel(), own.inverse_depth[rows, columns].ravel())
    agree, see_through = (votes.reshape(rows.shape) for votes in count_votes(points, witnesses))
    consistent = agree > see_through
    height, width = own.inverse_depth.shape
    kept = np.where(consistent.repeat(_STRIDE, 0).repeat(_STRIDE, 1)[:height, :width], own.inverse_depth, np.nan)
    copies = np.where(consistent, 1 + agree, _GUESS_RARITY)
    return replace(own, inverse_depth=kept), np.where(own.solid[rows, columns], copies, np.inf)


def _placed(
    own: DepthMap, known: np.ndarray, rows: np.ndarray, columns: np.ndarray, objectors: Sequence[DepthMap]
) -> tuple[np.ndarray, np.ndarray]:
    """Points for these pixels. An unknown depth is guessed from those around, then moved back out of the way."""
    inverse_depth = own.inverse_depth[rows, columns]
    waiting = np.flatnonzero(np.isnan(inverse_depth))
    hints = own.inverse_depth.copy()
    pixels, depths, inside = locate(own.camera, known)
    np.fmax.at(hints, tuple(pixels[inside].astype(np.int64).T[::-1]), 1 / depths[inside])
    guesses = _filled(hints)[rows, columns]
    farthest = own.farthest[rows, columns]
    inverse_depth[waiting] = farthest[waiting]
    viewpoints = np.reshape([objector.camera.position for objector in objectors], (-1, 3))
    cut_out = own.empty.any()  # then there is no backdrop to retreat to, and a guess that fails is dropped
    for share in _RETREATS[: 1 if cut_out else None]:
        trial = np.maximum(share * guesses[waiting], farthest[waiting])
        points = _points(own, rows[waiting], columns[waiting], trial)
        clear = cdist(points, viewpoints).min(1, initial=np.inf) * trial > _CLEARANCE
        clear[clear] = count_votes(points[clear], objectors)[1] == 0
        inverse_depth[waiting[clear]], waiting = trial[clear], waiting[~clear]
    if cut_out:
        rows, columns, inverse_depth = (np.delete(each, waiting) for each in (rows, columns, inverse_depth))
    return _points(own, rows, columns, inverse_depth), own.colors[:, rows, columns].T


def _filled(inverse_depth: np.ndarray) -> np.ndarray:  # [h, w]
    """Each pixel's mean of the known values around it, the nearest counting most."""
    known = np.isfinite(inverse_depth)
    layers = np.stack([np.where(known, inverse_depth, 0), known])
    total, weight = np.sum([gaussian_filter(layers, (0, sigma, sigma)) / sigma**2 for sigma in (2, 6, 18)], 0)
    return total / np.maximum(weight, 1e-30)
