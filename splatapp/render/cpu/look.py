"""A photo's look and its gradient, each in one pass. `render/look.py` has the formulas.

The loops are scalar, and LLVM vectorises them. Sums run down the columns, so it need not reorder any.
"""

import numpy as np

from splatapp.render.look import CLIPPED_LEVEL, GAINS, LOOK_WIDTH, MEAN_FALLOFFS, TONE, VIGNETTING
from splatapp.simd.buffers import recycled
from splatapp.simd.jit import inlined, kernel
from splatapp.simd.memory import next_task
from splatapp.simd.threads import run_tasks, task_count

_LINES = 64  # of one channel, to a task
_ZERO, _ONE, _TWO, _LEVEL = map(np.float32, (0, 1, 2, 1 / 255))
_MEAN_INNER, _MEAN_OUTER = map(np.float32, MEAN_FALLOFFS)
_Numbers = tuple[np.float32, np.float32, np.float32, np.float32]


def with_look(color: np.ndarray, look: np.ndarray, photo: np.ndarray) -> np.ndarray:
    shown = recycled("look", color.shape)
    run_tasks(_forward, 3 * task_count(color.shape[1], _LINES), color, photo, *_packed(color, look), shown)
    return shown


def look_backward(
    color: np.ndarray, look: np.ndarray, photo: np.ndarray, grad_shown: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    tasks, grad_color = 3 * task_count(color.shape[1], _LINES), recycled("look gradient", color.shape)
    columns = np.zeros((tasks, 5, color.shape[2]), np.float32)
    run_tasks(_backward, tasks, color, photo, *_packed(color, look), grad_shown, grad_color, columns)
    by_channel, grad_look = columns.sum(2).reshape(-1, 3, 5).sum(0), np.empty(LOOK_WIDTH, np.float32)
    grad_look[GAINS], grad_look[GAINS.stop :] = by_channel[:, 0], by_channel[:, 1:].sum(0)
    return grad_color, grad_look


def _packed(color: np.ndarray, look: np.ndarray) -> tuple[np.ndarray, _Numbers, np.ndarray, np.ndarray]:
    _, height, width = color.shape
    ys, xs = ((np.arange(n) + (1 - n) / 2) ** 2 * (4 / (height**2 + width**2)) for n in (height, width))
    return np.exp(look[GAINS]), (*look[TONE], *look[VIGNETTING]), ys.astype(np.float32), xs.astype(np.float32)


@inlined
def _pixel(gained: np.float32, reach: np.float32, numbers: _Numbers) -> tuple[np.float32, ...]:
    """The two falloffs, the vignette, the tone curve's two factors, and the result."""
    inner, outer = reach - _MEAN_INNER, _TWO * reach * (reach - _ONE) - _MEAN_OUTER
    vignette = _ONE + numbers[2] * inner + numbers[3] * outer
    level = min(max(gained * vignette, _ZERO), _ONE)
    hump, side = level * (_ONE - level), _TWO * level - _ONE
    return inner, outer, vignette, hump, side, gained * vignette + hump * (numbers[0] + numbers[1] * side)


@inlined
def _is_clipped(shown: np.float32, level: np.uint8) -> np.bool_:
    return (level >= CLIPPED_LEVEL) & (shown >= np.float32(level) * _LEVEL)


@kernel
def _forward(
    counter: np.ndarray,
    tasks: int,
    color: np.ndarray,  # [3, H, W]
    photo: np.ndarray,  # [3, H, W] uint8
    gains: np.ndarray,  # [3]
    numbers: _Numbers,
    ys: np.ndarray,  # [H]
    xs: np.ndarray,  # [W]
    shown: np.ndarray,  # [3, H, W]
) -> None:
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        channel, top = task % 3, task // 3 * _LINES
        for y in range(top, min(top + _LINES, len(ys))):
            colors, levels, results, gain, down = (
                color[channel, y],
                photo[channel, y],
                shown[channel, y],
                gains[channel],
                ys[y],
            )
            for x in range(len(xs)):
                value = _pixel(colors[x] * gain, down + xs[x], numbers)[5]
                results[x] = np.float32(levels[x]) * _LEVEL if _is_clipped(value, levels[x]) else value


@kernel
def _backward(
    counter: np.ndarray,
    tasks: int,
    color: np.ndarray,
    photo: np.ndarray,
    gains: np.ndarray,
    numbers: _Numbers,
    ys: np.ndarray,
    xs: np.ndarray,
    grad_shown: np.ndarray,  # [3, H, W]
    grad_color: np.ndarray,  # [3, H, W]
    columns: np.ndarray,  # [tasks, 5, W] for the channel's gain, and the four `numbers`
) -> None:
    while True:
        task = next_task(counter)
        if task >= tasks:
            return
        channel, top, sums = task % 3, task // 3 * _LINES, columns[task]
        of_gain, of_lift, of_contrast, of_inner, of_outer = sums[0], sums[1], sums[2], sums[3], sums[4]
        for y in range(top, min(top + _LINES, len(ys))):
            colors, levels, gain, down = color[channel, y], photo[channel, y], gains[channel], ys[y]
            given, results = grad_shown[channel, y], grad_color[channel, y]
            for x in range(len(xs)):
                gained = colors[x] * gain
                inner, outer, vignette, hump, side, value = _pixel(gained, down + xs[x], numbers)
                grad = given[x] * np.float32(not _is_clipped(value, levels[x]))
                bend = _TWO * numbers[1] * hump - side * (numbers[0] + numbers[1] * side)
                grad_lit = grad * (_ONE + (bend if hump > _ZERO else _ZERO))
                results[x] = grad_lit * vignette * gain
                of_gain[x] += grad_lit * vignette * gained
                of_lift[x] += grad * hump
                of_contrast[x] += grad * hump * side
                of_inner[x] += grad_lit * gained * inner
                of_outer[x] += grad_lit * gained * outer
