"""Writes checkpoints and results. They stream through rank 0, so no rank holds the model and no disk is shared."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from splatapp.config.options import Config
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
from splatapp.system.memory import peak_memory_bytes
from splatapp.train.control.clock import RunClock
from splatapp.train.densify.rebalance import share_state_columns
from splatapp.train.events import Listener, Saved
from splatapp.train.scene import Scene
from splatapp.train.state import TrainState

PART_ROWS = 1 << 15


@dataclass(frozen=True)
class RunWriter:
    """Each method is a collective. It returns None, or on every rank the reason why the disk refused."""

    folder: RunFolder
    group: Group
    scene: Scene
    config: Config
    clock: RunClock
    listen: Listener

    def save_checkpoint(self, state: TrainState, requested: bool = False) -> str | None:
        update_peak_memory(state.counters, self.group)
        share_state_columns(state.shard, self.group)
        state.counters.seconds = self.clock.seconds

        def write(parts: Iterator[Columns]) -> None:
            saved = write_checkpoint(self.folder.checkpoints, self._manifest(state), parts)
            self.folder.trim_checkpoints(saved, self.config.keep_checkpoints)
            self.listen(Saved(saved, requested))

        return self._write_on_first(state, state.shard.columns, write)

    def save_results(self, state: TrainState, metrics: Metrics) -> str | None:
        """splats.ply, and then metrics.json, which marks the run as finished."""
        source, config = self.scene.coordinates, self.config
        target = source.for_files()

        def write(parts: Iterator[Columns]) -> None:
            moved = (from_params(target.params(part["params"], source)) for part in parts)
            count, up = state.counters.gaussians, up_from_cameras(self.scene.capture_cameras)
            write_ply(self.folder.splats, moved, count, config.sh_degree, target.centre, config.antialiased, up)
            self.folder.write_metrics(metrics)

        return self._write_on_first(state, {"params": state.shard.params}, write)

    def _manifest(self, state: TrainState) -> Manifest:
        return Manifest(
            splatapp_version=__version__,
            capture_fingerprint=self.scene.capture.fingerprint,
            options=self.config.model_dump(mode="json"),
            coordinates=self.scene.coordinates,
            phase=state.phase,
            counters=state.counters,
            corrections=state.corrections.as_record(),
            strategy_state=state.shard.state_shapes(),
            views=self.scene.view_records,
        )

    def _write_on_first(
        self, state: TrainState, columns: Columns, write: Callable[[Iterator[Columns]], None]
    ) -> str | None:
        group, slice_bytes = self.group, self.config.slice_bytes
        positions, total = global_positions(group, state.shard.ids, slice_bytes)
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


def update_peak_memory(counters: Counters, group: Group) -> None:
    highest = int(group.all_gather_counts([peak_memory_bytes()]).max())
    counters.peak_memory_bytes = max(counters.peak_memory_bytes, highest)
