"""This rank's first shard: the capture's points or those of `--init`, and points from stereo where it has none."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splatapp.capture.images.cache import PhotoCache
from splatapp.capture.point_cloud import Cloud
from splatapp.config.resolved import ResolvedConfig
from splatapp.core.errors import InputError
from splatapp.core.gaussians import round_gaussians, to_params
from splatapp.core.model import Model, selected
from splatapp.core.params import MEANS, params_width
from splatapp.core.progress import Warn
from splatapp.core.tensors.indices import index_dtype
from splatapp.core.tensors.rng import shuffled
from splatapp.formats.packing import morton_order
from splatapp.parallel.balance import deal_by_load
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import chunked_all_reduce
from splatapp.simd.threads import thread_count
from splatapp.train.densify.rebalance import loads
from splatapp.train.init.frame import refuse_other_frame
from splatapp.train.init.frusta import count_frusta
from splatapp.train.init.fusion import colors_seen, fuse, outside_silhouettes
from splatapp.train.init.given import cleaned, params_from, read_init
from splatapp.train.init.stereo import FAR, depth_maps
from splatapp.train.scene import Scene
from splatapp.train.shard import Shard
from splatapp.train.sky.seeds import SkySeeds

_MOST_FROM_CAPTURE = 0.6  # of the budget, which leaves room to grow
_SAMPLED_POINTS = 10_000
_FEWEST_CONSIDERED, _CONSIDERED_BUDGETS = 500_000, 2  # of a huge cloud: each point is tested against every camera
_LONE_SCALE = 0.1  # for a seed with no neighbour
_SAME_FRAME = "It must be in the same coordinates as the capture's cameras."


def initial_shard(
    scene: Scene, photos: PhotoCache, config: ResolvedConfig, group: Group, warn: Warn, sky: SkySeeds | None = None
) -> tuple[Shard, int]:
    """This rank's seeds, and the count on all ranks. Every rank derives the same points, and the sky's come first."""
    given = read_init(config.init, warn) if config.init else None
    if given and config.init and config.capture_rules > 1:
        refuse_other_frame(config.init, given, scene.capture)
    of_sky = torch.zeros(0, params_width(config.sh_degree))
    if sky:  # a given model has its own clouds
        of_sky = sky.backdrop if isinstance(given, Model) else torch.cat([sky.backdrop, sky.inner])
        config = config.model_copy(update={"max_gaussians": config.max_gaussians - len(of_sky)})
    if isinstance(given, Model):
        params = _given_params(given, scene, config, warn, farthest=sky.backdrop_from if sky else math.inf)
        points = params[:, MEANS].double().numpy()
    else:
        points, colors = _seed_points(given, scene, photos, config, group, warn)
        points, colors = sky.make_room(points, colors) if sky else (points, colors)
    everything = np.concatenate([of_sky[:, MEANS].numpy(), points])
    view_degrees = torch.from_numpy(_frustum_counts(scene, config, everything, group))
    if given and not view_degrees[len(of_sky) :].any():
        raise InputError(f"{config.init}: no photo faces any of its Gaussians.\n{_SAME_FRAME}")
    ids = (deal_by_load(loads(view_degrees, len(scene.train_views)), group.size) == group.rank).nonzero()[:, 0]
    rows = ids[ids >= len(of_sky)] - len(of_sky)
    own = params[rows] if isinstance(given, Model) else _isotropic_params(points, colors, rows.numpy(), scene, config)
    own = torch.cat([of_sky[ids[ids < len(of_sky)]], own]) if sky else own
    return Shard.fresh(own.to(group.device), ids.to(index_dtype(len(everything))), view_degrees[ids]), len(everything)


def _given_params(model: Model, scene: Scene, config: ResolvedConfig, warn: Warn, farthest: float) -> Tensor:  # [N, P]
    """Without what is beyond `farthest`, where an earlier run's backdrop would be."""
    if farthest < math.inf:
        points = scene.coordinates.points(model.gaussians.means.double().numpy() + model.origin)
        if (near := np.linalg.norm(points, axis=1) < farthest).any():
            model = selected(model, torch.from_numpy(near))
    params = params_from(model, scene.coordinates, config.sh_degree, config.max_gaussians, config.seed)
    if len(params) < len(model.gaussians):
        warn(
            f"{config.init}: {len(params):,} of its {len(model.gaussians):,} Gaussians are used. "
            "Raise --max-gaussians to keep them all."
        )
    return params[torch.from_numpy(morton_order(params[:, MEANS].numpy()))]


