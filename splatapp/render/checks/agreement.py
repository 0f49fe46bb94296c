"""An engine against the reference, on a tiny scene."""

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render.checks.trial import relative_error, trial_scene
from splatapp.render.engine import AdamStep, Engine, Frame, LossWeights
from splatapp.render.reference.engine import ReferenceEngine, borderline_pixels

TOLERANCE = 2e-3


def reference_errors(engine: Engine) -> dict[str, float]:
    """The relative L2 error of each stage's result."""
    reference, (params, (camera, *_)) = ReferenceEngine(), trial_scene()
    exact = reference.project(params.double(), [camera], 3)
    counted = ~borderline_pixels(exact.splats2d.values, exact.index.ids, camera, 1e-4)
    found, wanted = (_results(each, params, camera, counted) for each in (engine, reference))
    return {stage: relative_error(found[stage], wanted[stage]) for stage in wanted}


def _results(engine: Engine, params: Tensor, camera: Camera, counted: Tensor) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(engine.device, engine.dtype)

    params, counted = params.to(engine.device, engine.dtype, copy=True), counted.to(engine.device)
    projection = engine.project(params, [camera], 3)
    frame, saved = engine.rasterise(projection.splats2d.values, projection.index.ids, camera, (0.2, 0.4, 0.6))
    image = frame.color * counted
    grad_splats2d = engine.rasterise_backward(saved, Frame((noise(*image.shape) - 0.5) * counted))
    grad_gaussian = projection.index.scatter(engine.project_backward(projection, grad_splats2d))
    photo = torch.randint(256, (3, 7, 13), dtype=torch.uint8, generator=generator)
    loss, grad_color = engine.loss(noise(*photo.shape), photo, LossWeights(0.3, 1.0, 0.7))

    index = torch.arange(0, len(params), 2, dtype=torch.int32, device=engine.device)
    step = AdamStep(torch.ones(params.shape[1]), 0.9, 0.999, 1e-15)
    engine.adam(params, noise(len(params), 2, params.shape[1]), index, noise(len(index), params.shape[1]), step)
    return {"image": image, "gradients": grad_gaussian, "loss": loss, "loss gradient": grad_color, "Adam": params}
