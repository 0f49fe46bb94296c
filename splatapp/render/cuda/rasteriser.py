"""Rasterising, on gsplat's tile sort and rasteriser.

The rasteriser's forward and backward are called directly. Through autograd the backward would hop to another
thread, and hand over the absolute gradients as an attribute.
"""

from typing import Any, NamedTuple

import gsplat
import torch
from gsplat.cuda._wrapper import _make_lazy_cuda_func
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.errors import SplatError
from splatapp.core.tensors.devices import uploaded
from splatapp.render.cuda.splats import SplatGradients, compiled_channels, join_gradients, split_columns
from splatapp.render.engine import Channel, Color, Frame
from splatapp.render.extras import extra_columns, frame_of, grad_extra_planes, with_grad_extras

_TILE = 16
# gsplat addresses its arrays in 32 bits.
GSPLAT_LIMIT = 2**31 - 1
_rasterise = _make_lazy_cuda_func("rasterize_to_pixels_3dgs_fwd")
_rasterise_backward = _make_lazy_cuda_func("rasterize_to_pixels_3dgs_bwd")


class _Saved(NamedTuple):
    camera: Camera
    splats2d: Tensor
    extra_count: int
    order: Tensor  # [m] the rows by persistent id
    arguments: tuple[Any, ...]  # of the forward pass, which the backward's begin with
    alphas: Tensor  # [1, H, W, 1]
    last_pairs: Tensor  # [1, H, W] int32


def check_limit(count: int, what: str) -> None:
    if count > GSPLAT_LIMIT:
        raise SplatError(
            f"{count:,} {what} are more than gsplat can address ({GSPLAT_LIMIT:,}). "
            "Lower --max-gaussians or raise --downscale."
        )


def rasterise(splats2d: Tensor, ids: Tensor, camera: Camera, background: Color, wanted: Channel) -> tuple[Frame, Any]:
    extras = extra_columns(splats2d, wanted)
    channels, extra_count = compiled_channels(extras.shape[1]), extras.shape[1]
    backdrop = torch.tensor([[*background, *[0.0] * (channels - 3)]], dtype=torch.float32, device="cpu")
    if len(splats2d) == 0:
        image = uploaded(backdrop, splats2d.device).repeat(camera.height, camera.width, 1)
        return _frame(image, torch.zeros_like(image[..., 0]), extra_count), splats2d
    check_limit(channels * len(splats2d), "colours in one view")
    # gsplat's sort is stable, so rows in the order of their ids break ties in depth by id.
    order = ids.argsort(stable=True).int()
    splats = split_columns(splats2d.index_select(0, order), extras.index_select(0, order))
    backgrounds = uploaded(backdrop, splats2d.device) if any(background) else None

    across, down = -(-camera.width // _TILE), -(-camera.height // _TILE)
    # The view's one wait for the device, to learn the number of pairs.
    _, keys, pair_rows = gsplat.isect_tiles(splats.centres, splats.radii, splats.depths, _TILE, across, down)
    check_limit(len(pair_rows), "(splat, tile) pairs in one view")
    tile_starts = gsplat.isect_offset_encode(keys, 1, across, down)
    arguments = *splats[:4], backgrounds, None, int(camera.width), int(camera.height), _TILE, tile_starts, pair_rows
    images, alphas, last_pairs = _rasterise(*arguments)
    saved = _Saved(camera, splats2d, extra_count, order, arguments, alphas, last_pairs)
    return _frame(images[0], alphas[0, :, :, 0], extra_count), saved


def rasterise_backward(saved: _Saved | Tensor, grad_frame: Frame) -> Tensor:
    """An empty view has saved only its splats2d."""
    if isinstance(saved, Tensor):
        return torch.zeros_like(saved)
    camera, splats2d, extra_count, order, arguments, alphas, last_pairs = saved
    grad_image, grad_alpha = alphas.new_ones(*alphas.shape[:3], arguments[2].shape[2]), torch.zeros_like(alphas)
    grad_image[0, :, :, :3] = grad_frame.color.permute(1, 2, 0)
    grad_image[0, :, :, 4 : 4 + extra_count] = grad_extra_planes(grad_frame, extra_count).permute(1, 2, 0)
    if grad_frame.alpha is not None:
        grad_alpha[0, :, :, 0] = grad_frame.alpha
    parts = SplatGradients(*_rasterise_backward(*arguments, alphas, last_pairs, grad_image, grad_alpha, True))
    ordered = join_gradients(parts, camera), parts.channels[0, :, 4 : 4 + extra_count]
    grad_splats2d, grad_extras = (part.new_zeros(part.shape).index_add_(0, order, part) for part in ordered)
    return with_grad_extras(grad_splats2d, grad_extras, splats2d)


def _frame(image: Tensor, alpha: Tensor, extra_count: int) -> Frame:  # [H, W, C], [H, W]
    planes = image.permute(2, 0, 1)
    return frame_of(planes[:3], alpha, planes[4 : 4 + extra_count])
