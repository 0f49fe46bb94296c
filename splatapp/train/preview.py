"""Gathers a bounded copy of the model on rank 0, for eyes only. Taking one changes nothing in training."""

import torch
from torch import Tensor

from splatapp.core.gaussians import from_table
from splatapp.core.model import Model
from splatapp.core.table import table_width
from splatapp.core.tally import PASS_VISIBILITY
from splatapp.parallel.transfer import send_rows
from splatapp.train.density.population import Population
from splatapp.train.saving import described_views
from splatapp.train.state import Training
from splatapp.train.stored import placed


def gather_model(training: Training, most: int, sh_degree: int) -> Model | None:
    """The `most` visible Gaussians on rank 0, and None on the others. It is a collective."""
    group, shard, source = training.group, training.shard, training.scene.coordinates
    rows = torch.arange(len(shard))
    if training.counters.gaussians > most:
        rows = rows[most_visible(training, most).cpu()]
    counts = group.all_counts([len(rows)] + [0] * (group.size - 1))
    table, degrees = (
        send_rows(group, column, rows, counts, training.config.slice_bytes, torch.device("cpu"))
        for column in (shard.table[:, : table_width(sh_degree)], shard.degrees)
    )
    if group.rank > 0:
        return None
    target = source.for_files()
    x, y, z = target.centre
    finite = table.sum(1).isfinite()
    if not finite.all():
        table, degrees = table[finite], degrees[finite]
    gaussians = from_table(target.table(table, source))
    model = Model(gaussians=gaussians, origin=(x, y, z), antialiased=training.config.antialiased, degrees=degrees)
    return placed(model, described_views(training))


def most_visible(training: Training, count: int) -> Tensor:  # [n] bool
    """Over all ranks. Opacity decides among those that no view has measured yet."""
    shard, population = training.shard, Population(training)
    scores = shard.visibilities.maximum(shard.tally[:, PASS_VISIBILITY]) + 1e-3 * population.opacities()
    return population.highest(scores, count)
