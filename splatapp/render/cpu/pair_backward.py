"""The gradient of one splat in one tile."""

import numpy as np

from splatapp.render.conventions import (
    BLUE,
    DEPTH,
    GREEN,
    MAX_ALPHA,
    MIN_TRANSMITTANCE,
    RED,
)
from splatapp.render.cpu.binning import (
    BEND,
    CURVE,
    DECAY,
    RUNG_LINES,
    RUNGS,
    SHEAR,
    STEEPNESS,
)
from splatapp.render.cpu.blend import SURFACE_PLANES, plane_of
from splatapp.render.cpu.strips import (
    alpha_of,
    next_rung,
    offsets,
)
from splatapp.simd import wide
from splatapp.simd.jit import inlined
from splatapp.simd.lanes import bits, nonzero, total, where
from splatapp.simd.memory import (
    Block,
    Pointer,
    at,
    bit_length,
    load,
    lowest_bit,
)


@inlined
def pair_backward(
    splat: Pointer,
    source: tuple[np.ndarray, int],  # the splats2d, and its row there
    rungs: Pointer,
    entries: Block,
    blocks: tuple[Block, Block, Block, Block],
    grad_depth: np.ndarray | None,
    grad_surface: np.ndarray | None,
    least: float,
    absgrad: bool | None,
    slot: Pointer,
) -> tuple[Block, np.float32]:
    """Fills the `slot`. Returns the `entries` of the next pair, and the gradient of the plane's distance."""
    centres, state, grad_depths, grad_planes = blocks
    if grad_surface is not None:
        plane = plane_of(splat, source[0], source[1])
    red, green, blue, z = (
        wide.fill(splat[RED]),
        wide.fill(splat[GREEN]),
        wide.fill(splat[BLUE]),
        wide.fill(splat[DEPTH]),
    )
    steepness, decay, bend = wide.fill(splat[STEEPNESS]), wide.fill(splat[DECAY]), wide.fill(splat[BEND])
    slope_per_t, stride = steepness * splat[SHEAR], steepness * RUNG_LINES
    zero = wide.fill(0.0)
    sum_q = sum_qx = sum_qxx = sum_qt = sum_qtx = sum_qtt = absgrad_x = absgrad_y = zero
    grad_red = grad_green = grad_blue = grad_z = weights = zero
    normal_x = normal_y = normal_z = grad_distance = grad_inverse = zero
    strips = bits(nonzero(load(rungs, 0)))
    while strips:
        strip = lowest_bit(strips)
        strips &= strips - 1
        first, column = lowest_bit(rungs[strip]), at(state, 5 * strip * RUNGS)
        dx, t = offsets(splat, centres, strip, first)
        lifted, change, entries = entries[0], entries[1], at(entries, 2)
        slope_at_ridge = dx * splat[CURVE]
        strip_q = strip_qt = zero
        for rung in range(first, bit_length(rungs[strip])):
            pixels = at(column, 5 * rung)
            alpha, before = alpha_of(lifted), pixels[0]
            lifted, change = next_rung(lifted, change, decay, bend)
            passing = 1.0 - alpha
            after = before * passing
            going_on = after > MIN_TRANSMITTANCE
            weight = where(going_on, alpha * before, 0.0)
            pixels[0] = where(after > least, after, 0.0)
            own = red * pixels[2] + green * pixels[3] + blue * pixels[4]
            if grad_depth is not None:
                own += z * grad_depths[strip * RUNGS + rung]
                grad_z += weight * grad_depths[strip * RUNGS + rung]
            if grad_surface is not None:
                g = at(grad_planes, SURFACE_PLANES * (strip * RUNGS + rung))
                own += plane[0] * g[0] + plane[1] * g[1] + plane[2] * g[2] + plane[3] * g[3] + plane[4] * g[4]
                normal_x, normal_y, normal_z = (
                    normal_x + weight * g[0],
                    normal_y + weight * g[1],
                    normal_z + weight * g[2],
                )
                grad_distance, grad_inverse = grad_distance + weight * g[3], grad_inverse + weight * g[4]
            grad_red += weight * pixels[2]
            grad_green += weight * pixels[3]
            grad_blue += weight * pixels[4]
            weights += weight
            to_come = pixels[1] - weight * own
            pixels[1] = to_come
            q = where(going_on & (alpha < MAX_ALPHA), weight * own - to_come * (alpha / passing), 0.0)
            qt = q * t
            strip_q += q
            strip_qt += qt
            sum_qtt += qt * t
            if absgrad is not None:
                absgrad_x += abs(q * slope_at_ridge + qt * slope_per_t)
                absgrad_y += abs(qt)
            t += stride
        sum_q += strip_q
        sum_qx += strip_q * dx
        sum_qxx += strip_q * dx * dx
        sum_qt += strip_qt
        sum_qtx += strip_qt * dx
    if grad_surface is not None:
        grad_z -= grad_inverse * plane[4] * plane[4]
    wide.store_totals(slot, (
        sum_q, sum_qx, sum_qxx, sum_qt, sum_qtx, sum_qtt, absgrad_x, absgrad_y,
        grad_red, grad_green, grad_blue, grad_z, weights, normal_x, normal_y, normal_z,
    ))  # fmt: skip
    return entries, total(grad_distance)
