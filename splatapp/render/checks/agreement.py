"""An engine against the reference, on a tiny scene."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.core.densify_stats import STATS_WIDTH
from splatapp.core.tensors.jagged import Jagged
from splatapp.render.bounded import BoundedEngine
from splatapp.render.checks.trial import crowded_scene, relative_error, trial_scene
from splatapp.render.engine import RGBA, AdamStep, Channel, Engine, Frame, LossWeights, StatsStep
from splatapp.render.reference.engine import ReferenceEngine, borderline_pixels
from splatapp.render.surfaces import centre_depth

TOLERANCE = 2e-3
_BACKGROUND, _PAIR_CAPACITY = (0.2, 0.4, 0.6), 2000


class _View(NamedTuple):
    camera: Camera
    counted: Tensor  # [H, W] bool: the pixels where rounding cannot flip a decision


def reference_errors(engine: Engine) -> dict[str, float]:
    """The relative L2 error of each stage's result."""
    (params, cameras), (crowd, camera) = trial_scene(), crowded_scene()
    views, crowded = [_view(params, each) for each in cameras], _view(crowd, camera)

    def results(of: Engine) -> dict[str, Tensor]:
        in_a_crowd = {f"{stage} in a crowd": result for stage, result in _drawn(of, crowd, crowded).items()}
        drawn = _drawn(of, params, views[0]) | _surfaces(of, params, views[0])
        return drawn | in_a_crowd | _stepped(of, params, views) | _loss(of)

    found, wanted = results(engine), results(ReferenceEngine())
    return {stage: relative_error(found[stage], wanted[stage]) for stage in wanted}


def _view(params: Tensor, camera: Camera) -> _View:
    exact = ReferenceEngine().project(params.double(), [camera], 3)
    return _View(camera, ~borderline_pixels(exact.splats2d.values, exact.index.ids, camera, 1e-4))


def _noise(engine: Engine, *shape: int) -> Tensor:
    """From 0 to 1, and the same for the same shape."""
    values = torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float32)
    return values.to(engine.device, engine.dtype)


def _drawn(engine: Engine, params: Tensor, view: _View) -> dict[str, Tensor]:
    """Every channel of one view, as `render_view` draws it. The ids are not in the order of the rows."""
    params, counted = params.to(engine.device, engine.dtype), view.counted.to(engine.device)
    projection = engine.project(params, [view.camera], 3)
    splats2d, ids, index = projection.splats2d.values, len(params) - projection.index.ids, projection.index
    frame, saved = engine.rasterise(splats2d, ids, view.camera, _BACKGROUND, channels=RGBA | Channel.DEPTH)
    upstream = (_noise(engine, 5, *counted.shape) - 0.5) * counted
    grad_splats2d = engine.rasterise_backward(saved, Frame(upstream[:3], upstream[3], upstream[4]))
    return {name: plane * counted for name, plane in frame.planes().items()} | {
        "gradients": index.scatter(engine.project_backward(projection, grad_splats2d)),
        "blend weights": index.scatter(engine.blend_weights(splats2d, ids, view.camera)[:, None]),
    }


def _surfaces(engine: Engine, params: Tensor, view: _View) -> dict[str, Tensor]:
    params, counted = params.to(engine.device, engine.dtype), view.counted.to(engine.device)
    projection = engine.with_planes(engine.project(params, [view.camera], 3))
    splats2d, index = projection.splats2d.values, projection.index
    frame, saved = engine.rasterise(splats2d, index.ids, view.camera, _BACKGROUND, channels=RGBA | Channel.SURFACE)
    upstream = (_noise(engine, 10, *counted.shape) - 0.5) * counted
    grad_splats2d = engine.rasterise_backward(saved, Frame(upstream[:3], upstream[3], upstream[4], upstream[5:]))
    assert frame.surface is not None
    return {
        "surface": frame.surface * counted,
        "surface gradients": index.scatter(engine.project_backward(projection, grad_splats2d)),
        "median depth": centre_depth(engine, splats2d, index.ids, view.camera) * counted,
    }


def _stepped(engine: Engine, params: Tensor, views: Sequence[_View]) -> dict[str, Tensor]:
    """A batch, as training takes it: within a capacity, if the engine can."""
    params, cameras = params.to(engine.device, engine.dtype, copy=True), [view.camera for view in views]
    if isinstance(engine, BoundedEngine):
        projection = engine.project_within(params, engine.upload(engine.pack_cameras(cameras, False)), 3, len(params))
    else:
        projection = engine.project(params, cameras, 3)
    index, stats, grad_views = projection.index, params.new_zeros(len(params), STATS_WIDTH), []
    segments = zip(views, projection.splats2d, Jagged(index.ids, projection.splats2d.offsets), strict=True)
    for item, ((camera, counted), splats2d, ids) in enumerate(segments):
        size, count = (camera.width, camera.height), None if projection.counts is None else projection.counts[item]
        if isinstance(engine, BoundedEngine):
            saved = engine.rasterise_within(splats2d, ids, size, engine.upload(_BACKGROUND), RGBA, _PAIR_CAPACITY)[1]
        else:
            saved = engine.rasterise(splats2d, ids, camera, _BACKGROUND)[1]
        upstream = (_noise(engine, *counted.shape, 3) - 0.5).permute(2, 0, 1) * counted.to(engine.device)
        grad_views.append(engine.rasterise_backward(saved, Frame(upstream)))
        engine.accumulate_stats(stats, ids, grad_views[-1], StatsStep(size, 4, item > 0, count=count))
    grad_rows = engine.project_backward(projection, torch.cat(grad_views), 0.5)

    before, moments, gates = params.clone(), _noise(engine, len(params), 2, params.shape[1]), (True, False)
    paces = (_noise(engine, len(params)) - 0.2).clamp(min=0).index_select(0, index.distinct)
    for gate in torch.tensor(gates, device=engine.device):
        step = AdamStep(torch.ones(params.shape[1]), 0.8, 0.9, 0.1, gate, index.distinct_count, paces, own_axes=True)
        engine.adam(params, moments, index.distinct, index.sum(grad_rows), step)
    columns = {f"densify stats, column {column}": values for column, values in enumerate(stats.T)}
    return {"batch gradients": index.scatter(grad_rows), "Adam": params - before, "moments": moments, **columns}


def _loss(engine: Engine) -> dict[str, Tensor]:
    """The image is taller than the band of lines that one program of a GPU takes."""
    color = _noise(engine, 3, 33, 5)
    photo = (_noise(engine, 3, 5, 33).mT * 255).float().byte().contiguous()
    loss, grad_color = engine.loss(color, photo, LossWeights(0.3, 1.0, 0.7))
    return {"loss": loss, "loss gradient": grad_color}
