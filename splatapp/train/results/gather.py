"""Gathers a copy of the model, of bounded size, on rank 0."""

import torch

from splatapp.config.options import Config
from splatapp.core.gaussians import from_params
from splatapp.core.model import Model
from splatapp.core.params import params_width
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import vector_device
from splatapp.parallel.transfer import send_rows
from splatapp.runs.load import with_views
from splatapp.train.corrections.looks import views_with_looks
from splatapp.train.densify.selection import most_visible
from splatapp.train.scene import Scene
from splatapp.train.state import TrainState


def gather_model(
    state: TrainState, group: Group, scene: Scene, config: Config, most: int, sh_degree: int
) -> Model | None:
    """The `most` visible Gaussians on rank 0, and None on the other ranks. It is a collective."""
    shard, source = state.shard, scene.coordinates
    rows = torch.arange(len(shard), device=shard.ids.device)
    if state.counters.gaussians > most:
        rows = rows[most_visible(shard, most, group, config.slice_bytes)]
    counts = group.all_gather_counts([len(rows)] + [0] * (group.size - 1))
    params, view_degrees = (
        send_rows(group, column, rows, counts, config.slice_bytes, vector_device(group))
        for column in (shard.params[:, : params_width(sh_degree)], shard.view_degrees)
    )
    if group.rank > 0:
        return None
    target = source.for_files()
    x, y, z = target.centre
    finite = params.sum(1).isfinite()
    if not finite.all():
        params, view_degrees = params[finite], view_degrees[finite]
    gaussians = from_params(target.params(params, source).cpu())
    model = Model(gaussians=gaussians, origin=(x, y, z), antialiased=config.antialiased, degrees=view_degrees.cpu())
    return with_views(model, views_with_looks(state.corrections, scene))
