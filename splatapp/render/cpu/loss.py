"""L1, L2 and SSIM with their gradient, in one pass down the image.

SSIM blurs four maps, and its gradient blurs three more. Each blur runs along a line and then down a ring of the
last SSIM_TAPS lines, so nothing the size of the image is stored between them.
"""

import numpy as np
import torch

from splatapp.render.conventions import SSIM_C1, SSIM_C2, SSIM_TAPS
from splatapp.render.engine import LossWeights
from splatapp.render.reference.ops import ssim_window
from splatapp.simd import wide
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel, subroutine
from splatapp.simd.lanes import Lanes, where
from splatapp.simd.memory import Pointer, at, next_task, store, viewed_as
from splatapp.simd.threads import run_tasks, task_count, thread_count

_WINDOW = ssim_window(torch.float64).numpy().astype(np.float32)
_RADIUS = SSIM_TAPS // 2
_SCRATCH_LINES = 4 + 7 * SSIM_TAPS  # four to work in, a ring of four maps, and a ring of three


def loss(color: np.ndarray, photo: np.ndarray, weights: LossWeights) -> tuple[float, np.ndarray]:
    """`color` [3, H, W] float32 against `photo` [3, H, W] uint8."""
    _, height, width = color.shape
    # Bands redo 20 lines each, so there are only as many as the threads need. They do not change the result.
    band = max(32, task_count(height, thread_count()))
    tasks = 3 * task_count(height, band)
    scratch = recycled("loss scratch", (tasks, _SCRATCH_LINES, (task_count(width, wide.WIDTH) + 2) * wide.WIDTH))
    gradient, by_line = recycled("color gradient", color.shape), np.empty((3, height, wide.WIDTH), np.float32)
    scaled = np.array([weights.l1, weights.l2, weights.ssim], np.float32) / np.float32(color.size)
    run_tasks(_loss, tasks, band, color, photo, scaled, scratch, by_line, gradient)
    return float(by_line.sum(dtype=np.float64)), gradient


@inlined
def _weighted(memory: Pointer, x: int, places: Pointer) -> Lanes:
    total = wide.load(memory, x + places[_RADIUS]) * _WINDOW[_RADIUS]
    for tap in range(_RADIUS):
        mirrored = wide.load(memory, x + places[SSIM_TAPS - 1 - tap])
        total += (wide.load(memory, x + places[tap]) + mirrored) * _WINDOW[tap]
    return total


@subroutine
def _blur_along(lines: Pointer, maps: int, stride: int, width: int, blurred: Pointer) -> None:
    places = viewed_as(wide.stack_block(3), np.int64)
    for tap in range(SSIM_TAPS):
        places[tap] = tap - _RADIUS
    for start in range(0, maps * stride, stride):
        for x in range(start, start + width, wide.WIDTH):
            store(blurred, x, _weighted(lines, x, places))


@inlined
def _aim_at_ring(places: Pointer, middle: int, spacing: int) -> None:
    for tap in range(SSIM_TAPS):
        places[tap] = (middle + tap - _RADIUS) % SSIM_TAPS * spacing


@inlined
def _read_pixels(line: Pointer, x: int, width: int) -> Lanes:
    """The vector of an image line that starts at `x`, with zeros past the edge."""
    if x + wide.WIDTH <= width:
        return wide.load(line, x)
    padded = viewed_as(wide.stack_block(1), np.float32)
    for lane in range(wide.WIDTH):
        padded[lane] = np.float32(line[x + lane]) if x + lane < width else np.float32(0)
    return wide.load(padded, 0)


@inlined
def _write_pixels(line: Pointer, x: int, width: int, value: Lanes) -> None:
    if x + wide.WIDTH <= width:
        store(line, x, value)
    else:
        padded = viewed_as(wide.stack_block(1), np.float32)
        store(padded, 0, value)
        for lane in range(width - x):
            line[x + lane] = padded[lane]


@inlined
def _read_photo(line: Pointer, x: int, width: int) -> Lanes:
    return _read_pixels(line, x, width) / 255.0


@inlined
def _clear(memory: Pointer, count: int) -> None:
    for index in range(0, count, wide.WIDTH):
        store(memory, index, wide.fill(0.0))


