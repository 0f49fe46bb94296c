"""L1, L2 and SSIM with their gradient, in two kernels.

A thread owns one channel of one column and walks down a band of lines. It blurs along a line with loads that its
neighbours have just cached, and down the column in registers. So only SSIM's three derivatives are ever stored.
The image is read with whatever strides it has, and the photo as uint8.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from splatapp.render import conventions as c
from splatapp.render.cuda.kernels.common import THREADS, launch, programs
from splatapp.render.engine import LossWeights
from splatapp.render.reference.ops import ssim_window

_BAND = 32  # lines of a program, which reads ten more
# The window's weights, by distance from its middle.
_W0, _W1, _W2, _W3, _W4, _W5 = (tl.constexpr(x) for x in ssim_window(torch.float64)[c.SSIM_TAPS // 2 :].tolist())
_SIZES = ["color", "photo", "channel_stride", "line_stride", "height", "width"]


def loss_and_gradient(color: Tensor, photo: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
    """`color` [3, H, W] float32 with any strides, against `photo` [3, H, W] uint8 on the same device."""
    assert color.shape == photo.shape and (color.dtype, photo.dtype) == (torch.float32, torch.uint8)
    _, height, width = color.shape
    grid = programs(3 * width), programs(height, _BAND)
    partials, gradient = color.new_empty(height, 3, 3 * width), color.new_empty(height, width, 3)
    shares = color.new_empty(2, grid[0] * grid[1])
    l1, l2, ssim = (weight / color.numel() for weight in (weights.l1, weights.l2, weights.ssim))
    shared = color, photo.contiguous(), partials, shares, color.stride(0), color.stride(1), height, width
    shape = {"pixel_stride": color.stride(2), "block": THREADS, "band": _BAND}
    launch(_similarity, grid, *shared, ssim, **shape)
    launch(_gradient, grid, *shared, gradient, l1, l2, **shape)
    return shares.sum(), gradient.permute(2, 0, 1)


@triton.jit
def _weighted(values: tl.tensor, tap: tl.constexpr) -> tl.tensor:
    if tap == 0:
        weighted = values * _W0
    elif tap * tap == 1:
        weighted = values * _W1
    elif tap * tap == 4:
        weighted = values * _W2
    elif tap * tap == 9:
        weighted = values * _W3
    elif tap * tap == 16:
        weighted = values * _W4
    else:
        weighted = values * _W5
    return weighted


@triton.jit
def _nothing_pending(block: tl.constexpr) -> tl.tuple:
    zero = tl.zeros([block], tl.float32)
    return zero, zero, zero, zero, zero, zero, zero, zero, zero, zero, zero


@triton.jit
def _blur_down(sums: tl.tuple, line: tl.tensor) -> tl.tuple:
    """Add a line to the eleven sums that it is part of. The first, of five lines up, is then complete."""
    return (
        sums[1] + line * _W5, sums[2] + line * _W4, sums[3] + line * _W3, sums[4] + line * _W2, sums[5] + line * _W1,
        sums[6] + line * _W0,
        sums[7] + line * _W1, sums[8] + line * _W2, sums[9] + line * _W3, sums[10] + line * _W4, line * _W5,
    )  # fmt: skip


@triton.jit(do_not_specialize=_SIZES)
def _similarity(
    color: tl.tensor,
    photo: tl.tensor,
    partials: tl.tensor,  # [H, 3, 3W] the loss's derivatives by the blurs of x, x^2 and xy
    shares: tl.tensor,  # [2, programs] of the loss
    channel_stride: tl.tensor,
    line_stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    weight: tl.tensor,
    pixel_stride: tl.constexpr,
    block: tl.constexpr,
    band: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    lanes = tl.program_id(0) * block + tl.arange(0, block)
    xs, channels, top = lanes // 3, (lanes % 3).to(tl.int64), tl.program_id(1).to(tl.int64) * band
    ours = color + channels * channel_stride + xs * pixel_stride
    theirs = photo + channels * height * width + xs
    means_x, means_y = _nothing_pending(block), _nothing_pending(block)
    squares, products = _nothing_pending(block), _nothing_pending(block)
    total = tl.zeros([block], tl.float32)
    line, stop = top - 5, tl.minimum(top + band, height) + 5
    while line < stop:
        our_line, their_line = ours + line * line_stride, theirs + line * width
        length = tl.where((line >= 0) & (line < height), width, 0)
        along_x, along_y = tl.zeros([block], tl.float32), tl.zeros([block], tl.float32)
        along_squares, along_products = tl.zeros([block], tl.float32), tl.zeros([block], tl.float32)
        for tap in tl.static_range(-5, 6):
            mask = (xs + tap >= 0) & (xs + tap < length)
            x = tl.load(our_line + tap * pixel_stride, mask=mask, other=0.0)
            y = tl.load(their_line + tap, mask=mask, other=0).to(tl.float32) * (1 / 255)
            weighted_x, weighted_y = _weighted(x, tap), _weighted(y, tap)
            along_x += weighted_x
            along_y += weighted_y
            along_squares += weighted_x * x + weighted_y * y
            along_products += weighted_x * y
        means_x, means_y = _blur_down(means_x, along_x), _blur_down(means_y, along_y)
        squares, products = _blur_down(squares, along_squares), _blur_down(products, along_products)

        mean_x, mean_y, done = means_x[0], means_y[0], xs < tl.where(line - 5 >= top, width, 0)
        mean_product, mean_squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        brightness, structure = 2.0 * mean_product + c.SSIM_C1, 2.0 * (products[0] - mean_product) + c.SSIM_C2
        brightness_norm, structure_norm = mean_squares + c.SSIM_C1, squares[0] - mean_squares + c.SSIM_C2
        inverse = 1.0 / (brightness_norm * structure_norm)
        ssim = brightness * structure * inverse
        total += tl.where(done, 1.0 - ssim, 0.0)
        grad_mean = mean_y * (structure - brightness) + mean_x * ssim * (brightness_norm - structure_norm)
        places = partials + (line - 5) * 9 * width + lanes
        tl.store(places, -2.0 * weight * inverse * grad_mean, mask=done)
        tl.store(places + 3 * width, weight * inverse * ssim * brightness_norm, mask=done)
        tl.store(places + 6 * width, -2.0 * weight * inverse * brightness, mask=done)
        line += 1
    tl.store(shares + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), weight * tl.sum(total, axis=0))


@triton.jit(do_not_specialize=_SIZES)
def _gradient(
    color: tl.tensor,
    photo: tl.tensor,
    partials: tl.tensor,
    shares: tl.tensor,
    channel_stride: tl.tensor,
    line_stride: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    gradient: tl.tensor,  # [H, W, 3]
    l1: tl.tensor,
    l2: tl.tensor,
    pixel_stride: tl.constexpr,
    block: tl.constexpr,
    band: tl.constexpr,
    digest: tl.constexpr,
) -> None:
    lanes = tl.program_id(0) * block + tl.arange(0, block)
    xs, channels, top = lanes // 3, (lanes % 3).to(tl.int64), tl.program_id(1).to(tl.int64) * band
    ours = color + channels * channel_stride + xs * pixel_stride
    theirs = photo + channels * height * width + xs
    grad_means, grad_squares, grad_products = _nothing_pending(block), _nothing_pending(block), _nothing_pending(block)
    total = tl.zeros([block], tl.float32)
    line, stop = top - 5, tl.minimum(top + band, height) + 5
    while line < stop:
        places, length = partials + line * 9 * width + lanes, tl.where((line >= 0) & (line < height), width, 0)
        grad_means = _blur_down(grad_means, _blur_along(places, xs, length))
        grad_squares = _blur_down(grad_squares, _blur_along(places + 3 * width, xs, length))
        grad_products = _blur_down(grad_products, _blur_along(places + 6 * width, xs, length))

        done = xs < tl.where(line - 5 >= top, width, 0)
        x = tl.load(ours + (line - 5) * line_stride, mask=done, other=0.0)
        y = tl.div_rn(tl.load(theirs + (line - 5) * width, mask=done, other=0).to(tl.float32), 255.0)
        error = x - y
        total += l1 * tl.abs(error) + l2 * error * error
        grad_error = tl.where(error > 0.0, l1, tl.where(error < 0.0, -l1, 0.0)) + 2.0 * l2 * error
        grad_similarity = grad_means[0] + 2.0 * x * grad_squares[0] + y * grad_products[0]
        tl.store(gradient + (line - 5) * 3 * width + lanes, grad_error + grad_similarity, mask=done)
        line += 1
    own = (tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(shares + own, tl.sum(total, axis=0))


@triton.jit
def _blur_along(places: tl.tensor, xs: tl.tensor, length: tl.tensor) -> tl.tensor:
    total = tl.zeros(xs.shape, tl.float32)
    for tap in tl.static_range(-5, 6):
        total += _weighted(tl.load(places + 3 * tap, mask=(xs + tap >= 0) & (xs + tap < length), other=0.0), tap)
    return total