def _isotropic_params(
    points: np.ndarray, colors: np.ndarray, own: np.ndarray, scene: Scene, config: ResolvedConfig
) -> Tensor:
    """The params [len(own), P] of isotropic Gaussians at the points `own`, each as large as the gaps around it."""
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)  # it is built on one thread, and used only once
    distances = tree.query(points[own], k=[2, 3, 4], workers=thread_count())[0]
    spacing = np.sqrt((np.where(np.isfinite(distances), distances, _LONE_SCALE) ** 2).mean(1))
    scales = np.minimum(config.seed_scale * spacing, config.largest_seed * scene.camera_distances(points[own]))
    seeds = round_gaussians(
        points[own], scales.clip(min=1e-6), colors[own] / 255, config.seed_opacity, config.sh_degree
    )
    return to_params(seeds)


def _seed_points(
    given: Cloud | None, scene: Scene, photos: PhotoCache, config: ResolvedConfig, group: Group, warn: Warn
) -> tuple[np.ndarray, np.ndarray]:  # [N, 3] each
    capture = scene.capture
    stereo_count = math.ceil(config.stereo_seeds * config.max_gaussians)
    room = min(math.ceil(config.max_gaussians * _MOST_FROM_CAPTURE), config.max_gaussians - stereo_count)
    cloud = _seen(given or Cloud(capture.points, capture.colors), scene, config, group)
    if given:
        if len(cloud.points) == 0:
            raise InputError(f"{config.init}: no photo faces any of its {len(given.points):,} points.\n{_SAME_FRAME}")
        cloud = cleaned(cloud, max(room, 1))
    elif len(cloud.points) == 0:
        count = len(capture.points)
        cause = f"no photo faces any of its {count:,} points" if count else "the model has no points"
        if stereo_count == 0:
            raise InputError(f"{capture.root}: {cause}. Check the poses, or set stereo_seeds above 0.")
        warn(f"{capture.root}: {cause}, so all seeds come from stereo between the photos.")
    sample = cloud.points[:: max(1, len(cloud.points) // _SAMPLED_POINTS)]
    cloud = cloud.take(np.sort(shuffled(config.seed, 0, np.arange(len(cloud.points)))[:room]))
    points, colors = cloud.points, cloud.colors_or_grey
    if stereo_count:
        if len(sample) == 0:
            sample = _rough_points(scene, photos, config, group)
        maps = depth_maps(scene, photos, sample, group, config.slice_bytes)
        colors = colors_seen(points, maps) if cloud.colors is None else colors
        found, found_colors = fuse(maps, sample, stereo_count, config.seed)
        points, colors = np.concatenate([points, found]), np.concatenate([colors, found_colors])
        inside = ~outside_silhouettes(points, maps)
        points, colors = points[inside], colors[inside]
    if len(points) == 0:
        raise InputError(f"{capture.root}: stereo found nothing that the photos agree on. Check the poses and masks.")
    order = morton_order(points)
    return points[order], colors[order]


def _seen(cloud: Cloud, scene: Scene, config: ResolvedConfig, group: Group) -> Cloud:
    """The points that some training photo faces, in training coordinates."""
    most = max(_FEWEST_CONSIDERED, _CONSIDERED_BUDGETS * config.max_gaussians)
    if len(cloud.points) > most:
        cloud = cloud.take(np.sort(shuffled(config.seed, 0, np.arange(len(cloud.points)), stream=3)[:most]))
    cloud = Cloud(scene.coordinates.points(cloud.points), cloud.colors)
    return cloud.take(_frustum_counts(scene, config, cloud.points, group) > 0)


def _rough_points(scene: Scene, photos: PhotoCache, config: ResolvedConfig, group: Group) -> np.ndarray:  # [K, 3]
    """Points from stereo over a guessed range of depths. They tell the real stereo where to search."""
    nothing = np.zeros((0, 3))
    maps = depth_maps(scene, photos, nothing, group, config.slice_bytes)
    points = fuse(maps, nothing, _SAMPLED_POINTS, config.seed)[0]
    return points[(scene.camera_distances(points) < FAR / 2) & ~outside_silhouettes(points, maps)]


def _frustum_counts(scene: Scene, config: ResolvedConfig, points: np.ndarray, group: Group) -> np.ndarray:  # [N]
    """How many training views hold each point. Each rank counts for a share of the views."""
    view_degrees = count_frusta([scene.cameras[view] for view in scene.train_views[group.rank :: group.size]], points)
    return chunked_all_reduce(group, torch.from_numpy(view_degrees), "sum", config.slice_bytes).numpy()
