"""Culling, projection and shading for a batch of cameras, straight from the params.

gsplat's ops would need a contiguous, activated copy of each parameter, and autograd a zero-filled tensor for each
of them. Here nothing is copied or saved: working out an ellipse again is cheaper than storing it.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.core import harmonics as h
from splatapp.core.params import params_width, sh_columns
from splatapp.core.tensors.indices import index_dtype
from splatapp.core.tensors.jagged import Jagged, Offsets
from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import THREADS, eighths, launch, load_quad, program_rows, programs, store_quad
from splatapp.render.cuda.kernels.ellipse import CAMERA_WIDTH, ellipse, ellipse_backward, load_geometry
from splatapp.render.cuda.kernels.shading import (
    direction_backward,
    load_coefficients,
    shade,
    store_coefficient_gradients,
)
from splatapp.render.engine import Projection
from splatapp.render.scatter import RowIndex


class SavedProjection(NamedTuple):
    params: Tensor  # [N, P]
    cameras: Tensor  # [B, CAMERA_WIDTH]
    counts: Tensor  # [B] how many Gaussians each camera sees
    sh_degree: int


def project(params: Tensor, cameras: Tensor, sh_degree: int, capacity: int | None) -> Projection:
    """With a `capacity`, each segment has that many rows. Without one, this waits to learn the counts."""
    params, size, views, device = params.detach().contiguous(), len(params), len(cameras), params.device
    assert params_width(sh_degree) <= params.shape[1] and (capacity is None or capacity <= size)
    grid, visible = (programs(size), views), params.new_empty(views, size, dtype=torch.bool)
    by_program = params.new_empty(views, grid[0], dtype=torch.int64)
    launch(_cull, grid, params, cameras, visible, by_program, size, eighths(params), block=THREADS)
    ends = by_program.cumsum(1)
    counts = ends[:, -1].contiguous() if size else ends.new_zeros(views)

    if capacity is None:
        # The batch's one read from the device.
        numbers = (counts if views == 1 else torch.cat([counts, visible.any(0).sum()[None]])).tolist()
        offsets = Offsets.from_counts(numbers[:views], device)
    else:
        offsets = Offsets.evenly_spaced(capacity, views, device)
    splats2d = params.new_empty(offsets.total, c.SPLAT2D_WIDTH)
    ids = params.new_empty(offsets.total, dtype=index_dtype(size))
    if offsets.total:
        launch(
            _project, grid, params, cameras, visible, ends, offsets.uploaded, splats2d, ids, size, eighths(params),
            sh_columns(sh_degree).stop, block=THREADS,
        )  # fmt: skip
    jagged, saved = Jagged(splats2d, offsets), SavedProjection(params, cameras, counts, sh_degree)
    if capacity is None:
        return Projection(jagged, RowIndex.of_visible(visible, offsets, numbers[-1], ids), saved)
    return Projection(jagged, RowIndex.of_padded(visible, ids, counts), saved, counts)


def project_backward(projection: Projection, grad_splats2d: Tensor, scale: float) -> Tensor:
    (params, cameras, counts, sh_degree), offsets = projection.saved, projection.splats2d.offsets
    assert grad_splats2d.shape == (offsets.total, c.SPLAT2D_WIDTH)
    result = params.new_empty(offsets.total, params_width(sh_degree))
    launch(
        _project_backward, (programs(max(offsets.counts)), len(cameras)), params, cameras, offsets.uploaded, counts,
        projection.index.ids, grad_splats2d.contiguous(), result, float(scale), eighths(params), eighths(result),
        sh_columns(sh_degree).stop, block=THREADS,
    )  # fmt: skip
    return result


@triton.jit(do_not_specialize=["visible", "size", "params_eighths"])
def _cull(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    visible: tl.tensor,  # [B, size]
    counts: tl.tensor,  # [B, programs]
    size: tl.tensor,
    params_eighths: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    ids, view = program_rows(block), tl.program_id(1).to(tl.int64)
    geometry = load_geometry(gaussians + ids * params_eighths * 8, ids < size)
    seen = ellipse(geometry, cameras + view * CAMERA_WIDTH)[0] & (ids < size)
    tl.store(visible + view * size + ids, seen, mask=ids < size)
    tl.store(counts + view * tl.num_programs(0) + tl.program_id(0), tl.sum(seen.to(tl.int32), axis=0))


@triton.jit(do_not_specialize=["visible", "offsets", "size", "params_eighths", "stop"])
def _project(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    visible: tl.tensor,  # [B, size]
    ends: tl.tensor,  # [B, programs] how many are visible, up to the end of each program
    offsets: tl.tensor,  # [B + 1]
    splats2d: tl.tensor,  # [M, SPLAT2D_WIDTH]
    row_ids: tl.tensor,  # [M]
    size: tl.tensor,
    params_eighths: tl.tensor,
    stop: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    """A segment has the visible Gaussians in order, and then the others in order, as far as it has room."""
    ids, view = program_rows(block), tl.program_id(1).to(tl.int64)
    seen = tl.load(visible + view * size + ids, mask=ids < size, other=0) != 0
    own_ends, count = ends + view * tl.num_programs(0), tl.sum(seen.to(tl.int32), axis=0)
    so_far = tl.load(own_ends + tl.program_id(0)) - count + tl.cumsum(seen.to(tl.int32), axis=0)
    places = tl.where(seen, so_far - 1, tl.load(own_ends + tl.num_programs(0) - 1) + ids - so_far)
    places += tl.load(offsets + view)
    fits = (ids < size) & (places < tl.load(offsets + view + 1))
    target, zero, is_padding = splats2d + places * c.SPLAT2D_WIDTH, tl.zeros([block], tl.float32), fits & ~seen
    tl.store(row_ids + places, ids, mask=fits)
    for quad in tl.static_range(3):
        store_quad(target + 4 * quad, is_padding, (zero, zero, zero, zero))
    if count > 0:
        seen &= fits
        starts, camera = gaussians + ids * params_eighths * 8, cameras + view * CAMERA_WIDTH
        geometry = load_geometry(starts, seen)
        _, x, y, depth, conic, opacity, radius_x, radius_y = ellipse(geometry, camera)
        red, green, blue = shade(geometry[0], load_coefficients(starts, tl.where(seen, stop, 0)), camera)
        store_quad(target, seen, (x, y, conic[0], conic[1]))
        store_quad(target + 4, seen, (conic[2], opacity, tl.maximum(red, 0.0), tl.maximum(green, 0.0)))
        store_quad(target + 8, seen, (tl.maximum(blue, 0.0), depth, radius_x, radius_y))


@triton.jit(do_not_specialize=["offsets", "counts", "row_ids", "params_eighths", "used_eighths", "stop"])
def _project_backward(
    gaussians: tl.tensor,
    cameras: tl.tensor,
    offsets: tl.tensor,  # [B + 1]
    counts: tl.tensor,  # [B]
    row_ids: tl.tensor,  # [M]
    grad_splats2d: tl.tensor,  # [M, SPLAT2D_WIDTH]
    result: tl.tensor,  # [M, A]
    scale: tl.tensor,
    params_eighths: tl.tensor,
    used_eighths: tl.tensor,
    stop: tl.tensor,
    block: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    view = tl.program_id(1)
    rows = tl.load(offsets + view) + program_rows(block)
    in_segment, camera = rows < tl.load(offsets + view + 1), cameras + view * CAMERA_WIDTH
    live = in_segment & (program_rows(block) < tl.load(counts + view))
    starts = gaussians + tl.load(row_ids + rows, mask=live, other=0).to(tl.int64) * params_eighths * 8
    source, target = grad_splats2d + rows * c.SPLAT2D_WIDTH, result + rows * used_eighths * 8
    if tl.program_id(0).to(tl.int64) * block + block > tl.load(counts + view):
        zero, column = tl.zeros([block], tl.float32), 0
        while column < used_eighths * 8:
            store_quad(target + tl.multiple_of(column, 4), in_segment & ~live, (zero, zero, zero, zero))
            column += 4
    grad_x, grad_y, grad_a, grad_b = load_quad(source, live)
    grad_c, grad_opacity, grad_red, grad_green = load_quad(source + 4, live)
    grad_blue, grad_depth, _, _ = load_quad(source + 8, live)

    geometry, sh = load_geometry(starts, live), load_coefficients(starts, tl.where(live, stop, 0))
    red, green, blue = shade(geometry[0], sh, camera)
    grad_color = (
        tl.where(red >= 0.0, grad_red * scale, 0.0),
        tl.where(green >= 0.0, grad_green * scale, 0.0),
        tl.where(blue >= 0.0, grad_blue * scale, 0.0),
    )
    turning = direction_backward(geometry[0], sh, camera, grad_color)
    store_coefficient_gradients(target, tl.where(live, stop, 0), geometry[0], camera, grad_color)

    grad_position, grad_conic = (
        (grad_x * scale, grad_y * scale, grad_depth * scale),
        (grad_a * scale, grad_b * scale, grad_c * scale),
    )
    mean, scales, quat, logit = ellipse_backward(geometry, camera, grad_position, grad_conic, grad_opacity * scale)
    store_quad(target, live, (mean[0] + turning[0], mean[1] + turning[1], mean[2] + turning[2], scales[0]))
    store_quad(target + 4, live, (scales[1], scales[2], quat[0], quat[1]))
    store_quad(target + 8, live, (quat[2], quat[3], logit, grad_color[0] * h.K00))
