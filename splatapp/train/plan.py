"""Fills in the options left open, from the capture and the device, and estimates what the run will need."""

import math
from dataclasses import dataclass

from splatapp.capture.capture import Capture
from splatapp.capture.split import split_views
from splatapp.config.options import Config
from splatapp.config.resolved import ResolvedConfig
from splatapp.config.sizing import SIZING, Sizing
from splatapp.core.camera import Camera, downscaled
from splatapp.core.errors import InputError
from splatapp.core.params import params_width, sh_columns
from splatapp.system.folders import located
from splatapp.system.memory import gigabytes, total_memory_bytes
from splatapp.train.conditions.findings import Conditions

_SMALLEST_SIDE = 8
_PRUNE_OPACITY, _PAPERS_PRUNE_OPACITY = 0.05, 0.005
_PHOTO_SHARE = 0.25


@dataclass(frozen=True)
class Plan:
    config: ResolvedConfig
    device_kind: str
    ranks: int
    cameras: tuple[Camera, ...]  # of every view, at training size, in the capture's coordinates
    train_views: tuple[int, ...]
    test_views: tuple[int, ...]
    photo_bytes: int  # of every view, decoded at training size
    conditions: Conditions | None = None  # if a new run has looked at its photos

    @property
    def steps(self) -> int | None:
        """None when a time limit ends the run."""
        return self.config.steps

    @property
    def batch_size(self) -> int:
        return self.config.batch_size

    @property
    def max_gaussians(self) -> int:
        return self.config.max_gaussians

    @property
    def memory_bytes(self) -> int:
        """An estimate for one rank: the libraries, the photos, one view's images, and the Gaussians."""
        pixels = [camera.width * camera.height for camera in self.cameras]
        row = 4 * params_width(self.config.sh_degree)
        per_gaussian = 5 * row + self.batch_size * (row + 100)
        photos = min(self.photo_bytes, self.ranks * photo_memory_cap(self.config, self.ranks))
        shared = photos + self.max_gaussians * per_gaussian
        return int(5.5e8 + shared / self.ranks + 250 * self.max_gaussians + 400 * max(pixels))

    @property
    def disk_bytes(self) -> int:
        """An estimate, with room for one checkpoint more than is kept: a new one is written before an old one goes."""
        row = 4 * sh_columns(self.config.sh_degree).stop
        return self.max_gaussians * ((self.config.keep_checkpoints + 1) * (3 * row + 36) + row + 12)


def make_plan(config: Config, capture: Capture, device_kind: str, ranks: int, sizing: Sizing = SIZING) -> Plan:
    effort, count = sizing.efforts[device_kind], len(capture.views)
    longer, denser, larger, fewest = sizing.presets[config.preset]
    holdout, test_views = split_views(config.holdout, capture)
    train_views = tuple(sorted(set(range(count)) - set(test_views)))

    sizes = sorted(view.camera.width * view.camera.height for view in capture.views)
    downscale = config.downscale or max(
        1.0, math.ceil(4 * math.sqrt(sizes[count // 2] / (larger * effort.most_pixels))) / 4
    )
    cameras = tuple(downscaled(view.camera, downscale) for view in capture.views)
    for view, camera in zip(capture.views, cameras, strict=True):
        if min(camera.width, camera.height) < _SMALLEST_SIDE:
            raise InputError(
                f"{view.path}: only {camera.width}x{camera.height} pixels are left at downscale {downscale:g}, "
                f"and training needs {_SMALLEST_SIDE} a side. Lower --downscale."
            )

    batch_size = config.batch_size or ranks
    photos_trained = max(fewest, longer * _clamp(effort.epochs * len(train_views), effort.photos_trained))
    steps = None if config.time_limit else config.steps or math.ceil(photos_trained / batch_size)
    pixels = sum(cameras[view].width * cameras[view].height for view in train_views)
    detail = _clamp(int(effort.density * pixels**0.75), effort.gaussians)
    max_gaussians = config.max_gaussians or int(round(denser * detail, -3))
    prune_opacity = _PAPERS_PRUNE_OPACITY if config.strategy in ("original", "mcmc") else _PRUNE_OPACITY
    # A GPU can end a quarter sooner than a disk takes its checkpoint, so there the clock decides as the run goes.
    quarter = math.ceil(steps / 4) if steps and device_kind == "cpu" else None
    chosen = {
        "capture": located(capture.root),
        "init": config.init and located(config.init),
        "common_mask": config.common_mask and located(config.common_mask),
        "steps": steps,
        "max_gaussians": max_gaussians,
        "downscale": downscale,
        "holdout": holdout,
        "batch_size": batch_size,
        "prune_opacity": prune_opacity if config.prune_opacity is None else config.prune_opacity,
        "save_every": config.save_every or quarter,
    }
    resolved = ResolvedConfig.model_validate(dict(config) | chosen)
    planes = [5 if config.isolate else view.planes for view in capture.views]  # a cutout adds alpha and a mask
    photos = sum(count * k.width * k.height for count, k in zip(planes, cameras, strict=True))
    return Plan(resolved, device_kind, ranks, cameras, train_views, test_views, photos)


def photo_memory_cap(config: Config, local_ranks: int) -> int:
    """The bytes of photos that one rank may hold. By default, the ranks share a part of the machine's memory."""
    if config.photo_memory_gb:
        return gigabytes(config.photo_memory_gb)
    return round(_PHOTO_SHARE * total_memory_bytes() / local_ranks)


def _clamp(value: int, limits: tuple[int, int]) -> int:
    return min(max(value, limits[0]), limits[1])
