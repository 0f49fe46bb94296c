"""The CUDA engine.

It uses gsplat's dense ops on rows that are already culled. The packed projection would save int64 ids, sum
duplicates with atomics, and take one image size for a whole batch.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import gsplat
import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.errors import SplatError
from splatapp.core.gaussians import from_table
from splatapp.core.indices import index_dtype
from splatapp.core.photo import Photo
from splatapp.render import conventions as c
from splatapp.render.cuda.photos import DevicePhotos
from splatapp.render.engine import BLACK, Color, Frame
from splatapp.render.torch_engine import Geometry, TorchEngine

_TILE = 16
# gsplat addresses its arrays in 32 bits.
GSPLAT_LIMIT = 2**31 - 1


class _SavedBlend(NamedTuple):
    order: Tensor  # [m] the rows by persistent id
    inputs: tuple[Tensor, ...]  # centres, conics, channels and opacities, each [1, m, ...]
    channels: Tensor  # [H, W, 4 or 5] colour, the weight probe, then depth
    alpha: Tensor  # [H, W]


def _check_limit(count: int, what: str) -> None:
    if count > GSPLAT_LIMIT:
        raise SplatError(
            f"{count:,} {what} are more than gsplat can address ({GSPLAT_LIMIT:,}). "
            "Lower --max-gaussians or raise --downscale."
        )


class CudaEngine(TorchEngine):
    name = "cuda"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._photos = DevicePhotos(device) if device.type == "cuda" else None  # tests run this engine on a CPU

    def photo(self, key: Hashable, load: Callable[[], Photo]) -> Photo:
        return self._photos.get(key, load) if self._photos else load()

    def prefetch(self, key: Hashable, load: Callable[[], Photo]) -> None:
        if self._photos:
            self._photos.prefetch(key, load)

    def keep_photos(self, limit_bytes: int) -> None:
        if self._photos:
            self._photos.limit(limit_bytes)

    def free_memory(self) -> int | None:
        if self.device.type != "cuda":
            return None
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def visible(self, table: Tensor, camera: Camera, antialiased: bool = False) -> Tensor:
        # A culled row has zero radii, and its other outputs are uninitialised.
        centres, conics, _, opacities, radii = self.geometry(table, camera, antialiased)
        return (radii > 0).all(1) & (centres.sum(1) + conics.sum(1) + opacities).isfinite()

    def geometry(self, table: Tensor, camera: Camera, antialiased: bool = False) -> Geometry:
        _check_limit(4 * len(table), "quaternion components")
        gaussians = from_table(table)
        opacities = gaussians.logit_opacities.sigmoid()
        radii, centres, depths, conics, dimming = gsplat.fully_fused_projection(
            gaussians.means,
            None,
            gaussians.quats,
            gaussians.log_scales.exp(),
            self.upload(camera.viewmat[None]),
            self.upload(camera.intrinsics[None]),
            camera.width,
            camera.height,
            eps2d=c.BLUR_VARIANCE,
            near_plane=c.NEAR,
            far_plane=c.FAR,
            packed=False,
            calc_compensations=antialiased,
            opacities=opacities.detach(),
        )
        return Geometry(
            centres[0], conics[0], depths[0], opacities * dimming[0] if antialiased else opacities, radii[0]
        )

    def harmonics(self, directions: Tensor, sh: Tensor, sh_degree: int) -> Tensor:
        _check_limit(sh.numel(), "colour coefficients in one view")
        return gsplat.spherical_harmonics(sh_degree, directions, sh)

    def blend(
        self, rows: Tensor, ids: Tensor, camera: Camera, background: Color = BLACK, *, depth: bool = False
    ) -> tuple[Frame, Any]:
        backdrop = self.upload([*background, 0.0, 0.0][: 4 + depth])
        if len(rows) == 0:
            channels = backdrop.expand(camera.height, camera.width, -1)
            return _frame(channels, torch.zeros_like(channels[..., 0])), None
        # gsplat's sort is stable, so rows in the order of their ids break ties in depth by id.
        order = ids.argsort().to(index_dtype(len(ids)))
        rows = rows.index_select(0, order)[None]
        tile_offsets, pair_rows = _bin(rows, camera)
        # A channel of zeros whose upstream gradient is 1 gets each row's blend weight as its gradient.
        features = [rows[..., c.COLORS], torch.zeros_like(rows[..., :1]), rows[..., c.DEPTH, None]]
        columns = (rows[..., c.CENTRES], rows[..., c.CONICS], torch.cat(features[: 2 + depth], 2), rows[..., c.OPACITY])
        # Contiguous already, so that gsplat sets `absgrad` on our tensor and not on a copy.
        inputs = tuple(column.contiguous().requires_grad_() for column in columns)
        with torch.enable_grad():
            images, alphas = gsplat.rasterize_to_pixels(
                *inputs,
                camera.width,
                camera.height,
                _TILE,
                tile_offsets,
                pair_rows,
                backgrounds=backdrop[None],
                absgrad=True,
            )
            saved = _SavedBlend(order, inputs, images.squeeze(0), alphas.squeeze((0, 3)))
        return _frame(saved.channels.detach(), saved.alpha.detach()), saved

    def blend_backward(self, saved: Any, gradient: Frame) -> Tensor:
        if saved is None:
            return gradient.color.new_zeros(0, c.ROW_WIDTH)
        order, inputs, channels, alpha = saved
        (height, width), with_depth = alpha.shape, channels.shape[2] == 5
        zeros = torch.zeros_like(alpha)
        planes = [*gradient.color, torch.ones_like(alpha), zeros if gradient.depth is None else gradient.depth]
        upstream = (torch.stack(planes[: 4 + with_depth], 2), zeros if gradient.alpha is None else gradient.alpha)
        by_centre, by_conic, by_channel, by_opacity = (
            part[0] for part in torch.autograd.grad((channels, alpha), inputs, upstream, retain_graph=True)
        )
        weights = by_channel[:, 3:4]
        by_depth = by_channel[:, 4:] if with_depth else torch.zeros_like(weights)
        growth = (inputs[0].absgrad[0] * self.upload([width / 2, height / 2])).norm(dim=1, keepdim=True)
        by_id = torch.cat([by_centre, by_conic, by_opacity[:, None], by_channel[:, :3], by_depth, weights, growth], 1)
        return torch.zeros_like(by_id).index_add_(0, order, by_id)


def _bin(rows: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """From `rows` [1, m, ROW_WIDTH]: each tile's first pair [1, down, across], and each pair's row [pairs]."""
    across, down = -(-camera.width // _TILE), -(-camera.height // _TILE)
    radii = rows[..., c.RADII].clamp(max=2**30).to(torch.int32)
    _, keys, pair_rows = gsplat.isect_tiles(rows[..., c.CENTRES], radii, rows[..., c.DEPTH], _TILE, across, down)
    _check_limit(len(pair_rows), "(splat, tile) pairs in one view")
    return gsplat.isect_offset_encode(keys, 1, across, down), pair_rows


def _frame(channels: Tensor, alpha: Tensor) -> Frame:
    return Frame(channels[..., :3].permute(2, 0, 1), alpha, channels[..., 4] if channels.shape[2] == 5 else None)
