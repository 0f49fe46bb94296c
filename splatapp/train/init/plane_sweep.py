"""Plane-sweep stereo with semi-global matching, for thumbnails. A pixel's features fill one vector."""

import numpy as np
from scipy.ndimage import gaussian_filter

from splatapp.simd.blocks import lane_numbers
from splatapp.simd.jit import inlined, kernel, subroutine
from splatapp.simd.lanes import WIDTH, Lanes, fill, floor, maximum, minimum, where
from splatapp.simd.memory import Block, Pointer, at, load, stack_block, store, totals, transposed, viewed_as

PLANES = 64
_VECTORS = PLANES // WIDTH
_UNSEEN_COST = 4.0  # each feature costs at most 1, so this lies between a match and a mismatch
_STEP_PENALTY, _JUMP_PENALTY = 1.0, 6.0
_WORST_MATCH, _LEAST_CONTRAST = 6.0, 0.014


def features(image: np.ndarray) -> np.ndarray:  # [3, h, w] in 0..1 -> [h, w, WIDTH]
    """Colour, and contrast at two scales. None depends on the camera's roll, and most not on its exposure."""

    def contrast(planes: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        detail = planes - gaussian_filter(planes, (0, sigma, sigma))
        spread = np.sqrt(gaussian_filter((detail * detail).mean(0, keepdims=True), (0, sigma, sigma)) + 1e-4)
        return detail / spread, spread

    (fine, spread), (coarse, _) = contrast(image, 1.5), contrast(image.mean(0, keepdims=True), 4.0)
    stacked = np.concatenate([6 * image, 0.8 * fine, coarse, np.log(spread)])
    return np.ascontiguousarray(stacked.transpose(1, 2, 0), np.float32)


def best_planes(own: np.ndarray, others: list[np.ndarray], warps: list[np.ndarray]) -> np.ndarray:  # [h, w]
    """Each pixel's plane, from 0 to PLANES - 1, with a fraction; or -1 where nothing matches clearly.

    Each warp [3, 4] takes (x, y, 1, plane) to homogeneous array indices into that other view's features.
    """
    best, second = np.full((2, *own.shape[:2], PLANES), _UNSEEN_COST + 1, np.float32)
    for other, warp in zip(others, warps, strict=True):
        _match(own, other, warp.astype(np.float32), best, second)
    # The best two views count, so that a point hidden from the rest still matches.
    best += second
    second[:] = 0
    _aggregate(best, second)
    plane = second.argmin(2)[..., None]
    middle = plane.clip(1, PLANES - 2)
    before, here, after = (np.take_along_axis(second, middle + shift, 2) for shift in (-1, 0, 1))
    vertex = (before - after) / np.maximum(2 * (before - 2 * here + after), 1e-6)
    cost = gaussian_filter(np.take_along_axis(best, plane, 2)[..., 0], 1.0)
    # A flat patch matches at every depth, and would only inherit that of the nearest edge.
    clear = (cost < _WORST_MATCH) & (own[..., -1] > np.log(_LEAST_CONTRAST))
    return np.where(clear, np.where(plane == middle, plane + vertex, plane)[..., 0], -1)


@inlined
def _difference(own: Lanes, corner: Pointer, line: int, across: float, down: float) -> Lanes:
    upper = load(corner, 0) + (load(corner, WIDTH) - load(corner, 0)) * across
    lower = load(corner, line) + (load(corner, line + WIDTH) - load(corner, line)) * across
    return minimum(abs(upper + (lower - upper) * down - own), 1.0)


@kernel
def _match(own: np.ndarray, other: np.ndarray, warp: np.ndarray, best: np.ndarray, second: np.ndarray) -> None:
    height, width, _ = other.shape
    samples, c = stack_block(3), stack_block(WIDTH)
    sample = viewed_as(samples, np.float32)
    for row in range(own.shape[0]):
        for column in range(own.shape[1]):
            pixel = row * own.shape[1] + column
            x, y = np.float32(column), np.float32(row)
            for first in range(0, PLANES, WIDTH):
                planes = lane_numbers() + first
                z = planes * warp[2, 3] + (warp[2, 0] * x + warp[2, 1] * y + warp[2, 2])
                u = (planes * warp[0, 3] + (warp[0, 0] * x + warp[0, 1] * y + warp[0, 2])) / z
                v = (planes * warp[1, 3] + (warp[1, 0] * x + warp[1, 1] * y + warp[1, 2])) / z
                inside = (z > 0.0) & (u >= 0.0) & (u < width - 1) & (v >= 0.0) & (v < height - 1)
                u, v = where(inside, u, 0.0), where(inside, v, 0.0)
                samples[0], samples[1], samples[2] = floor(v) * width + floor(u), u - floor(u), v - floor(v)
                for lane in range(WIDTH):
                    corner = at(other, np.int64(sample[lane]) * WIDTH)
                    across, down = sample[WIDTH + lane], sample[2 * WIDTH + lane]
                    c[lane] = _difference(load(own, pixel * WIDTH), corner, width * WIDTH, across, down)
                cost = where(inside, totals((c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7])), _UNSEEN_COST)
                place = pixel * PLANES + first
                store(second, place, minimum(load(second, place), maximum(load(best, place), cost)))
                store(best, place, minimum(load(best, place), cost))


@inlined
def _lowest(block: Block) -> Lanes:
    """The least of PLANES values, in every lane."""
    m = block[0]
    for vector in range(1, _VECTORS):
        m = minimum(m, block[vector])
    lanes = transposed((m, m, m, m, m, m, m, m))
    low = minimum(minimum(lanes[0], lanes[1]), minimum(lanes[2], lanes[3]))
    return minimum(low, minimum(minimum(lanes[4], lanes[5]), minimum(lanes[6], lanes[7])))


@subroutine
def _walk(costs: Pointer, sums: Pointer, step: int, length: int) -> None:
    """Add to `sums` the cheapest way to reach each plane of each pixel along one straight path."""
    padded, current = stack_block(10), stack_block(_VECTORS)
    padded[0] = padded[_VECTORS + 1] = fill(1e9)
    previous, lowest = viewed_as(at(padded, 1), np.float32), fill(0.0)
    for vector in range(_VECTORS):
        padded[vector + 1] = lowest
    for pixel in range(length):
        for vector in range(_VECTORS):
            plane = vector * WIDTH
            stepped = minimum(load(previous, plane - 1), load(previous, plane + 1)) + _STEP_PENALTY
            reached = minimum(minimum(load(previous, plane), stepped), lowest + _JUMP_PENALTY)
            place = pixel * step + plane
            current[vector] = load(costs, place) + reached - lowest
            store(sums, place, load(sums, place) + current[vector])
        lowest = _lowest(current)
        for vector in range(_VECTORS):
            padded[vector + 1] = current[vector]


@kernel
def _aggregate(costs: np.ndarray, sums: np.ndarray) -> None:  # [h, w, PLANES] each
    height, width, _ = costs.shape
    line = width * PLANES
    for y in range(height):
        for start, step in ((y * line, PLANES), ((y + 1) * line - PLANES, -PLANES)):
            _walk(at(costs, start), at(sums, start), step, width)
    for x in range(width):
        for start, step in ((x * PLANES, line), ((height - 1) * line + x * PLANES, -line)):
            _walk(at(costs, start), at(sums, start), step, height)
