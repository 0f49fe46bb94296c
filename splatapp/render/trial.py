"""One tiny step through every stage of an engine, so that compiling and failing happen before training."""

import numpy as np
import torch

from splatapp.core.camera import Camera
from splatapp.core.table import MEAN, QUAT, table_width
from splatapp.core.tally import TALLY_WIDTH
from splatapp.render.engine import AdamStep, Engine, Frame, LossWeights


def trial_step(engine: Engine) -> None:
    camera = Camera(viewmat=np.eye(4), fx=8.0, fy=8.0, cx=4.0, cy=4.0, width=8, height=8)
    table = torch.zeros(1, table_width(0), dtype=engine.dtype, device=engine.device)
    table[:, MEAN + 2] = table[:, QUAT] = 1.0
    projection = engine.project(table, [camera], 0)
    frame, saved = engine.blend(projection.rows.values, projection.index.ids, camera)
    _, by_color = engine.loss(frame.color, torch.zeros(3, 8, 8, dtype=torch.uint8), LossWeights(1.0, 1.0, 1.0))
    by_row = engine.blend_backward(saved, Frame(by_color))
    engine.tally(table.new_zeros(1, TALLY_WIDTH), projection.index.ids, by_row, camera, 1, False)
    gradients = engine.project_backward(projection, by_row)
    step = AdamStep(torch.ones(table.shape[1]), 0.9, 0.999, 1e-15)
    engine.adam(table, table.new_zeros(1, 2, table.shape[1]), projection.index.distinct, gradients, step)
    table.cpu()  # a GPU reports its errors once something waits for it
