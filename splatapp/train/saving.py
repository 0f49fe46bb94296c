"""Checkpoints and results, streamed through rank 0 so that no rank holds the model and no disk is shared."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from splatapp.core.framing import up_from_cameras
from splatapp.core.gaussians import from_params
from splatapp.core.indices import index_dtype
from splatapp.core.params import params_width
from splatapp.core.version import __version__
from splatapp.formats.ply.standard import write_ply
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import global_positions
from splatapp.parallel.transfer import move_rows, stream_to_first
from splatapp.runs.checkpoint import Checkpoint, write_checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.manifest import Manifest, Phase, ViewRecord
from splatapp.system.memory import peak_memory_bytes
from splatapp.train.events import Listener, Saved
from splatapp.train.plan import Plan
from splatapp.train.rebalance import unite_state
from splatapp.train.shard import Shard
from splatapp.train.state import Counters, Training

PART_ROWS = 1 << 15
Parts = Iterator[dict[str, Tensor]]


def save_checkpoint(training: Training, folder: RunFolder, listen: Listener, requested: bool = False) -> str | None:
    """Returns why it failed, on every rank, if it did."""
    counters, scene = training.counters, training.scene
    update_peak_memory(training)
    unite_state(training)
    state = {
        "splatapp_version": __version__,
        "capture_fingerprint": scene.capture.fingerprint,
        "config": training.config.model_dump(mode="json"),
        "coordinates": asdict(scene.coordinates),
        "counters": counters.model_copy(update={"seconds": training.seconds}),
        "phase": Phase.SURVEYED if counters.view_overlap else Phase.TRAINING,
        "corrections": training.corrections.state(),
        "strategy_state": training.shard.state_shapes(),
        "views": described_views(training),
    }

    def write(parts: Parts) -> None:
        saved = write_checkpoint(folder.checkpoints, Manifest(**state), parts)
        folder.trim_checkpoints(saved, training.config.keep_checkpoints)
        listen(Saved(saved, requested))

    return _write_on_first(training, training.shard.columns, write)


def save_results(training: Training, folder: RunFolder, metrics: Mapping[str, Any]) -> str | None:
    """Returns why it failed, on every rank, if it did."""
    source = training.scene.coordinates
    target = source.for_files()

    def write(parts: Parts) -> None:
        moved = (from_params(target.params(part["params"], source)) for part in parts)
        count, config = training.counters.gaussians, training.config
        up = up_from_cameras(training.plan.cameras)
        write_ply(folder.splats, moved, count, config.sh_degree, target.centre, config.antialiased, up)
        folder.write_metrics(metrics)

    return _write_on_first(training, {"params": training.shard.params}, write)


def restore_shard(checkpoint: Checkpoint | None, state: Mapping[str, Any], plan: Plan, group: Group) -> Shard:
    """Rank 0, which alone has the `checkpoint`, deals each part out as cards."""
    counters = Counters(**state["counters"])
    no_ids = torch.zeros(0, dtype=index_dtype(counters.next_id))
    empty = Shard.fresh(torch.zeros(0, params_width(plan.config.sh_degree)), no_ids, no_ids).columns
    empty |= {name: torch.zeros(0, *shape) for name, shape in state.get("strategy_state", {}).items()}
    count = len(range(group.rank, counters.gaussians, group.size))
    columns = {name: x.new_empty(count, *x.shape[1:], device=group.device) for name, x in empty.items()}
    parts, dealt, filled = checkpoint.read_parts() if checkpoint else None, 0, 0
    for _ in range(group.broadcast(lambda: checkpoint.part_count if checkpoint else 0)):
        part = next(parts) if parts else dict(empty)
        part["ids"], rows = part["ids"].to(no_ids.dtype), len(part["ids"])
        move_rows(group, part, torch.arange(dealt, dealt + rows) % group.size, plan.config.slice_bytes)
        for name, values in part.items():
            columns[name][filled : filled + len(values)] = values
        dealt, filled = dealt + rows, filled + len(part["ids"])
    return Shard(columns)


def update_peak_memory(training: Training) -> None:
    highest = int(training.group.all_gather_counts([peak_memory_bytes()]).max())
    training.counters.peak_memory_bytes = max(training.counters.peak_memory_bytes, highest)


def _write_on_first(training: Training, columns: dict[str, Tensor], write: Callable[[Parts], None]) -> str | None:
    group, slice_bytes = training.group, training.config.slice_bytes
    positions, total = global_positions(group, training.shard.ids, slice_bytes)
    parts, failure = stream_to_first(group, columns, positions, total, PART_ROWS, slice_bytes), None
    if group.rank == 0:
        try:
            write(parts)
        except OSError as error:
            failure = error.strerror or str(error)
    if group.size > 1:
        for _ in parts:  # the other ranks are sending, whatever became of the disk
            pass
    return group.broadcast(lambda: failure)


def described_views(training: Training) -> list[dict[str, Any]]:
    """Enough to look through a run's cameras without its capture."""
    held_out = set(training.plan.test_views)
    return [
        ViewRecord.of(view.name, camera, number in held_out)
        for number, (view, camera) in enumerate(zip(training.scene.capture.views, training.plan.cameras, strict=True))
    ]