@inlined
def _ssim_line(moments: Pointer, y: int, stride: int, width: int, partials: Pointer) -> Lanes:
    """Sum 1 - SSIM along a line, and write SSIM's derivatives by the blurs of x, x^2 and xy."""
    places, total = viewed_as(wide.stack_block(3), np.int64), wide.fill(0.0)
    _aim_at_ring(places, y, 4 * stride)
    for x in range(0, width, wide.WIDTH):
        mean_x, mean_y = _weighted(moments, x, places), _weighted(moments, stride + x, places)
        squares, products = (_weighted(moments, 2 * stride + x, places), _weighted(moments, 3 * stride + x, places))
        mean_product, mean_squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        brightness, structure = 2.0 * mean_product + SSIM_C1, 2.0 * (products - mean_product) + SSIM_C2
        brightness_norm, structure_norm = mean_squares + SSIM_C1, squares - mean_squares + SSIM_C2
        inside = wide.lane_numbers() < width - x
        inverse = where(inside, 1.0 / (brightness_norm * structure_norm), 0.0)
        ssim = brightness * structure * inverse
        total += where(inside, 1.0 - ssim, 0.0)
        grad_mean = mean_y * (structure - brightness) + mean_x * ssim * (brightness_norm - structure_norm)
        store(partials, x, 2.0 * inverse * grad_mean)
        store(partials, stride + x, -ssim * brightness_norm * inverse)
        store(partials, 2 * stride + x, 2.0 * brightness * inverse)
    return total


@kernel
def _loss(
    counter: np.ndarray,
    tasks: int,
    band: int,
    color: np.ndarray,  # [3, H, W]
    photo: np.ndarray,  # [3, H, W] uint8
    weights: np.ndarray,  # [3] of L1, L2 and SSIM, per value
    scratch: np.ndarray,  # [tasks, _SCRATCH_LINES, stride], with a vector of zeros on each side of a line
    by_line: np.ndarray,  # [3, H, wide.WIDTH] the loss
    gradient: np.ndarray,  # [3, H, W]
) -> None:
    (_, height, width), stride = color.shape, scratch.shape[2]
    l1, l2, ssim, places = weights[0], weights[1], weights[2], viewed_as(wide.stack_block(3), np.int64)
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        channel, top = task % 3, task // 3 * band
        bottom = min(top + band, height)
        _clear(at(scratch, task * _SCRATCH_LINES * stride), 4 * stride)
        work = at(scratch, task * _SCRATCH_LINES * stride + wide.WIDTH)
        moments, partials = at(work, 4 * stride), at(work, (4 + 4 * SSIM_TAPS) * stride)
        for newest in range(top - 2 * _RADIUS, bottom + 2 * _RADIUS):
            inside, start = 0 <= newest < height, (channel * height + newest) * width
            for x in range(0, width, wide.WIDTH):
                ours = _read_pixels(at(color, start), x, width) if inside else wide.fill(0.0)
                target = _read_photo(at(photo, start), x, width) if inside else wide.fill(0.0)
                store(work, x, ours)
                store(work, stride + x, target)
                store(work, 2 * stride + x, ours * ours + target * target)
                store(work, 3 * stride + x, ours * target)
            _blur_along(work, 4, stride, width, at(moments, newest % SSIM_TAPS * 4 * stride))

            y = newest - _RADIUS
            if y < top - _RADIUS:
                continue
            if 0 <= y < height:
                dissimilarity = _ssim_line(moments, y, stride, width, work)
                if top <= y < bottom:
                    store(by_line, (channel * height + y) * wide.WIDTH, dissimilarity * ssim)
            else:
                _clear(work, 3 * stride)
            _blur_along(work, 3, stride, width, at(partials, y % SSIM_TAPS * 3 * stride))

            y -= _RADIUS
            if y < top:
                continue
            _aim_at_ring(places, y, 3 * stride)
            line = channel * height + y
            total = wide.load(by_line, line * wide.WIDTH)
            for x in range(0, width, wide.WIDTH):
                ours = _read_pixels(at(color, line * width), x, width)
                target = _read_photo(at(photo, line * width), x, width)
                error = ours - target
                total += l1 * abs(error) + l2 * error * error
                similarity = _weighted(partials, x, places) + 2.0 * ours * _weighted(partials, stride + x, places)
                similarity += target * _weighted(partials, 2 * stride + x, places)
                sign = where(error > 0.0, l1, where(error < 0.0, -l1, 0.0))
                _write_pixels(at(gradient, line * width), x, width, sign + 2.0 * error * l2 - ssim * similarity)
            store(by_line, line * wide.WIDTH, total)
