"""Stands in for gsplat's compiled extension, so that its real Python wrappers and our CUDA engine run on a CPU.

Each double takes the arguments that the installed gsplat's Ops.h declares, refuses what its C++ would refuse or
misread, and computes real values and gradients.
"""

import functools
import inspect
import re
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gsplat
import torch
from gsplat.cuda import _torch_impl

from splatapp.render.cuda.gsplat_engine import GsplatEngine

EXTENSION = SimpleNamespace(CameraModelType=None, PINHOLE="pinhole")
_HEADER = re.sub(r"//.*", "", (Path(gsplat.__file__).parent / "cuda/include/Ops.h").read_text())
_INTEGER_TENSORS = {
    "radii": torch.int32,
    "tile_offsets": torch.int32,
    "flatten_ids": torch.int32,
    "last_ids": torch.int32,
    "isect_ids": torch.int64,
    "masks": torch.bool,
}


@contextmanager
def doubled_engine(kind=GsplatEngine):
    previous = sys.modules.get("gsplat.cuda._backend")
    sys.modules["gsplat.cuda._backend"] = mock.Mock(_C=EXTENSION)
    try:
        yield kind(torch.device("cpu"))
    finally:
        del sys.modules["gsplat.cuda._backend"]
        if previous:
            sys.modules["gsplat.cuda._backend"] = previous


def double(function):
    """Binds by position to the C++ declaration, and passes on, by name, the arguments that `function` names."""
    declaration = re.search(rf"\b{function.__name__}\((.*?)\);", _HEADER, re.DOTALL)[1]
    parameters = [text.strip().rsplit(maxsplit=1) for text in declaration.split(",")]
    wanted = inspect.signature(function).parameters
    assert set(wanted) <= {name for _, name in parameters}

    @functools.wraps(function)
    def checked(*arguments):
        bound = {}
        for (kind, name), value in zip(parameters, arguments, strict=True):
            _check(name, kind, value)
            if name in wanted:
                is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
                bound[name] = value.detach().double() if is_float else value
            elif "Tensor" in kind and not name.startswith(("render_", "last_", "conics", "radii")):
                assert value is None, f"the double does not model {name}"
        with torch.enable_grad():
            results = function(**bound)
        return tuple(map(_single, results)) if isinstance(results, tuple) else _single(results)

    setattr(EXTENSION, function.__name__, checked)
    return checked


def _single(value):
    is_float = value is not None and value.is_floating_point()
    return value.detach().float().contiguous() if is_float else value


def _check(name, kind, value):
    if "Tensor" in kind:
        if value is None:
            assert "optional" in kind, f"{name} is required"
            return
        assert value.dtype == _INTEGER_TENSORS.get(name, torch.float32), f"{name} is {value.dtype}"
        assert value.is_contiguous(), f"{name} is not contiguous"
        assert value.numel() or name in ("flatten_ids", "isect_ids"), f"{name} is empty"
    elif "uint32_t" in kind:
        assert isinstance(value, int) and 0 <= value < 2**32, f"{name} is {value!r}"
    elif "bool" in kind:
        assert isinstance(value, bool), f"{name} is {value!r}"
    elif "float" in kind:
        assert isinstance(value, float | int), f"{name} is {value!r}"
    else:
        assert value == "pinhole"


def _project(means, quats, scales, viewmats, Ks, width, height, eps2d):
    count = len(means)
    assert (means.shape, quats.shape, scales.shape) == ((count, 3), (count, 4), (count, 3))
    assert (viewmats.shape, Ks.shape) == ((1, 4, 4), (1, 3, 3))
    covars, _ = _torch_impl._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    arguments = means, covars, viewmats, Ks, width, height, eps2d
    return _torch_impl._fully_fused_projection(*arguments, calc_compensations=True)[1:]


