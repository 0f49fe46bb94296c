"""The capture's points, and points from stereo where it has none, as this rank's first shard."""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.spatial import KDTree

from splatapp.core.camera import locate
from splatapp.core.draws import shuffled
from splatapp.core.errors import InputError
from splatapp.core.gaussians import SH_DC, Gaussians, to_table
from splatapp.core.indices import index_dtype
from splatapp.core.simd.threads import thread_count
from splatapp.core.table import sh_count
from splatapp.parallel.balance import deal_by_load
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import chunked_all_reduce
from splatapp.train.plan import Plan
from splatapp.train.rebalance import loads
from splatapp.train.scene import Scene
from splatapp.train.seeding.fusion import fuse
from splatapp.train.seeding.stereo import depth_maps
from splatapp.train.shard import Shard

_MOST_FROM_CAPTURE = 0.4  # of the budget, which leaves room to grow
_SAMPLED_POINTS = 10_000
_LONE_SCALE = 0.1  # for a seed with no neighbour


def seed_shard(scene: Scene, plan: Plan, group: Group, warn: Callable[[str], None]) -> tuple[Shard, int]:
    """This rank's seeds, and the count on all ranks. Every rank derives the same points."""
    config = plan.config
    points, colors = _seed_points(scene, plan, group, warn)
    degrees = torch.from_numpy(_frustum_degrees(scene, plan, points, group))
    ids = (deal_by_load(loads(degrees, len(plan.train_views)), group.size) == group.rank).nonzero()[:, 0]
    own = ids.numpy()
    distances = KDTree(points).query(points[own], k=[2, 3, 4], workers=thread_count())[0]
    spacing = np.sqrt((np.where(np.isfinite(distances), distances, _LONE_SCALE) ** 2).mean(1))
    scales = np.minimum(config.seed_scale * spacing, config.largest_seed * scene.camera_distances(points[own]))
    sh = torch.zeros(len(own), sh_count(config.sh_degree), 3)
    sh[:, 0] = torch.from_numpy((colors[own] / 255 - 0.5) / SH_DC)
    gaussians = Gaussians(
        means=torch.from_numpy(points[own]).float(),
        log_scales=torch.from_numpy(np.log(scales.clip(min=1e-6))).float()[:, None].expand(-1, 3),
        quats=torch.tensor([1.0, 0, 0, 0]).expand(len(own), 4),
        logit_opacities=torch.full((len(own),), math.log(config.seed_opacity / (1 - config.seed_opacity))),
        sh=sh,
    )
    table = to_table(gaussians).to(group.device)
    return Shard.fresh(table, ids.to(index_dtype(len(points))), degrees[ids]), len(points)


def _seed_points(scene: Scene, plan: Plan, group: Group, warn: Callable[[str], None]) -> tuple[np.ndarray, np.ndarray]:
    config, capture = plan.config, scene.capture
    points = scene.coordinates.points(capture.points)
    seen = np.flatnonzero(_frustum_degrees(scene, plan, points, group))
    stereo_count = math.ceil(config.stereo_seeds * plan.max_gaussians)
    if len(seen) == 0:
        cause = f"no photo faces any of its {len(points):,} points" if len(points) else "the model has no points"
        if stereo_count == 0:
            raise InputError(f"{capture.root}: {cause}. Check the poses, or set stereo_seeds above 0.")
        warn(f"{capture.root}: {cause}, so all seeds come from stereo between the photos.")
    room = min(math.ceil(plan.max_gaussians * _MOST_FROM_CAPTURE), plan.max_gaussians - stereo_count)
    chosen = np.sort(shuffled(config.seed, 0, seen)[:room])
    parts = [(points[chosen], capture.colors[chosen])]
    if stereo_count:
        sample = points[seen[:: max(1, len(seen) // _SAMPLED_POINTS)]]
        maps = depth_maps(scene, plan.train_views, sample, group, config.slice_bytes)
        parts.append(fuse(maps, sample, stereo_count, config.seed))
    points, colors = (np.concatenate(column) for column in zip(*parts, strict=True))
    if len(points) == 0:
        raise InputError(f"{capture.root}: stereo found nothing that the photos agree on. Check the poses.")
    order = _morton_order(points)
    return points[order], colors[order]


def _frustum_degrees(scene: Scene, plan: Plan, points: np.ndarray, group: Group) -> np.ndarray:  # [N]
    """How many training views hold each point. Each rank counts for a share of the views."""
    degrees = np.zeros(len(points), np.int32)
    for view in plan.train_views[group.rank :: group.size]:
        degrees += locate(scene.cameras[view], points)[2]
    return chunked_all_reduce(group, torch.from_numpy(degrees), "sum", plan.config.slice_bytes).numpy()


def _morton_order(points: np.ndarray) -> np.ndarray:  # [N, 3] -> [N]
    """Neighbours in space become neighbours in memory, so a view reads long runs of the table."""
    cells = points.argsort(0, kind="stable").argsort(0) * 1024 // len(points)  # by rank, which ignores strays
    codes = np.zeros(len(points), np.int64)
    for bit in range(10):
        codes += ((cells >> bit & 1) << (3 * bit + np.arange(3))).sum(1)
    return codes.argsort(kind="stable")
