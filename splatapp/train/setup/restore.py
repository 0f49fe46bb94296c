"""Reads a checkpoint into the state of any number of ranks."""

import torch

from splatapp.config.options import Config
from splatapp.core.params import params_width
from splatapp.core.tensors.indices import index_dtype
from splatapp.parallel.group import Group
from splatapp.parallel.transfer import move_rows
from splatapp.runs.checkpoint import Checkpoint
from splatapp.runs.manifest import Manifest
from splatapp.train.corrections.learnt import Corrections
from splatapp.train.shard import Shard
from splatapp.train.state import TrainState


def restore_state(
    manifest: Manifest, checkpoint: Checkpoint | None, corrections: Corrections, group: Group, config: Config
) -> TrainState:
    """Only rank 0 has the `checkpoint`. It is a collective."""
    if manifest.corrections:
        corrections.restore(manifest.corrections)
    counters = manifest.counters.model_copy(update={"most_that_fit": None})  # there may be more memory now
    return TrainState(_restore_shard(manifest, checkpoint, group, config), counters, corrections, manifest.phase)


def _restore_shard(manifest: Manifest, checkpoint: Checkpoint | None, group: Group, config: Config) -> Shard:
    """Rank 0 reads one part at a time, and deals its Gaussians to the ranks in turn."""
    no_ids = torch.zeros(0, dtype=index_dtype(manifest.counters.next_id))
    empty = Shard.fresh(torch.zeros(0, params_width(config.sh_degree)), no_ids, no_ids).columns
    empty |= {name: torch.zeros(0, *shape) for name, shape in manifest.strategy_state.items()}
    count = len(range(group.rank, manifest.counters.gaussians, group.size))
    columns = {name: x.new_empty(count, *x.shape[1:], device=group.device) for name, x in empty.items()}
    parts, dealt, filled = checkpoint.read_parts() if checkpoint else None, 0, 0
    for _ in range(group.broadcast(lambda: checkpoint.part_count if checkpoint else 0)):
        part = next(parts) if parts else dict(empty)
        part["ids"], rows = part["ids"].to(no_ids.dtype), len(part["ids"])
        move_rows(group, part, torch.arange(dealt, dealt + rows) % group.size, config.slice_bytes)
        for name, values in part.items():
            columns[name][filled : filled + len(values)] = values
        dealt, filled = dealt + rows, filled + len(part["ids"])
    return Shard(columns)
