"""The picture of the scene from above that the report's map is drawn over."""

import numpy as np
import torch

from splatapp.core.camera import Camera
from splatapp.core.errors import InputError
from splatapp.core.model import Model, concatenated
from splatapp.core.progress import Warn
from splatapp.experiments.pages import jpeg_data_url
from splatapp.experiments.report.coverage import HEIGHT, WIDTH, MapFrame
from splatapp.experiments.scoring.pictures import as_image
from splatapp.export.edits import most_visible, with_sh_degree
from splatapp.formats.snapshots import list_snapshots, read_snapshot
from splatapp.render.choose import choose_engine
from splatapp.render.renderer import Renderer
from splatapp.runs.finished import FinishedRun
from splatapp.runs.load import checkpoint_chunks

_SHARPNESS, _MOST_GAUSSIANS = 1.5, 500_000
_DISTANCE = 50  # in widths of the map, from where perspective moves nothing by more than a pixel or two
_WIDEST = 0.03  # of the map: larger Gaussians are haze and backdrop
_PAPER = (0.86, 0.87, 0.89)


def top_view(run: FinishedRun, frame: MapFrame, warn: Warn) -> str | None:
    """A data URL, or None if the model cannot be read."""
    try:
        model = _small_copy(run)
    except InputError:
        return None
    up, side = np.cross(frame.axes[1], frame.axes[0]), WIDTH / frame.zoom
    rotation, distance = np.vstack([frame.axes, -up]), _DISTANCE * side
    position = frame.middle @ frame.axes + (frame.ceiling + distance) * up
    focal, viewmat = frame.zoom * distance, np.column_stack([rotation, -rotation @ position])
    camera = Camera(viewmat=viewmat, fx=focal, fy=focal, cx=WIDTH / 2, cy=HEIGHT / 2, width=WIDTH, height=HEIGHT)
    g = model.gaussians
    shown = torch.from_numpy(g.means.numpy() @ up < frame.ceiling) & (g.log_scales.amax(1).exp() < _WIDEST * side)
    renderer = Renderer(model, choose_engine("cpu" if run.metrics.device == "cpu" else "auto", warn))
    picture = renderer.draw(camera.resized(round(_SHARPNESS * WIDTH), round(_SHARPNESS * HEIGHT)), _PAPER, shown=shown)
    return jpeg_data_url(as_image(picture.color.clamp(0, 1)), 2 * WIDTH, 85)


def _small_copy(run: FinishedRun) -> Model:
    if last := list_snapshots(run.folder.snapshots).get(run.metrics.steps):
        return read_snapshot(last)
    if (checkpoint := run.folder.newest_checkpoint(lambda _: None)) is None:
        raise InputError(f"{run.folder.path}: there is no checkpoint.")
    share = _MOST_GAUSSIANS / run.metrics.gaussians
    chunks = (with_sh_degree(chunk, 0) for chunk in checkpoint_chunks(checkpoint))
    return concatenated([most_visible(chunk, 1 + int(share * len(chunk.gaussians))) for chunk in chunks])
