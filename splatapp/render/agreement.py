"""An engine against the reference, on a tiny scene."""

import torch
from torch import Tensor

from splatapp.core.camera import Camera
from splatapp.render.engine import AdamStep, Engine, Frame, LossWeights
from splatapp.render.reference import ReferenceEngine, borderline_pixels
from splatapp.render.trial import relative_error, trial_scene

TOLERANCE = 2e-3


def reference_errors(engine: Engine) -> dict[str, float]:
    """The relative L2 error of each stage's result."""
    reference, (table, (camera, *_)) = ReferenceEngine(), trial_scene()
    exact = reference.project(table.double(), [camera], 3)
    counted = ~borderline_pixels(exact.rows.values, exact.index.ids, camera, 1e-4)
    found, wanted = (_results(each, table, camera, counted) for each in (engine, reference))
    return {stage: relative_error(found[stage], wanted[stage]) for stage in wanted}


def _results(engine: Engine, table: Tensor, camera: Camera, counted: Tensor) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(engine.device, engine.dtype)

    table, counted = table.to(engine.device, engine.dtype, copy=True), counted.to(engine.device)
    projection = engine.project(table, [camera], 3)
    frame, saved = engine.blend(projection.rows.values, projection.index.ids, camera, (0.2, 0.4, 0.6))
    image = frame.color * counted
    by_row = engine.blend_backward(saved, Frame((noise(*image.shape) - 0.5) * counted))
    by_gaussian = projection.index.scatter(engine.project_backward(projection, by_row))
    photo = torch.randint(256, (3, 7, 13), dtype=torch.uint8, generator=generator)
    loss, by_color = engine.loss(noise(*photo.shape), photo, LossWeights(0.3, 1.0, 0.7))

    index = torch.arange(0, len(table), 2, dtype=torch.int32, device=engine.device)
    step = AdamStep(torch.ones(table.shape[1]), 0.9, 0.999, 1e-15)
    engine.adam(table, noise(len(table), 2, table.shape[1]), index, noise(len(index), table.shape[1]), step)
    return {"image": image, "gradients": by_gaussian, "loss": loss, "loss gradient": by_color, "Adam": table}