@double
def projection_ewa_3dgs_fused_fwd(
    means, quats, scales, opacities, viewmats, Ks, image_width, image_height, eps2d, near_plane, far_plane,
    radius_clip, calc_compensations,
):  # fmt: skip
    assert opacities.shape == (len(means),) and radius_clip == 0
    centres, depths, conics, compensation = _project(
        means, quats, scales, viewmats, Ks, image_width, image_height, eps2d
    )
    a, b, c = conics.unbind(-1)
    opacities = opacities * compensation if calc_compensations else opacities[None]
    sigmas = (2 * (255 * opacities).log()).sqrt().clamp(max=3.33)
    radii = (sigmas[..., None] * (torch.stack([c, a], -1) / (a * c - b * b)[..., None]).sqrt()).ceil()
    inside = ((centres + radii > 0) & (centres - radii < torch.tensor([image_width, image_height]))).all(-1)
    seen = inside & (depths >= near_plane) & (depths <= far_plane) & (opacities >= 1 / 255)
    # The kernel leaves a culled row's other outputs uninitialised.
    outputs = [torch.where(seen.view(1, -1, *[1] * (x.dim() - 2)), x, 12345.0) for x in (centres, depths, conics)]
    radii = torch.where(seen[..., None], radii, 0).clamp(max=2**31 - 1).int()
    return radii, *outputs, torch.where(seen, compensation, 0.0) if calc_compensations else None


@double
def projection_ewa_3dgs_fused_bwd(
    means, quats, scales, viewmats, Ks, image_width, image_height, eps2d, radii, compensations, v_means2d, v_depths,
    v_conics, v_compensations, viewmats_requires_grad,
):  # fmt: skip
    assert not viewmats_requires_grad and (compensations is None) == (v_compensations is None)
    inputs = [x.requires_grad_() for x in (means, quats, scales)]
    outputs = _project(*inputs, viewmats, Ks, image_width, image_height, eps2d)
    upstream = [x for x in (v_means2d, v_depths, v_conics, v_compensations) if x is not None]
    v_means, v_quats, v_scales = torch.autograd.grad(outputs[: len(upstream)], inputs, upstream)
    seen = (radii[0] > 0).all(1, keepdim=True)
    return v_means.where(seen, 0.0), None, v_quats.where(seen, 0.0), v_scales.where(seen, 0.0), None


@double
def spherical_harmonics_fwd(degrees_to_use, dirs, coeffs, masks):
    colors = _torch_impl._spherical_harmonics(degrees_to_use, dirs, coeffs)
    return colors if masks is None else colors.where(masks[..., None], 12345.0)


@double
def spherical_harmonics_bwd(K, degrees_to_use, dirs, coeffs, masks, v_colors):
    assert coeffs.shape[-2] == K
    inputs = coeffs.requires_grad_(), dirs.requires_grad_()
    colors = _torch_impl._spherical_harmonics(degrees_to_use, dirs, coeffs)
    v_colors = v_colors if masks is None else v_colors * masks[..., None]
    return torch.autograd.grad(colors, inputs, v_colors, materialize_grads=True)


@double
def intersect_tile(means2d, radii, depths, I, tile_size, tile_width, tile_height, sort, segmented):  # noqa: E741
    assert means2d.shape == radii.shape == (*depths.shape, 2) and len(depths) == I == 1 and sort and not segmented
    low, high = ((means2d[0] - radii[0]) / tile_size).floor(), ((means2d[0] + radii[0]) / tile_size).ceil()
    tiles = torch.cartesian_prod(torch.arange(tile_height), torch.arange(tile_width)).flip(1)
    touches = ((tiles >= low[:, None]) & (tiles < high[:, None]) & (radii[0, :, None] > 0)).all(2)
    rows, tile_ids = touches.nonzero().T
    keys, order = (tile_ids << 32 | depths[0].float().view(torch.int32)[rows]).sort(stable=True)
    return touches.sum(1).int()[None], keys, rows[order].int()


