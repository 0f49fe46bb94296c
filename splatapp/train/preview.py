"""Gathers a bounded copy of the model on rank 0, for eyes only. Taking one changes nothing in training."""

import torch
from torch import Tensor

from splatapp.core.densify_stats import EPOCH_VISIBILITY
from splatapp.core.gaussians import from_params
from splatapp.core.model import Model
from splatapp.core.params import params_width
from splatapp.parallel.transfer import send_rows
from splatapp.runs.load import with_views
from splatapp.train.densify.population import Population
from splatapp.train.saving import described_views
from splatapp.train.state import Training


def gather_model(training: Training, most: int, sh_degree: int) -> Model | None:
    """The `most` visible Gaussians on rank 0, and None on the others. It is a collective."""
    group, shard, source = training.group, training.shard, training.scene.coordinates
    rows = torch.arange(len(shard))
    if training.counters.gaussians > most:
        rows = rows[most_visible(training, most).cpu()]
    counts = group.all_gather_counts([len(rows)] + [0] * (group.size - 1))
    params, degrees = (
        send_rows(group, column, rows, counts, training.config.slice_bytes, torch.device("cpu"))
        for column in (shard.params[:, : params_width(sh_degree)], shard.degrees)
    )
    if group.rank > 0:
        return None
    target = source.for_files()
    x, y, z = target.centre
    finite = params.sum(1).isfinite()
    if not finite.all():
        params, degrees = params[finite], degrees[finite]
    gaussians = from_params(target.params(params, source))
    model = Model(gaussians=gaussians, origin=(x, y, z), antialiased=training.config.antialiased, degrees=degrees)
    return with_views(model, described_views(training))


def most_visible(training: Training, count: int) -> Tensor:  # [n] bool
    """Over all ranks. Opacity decides among those that no view has measured yet."""
    shard, population = training.shard, Population(training)
    scores = shard.visibilities.maximum(shard.tally[:, EPOCH_VISIBILITY]) + 1e-3 * population.opacities()
    return population.highest(scores, count)
