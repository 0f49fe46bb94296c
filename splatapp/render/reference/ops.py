"""The loss, Adam and the densify stats in plain torch: the definition that the kernels are tested against."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from splatapp.core import densify_stats as t
from splatapp.core.gaussians import rotation_matrices
from splatapp.core.params import LOG_SCALES, MEANS, QUATS
from splatapp.core.tensors.devices import uploaded
from splatapp.render.conventions import (
    ABSGRAD,
    LARGEST_GRADIENT,
    SSIM_C1,
    SSIM_C2,
    SSIM_SIGMA,
    SSIM_TAPS,
    STRIDE_LIMIT,
    STRIDE_POWER,
    STRIDE_SCALE,
    WEIGHT,
    X,
    Y,
)
from splatapp.render.engine import AdamStep, LossWeights, StatsStep


def ssim_window(dtype: torch.dtype, device: torch.device | None = None) -> Tensor:  # [SSIM_TAPS]
    distances = torch.arange(SSIM_TAPS, dtype=dtype, device=device) - SSIM_TAPS // 2
    return torch.softmax(-(distances**2) / (2 * SSIM_SIGMA**2), dim=0)


def ssim(image: Tensor, target: Tensor) -> Tensor:  # [3, H, W] each -> []
    """As the 3DGS papers define it: a Gaussian window, zeros outside the image, the mean of every pixel."""
    maps = torch.cat([image, target, image * image + target * target, image * target])  # [12, H, W]
    window = ssim_window(image.dtype, image.device).repeat(len(maps), 1, 1, 1)
    maps = conv2d(maps, window, padding=(0, SSIM_TAPS // 2), groups=len(maps))
    maps = conv2d(maps, window.transpose(2, 3), padding=(SSIM_TAPS // 2, 0), groups=len(maps))
    mean_x, mean_y, squares, products = maps.chunk(4)
    mean_product, mean_squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    brightness = (2 * mean_product + SSIM_C1) / (mean_squares + SSIM_C1)
    structure = (2 * (products - mean_product) + SSIM_C2) / (squares - mean_squares + SSIM_C2)
    return (brightness * structure).mean()


def photometric_loss(image: Tensor, target: Tensor, weights: LossWeights) -> Tensor:  # [3, H, W] each -> []
    error = image - target
    return (
        weights.l1 * error.abs().mean() + weights.l2 * error.square().mean() + weights.ssim * (1 - ssim(image, target))
    )


def adam_rows(params: Tensor, moments: Tensor, index: Tensor, gradients: Tensor, step: AdamStep) -> None:
    columns, gate = gradients.shape[1], step.gate
    paces = gradients.new_ones(1, 1) if step.paces is None else step.paces[:, None]
    gate = paces > 0 if gate is None else gate & (paces > 0)
    if step.own_axes:
        geometry = params[:, : QUATS.stop].index_select(0, index)
        axes = rotation_matrices(geometry[:, QUATS])  # [U, 3, 3], in columns
        gradients = torch.cat([(axes * gradients[:, MEANS, None]).sum(1), gradients[:, MEANS.stop :]], 1)
    gradients = torch.where(gradients.abs() < LARGEST_GRADIENT, gradients, 0.0)
    in_use = moments[:, :, :columns]
    before = in_use.index_select(0, index)  # [U, 2, A]
    first, second = before[:, 0].lerp(gradients, 1 - step.beta1), before[:, 1].lerp(gradients.square(), 1 - step.beta2)
    after = torch.stack([_gated(gate, first, before[:, 0]), _gated(gate, second, before[:, 1])], 1)
    in_use.index_copy_(0, index.long(), after)
    change = first / (second.sqrt() + step.epsilon) * -uploaded(step.rates.to(params.dtype), params.device) * paces
    if step.own_axes:
        strides = (geometry[:, LOG_SCALES].exp() / STRIDE_SCALE).pow(STRIDE_POWER).clamp(1 / STRIDE_LIMIT, STRIDE_LIMIT)
        change[:, MEANS] = (axes * (change[:, MEANS] * strides)[:, None]).sum(2)
    params[:, :columns].index_add_(0, index, _gated(gate, change, 0.0))


def _gated(gate: Tensor | None, changed: Tensor, unchanged: Tensor | float) -> Tensor:
    return changed if gate is None else torch.where(gate, changed, unchanged)


def accumulate_stats(stats: Tensor, index: Tensor, grad_splats2d: Tensor, step: StatsStep) -> None:
    weights, before = grad_splats2d[:, WEIGHT] * step.pixel_area, stats.index_select(0, index)
    updated, (width, height) = before.clone(), step.size
    updated[:, t.VIEWS] += 1
    updated[:, t.ABSGRAD_SUM] += grad_splats2d[:, ABSGRAD]
    updated[:, t.GRAD2D_SUM] += (grad_splats2d[:, X] * width).hypot(grad_splats2d[:, Y] * height) / 2
    updated[:, t.WEIGHT_PEAK].clamp_(min=weights)
    if not step.repeated:
        updated[:, t.EPOCH_VIEW_DEGREE] += weights >= t.SEEN_WEIGHT
        updated[:, t.EPOCH_VISIBILITY] += weights
    stats.index_copy_(0, index.long(), _gated(step.gate, updated, before))