@double
def intersect_offset(isect_ids, I, tile_width, tile_height):  # noqa: E741
    starts = torch.searchsorted(isect_ids >> 32, torch.arange(I * tile_height * tile_width), out_int32=True)
    return starts.view(I, tile_height, tile_width)


def _rasterize(means2d, conics, colors, opacities, backgrounds, width, height, tile_size, tile_offsets, flatten_ids):
    """The kernel's loop over a tile's list, all turns and tiles at once. Also gives the turns' rows and offsets."""
    count, channels = colors.shape[1:]
    assert (means2d.shape, conics.shape, opacities.shape) == ((1, count, 2), (1, count, 3), (1, count))
    backgrounds = colors.new_zeros(1, channels) if backgrounds is None else backgrounds
    assert backgrounds.shape == (1, channels) and channels in (1, 2, 3, 4, 5, 8, 9, 16) and tile_size == 16
    ys, xs = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    bounds = torch.cat([tile_offsets.flatten(), torch.tensor([len(flatten_ids)])])
    tiles = ys // tile_size * tile_offsets.shape[2] + xs // tile_size
    pixels, first, stop = torch.stack([xs, ys], -1) + 0.5, bounds[tiles], bounds[tiles + 1]
    turns = first + torch.arange(int((stop - first).max()))[:, None, None]  # [T, H, W]
    rows = flatten_ids[turns.clamp(max=len(flatten_ids) - 1)].long()

    def each_turns(values):
        return values[0].index_select(0, rows.flatten()).view(*rows.shape, *values.shape[2:])

    offsets = each_turns(means2d) - pixels
    (dx, dy), (a, b, c) = offsets.unbind(-1), each_turns(conics).unbind(-1)
    sigma = 0.5 * (a * dx * dx + c * dy * dy) + b * dx * dy
    alpha = (each_turns(opacities) * (-sigma).exp()).clamp(max=0.999)
    alpha = alpha.where((turns < stop) & (sigma >= 0) & (alpha >= 1 / 255), 0.0)
    alpha = alpha.where((1 - alpha.detach()).cumprod(0) > 1e-4, 0.0)
    clear = torch.cat([alpha.new_ones(1, height, width), 1 - alpha]).cumprod(0)
    image = (each_turns(colors) * (alpha * clear[:-1])[..., None]).sum(0) + clear[-1, ..., None] * backgrounds[0]
    return image[None], (1 - clear[-1])[None, ..., None], (rows, offsets)


@double
def rasterize_to_pixels_3dgs_fwd(
    means2d, conics, colors, opacities, backgrounds, image_width, image_height, tile_size, tile_offsets, flatten_ids
):
    splats, size = (means2d, conics, colors, opacities, backgrounds), (image_width, image_height, tile_size)
    image, alpha, _ = _rasterize(*splats, *size, tile_offsets, flatten_ids)
    return image, alpha, torch.zeros(alpha.shape[:3], dtype=torch.int32)


@double
def rasterize_to_pixels_3dgs_bwd(
    means2d, conics, colors, opacities, backgrounds, image_width, image_height, tile_size, tile_offsets, flatten_ids,
    v_render_colors, v_render_alphas, absgrad,
):  # fmt: skip
    inputs = [x.requires_grad_() for x in (means2d, conics, colors, opacities)]
    *outputs, (rows, offsets) = _rasterize(
        *inputs, backgrounds, image_width, image_height, tile_size, tile_offsets, flatten_ids
    )
    assert [x.shape for x in outputs] == [v_render_colors.shape, v_render_alphas.shape]
    absolute = torch.zeros_like(means2d)
    if not len(rows):
        return absolute, *map(torch.zeros_like, inputs)
    gradients = torch.autograd.grad(outputs, [*inputs, offsets], (v_render_colors, v_render_alphas))
    absolute[0].index_add_(0, rows.flatten(), gradients[4].abs().flatten(0, 2))
    return absolute if absgrad else None, *gradients[:4]
