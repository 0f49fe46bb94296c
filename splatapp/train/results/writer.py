"""Writes checkpoints and results. They go through rank 0 in parts, so it need not hold the model or share its disk."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from splatapp.config.options import Config
from splatapp.core.faces import cameras_as_held
from splatapp.core.framing import up_from_cameras
from splatapp.core.gaussians import from_params
from splatapp.core.version import __version__
from splatapp.formats.ply.standard import write_ply
from splatapp.parallel.group import Group
from splatapp.parallel.reduce import global_positions
from splatapp.parallel.transfer import stream_to_first
from splatapp.runs.checkpoint import Columns, write_checkpoint
from splatapp.runs.folder import RunFolder
from splatapp.runs.manifest import Counters, Manifest
from splatapp.runs.metrics import Metrics
from splatapp.simd.threads import thread_count
from splatapp.system.memory import peak_memory_bytes
from splatapp.train.corrections.looks import views_with_looks
from splatapp.train.densify.rebalance import share_state_columns
from splatapp.train.events import Listener, Saved
from splatapp.train.results.background import BackgroundWriter, Written, has_room_for_copy
from splatapp.train.results.stages import StageClock
from splatapp.train.scene import Scene
from splatapp.train.state import TrainState

PART_ROWS = 1 << 15
_WRITING_THREADS = 4
T = TypeVar("T")


@dataclass
class RunWriter:
    """Its methods are collectives unless they say not. A string that one returns is why the disk refused."""

    folder: RunFolder
    group: Group
    scene: Scene
    config: Config
    stages: StageClock
    listen: Listener
    background: BackgroundWriter = field(default_factory=BackgroundWriter)
    _requested: bool = False  # whether the user asked for the checkpoint that is being written

    def begin_checkpoint(self, state: TrainState, *, requested: bool = False, may_copy: bool = True) -> None:
        """Training may go on when it returns. If the host had room for a copy of the model, so does the writing."""
        self.collect_checkpoint(wait=True)
        shard, counters = state.shard, state.counters
        update_peak_memory(counters, self.group)
        share_state_columns(shard, self.group)
        counters.seconds, counters.stage_seconds = self.stages.read()
        manifest, self._requested = self._manifest(state), requested
        # One thread cannot keep a fast disk busy. Training on a GPU leaves cores free for more.
        threads = min(_WRITING_THREADS, thread_count()) if self.group.device.type == "cuda" else 1

        def write(parts: Iterable[Columns]) -> Path:
            saved = write_checkpoint(self.folder.checkpoints, manifest, parts, threads)
            self.folder.trim_checkpoints(saved, self.config.keep_checkpoints)
            return saved

        row_bytes = sum(x.element_size() * math.prod(x.shape[1:]) for x in shard.columns.values())
        copy = may_copy and has_room_for_copy(row_bytes * counters.gaussians, self.group.device)
        self._on_first(shard.ids, shard.columns, partial(self.background.add_checkpoint, write, copy=copy))

    def collect_checkpoint(self, *, wait: bool) -> Written | None:
        """On rank 0, what became of the checkpoint last begun, once it is known. This is not a collective."""
        written = self.background.collect(wait=wait)
        if written and written.folder:
            self.listen(Saved(written.folder, self._requested))
        return written

    def end_checkpoint(self) -> str | None:
        """Waits for the checkpoint last begun."""
        written = self.collect_checkpoint(wait=True)
        return self.group.broadcast(lambda: written.failure if written else None)

    def save_checkpoint(self, state: TrainState) -> str | None:
        self.begin_checkpoint(state, may_copy=False)
        return self.end_checkpoint()

    def save_results(self, state: TrainState, metrics: Metrics) -> str | None:
        """splats.ply, and then metrics.json, which marks the run as finished."""
        source, config = self.scene.coordinates, self.config
        target = source.for_files()

        def write(parts: Iterator[Columns]) -> str | None:
            moved = (from_params(target.params(part["params"], source)) for part in parts)
            count, up = state.counters.gaussians, up_from_cameras(cameras_as_held(self.scene.capture.views))
            try:
                write_ply(self.folder.splats, moved, count, config.sh_degree, target.centre, config.antialiased, up)
                if stages := self.stages.read()[1]:
                    metrics.finish_seconds = round(stages.finish, 2)
                self.folder.write_metrics(metrics)
            except OSError as error:
                return error.strerror or str(error)
            return None

        failure = self._on_first(state.shard.ids, {"params": state.shard.params}, write)
        return self.group.broadcast(lambda: failure)

    def _manifest(self, state: TrainState) -> Manifest:
        return Manifest(
            splatapp_version=__version__,
            capture_fingerprint=self.scene.capture.fingerprint,
            options=self.config.model_dump(mode="json"),
            coordinates=self.scene.coordinates,
            phase=state.phase,
            counters=state.counters.model_copy(deep=True),  # training goes on counting
            corrections=state.corrections.as_record(),
            strategy_state=state.shard.state_shapes(),
            views=views_with_looks(state.corrections, self.scene),
            sky_from=self.scene.sky_from if state.counters.backdrop else None,
        )

    def _on_first(self, ids: Tensor, columns: Columns, use: Callable[[Iterator[Columns]], T]) -> T | None:
        """Calls `use` on rank 0, with all ranks' `columns` in parts, in the order of their `ids` [n]."""
        group, slice_bytes = self.group, self.config.slice_bytes
        try:
            positions, total = global_positions(group, ids, slice_bytes)
        except torch.OutOfMemoryError:  # a model must be saved even from a GPU that is full
            if group.size > 1:
                raise
            positions, total = global_positions(Group(), ids, slice_bytes)
        parts = stream_to_first(group, columns, positions, total, PART_ROWS, slice_bytes)
        result = use(parts) if group.rank == 0 else None
        if group.size > 1:
            for _ in parts:  # the other ranks are sending, whatever became of the disk
                pass
        return result


def update_peak_memory(counters: Counters, group: Group) -> None:
    highest = int(group.all_gather_counts([peak_memory_bytes()]).max())
    counters.peak_memory_bytes = max(counters.peak_memory_bytes, highest)
